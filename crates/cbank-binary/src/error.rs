//! Why a file could not be read.

use std::fmt::Display;

/// Why a file could not be read. It names the cause, and leaves the file's name to the caller.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The file may be sound, but it holds no CUDA device code.
    #[error("no CUDA device code: {0}")]
    NotCuda(&'static str),
    /// The file is cut short, or breaks the rules of its format.
    #[error("truncated or corrupt {part}: {cause}")]
    Corrupt {
        /// The layer that is damaged, such as `cubin`.
        part: &'static str,
        /// What is wrong with it.
        cause: String,
    },
}

impl Error {
    pub(crate) fn corrupt(part: &'static str, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self::Corrupt { part, cause }
    }
}
