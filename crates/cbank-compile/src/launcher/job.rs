//! The folder through which one launcher and its hooks talk. No two builds share one.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use log::{debug, info, warn};
use serde::{Deserialize, Serialize};
use tempfile::TempDir;

use crate::report::VERBATIM;
use crate::settings::Settings;
use crate::toolkit::dry_run::Unit;

const JOB_FILE: &str = "cbank-job.json";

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

/// Logs what the hooks did. A file that is compiled for several architectures still gets one line.
pub fn report(mut outcomes: Vec<Outcome>) {
    outcomes.sort();
    for outcomes in outcomes.chunk_by(|a, b| a.source == b.source) {
        let source = &outcomes[0].source;
        for warning in BTreeSet::from_iter(outcomes.iter().flat_map(|it| &it.warnings)) {
            warn!("{source}: {warning}");
        }
        merged_summary(outcomes).inspect(|summary| info!("{source}: {summary}"));
        for Outcome { arch, table, .. } in outcomes {
            if let Some(table) = table {
                debug!("{source}: the plan for {arch}");
                debug!(target: VERBATIM, "{table}");
            }
        }
    }
}

fn merged_summary(outcomes: &[Outcome]) -> Option<String> {
    if outcomes.iter().all(|it| it.summary == outcomes[0].summary) {
        return outcomes[0].summary.clone();
    }
    let each = outcomes
        .iter()
        .filter_map(|it| Some(format!("for {}, {}", it.arch, it.summary.as_ref()?)));
    Some(each.collect::<Vec<_>>().join("; "))
}
