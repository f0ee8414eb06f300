//! Hunts for miscompiles in cbank's optimizer with generated kernels.
//!
//! A [`Campaign`] turns a range of seeds into modules of a few kernels each, and hands them to one
//! of these:
//!
//! - [`compare`]: on the GPU, every rewrite writes the same bits as nvcc's own code;
//! - [`sabotage`]: that comparison notices rewrites that were broken on purpose;
//! - [`lanes`]: no warp presents more addresses than the analysis allows;
//! - [`sides`]: the launches reach both sides of the tests in the rewrites;
//! - [`promises`]: with no GPU, the cubins keep the promises about registers and shared memory;
//! - [`digest`]: hashes of the rewrites, to compare two builds of the optimizer.
//!
//! The checks share no judgement with the optimizer. They take its PTX and its plan, and work out
//! the rest from the text, the cubins and the GPU.

mod batch;
mod branches;
mod cache;
mod campaign;
pub mod compare;
mod coverage;
pub mod digest;
pub mod generate;
pub mod gpu;
pub mod lanes;
mod mode;
mod moves;
mod product;
pub mod promises;
mod ptxas;
mod report;
mod rewrite;
mod rng;
pub mod sabotage;
pub mod sides;
mod stopwatch;
mod toolchain;
mod versions;

pub use cache::Cache;
pub use campaign::Campaign;
pub use mode::{Mode, Modes};
pub use report::{Finding, Report};
pub use toolchain::Toolchain;
