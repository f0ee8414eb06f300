//! The settings that several verbs share, from flags or from the environment.

use std::ffi::OsString;
use std::path::Path;
use std::str::FromStr;

use anyhow::{Context, Result};
use cbank_binary::Arch;
use cbank_opt::{Block, Options, Place, Profile};
use serde::{Deserialize, Serialize};

use crate::plan_file::PlanSetting;

/// The settings as they were typed.
#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub struct Settings {
    /// Which placements to use: safe (the default), fast, or one of constant, global, shared and
    /// banked to force it on every indexed read where it is legal
    #[arg(long, env = "CBANK_PLACE", value_name = "MODE")]
    place: Option<String>,

    /// The block shape that kernels are launched with. A wrong one costs only speed
    #[arg(long, env = "CBANK_BLOCK", value_name = "X,Y,Z")]
    block: Option<String>,

    /// __constant__ symbols to move to global memory. Under -rdc, give every unit the same list
    #[arg(long, env = "CBANK_SPILL", value_name = "NAME,...")]
    spill: Option<String>,

    #[command(flatten)]
    pub profile: ProfileFile,

    #[command(flatten)]
    pub plan: PlanSetting,
}

#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub struct ProfileFile {
    /// A profile from `cbank bench`. The default is the one measured on Hopper
    #[arg(long, env = "CBANK_PROFILE", value_name = "FILE")]
    profile: Option<OsString>,
}

impl ProfileFile {
    pub fn read(&self) -> Result<Option<Profile>> {
        let read = |path: &Path| {
            let profile = || anyhow::Ok(std::fs::read_to_string(path)?.parse()?);
            profile().with_context(|| format!("cannot use {} as a profile", path.display()))
        };
        self.path().map(read).transpose()
    }

    pub fn path(&self) -> Option<&Path> {
        let path = self.profile.as_ref().filter(|path| !path.is_empty());
        path.map(Path::new)
    }
}

impl Settings {
    /// The flags, each of which takes a value.
    pub const FLAGS: [&str; 5] = ["--place", "--block", "--spill", "--profile", "--plan"];

    /// Drops the plan, and a `--place` that can copy tables to shared memory.
    pub fn forbid_staging(&mut self) -> Result<()> {
        if !matches!(self.options()?.place, Place::Forced(it) if !it.is_staged()) {
            self.place = None;
        }
        self.plan = PlanSetting::none();
        Ok(())
    }

    /// Everything but the plan, which depends on the input.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.place = parse(self.place.as_deref(), "--place or CBANK_PLACE")?.unwrap_or_default();
        options.block = block(self.block.as_deref())?;
        options.profile = self.profile.read()?;
        let names = self
            .spill
            .iter()
            .flat_map(|names| names.split(','))
            .map(str::trim);
        options.spill = names
            .filter(|name| !name.is_empty())
            .map(String::from)
            .collect();
        Ok(options)
    }
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

pub fn parse_arch(name: &str) -> Result<Arch, &'static str> {
    Arch::from_name(name).ok_or("expected an architecture such as sm_90")
}

pub fn block(text: Option<&str>) -> Result<Option<Block>> {
    parse(text, "--block or CBANK_BLOCK")
}

/// An empty value counts as none, as in `CBANK_PLACE= make`.
fn parse<T: FromStr<Err = cbank_opt::Error>>(
    text: Option<&str>,
    source: &str,
) -> Result<Option<T>> {
    let parse = |text: &str| {
        text.parse()
            .with_context(|| format!("`{text}` is no value for {source}"))
    };
    text.filter(|text| !text.trim().is_empty())
        .map(parse)
        .transpose()
}
