//! Hunts for miscompiles in cbank's optimizer with generated kernels.
//!
//! A [`Campaign`] turns a range of seeds into modules of a few kernels each, and hands them to one
//! of four checks:
//!
//! - [`compare`]: on the GPU, every rewrite writes the same bits as nvcc's own code;
//! - [`sabotage`]: that comparison notices rewrites that were broken on purpose;
//! - [`lanes`]: no warp presents more addresses than the analysis allows;
//! - [`promises`]: with no GPU, the cubins keep the promises about registers and shared memory.
//!
//! The checks share no judgement with the optimizer. They take its PTX and its plan, and work out
//! the rest from the text, the cubins and the GPU.

mod batch;
mod campaign;
pub mod compare;
pub mod generate;
pub mod gpu;
pub mod lanes;
mod mode;
mod moves;
pub mod promises;
mod report;
mod rewrite;
mod rng;
pub mod sabotage;
mod toolchain;

pub use campaign::Campaign;
pub use report::{Finding, Report};
pub use toolchain::Toolchain;
