//! `cbank run`: speeds up a program's kernels as it loads them.

use std::ffi::OsString;
use std::process::{Command, ExitCode};

use anyhow::Result;
use cbank_compile::Settings;
use cbank_run::Session;
use cbank_system::Reach;
use log::warn;

use crate::terminal;

/// Run a program, and speed up the constant reads in the kernels that it loads, with no rebuild
#[derive(clap::Args)]
#[command(
    override_usage = "cbank run [OPTIONS] -- <COMMAND>...",
    after_help = "Examples:
  cbank run -- python app.py
  cbank run --place fast -- ./app input.bin

The program keeps its input, output and exit status. A summary follows on standard error."
)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,

    /// How much to say on standard error: off, warn, info (the default: a summary) or debug (each plan)
    #[arg(long, env = "CBANK_LOG", value_name = "LEVEL")]
    log: Option<String>,

    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    terminal::set_level(arguments.log.as_deref())?;
    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]);
    let session = Session::start(Session::prepare(&arguments.settings, &arguments.command)?);
    match &session {
        Ok(session) => session.attach(&mut command),
        Err(error) => warn!("the program runs unchanged: {error:#}"),
    }
    let ended = cbank_system::supervise(&mut command, Reach::Program, None)?;
    session.iter().for_each(Session::summarize);
    Ok(cbank_system::end_like(ended.status))
}
