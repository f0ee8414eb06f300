//! The program's own memory, and the files that it was loaded from.

mod memory;
mod object_file;

pub use memory::{is_mapped, may_be_address, read, read_name};
pub use object_file::{ObjectFile, StaticVariable};
