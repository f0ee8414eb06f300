//! cbank in the role of `cicc`: runs the real one, then rewrites the PTX that it made.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use cbank_opt::{Options, Place, Placement};

use super::job::{Job, Outcome};
use crate::optimize::locate;
use crate::tools::{self, Unit, flag_value};
use crate::{files, report};

/// The launcher's folder, if this process was started as its `cicc`.
pub fn job_folder(words: &[OsString]) -> Option<PathBuf> {
    let program = Path::new(words.first()?);
    (program.file_name()? == "cicc").then(|| program.with_file_name(""))
}

pub fn run(folder: &Path, words: &[OsString]) -> Result<ExitCode> {
    let job = Job::read(folder).context("cbank was started as `cicc`, but not by `cbank nvcc`")?;
    let status = tools::run(Command::new(&job.cicc).args(words))?;
    if !status.success() {
        return Ok(tools::exit_code(status));
    }
    let value = |flag| flag_value(words, flag).unwrap_or_default();
    let mut outcome = Outcome {
        source: value("--orig_src_file_name").display().to_string(),
        arch: value("-arch").display().to_string(),
        ..Outcome::default()
    };
    let has = |flags: &[&str]| {
        words
            .iter()
            .any(|word| flags.iter().any(|flag| word == flag))
    };
    let unit = job.units.iter().find(|unit| unit.arch == value("-arch"));
    if has(&["-lto", "-olto", "-gen-lto-and-ptx"]) {
        let warning =
            "not optimized: with -dlto the linker builds from LTO IR, which cbank cannot rewrite";
        outcome.warnings.push(warning.to_owned());
    } else if has(&["--emit-optix-ir"]) {
        outcome
            .warnings
            .push("not optimized: -optix-ir makes no PTX".to_owned());
    } else if let Some(unit) = unit {
        let rewritten = rewrite_or_retreat(&job, unit, Path::new(value("-o")), &mut outcome);
        rewritten.with_context(|| outcome.source.clone())?;
    }
    outcome.save(folder)?;
    Ok(ExitCode::SUCCESS)
}

/// Falls back to the spills alone, and then to the original. It fails only where the original would be
/// wrong: a unit that kept a symbol in the bank would link with those that moved it, and read garbage.
fn rewrite_or_retreat(job: &Job, unit: &Unit, path: &Path, outcome: &mut Outcome) -> Result<()> {
    let mut options = job.settings.options()?;
    options.relocatable = unit.relocatable;
    let Err(error) = rewrite(job, unit, path, &options, outcome) else {
        return Ok(());
    };
    options.place = Place::Forced(Placement::Constant);
    let retried = rewrite(job, unit, path, &options, outcome);
    if unit.relocatable && !options.spill.is_empty() {
        retried.context("every unit has to follow CBANK_SPILL, and this one cannot")?;
    }
    let built = if outcome.summary.is_some() {
        "only spilling"
    } else {
        "building the original"
    };
    outcome.warnings.push(format!("{built}: {error:#}"));
    Ok(())
}

fn rewrite(
    job: &Job,
    unit: &Unit,
    path: &Path,
    options: &Options,
    outcome: &mut Outcome,
) -> Result<()> {
    let ptx = files::read_ptx(path)?;
    // nvcc has put its own toolkit first on PATH. Not even a fault in cbank may stop the user's build.
    let optimize = || cbank_opt::optimize_with(&ptx, options, &unit.assembler("ptxas"));
    let optimized =
        std::panic::catch_unwind(optimize).map_err(|_| anyhow!("cbank hit a fault of its own"))?;
    let optimized = optimized.map_err(|error| locate("PTX", &error))?;
    if optimized.ptx != ptx {
        files::replace(path, &optimized.ptx)?;
        outcome.summary = Some(report::summary(&optimized.plan));
    }
    let warnings = optimized.plan.notes.iter().filter(|note| note.is_warning());
    outcome.warnings.extend(warnings.map(ToString::to_string));
    outcome.table = job.wants_tables.then(|| report::table(&optimized.plan));
    Ok(())
}
