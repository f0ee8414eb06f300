//! `cbank watch`: wrong constants in a running program.

mod summary;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};
use cbank_lint::{Report, Rule};
use cbank_trace::{Mode, Reader, Recording};

use crate::explain::rule_parser;
use crate::format::{Format, wants_colour};
use crate::{FAILURE, FINDINGS, files, terminal, tools};

const AFTER_HELP: &str = "\
Examples:
  cbank watch -- ./app input.dat
  cbank watch --save app.trace -- python train.py
  cbank watch --replay app.trace                        needs no GPU

The report follows the program's own output, on standard error. That of a replay goes to standard output.

Exit status: the program's if it failed. Otherwise 1 for warnings, 2 if the recorder never attached or events are missing, and else 0.";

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

    /// Judge a saved trace, and run nothing
    #[arg(long, value_name = "FILE", conflicts_with_all = ["save", "command"])]
    replay: Option<PathBuf>,

    /// The program and its arguments
    #[arg(required_unless_present = "replay", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    match &arguments.replay {
        Some(path) => replay(path, arguments),
        None => watch(arguments),
    }
}

fn replay(path: &Path, arguments: &Arguments) -> Result<ExitCode> {
    let name = path.display().to_string();
    let read = || judge(&name, File::open(path)?);
    let report = read().with_context(|| format!("cannot replay {name}"))?;
    publish(report, arguments)
}

fn watch(arguments: &Arguments) -> Result<ExitCode> {
    // A mistake in a path should show before a long run.
    for path in [&arguments.save, &arguments.output].into_iter().flatten() {
        files::check_writable(path)?;
    }
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let recording = Recording::attach(&mut command, Mode::Watch)?;
    let ended = tools::supervise(&mut command)?;
    let outcome = conclude(&recording, arguments);
    if ended.status.success() {
        return outcome;
    }
    // The program's failure comes first, whatever cbank made of its run.
    if let Err(error) = outcome {
        terminal::error(&error);
    }
    terminal::say(format_args!("the program ended with {}", ended.status));
    Ok(ended.exit_code())
}

fn conclude(recording: &Recording, arguments: &Arguments) -> Result<ExitCode> {
    // The report is still worth having if the trace cannot be kept.
    let mut trace = recording.trace()?;
    let saved = (arguments.save.iter()).try_for_each(|path| files::replace_from(path, &mut trace));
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
        (Some(path), _) => files::replace(path, &render(false))?,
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
