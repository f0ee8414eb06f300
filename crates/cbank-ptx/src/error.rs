//! Why a text cannot be read, and the limits on what is read.

/// The largest PTX text that is read.
pub const MAX_INPUT_BYTES: usize = 256 << 20;

/// How deep scopes may nest, and how deep loops may.
pub const MAX_NESTING: usize = 256;

/// A text that is not PTX, or is past a limit.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("line {line}: {message}")]
pub struct Error {
    /// The line at fault, counted from 1.
    pub line: u32,
    /// What is wrong there.
    pub message: String,
}

impl Error {
    pub(crate) fn new(line: u32, message: impl Into<String>) -> Self {
        let message = message.into();
        Self { line, message }
    }
}
