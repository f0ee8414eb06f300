//! Measures what reads cost on a GPU, and fits a profile to it. It is a part of cbank, and not an
//! interface for other programs.
//!
//! Only the CUDA driver is needed: the kernels are written as PTX, placed by the optimizer, and
//! compiled by the driver. Every launch's output is checked against the host's own computation.

// `plan` lists the experiments, `kernels` writes them, `timing` runs them through `driver`, and
// `measurements` holds the results. All that follows is a pure function of those.
mod driver;
mod fit;
mod kernels;
mod latency;
mod measurements;
mod plan;
mod predict;
mod random;
mod report;
mod statistics;
mod timing;
mod validation;

pub use driver::Gpu;
pub use measurements::{Measurements, Progress};
pub use report::Report;
pub use validation::Validation;
