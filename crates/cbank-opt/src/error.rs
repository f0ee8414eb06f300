//! Why a module could not be optimized.

use std::fmt;

/// Why a module could not be optimized. The input is still as good as it was.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Error {
    kind: ErrorKind,
    line: Option<u32>,
    message: String,
}

/// The kinds of [`Error`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An option's value makes no sense.
    BadOption,
    /// The text is not PTX, or is past a limit.
    Unreadable,
    /// A table has to leave the bank, and cannot.
    CannotSpill,
    /// The assembler failed on the input, before any rewrite.
    InputRejected,
    /// The assembler took the input and failed on the rewrite.
    RewriteRejected,
}

impl Error {
    pub(crate) fn new(kind: ErrorKind, line: Option<u32>, message: impl Into<String>) -> Self {
        let message = message.into();
        Self {
            kind,
            line,
            message,
        }
    }

    /// What went wrong.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// The line of the input that is at fault, counted from 1.
    pub fn line(&self) -> Option<u32> {
        self.line
    }

    /// The cause, without the line.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl From<cbank_ptx::Error> for Error {
    fn from(error: cbank_ptx::Error) -> Self {
        Self::new(ErrorKind::Unreadable, Some(error.line), error.message)
    }
}

impl fmt::Display for Error {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let Some(line) = self.line {
            write!(formatter, "line {line}: ")?;
        }
        formatter.write_str(&self.message)
    }
}

impl std::error::Error for Error {}
