//! `cbank check`: what is wrong with a program's constants.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{fs, io};

use anyhow::{Context, Result, ensure};
use cbank_compile::{Compiler, PlanSetting, ProfileFile, Settings};
use cbank_lint::{Baseline, Rule};
use cbank_scan::{Inputs, Purpose, check, sources};
use cbank_system::Output;
use log::info;

use crate::format::{Format, wants_colour};
use crate::status::{FAILURE, FINDINGS};
use crate::values::rule_parser;
use crate::{progress, terminal};

const AFTER_HELP: &str = "\
Examples:
  cbank check kernels.cu -- -arch=sm_90
  cbank check build/compile_commands.json               every CUDA file, with its own flags
  cbank check a.o b.o                                   which table to spill so that they link
  cbank check build/app --baseline cbank.json --write-baseline
  cbank check build/app --baseline cbank.json           fail only on new findings

Exit status: 0 for no findings or only notes, 1 for warnings or errors, 2 if something could not be checked.";

/// Find slow reads of constant memory, full banks and other mistakes, with no GPU
#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Arguments {
    /// Show every finding. Otherwise a long text report has only the ten costliest
    #[arg(long)]
    all: bool,

    /// Read the machine code for every architecture, even in a library that has more than 1 GiB of it
    #[arg(long)]
    every_arch: bool,

    /// Leave out the findings of these rules
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = rule_parser())]
    allow: Vec<Rule>,

    /// Do not fail on code that cannot be checked, such as a debug build. It is still listed
    #[arg(long)]
    allow_unchecked: bool,

    /// The block shape that kernels are launched with. By default, blockDim.x is assumed to be a multiple of 32
    #[arg(long, env = "CBANK_BLOCK", value_name = "X,Y,Z")]
    block: Option<String>,

    #[command(flatten)]
    profile: ProfileFile,

    #[command(flatten)]
    plan: PlanSetting,

    /// Leave out the findings that this file records
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,

    /// Record the present findings in the --baseline file
    #[arg(long, requires = "baseline")]
    write_baseline: bool,

    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let settings = Settings {
        block: arguments.block.clone(),
        profile: arguments.profile.clone(),
        plan: arguments.plan.clone(),
        ..Settings::default()
    };
    settings.options()?;
    // A mistake in the baseline should show before a long compilation.
    let mut baseline = match &arguments.baseline {
        Some(path) if !arguments.write_baseline => Some(read_baseline(path)?),
        _ => None,
    };

    let new_baseline = arguments.baseline.as_ref().map(Output::new);
    let new_baseline = new_baseline.filter(|_| arguments.write_baseline);
    let old_baseline = arguments.baseline.as_deref().filter(|_| baseline.is_some());
    Output::stdout().refuse_inputs(old_baseline.into_iter().chain(arguments.profile.path()))?;
    let inputs = arguments.inputs.paths.iter();
    Output::stdout().refuse_inputs(inputs.filter_map(|it| arguments.plan.locate(it)))?;
    if let Some(output) = new_baseline {
        output.refuse_inputs(&arguments.inputs.paths)?;
        output.refuse_other_kinds("a baseline", parse_baseline)?;
    }

    let outcome = progress::with_bar(|show| {
        arguments.inputs.read_each(Purpose::Check, show, |input| {
            new_baseline.map_or(Ok(()), |it| it.refuse_inputs([input.path]))?;
            check::file(
                input,
                &Compiler::new(&settings, input.path)?,
                arguments.every_arch,
            )
        })
    })?;
    let are_all_read = outcome.failures.is_empty();
    let mut report = check::report(outcome);
    report.allow(&arguments.allow);
    if let (Some(path), true) = (&arguments.baseline, arguments.write_baseline) {
        ensure!(
            are_all_read,
            "{} was not written, since it would lack an input's findings",
            path.display()
        );
        let json = baseline.insert(Baseline::of(&report)).to_json();
        Output::new(path).write(json.as_bytes())?;
        info!("wrote {}", path.display());
    }
    if let Some(baseline) = &baseline {
        report.subtract(baseline);
    }

    report.condense();
    if !arguments.all {
        report.abridge();
    }

    let colour = wants_colour(io::stdout());
    let text = arguments.format.render(&report, colour, sources::read);
    match new_baseline.is_some_and(Output::is_stdout) {
        true => terminal::print_aside(&text),
        false => terminal::print(&text)?,
    }
    let is_whole = are_all_read && (report.is_complete() || arguments.allow_unchecked);
    Ok(ExitCode::from(match (is_whole, report.has_warnings()) {
        (false, _) => FAILURE,
        (true, true) => FINDINGS,
        (true, false) => 0,
    }))
}

fn parse_baseline(file: fs::File) -> Result<Baseline> {
    Ok(Baseline::from_json(&io::read_to_string(file)?)?)
}

fn read_baseline(path: &Path) -> Result<Baseline> {
    let read = || parse_baseline(fs::File::open(path)?);
    read().with_context(|| {
        format!(
            "cannot read the baseline {} (--write-baseline makes one)",
            path.display()
        )
    })
}
