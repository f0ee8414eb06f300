//! `cbank watch`: wrong constants in a running program.

mod summary;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cbank_lint::{Report, Rule};
use cbank_system::{Output, Reach, paths_in};
use cbank_trace::{Mode, Reader, Recording};
use log::info;

use crate::format::{Format, wants_colour};
use crate::status::{FAILURE, FINDINGS};
use crate::terminal;
use crate::values::rule_parser;

const AFTER_HELP: &str = "\
Examples:
  cbank watch -- ./app input.dat
  cbank watch --save app.trace -- python train.py
  cbank watch --replay app.trace                        needs no GPU

The report follows the program's own output, on standard error. With --replay it goes to standard output.

Exit status: the program's own if it failed. Otherwise 1 for warnings, 2 if the program could not be
traced or events are missing, and 0 for no findings or only notes.";

/// Run a program, and find launches that read the wrong constants
#[derive(clap::Args)]
#[command(
    override_usage = "cbank watch [OPTIONS] -- <COMMAND>...\n       cbank watch [OPTIONS] --replay <FILE>",
    after_help = AFTER_HELP
)]
pub struct Arguments {
    /// Leave out the findings of these rules
    #[arg(long, value_name = "RULE", value_delimiter = ',', value_parser = rule_parser())]
    allow: Vec<Rule>,

    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    /// Write the report to this file, apart from the program's output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Keep the trace in this file
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,

    /// Check a saved trace, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["save", "command"])]
    replay: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required_unless_present = "replay", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    // A mistake in a path should show before a long run.
    check_outputs(arguments)?;
    match &arguments.replay {
        Some(path) => replay(path, arguments),
        None => watch(arguments),
    }
}

/// Any file that the command names, or has as standard input, counts as an input.
fn check_outputs(arguments: &Arguments) -> Result<()> {
    let program = arguments.command.first().map(which::which);
    let mut inputs = Vec::from_iter(paths_in(&arguments.command));
    inputs.extend(program.into_iter().flatten().chain(["/dev/stdin".into()]));
    inputs.extend(arguments.replay.clone());
    Output::stdout().refuse_inputs(&arguments.replay)?;
    let [trace, report] =
        [&arguments.save, &arguments.output].map(|it| it.as_ref().map(Output::new));
    for output in trace.iter().chain(&report) {
        output.check_writable()?;
        output.refuse_inputs(&inputs)?;
    }
    if let (Some(trace), Some(report)) = (trace, report) {
        trace.refuse_output(report)?;
    }
    trace.map_or(Ok(()), refuse_all_but_a_trace)
}

fn refuse_all_but_a_trace(output: Output) -> Result<()> {
    output.refuse_other_kinds("a trace", |file| Ok(Reader::new(file)?))
}

fn replay(path: &Path, arguments: &Arguments) -> Result<ExitCode> {
    let name = path.display().to_string();
    let read = || judge(&name, File::open(path)?);
    let report = read().with_context(|| format!("cannot replay {name}"))?;
    publish(report, arguments)
}

fn watch(arguments: &Arguments) -> Result<ExitCode> {
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let recording = Recording::attach(&mut command, Mode::Watch)?;
    let ended = cbank_system::supervise(&mut command, Reach::Child, None)?;
    let outcome = conclude(&recording, arguments);
    if ended.status.success() {
        return outcome;
    }
    // The program's failure comes first, whatever cbank made of its run.
    if let Err(error) = outcome {
        terminal::error(&error);
    }
    info!("the program ended with {}", ended.status);
    Ok(ended.exit_code())
}

fn conclude(recording: &Recording, arguments: &Arguments) -> Result<ExitCode> {
    // The report is still worth having if the trace cannot be kept.
    let mut trace = recording.trace()?;
    let saved = arguments
        .save
        .iter()
        .map(Output::new)
        .try_for_each(|output| {
            // The program may have written a file of this name.
            refuse_all_but_a_trace(output)?;
            output.write(&mut trace)
        });
    let name = arguments.command[0].to_string_lossy();
    let status = publish(judge(&name, recording.trace()?)?, arguments)?;
    saved.map(|()| status)
}

fn judge(name: &str, trace: impl Read) -> Result<Report> {
    Ok(cbank_lint::check_trace(name, Reader::new(trace)?)?)
}

fn publish(mut report: Report, arguments: &Arguments) -> Result<ExitCode> {
    report.allow(&arguments.allow);
    let run = report.run().context("the report is not of a run")?;
    let render = |colour| {
        let findings = arguments.format.render(&report, colour, |_| None);
        match arguments.format {
            Format::Text => findings + &summary::render(run),
            _ => findings,
        }
    };
    match (&arguments.output, &arguments.replay) {
        (Some(path), _) => Output::new(path).write(render(false).as_bytes())?,
        (None, Some(_)) => terminal::print(&render(wants_colour(io::stdout())))?,
        (None, None) => terminal::print_aside(&render(wants_colour(io::stderr()))),
    }
    Ok(ExitCode::from(
        match (report.has_warnings(), run.is_whole) {
            (true, _) => FINDINGS,
            (false, false) => FAILURE,
            (false, true) => 0,
        },
    ))
}
