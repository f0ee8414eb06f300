//! `cbank completions`: a script that teaches a shell the verbs and flags.

use std::process::ExitCode;

use anyhow::Result;
use clap_complete::Shell;

use crate::terminal;

/// Print a completion script for a shell
#[derive(clap::Args)]
#[command(after_help = "Examples:
  source <(cbank completions bash)
  cbank completions fish > ~/.config/fish/completions/cbank.fish")]
pub struct Arguments {
    /// The shell that will read the script
    shell: Shell,
}

pub fn run(arguments: &Arguments, mut cli: clap::Command) -> Result<ExitCode> {
    // The generator panics if it cannot write, as to a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(arguments.shell, &mut cli, "cbank", &mut script);
    terminal::print(&String::from_utf8(script)?)?;
    Ok(ExitCode::SUCCESS)
}
