//! Runs a program for its output, which the caller escapes before it reaches the terminal.

use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};

/// Runs a program to its end. Its status is the caller's to judge.
pub fn capture(command: &mut Command) -> Result<Output> {
    let output = cbank_process::output(command);
    output.with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// nvdisasm's listing of a cubin's code.
pub fn disassemble(cubin: &Path) -> Result<String> {
    let output = capture(
        Command::new(super::find("nvdisasm")?)
            .arg("--print-code")
            .arg(cubin),
    )?;
    ensure!(
        output.status.success(),
        "nvdisasm failed: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}
