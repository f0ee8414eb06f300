//! The exit statuses that the verbs share.

/// The exit status when there are warnings or errors.
pub const FINDINGS: u8 = 1;
/// The exit status when cbank could not do what was asked.
pub const FAILURE: u8 = 2;
