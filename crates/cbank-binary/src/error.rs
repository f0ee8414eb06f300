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
    /// The file is in a format that is known, but not read.
    #[error("{0} are not supported")]
    Unsupported(&'static str),
    /// A size is over one of the [limits](crate::limits).
    #[error("{what} is {bytes} bytes, over the limit of {limit}")]
    TooLarge {
        /// What is too large.
        what: &'static str,
        /// Its size.
        bytes: u64,
        /// The largest size that is read.
        limit: u64,
    },
    /// A member of an archive could not be read.
    #[error("member {name}: {cause}")]
    Member {
        /// The member's name.
        name: String,
        /// What is wrong with it.
        cause: Box<Error>,
    },
}

impl From<cbank_ptx::Error> for Error {
    fn from(error: cbank_ptx::Error) -> Self {
        Self::corrupt("PTX", error)
    }
}

impl Error {
    pub(crate) fn corrupt(part: &'static str, cause: impl Display) -> Self {
        let cause = cause.to_string();
        Self::Corrupt { part, cause }
    }
}
