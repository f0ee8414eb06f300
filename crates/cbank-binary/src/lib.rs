//! Reads CUDA binaries.
//!
//! No input makes a reader panic: a truncated or corrupt file gives an [`Error`] that names the
//! cause, and the caller adds the file's name.

mod bytes;
mod cubin;
mod error;
mod names;

pub use cubin::{Cubin, Function, Instruction};
pub use error::Error;
pub use names::demangle;
