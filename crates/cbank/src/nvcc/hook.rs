//! cbank in the role of `cicc`: runs the real one, then rewrites the PTX that it made.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result, anyhow};
use cbank_binary::demangle;
use cbank_opt::{Options, Place, Placement, Plan};

use super::job::{Job, Outcome};
use super::trial::{Compiled, Trial};
use crate::optimize::locate;
use crate::plan_file::Readers;
use crate::tools::{self, Unit, flag_value};
use crate::{files, report};

/// The launcher's folder, if this process was started as its `cicc`.
pub fn job_folder(words: &[OsString]) -> Option<PathBuf> {
    let program = Path::new(words.first()?);
    (program.file_name()? == "cicc").then(|| program.with_file_name(""))
}

pub fn run(folder: &Path, words: &[OsString]) -> Result<ExitCode> {
    let job = Job::read(folder).context("cbank was started as `cicc`, but not by `cbank nvcc`")?;
    let value = |flag| flag_value(words, flag).unwrap_or_default();
    let mut outcome = Outcome {
        source: value("--orig_src_file_name").display().to_string(),
        arch: value("-arch").display().to_string(),
        ..Outcome::default()
    };
    let obstacle = obstacle(words);
    outcome
        .warnings
        .extend(obstacle.map(|why| format!("not optimized: {why}")));
    let unit = job.units.iter().find(|unit| unit.arch == value("-arch"));
    let mut cicc = Command::new(&job.cicc);
    let status = match unit.filter(|_| obstacle.is_none()) {
        None => tools::run(cicc.args(words))?,
        Some(unit) => {
            // The real output may be a pipe or a terminal, which cannot be read back.
            let scratch = tempfile::Builder::new()
                .suffix(".ptx")
                .tempfile_in(folder)?
                .into_temp_path();
            let output = words
                .iter()
                .position(|word| word == "-o")
                .context("cicc has no output")?
                + 1;
            let status = tools::run(
                cicc.args(&words[..output])
                    .arg(&scratch)
                    .args(words.iter().skip(output + 1)),
            )?;
            if status.success() {
                let rewritten = rewrite_as_planned(&job, unit, &scratch, &mut outcome);
                rewritten.with_context(|| outcome.source.clone())?;
                deliver(&scratch, Path::new(value("-o")))?;
            }
            status
        }
    };
    if status.success() {
        files::deposit(folder, &outcome)?;
    }
    Ok(tools::exit_code(status))
}

/// Why a rewrite of what this cicc makes would have no effect.
fn obstacle(words: &[OsString]) -> Option<&'static str> {
    words.iter().find_map(|word| match word.to_str()? {
        "-lto" | "-olto" => {
            Some("with -dlto the linker builds from LTO IR, which cbank cannot rewrite")
        }
        "--emit-optix-ir" => Some("-optix-ir makes no PTX"),
        _ => None,
    })
}

/// Writes the PTX as cicc would have.
fn deliver(scratch: &Path, output: &Path) -> Result<()> {
    let ptx = fs::read(scratch)?;
    let written = match output == Path::new("-") {
        true => io::stdout().write_all(&ptx),
        false => fs::write(output, ptx),
    };
    written.with_context(|| format!("cannot write {}", output.display()))
}

/// Rewrites the PTX under the plan file, or under the trial that `cbank tune` is making.
fn rewrite_as_planned(job: &Job, unit: &Unit, path: &Path, outcome: &mut Outcome) -> Result<()> {
    let mut options = job.settings.options()?;
    options.relocatable = unit.relocatable;
    let source = PathBuf::from(&outcome.source);
    if let Some(trial) = Trial::current() {
        trial.steer(&source, &mut options)?;
        let ptx = files::read_ptx(path).unwrap_or_default();
        let plan = rewrite_or_retreat(job, unit, path, options, outcome)?.unwrap_or_default();
        let withdrawn = plan.reads.iter().filter(|it| it.reason.is_rolled_back());
        return trial.save(&Compiled {
            source: source.canonicalize().unwrap_or(source),
            arch: outcome.arch.clone(),
            folder: std::env::current_dir()?,
            settings: job.settings.clone(),
            relocatable: unit.relocatable,
            ptx,
            placements: report::by_kernel(&plan),
            withdrawn: withdrawn.map(|it| demangle(&it.kernel).into()).collect(),
        });
    }
    let file = job.settings.plan.open(&source)?;
    options.tuning.clone_from(&file.tuning);
    if let Some(plan) = rewrite_or_retreat(job, unit, path, options, outcome)? {
        let readers = Readers::of(&plan);
        outcome
            .warnings
            .extend(file.stale_entries(&source, &readers));
        if let (Some(summary), true) = (&mut outcome.summary, file.names_any(&readers)) {
            *summary += &format!(", as {} says", file.path.display());
        }
    }
    Ok(())
}

/// Falls back to the spills alone, and then to the original, with no plan. It fails only where the original
/// would be wrong: a unit that kept a symbol in the bank would link with those that moved it, and read garbage.
fn rewrite_or_retreat(
    job: &Job,
    unit: &Unit,
    path: &Path,
    mut options: Options,
    outcome: &mut Outcome,
) -> Result<Option<Plan>> {
    let error = match rewrite(job, unit, path, &options, outcome) {
        Ok(plan) => return Ok(Some(plan)),
        Err(error) => error,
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
    Ok(None)
}

fn rewrite(
    job: &Job,
    unit: &Unit,
    path: &Path,
    options: &Options,
    outcome: &mut Outcome,
) -> Result<Plan> {
    let ptx = files::read_ptx(path)?;
    // nvcc has put its own toolkit first on PATH. Not even a fault in cbank may stop the user's build.
    let optimize = || cbank_opt::optimize_with(&ptx, options, &unit.targets.assembler("ptxas"));
    let optimized =
        std::panic::catch_unwind(optimize).map_err(|_| anyhow!("cbank hit a fault of its own"))?;
    let optimized = optimized.map_err(|error| locate("PTX", &error))?;
    if optimized.ptx != ptx {
        fs::write(path, &optimized.ptx)?;
        outcome.summary = Some(report::summary(&optimized.plan));
    }
    let warnings = optimized.plan.notes.iter().filter(|note| note.is_warning());
    outcome.warnings.extend(warnings.map(ToString::to_string));
    outcome.table = job.wants_tables.then(|| report::table(&optimized.plan));
    Ok(optimized.plan)
}
