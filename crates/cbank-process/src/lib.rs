//! Child processes and temporary files that do not outlive cbank. It is a part of cbank, and not an
//! interface for other programs.

mod group;
#[cfg(feature = "signals")]
mod scratch;
#[cfg(feature = "signals")]
mod supervise;

pub use group::output;
#[cfg(feature = "signals")]
pub use scratch::{Scratch, postpone_signals};
#[cfg(feature = "signals")]
pub use supervise::{Ended, Reach, exit_code, run, supervise};
