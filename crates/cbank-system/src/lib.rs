//! Child processes and temporary files that do not outlive cbank, outputs that destroy nothing, and a cache.
//! It is a part of cbank, and not an interface for other programs.

#[cfg(feature = "program")]
mod cache;
mod group;
#[cfg(feature = "program")]
mod jobs;
#[cfg(feature = "program")]
mod output;
#[cfg(feature = "program")]
mod relay;
#[cfg(feature = "program")]
mod scratch;
#[cfg(feature = "program")]
mod supervise;

#[cfg(feature = "program")]
pub use cache::{Cache, CacheKey};
pub use group::capture;
#[cfg(feature = "program")]
pub use jobs::{JOBS_VARIABLE, default_jobs, join_jobserver, requested_jobs, side_by_side};
#[cfg(feature = "program")]
pub use output::{Output, is_same_file, paths_in};
#[cfg(feature = "program")]
pub use scratch::{Scratch, postpone_signals};
#[cfg(feature = "program")]
pub use supervise::{Ended, Reach, end_like, exit_code, run, supervise};
