//! `cbank inspect`: what is in the constant banks.

mod arguments;
mod json;
mod load;
mod summary;
mod text;
mod usage;

use std::collections::BTreeSet;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use anyhow::{Result, bail};

use crate::values::Format;
pub use arguments::Arguments;
use load::File;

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
        crate::status::FAILURE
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
