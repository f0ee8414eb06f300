//! Why an input could not be read.

/// Why PTX or a baseline could not be read. The caller adds the file's name.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] pub(crate) Cause);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Cause {
    #[error(transparent)]
    Ptx(cbank_ptx::Error),
    #[error("it is not a baseline's JSON: {0}")]
    BaselineSyntax(serde_json::Error),
    #[error("it has format version {found}, and this cbank reads version {known}")]
    BaselineVersion { found: u32, known: u32 },
}
