//! The folder through which `cbank tune` steers a build, and learns what was compiled in it.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cbank_opt::{Options, Place, Placement};
use serde::{Deserialize, Serialize};

use crate::files;
use crate::plan_file::{PlanFile, Provenance};
use crate::settings::Settings;

/// It is no setting: only `cbank tune` may give it.
pub const VARIABLE: &str = "CBANK_TRIAL_FOLDER";
const PLAN: &str = "plan";
const LAUNCHED: &str = "launched";

/// One module that a build compiled.
#[derive(Serialize, Deserialize)]
pub struct Compiled {
    pub source: PathBuf,
    pub arch: String,
    /// Where the compiler ran.
    pub folder: PathBuf,
    pub settings: Settings,
    pub relocatable: bool,
    /// As nvcc made it.
    pub ptx: String,
    /// What became of each kernel's reads, by the kernel's C++ name.
    pub placements: BTreeMap<String, String>,
    /// The kernels in which ptxas made cbank take a move back.
    pub withdrawn: BTreeSet<String>,
}

pub struct Trial(pub PathBuf);

impl Trial {
    /// The trial that this process is a part of.
    pub fn current() -> Option<Self> {
        std::env::var_os(VARIABLE).map(|folder| Self(folder.into()))
    }

    /// Makes the build act as if the plan file at `path` held this text. With none, nothing is moved.
    pub fn set_plan(&self, path: &Path, text: &str) -> Result<()> {
        Ok(fs::write(
            self.0.join(PLAN),
            serde_json::to_vec(&(path.as_os_str(), text))?,
        )?)
    }

    pub fn steer(&self, source: &Path, options: &mut Options) -> Result<()> {
        ensure!(
            !matches!(options.place, Place::Forced(_)),
            "this build forces `{}`, which overrides any plan: drop --place or CBANK_PLACE to tune it",
            options.place,
        );
        match fs::read(self.0.join(PLAN)) {
            Ok(bytes) => {
                let (path, text): (OsString, String) = serde_json::from_slice(&bytes)?;
                options.tuning =
                    PlanFile::parse(path.as_ref(), text)?.entries_for(Provenance::Source(source));
            }
            Err(_) => options.place = Place::Forced(Placement::Constant),
        }
        Ok(())
    }

    pub fn note_launch(&self) -> Result<()> {
        Ok(fs::write(self.0.join(LAUNCHED), "")?)
    }

    /// Whether `cbank nvcc` ran at all, if only to link.
    pub fn was_launched(&self) -> bool {
        self.0.join(LAUNCHED).exists()
    }

    pub fn save(&self, compiled: &Compiled) -> Result<()> {
        files::deposit(&self.0, compiled)
    }

    pub fn compiled(&self) -> Result<Vec<Compiled>> {
        let mut all: Vec<Compiled> = files::deposits(&self.0)?;
        all.sort_by(|a, b| (&a.source, &a.arch, &a.ptx).cmp(&(&b.source, &b.arch, &b.ptx)));
        Ok(all)
    }
}
