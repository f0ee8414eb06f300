//! The crate as its users meet it. `cargo test -p cbank-arena -- --ignored` runs the tests that need a GPU.

mod compile;
mod gpu;
mod rig;
mod stress;
