//! Hunts for miscompiles in cbank's optimizer with generated kernels.

pub mod generate;
mod rng;
