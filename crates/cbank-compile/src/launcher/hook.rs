//! cbank in the role of `cicc`: runs the real one, then rewrites the PTX that it made.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cbank_ptx::MAX_INPUT_BYTES;
use cbank_system::{Output, Reach, exit_code};

use super::deposit::deposit;
use super::job::{Job, Outcome};
use super::native;
use super::trial::{Trial, TrialModule};
use crate::compiler::{Compiler, OnFailure, Request};
use crate::plan_file::Provenance;
use crate::toolkit::Backend;
use crate::toolkit::dry_run::{Unit, flag_value, makes_only_tile_code};
use crate::{files, report};

/// The launcher's folder, if this process was started as its `cicc`.
pub fn job_folder(words: &[OsString]) -> Option<PathBuf> {
    let program = Path::new(words.first()?);
    (program.file_name()? == "cicc").then(|| program.with_file_name(""))
}

/// Takes the arguments that nvcc gave cicc, and returns the status for nvcc.
pub fn run(folder: &Path, words: &[OsString]) -> Result<ExitCode> {
    let job = Job::read(folder).context("cbank was started as `cicc`, but not by `cbank nvcc`")?;
    if makes_only_tile_code(words) || flag_value(words, "-o").is_none() {
        // There is no PTX to rewrite.
        return cbank_system::run(Command::new(&job.cicc).args(words), Reach::Child).map(exit_code);
    }
    let value = |flag| flag_value(words, flag).unwrap_or_default();
    let mut outcome = Outcome {
        source: value("--orig_src_file_name").display().to_string(),
        arch: value("-arch").display().to_string(),
        ..Outcome::default()
    };
    let source = Path::new(value("--orig_src_file_name"));
    let (plan, profile) = (
        job.settings.plan.locate(source),
        job.settings.profile.path(),
    );
    let inputs = [Some(source), plan.as_deref(), profile];
    Output::new(value("-o")).refuse_inputs(inputs.into_iter().flatten())?;
    let obstacle = obstacle(words);
    outcome
        .warnings
        .extend(obstacle.map(|why| format!("not optimized: {why}")));
    let unit = job.units.iter().find(|unit| unit.arch == value("-arch"));
    let mut cicc = Command::new(&job.cicc);
    let status = match unit.filter(|_| obstacle.is_none()) {
        None => cbank_system::run(cicc.args(words), Reach::Child)?,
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
            let status = cbank_system::run(
                cicc.args(&words[..output])
                    .arg(&scratch)
                    .args(words.iter().skip(output + 1)),
                Reach::Child,
            )?;
            if status.success() && scratch.exists() {
                let rewritten = rewrite((&job, folder), unit, source, &scratch, &mut outcome);
                match rewritten.with_context(|| outcome.source.clone())? {
                    Some(ptx) => deliver(ptx.as_bytes(), value("-o").as_ref())?,
                    None => deliver(File::open(&scratch)?, value("-o").as_ref())?,
                }
            }
            status
        }
    };
    if status.success() {
        deposit(folder, &outcome)?;
    }
    Ok(exit_code(status))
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

/// Writes the PTX where cicc would have.
fn deliver(mut ptx: impl Read, output: &Path) -> Result<()> {
    match output == Path::new("-") {
        true => Ok(io::copy(&mut ptx, &mut io::stdout()).map(drop)?),
        false => Output::new(output).write(ptx),
    }
}

/// Follows the plan file, or the trial that `cbank tune` is making. Returns the new PTX, if it changed.
fn rewrite(
    (job, folder): (&Job, &Path),
    unit: &Unit,
    source: &Path,
    ptx: &Path,
    outcome: &mut Outcome,
) -> Result<Option<String>> {
    let trial = Trial::current();
    let compiler = match &trial {
        Some(trial) => trial.compiler(&job.settings)?,
        None => Compiler::new(&job.settings, source)?,
    };
    // One byte past the limit makes the optimizer refuse it, and the original is built.
    let ptx = files::read_text(File::open(ptx)?.take(MAX_INPUT_BYTES as u64 + 1))?;
    let ptxas = native::real_ptxas(folder)?;
    let request = Request {
        ptx: &ptx,
        provenance: Provenance::Source(source),
        backend: &Backend::of_unit(unit, &ptxas),
    };
    let mut compiled = compiler.compile(&request, OnFailure::FallBack)?;
    let embedded = compiled.ptx.take();
    // A rollback may have been for a GPU that this build makes no machine code for, and a folded kernel's
    // register limit only for a driver's compiler.
    let may_differ = (unit.targets.has_later_gpus() && !compiled.plan.rollbacks.is_empty())
        || !compiled.plan.folds.is_empty();
    if let Some(backend) = Backend::of_machine_code(unit, &ptxas).filter(|_| may_differ) {
        let backend = &Backend {
            only_assembled: true,
            ..backend
        };
        compiled = compiler.compile(&Request { backend, ..request }, OnFailure::FallBack)?;
        if compiled.ptx != embedded {
            let [embedded, native] =
                [&embedded, &compiled.ptx].map(|it| it.as_ref().unwrap_or(&ptx));
            native::substitute(folder, embedded, native)?;
        }
    }
    let plan = &compiled.plan;
    let notes = plan.notes.iter().filter(|note| note.is_warning());
    outcome
        .warnings
        .extend(notes.map(ToString::to_string).chain(compiled.warnings));
    outcome.summary = Some(report::summary(plan)).filter(|it| !it.is_empty());
    outcome.table = job.wants_tables.then(|| report::table(plan));
    if let Some(trial) = trial {
        let is_changed = embedded.is_some() || compiled.ptx.is_some();
        let target = (unit.arch.display().to_string(), unit.relocatable);
        let module = TrialModule::new(source, target, &job.settings, ptx, plan, is_changed)?;
        trial.save(&module)?;
    } else if let Some(usage) = &compiled.usage {
        outcome
            .warnings
            .extend(compiler.plan_file.stale_entries(usage));
        if let (Some(summary), true) = (&mut outcome.summary, usage.matched_a_kernel()) {
            *summary += &format!(", as {} says", compiler.plan_file.path.display());
        }
    }
    Ok(embedded)
}
