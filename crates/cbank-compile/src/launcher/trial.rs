//! The folder through which `cbank tune` steers a build, and learns what was compiled in it.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cbank_binary::demangle;
use cbank_opt::{Place, Placement, Plan};
use cbank_ptx::Module;
use serde::{Deserialize, Serialize};

use super::deposit::{deposit, deposits};
use crate::compiler::Compiler;
use crate::plan_file::PlanFile;
use crate::report;
use crate::settings::Settings;
use crate::toolkit::dry_run::Unit;

/// The environment variable that names the folder. Only `cbank tune` sets it.
pub const VARIABLE: &str = "CBANK_TRIAL_FOLDER";
const PLAN: &str = "plan";
const LAUNCHED: &str = "launched";

/// One module that a build compiled.
#[derive(Serialize, Deserialize)]
pub struct TrialModule {
    /// With its links resolved.
    pub source: PathBuf,
    /// Such as `compute_90`.
    pub arch: String,
    /// Where the compiler ran.
    pub folder: PathBuf,
    /// The settings that it was compiled with.
    pub settings: Settings,
    /// Whether it was compiled with `-rdc`.
    pub relocatable: bool,
    /// As nvcc made it.
    pub ptx: String,
    /// Whether cbank made other PTX of it.
    pub is_changed: bool,
    /// By C++ name.
    pub kernels: BTreeMap<String, BuiltKernel>,
}

/// What became of one kernel.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct BuiltKernel {
    /// Where its indexed reads are, if it has any, and the registers that it was given.
    pub placements: Option<String>,
    /// Whether validation rolled a move back.
    pub rolled_back_a_move: bool,
    /// A sentence for each folded body.
    pub folds: Vec<String>,
    /// One for each fold that got no body.
    pub refusals: Vec<String>,
}

/// A module that cannot be read has none.
fn kernels(ptx: &str, plan: &Plan) -> BTreeMap<String, BuiltKernel> {
    let mut kernels: BTreeMap<String, BuiltKernel> = BTreeMap::new();
    let functions = Module::parse(ptx).map_or(Vec::new(), |it| it.functions);
    for kernel in functions
        .iter()
        .filter(|it| it.is_kernel && it.body.is_some())
    {
        kernels.entry(demangle(kernel.name).into()).or_default();
    }
    for (kernel, placements) in report::by_kernel(plan) {
        kernels.entry(kernel).or_default().placements = Some(placements);
    }
    for (kernel, registers) in &plan.registers {
        let kernel = kernels.entry(demangle(kernel).into()).or_default();
        let placements = kernel.placements.get_or_insert("none".to_owned());
        *placements += &format!(", with {registers} registers");
    }
    for read in plan.reads.iter().filter(|it| it.reason.is_rolled_back()) {
        let kernel = kernels.entry(demangle(&read.kernel).into()).or_default();
        kernel.rolled_back_a_move = true;
    }
    for fold in &plan.folds {
        let kernel = kernels.entry(demangle(&fold.kernel).into()).or_default();
        match fold.outcome {
            Ok(_) => kernel.folds.push(fold.to_string()),
            Err(_) => kernel.refusals.push(fold.to_string()),
        }
    }
    kernels
}

impl TrialModule {
    pub(super) fn new(
        source: &Path,
        unit: &Unit,
        settings: &Settings,
        ptx: String,
        plan: &Plan,
        is_changed: bool,
    ) -> Result<Self> {
        Ok(Self {
            source: source.canonicalize().unwrap_or(source.into()),
            arch: unit.arch.display().to_string(),
            folder: std::env::current_dir()?,
            settings: settings.clone(),
            relocatable: unit.relocatable,
            kernels: kernels(&ptx, plan),
            ptx,
            is_changed,
        })
    }
}

/// One build's folder.
pub struct Trial(pub PathBuf);

impl Trial {
    /// The trial that this process is a part of.
    pub(super) fn current() -> Option<Self> {
        std::env::var_os(VARIABLE).map(|folder| Self(folder.into()))
    }

    /// Makes the build act as if the plan file at `path` held this text. With none, nothing is moved.
    pub fn set_plan(&self, path: &Path, text: &str) -> Result<()> {
        Ok(fs::write(
            self.0.join(PLAN),
            serde_json::to_vec(&(path.as_os_str(), text))?,
        )?)
    }

    pub(super) fn compiler(&self, settings: &Settings) -> Result<Compiler> {
        let place = settings.options()?.place;
        ensure!(
            !matches!(place, Place::Forced(_)),
            "this build forces `{place}`, which overrides any plan: drop --place or CBANK_PLACE to tune it",
        );
        let Ok(bytes) = fs::read(self.0.join(PLAN)) else {
            let mut untouched = settings.clone();
            untouched.place = Some(Placement::Constant.to_string());
            return Compiler::with_plan(&untouched, PlanFile::default());
        };
        let (path, text): (OsString, String) = serde_json::from_slice(&bytes)?;
        Compiler::with_plan(settings, PlanFile::parse(path.as_ref(), text)?)
    }

    pub(super) fn note_launch(&self) -> Result<()> {
        Ok(fs::write(self.0.join(LAUNCHED), "")?)
    }

    /// Whether `cbank nvcc` ran at all, if only to link.
    pub fn was_launched(&self) -> bool {
        self.0.join(LAUNCHED).exists()
    }

    pub(super) fn save(&self, compiled: &TrialModule) -> Result<()> {
        deposit(&self.0, compiled)
    }

    /// Every module that the build compiled, in a fixed order.
    pub fn compiled(&self) -> Result<Vec<TrialModule>> {
        let mut all: Vec<TrialModule> = deposits(&self.0)?;
        all.sort_by(|a, b| (&a.source, &a.arch, &a.ptx).cmp(&(&b.source, &b.arch, &b.ptx)));
        Ok(all)
    }
}
