//! The settings that several verbs share, from flags or from the environment.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::{Context, Result};
use cbank_model::Profile;
use cbank_opt::{Options, Place};
use serde::{Deserialize, Serialize};

use crate::plan_file::{FILE_NAME, PlanFile};

/// The settings as they were typed.
#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct Settings {
    /// Which placements to use: safe (the default), fast, or one of constant, global, shared and
    /// banked to force it on every indexed read where it is legal
    #[arg(long, env = "CBANK_PLACE", value_name = "MODE")]
    pub place: Option<String>,

    /// The block shape that kernels are launched with. A wrong shape can cost speed, but never changes a result
    #[arg(long, env = "CBANK_BLOCK", value_name = "X,Y,Z")]
    pub block: Option<String>,

    /// __constant__ symbols to move to global memory. Under -rdc, give every unit the same list
    #[arg(long, env = "CBANK_SPILL", value_name = "NAME,...")]
    pub spill: Option<String>,

    /// The costs of reads.
    #[command(flatten)]
    pub profile: ProfileFile,

    /// The plan file.
    #[command(flatten)]
    pub plan: PlanSetting,
}

/// Where the profile is.
#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct ProfileFile {
    /// A profile from `cbank bench`. The default is the one measured on Hopper
    #[arg(long, env = "CBANK_PROFILE", value_name = "FILE")]
    profile: Option<OsString>,
}

impl ProfileFile {
    /// The file, if one is named.
    pub fn path(&self) -> Option<&Path> {
        let path = self.profile.as_ref().filter(|path| !path.is_empty());
        path.map(Path::new)
    }

    /// The file's costs, or else the default ones.
    pub fn costs(&self) -> Result<Profile> {
        let profile = self.read(|text| Profile::from_json(text).map_err(anyhow::Error::msg))?;
        Ok(profile.unwrap_or_else(|| Profile::hopper().clone()))
    }

    fn read<T>(&self, parse: fn(&str) -> Result<T>) -> Result<Option<T>> {
        let read = |path: &Path| {
            let profile = || parse(&std::fs::read_to_string(path)?);
            profile().with_context(|| format!("cannot use {} as a profile", path.display()))
        };
        self.path().map(read).transpose()
    }
}

/// Where the plan file is.
#[derive(clap::Args, Clone, Default, Serialize, Deserialize)]
pub struct PlanSetting {
    /// The plan from `cbank tune`, or `none`. The default is the nearest cbank.toml in or above the current
    /// folder, or else in or above the input's folder
    #[arg(long, env = "CBANK_PLAN", value_name = "FILE")]
    plan: Option<OsString>,
}

impl PlanSetting {
    /// The file that applies to an input, if there is one.
    pub fn locate(&self, input: &Path) -> Option<PathBuf> {
        self.locate_from(&std::env::current_dir().unwrap_or_default(), input)
    }

    /// The same for a process that runs in another folder.
    pub fn locate_from(&self, folder: &Path, input: &Path) -> Option<PathBuf> {
        match self.plan.as_ref().filter(|it| !it.is_empty()) {
            Some(path) => (path != "none").then(|| folder.join(path)),
            None => [Ok(folder.into()), folder.join(input).canonicalize()]
                .iter()
                .flatten()
                .flat_map(|start| start.ancestors())
                .map(|folder| folder.join(FILE_NAME))
                .find(|path| path.is_file()),
        }
    }

    /// Reads the file that applies to an input. With none, the plan is empty.
    pub(crate) fn open(&self, input: &Path) -> Result<PlanFile> {
        let path = self.locate(input);
        let mut file = path.map_or(Ok(PlanFile::default()), |path| PlanFile::read(&path))?;
        file.is_named = self.plan.as_ref().is_some_and(|it| !it.is_empty());
        Ok(file)
    }
}

impl Settings {
    /// The flags, each of which takes a value.
    pub const FLAGS: [&str; 5] = ["--place", "--block", "--spill", "--profile", "--plan"];

    /// Drops the plan, and a `--place` that can copy tables to shared memory.
    pub(crate) fn forbid_staging(&mut self) -> Result<()> {
        if !matches!(self.options()?.place, Place::Forced(it) if !it.is_staged()) {
            self.place = None;
        }
        self.plan = PlanSetting {
            plan: Some("none".into()),
        };
        Ok(())
    }

    /// Everything but the plan, which depends on the input.
    pub fn options(&self) -> Result<Options> {
        let mut options = Options::default();
        options.place = parse(self.place.as_deref(), "--place or CBANK_PLACE")?.unwrap_or_default();
        options.block = parse(self.block.as_deref(), "--block or CBANK_BLOCK")?;
        options.profile = self.profile.read(|text| Ok(text.parse()?))?;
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

/// An empty value counts as none, as in `CBANK_PLACE= make`.
fn parse<T: FromStr<Err = cbank_opt::Error>>(
    text: Option<&str>,
    source: &str,
) -> Result<Option<T>> {
    let parse = |text: &str| {
        text.parse()
            .with_context(|| format!("`{text}` is not a valid value for {source}"))
    };
    text.filter(|text| !text.trim().is_empty())
        .map(parse)
        .transpose()
}
