//! The largest inputs that are read. Each is checked before anything of that size is allocated.

use crate::Error;

/// The largest file.
pub const FILE_BYTES: u64 = 16 << 30;
/// The largest module, after decompression.
pub const MODULE_BYTES: u64 = 1 << 30;
/// The largest PTX text.
pub const PTX_BYTES: u64 = cbank_ptx::MAX_INPUT_BYTES as u64;
/// The most that a file's modules may total after decompression.
pub const TOTAL_MODULE_BYTES: u64 = 64 << 30;

pub(crate) fn check(what: &'static str, bytes: u64, limit: u64) -> Result<(), Error> {
    if bytes > limit {
        return Err(Error::TooLarge { what, bytes, limit });
    }
    Ok(())
}
