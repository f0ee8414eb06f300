//! Writing to the terminal.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};

pub use cbank_lint::wording::{count, grouped, plain};

/// Writes to standard output. A reader that has seen enough, such as `head`, is no error.
pub fn print(text: &str) -> io::Result<()> {
    let mut output = io::stdout().lock();
    match output
        .write_all(text.as_bytes())
        .and_then(|()| output.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

/// Writes to standard error in one piece, so that parallel builds do not interleave.
pub fn print_aside(text: &str) {
    // There is nowhere left to report a failure of standard error.
    let _ = io::stderr().write_all(text.as_bytes());
}

/// Writes one line of cbank's own to standard error.
pub fn say(message: impl Display) {
    print_aside(&format!("cbank: {}\n", plain(&message.to_string())));
}

pub fn error(error: &anyhow::Error) {
    say(format_args!("error: {error:#}"));
}
