//! The folder through which one launcher and its hooks talk. No two builds share one.

use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::settings::Settings;
use crate::tools::Unit;

const JOB_FILE: &str = "cbank-job.json";
const OUTCOME_PREFIX: &str = "outcome-";

/// What the hooks need to know.
#[derive(Serialize, Deserialize)]
pub struct Job {
    /// The real cicc.
    pub cicc: OsString,
    pub units: Vec<Unit>,
    pub settings: Settings,
    pub wants_tables: bool,
}

/// What one hook did.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Outcome {
    pub source: String,
    pub arch: String,
    /// What changed, if anything did.
    pub summary: Option<String>,
    pub table: Option<String>,
    pub warnings: Vec<String>,
}

impl Job {
    /// Makes a folder that holds this job and a `cicc` that is cbank.
    pub fn publish(&self) -> Result<TempDir> {
        let publish = || {
            let folder = tempfile::Builder::new().prefix("cbank-").tempdir()?;
            fs::write(folder.path().join(JOB_FILE), serde_json::to_vec(self)?)?;
            std::os::unix::fs::symlink(std::env::current_exe()?, folder.path().join("cicc"))?;
            anyhow::Ok(folder)
        };
        publish().context("cannot make a temporary folder")
    }

    pub fn read(folder: &Path) -> Result<Self> {
        Ok(serde_json::from_slice(&fs::read(folder.join(JOB_FILE))?)?)
    }
}

impl Outcome {
    pub fn save(&self, folder: &Path) -> Result<()> {
        // Renamed into place, so that a hook that is killed leaves no half of a file.
        let file = tempfile::NamedTempFile::new_in(folder)?;
        fs::write(&file, serde_json::to_vec(self)?)?;
        let unique = file
            .path()
            .file_name()
            .unwrap_or_default()
            .display()
            .to_string();
        file.persist(folder.join(format!("{OUTCOME_PREFIX}{unique}")))?;
        Ok(())
    }
}

/// Every hook's outcome, by source file and architecture.
pub fn outcomes(folder: &Path) -> Result<Vec<Outcome>> {
    let mut outcomes = Vec::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        if entry
            .file_name()
            .to_string_lossy()
            .starts_with(OUTCOME_PREFIX)
        {
            outcomes.push(serde_json::from_slice(&fs::read(entry.path())?)?);
        }
    }
    outcomes.sort();
    Ok(outcomes)
}
