//! Child processes and temporary files that do not outlive cbank, and outputs that destroy nothing. It is a
//! part of cbank, and not an interface for other programs.

mod group;
#[cfg(feature = "program")]
mod output;
#[cfg(feature = "program")]
mod scratch;
#[cfg(feature = "program")]
mod supervise;

pub use group::capture;
#[cfg(feature = "program")]
pub use output::{Output, is_same_file, paths_in};
#[cfg(feature = "program")]
pub use scratch::{Scratch, postpone_signals};
#[cfg(feature = "program")]
pub use supervise::{Ended, Reach, exit_code, run, supervise};
