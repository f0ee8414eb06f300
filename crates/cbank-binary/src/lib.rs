//! Reads CUDA binaries.
//!
//! No input makes a reader panic: a truncated or corrupt file gives an [`Error`] that names the
//! cause, and the caller adds the file's name.

mod arch;
mod bytes;
mod cubin;
mod entry;
mod error;
mod fatbin;
mod file;
pub mod limits;
mod names;
mod ptx_header;

pub use arch::Arch;
pub use cubin::{Cubin, Function, Instruction};
pub use entry::{Entry, EntryKind};
pub use error::Error;
pub use file::{Binary, Unit};
pub use names::demangle;
