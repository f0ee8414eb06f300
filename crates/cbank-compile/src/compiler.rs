//! Turns one module into an optimized one, and decides what happens if that fails.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use anyhow::{Result, anyhow};
use cbank_opt::tuning::{self, Tuning};
use cbank_opt::{ErrorKind, Optimized, Options, Place, Placement, Plan};

use crate::plan_file::{PlanFile, Provenance, Usage};
use crate::settings::Settings;
use crate::toolkit::runs::Resources;
use crate::toolkit::{Backend, Validator};

/// The user's settings and plan file.
pub struct Compiler {
    options: Options,
    resources: Resources,
    /// Empty if there is none.
    pub plan_file: PlanFile,
}

/// One module to optimize.
pub struct Request<'r> {
    /// Its text.
    pub ptx: &'r str,
    /// Decides which of the plan's entries apply.
    pub provenance: Provenance<'r>,
    /// How it will be assembled.
    pub backend: &'r Backend,
}

/// Whether the caller needs a module even if the optimizer fails.
#[derive(Clone, Copy, PartialEq)]
pub enum OnFailure {
    /// No: the user asked for the rewrite itself.
    Stop,
    /// Yes: a build has to go on. It gets a warning, and the module with its tables spilled but no read moved.
    /// If that fails too, it gets the original.
    FallBack,
}

/// An optimized module.
#[derive(Default)]
pub struct Compiled {
    /// The new PTX, unless nothing changed.
    pub ptx: Option<String>,
    /// What was done, and why.
    pub plan: Plan,
    /// What the plan file's entries matched. It is absent after a fallback, which ignores the plan file.
    pub usage: Option<Usage>,
    /// The fallbacks that were taken. The optimizer's own notes are in `plan`.
    pub warnings: Vec<String>,
}

/// Why there is no optimized module.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// The optimizer refused.
    #[error(transparent)]
    Optimizer(#[from] cbank_opt::Error),
    /// The optimizer panicked.
    #[error("cbank hit an internal error")]
    Panic,
    /// A named spill failed. The original is no fallback, since nvlink would refuse to link it with the units
    /// that did spill.
    #[error("every unit has to follow CBANK_SPILL, and this one cannot: {}", .0.located("PTX"))]
    SpillMissed(Box<Self>),
}

impl Failure {
    /// As `name:line: cause`, where `name` is what the user calls the PTX.
    pub fn located(&self, name: &str) -> anyhow::Error {
        let Self::Optimizer(error) = self else {
            return anyhow!("{name}: {self}");
        };
        let line = error.line().map(|line| format!(":{line}"));
        anyhow!("{name}{}: {}", line.unwrap_or_default(), error.message())
    }
}

impl Compiler {
    /// Reads the profile, and the plan file that applies to this input.
    pub fn new(settings: &Settings, input: &Path) -> Result<Self> {
        Self::with_plan(settings, settings.plan.open(input)?)
    }

    /// Takes this plan in place of the one that the settings lead to.
    pub fn with_plan(settings: &Settings, plan_file: PlanFile) -> Result<Self> {
        Ok(Self {
            options: settings.options()?,
            resources: Resources::from_environment()?,
            plan_file,
        })
    }

    /// The settings, before a plan file adds to them.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// What the optimizer is given for a module.
    pub fn options_for(&self, request: &Request) -> Options {
        let entries = self.plan_file.entries_for(request.provenance, request.ptx);
        let mut options = self.options_with(entries, request.backend.relocatable);
        options.only_assembled = request.backend.only_assembled;
        options
    }

    fn options_with(&self, entries: Tuning, relocatable: bool) -> Options {
        let mut options = self.options.clone();
        (options.tuning, options.relocatable) = (entries, relocatable);
        options
    }

    /// The plan that these entries would give if validation rolled nothing back. It runs no ptxas.
    pub fn preview(&self, ptx: &str, relocatable: bool, entries: Tuning) -> Result<Plan> {
        Ok(tuning::preview(
            ptx,
            &self.options_with(entries, relocatable),
        )?)
    }

    /// Optimizes a module.
    pub fn compile(&self, request: &Request, on_failure: OnFailure) -> Result<Compiled, Failure> {
        let mut options = self.options_for(request);
        let failure = match attempt(request, &options, &self.resources) {
            Ok(compiled) => {
                let usage = Some(Usage::of(&options.tuning, &compiled.plan));
                return Ok(Compiled { usage, ..compiled });
            }
            Err(failure) if on_failure == OnFailure::Stop => return Err(failure),
            Err(failure) => failure,
        };
        options.place = Place::Forced(Placement::Constant);
        let mut compiled = match attempt(request, &options, &self.resources) {
            Err(failure) if options.relocatable && !options.spill.is_empty() => {
                return Err(Failure::SpillMissed(failure.into()));
            }
            spills_only => spills_only.unwrap_or_default(),
        };
        let built = match compiled.ptx {
            Some(_) => "only spilling",
            None => "building the original",
        };
        (compiled.warnings).push(format!("{built}: {}", failure.located("PTX")));
        Ok(compiled)
    }
}

fn attempt(
    request: &Request,
    options: &Options,
    resources: &Resources,
) -> Result<Compiled, Failure> {
    let mut warnings = Vec::new();
    let parts = |it: Optimized| (Some(it.ptx).filter(|it| it != request.ptx), it.plan);
    let optimize = || match &request.backend.validator {
        Validator::Ptxas(ptxas) => {
            match cbank_opt::optimize_with(request.ptx, options, &ptxas.using(resources)) {
                Err(error) if is_version_mismatch(&error) => {
                    warnings.push(format!("going on without ptxas: {error}"));
                    let mut options = options.clone();
                    options.only_assembled = false;
                    cbank_opt::optimize(request.ptx, &options)
                }
                result => result,
            }
            .map(parts)
        }
        Validator::Driver => cbank_opt::optimize(request.ptx, options).map(parts),
        Validator::None => tuning::preview(request.ptx, options).map(|plan| (None, plan)),
    };
    // Not even a bug in cbank may stop the user's build.
    let result = catch_unwind(AssertUnwindSafe(optimize)).map_err(|_| Failure::Panic)?;
    let (ptx, plan) = result?;
    Ok(Compiled {
        ptx,
        plan,
        usage: None,
        warnings,
    })
}

/// Whether ptxas is too old or too new for the module.
fn is_version_mismatch(error: &cbank_opt::Error) -> bool {
    let causes = ["Unsupported .version", "option 'gpu-name'"];
    matches!(
        error.kind(),
        ErrorKind::InputRejected | ErrorKind::RewriteRejected
    ) && causes.iter().any(|it| error.message().contains(it))
}
