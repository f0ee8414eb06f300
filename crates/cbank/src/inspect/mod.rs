//! `cbank inspect`: what is in the constant banks.

mod json;
mod load;
mod summary;
mod text;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};
use cbank_binary::Arch;

use crate::inputs::Inputs;
use crate::settings::{Format, parse_arch};
use load::File;

const EXAMPLES: &str = "\
Examples:
  cbank inspect build/app                          every symbol and parameter
  cbank inspect a.o b.o                            which table overflows the bank at link time
  cbank inspect libnppig.so --arch sm_90 --kernel Lanczos
  cbank inspect filter.cu --sass -- -arch=sm_90    what each c[0x0][0x210] means";

/// Show what is in the constant banks: symbols, kernel parameters and the compiler's constants
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Arguments {
    /// Show only the kernels whose name, mangled or not, contains this text
    #[arg(long, value_name = "TEXT")]
    kernel: Option<String>,

    /// Show only these architectures. sm_90 includes sm_90a
    #[arg(long, value_name = "sm_NN", value_delimiter = ',', value_parser = parse_arch)]
    arch: Vec<Arch>,

    /// List every kernel, even in a file that has enough to be summarised
    #[arg(long)]
    all: bool,

    /// Add nvdisasm's listing, with every constant explained
    #[arg(long)]
    sass: bool,

    /// How to print the report
    #[arg(long, value_enum, default_value_t = Format::Text)]
    format: Format,

    #[command(flatten)]
    inputs: Inputs,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let outcome = arguments
        .inputs
        .read_each(&[], |input| load::file(input, arguments))?;
    if !outcome.files.is_empty() {
        check_filters_match(&outcome.files, arguments)?;
    }
    match print(&outcome.files, arguments.format) {
        // The reader has all that it wants, as `head` does.
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {}
        printed => printed?,
    }
    Ok(ExitCode::from(if outcome.failures.is_empty() {
        0
    } else {
        crate::FAILURE
    }))
}

fn check_filters_match(files: &[File], arguments: &Arguments) -> Result<()> {
    let mut modules = files.iter().flat_map(|file| &file.modules).peekable();
    if modules.peek().is_none() {
        let present: BTreeSet<_> = files.iter().flat_map(|file| &file.architectures).collect();
        let present: Vec<_> = present.iter().map(ToString::to_string).collect();
        bail!(
            "no module matches --arch. The input has {}",
            present.join(", ")
        );
    }
    if let Some(text) = &arguments.kernel
        && !modules.any(|module| module.is_selected)
    {
        bail!("no kernel's name contains `{text}`");
    }
    Ok(())
}

fn print(files: &[File], format: Format) -> io::Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    match format {
        Format::Text => text::write(&mut out, files)?,
        Format::Json => json::write(&mut out, files)?,
    }
    out.flush()
}
