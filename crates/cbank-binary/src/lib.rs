//! Reads CUDA binaries, and the layout of their constant banks. It needs no toolkit, and does no I/O.
//!
//! A [`Binary`] is a file's device code. It has a [`Unit`] for each source file, and a unit has an
//! [`Entry`] for each architecture and form. All three are views of the file's bytes, so entries
//! can be read on many threads with one decompressed module on each. [`Layout`] is what an entry
//! keeps in each bank, and [`Cubin`] gives its functions and instructions.
//!
//! ```
//! use cbank_binary::{Binary, Layout};
//!
//! let file = b".version 8.0\n.target sm_90\n.const .f32 taps[3];";
//! for unit in Binary::parse(file)?.units {
//!     for entry in unit.modules() {
//!         assert_eq!(Layout::of(entry)?.symbols[0].size, 12);
//!     }
//! }
//! # Ok::<(), cbank_binary::Error>(())
//! ```
//!
//! No input makes a reader panic: a truncated or corrupt file gives an [`Error`] that names the
//! cause, and the caller adds the file's name. Names come from the file as they are, so escape them
//! before they reach a terminal.

mod arch;
mod bank_layout;
mod bytes;
mod cubin;
mod driver_area;
mod embedded;
mod entry;
mod error;
mod fatbin;
mod file;
mod layout;
pub mod limits;
mod listing;
mod names;
mod ptx_header;
mod unit;

pub use arch::Arch;
pub use bank_layout::BankLayout;
pub use cubin::{
    BankSymbol, Code, Cubin, Function, Global, Instruction, Patch, Production, SourceLines,
};
pub use driver_area::block_extent_at;
pub use entry::{Entry, EntryKind};
pub use error::Error;
pub use fatbin::Fatbin;
pub use file::Binary;
pub use layout::{
    BANK_BYTES, Copies, Kernel, Layout, LinkTotal, Linkable, LiteralTotal, Param, REWRITE_MARKER,
    Symbol, SymbolId, Tracing, copies, link_totals, literal_totals,
};
pub use listing::{Access, ListingLine, explain_listing};
pub use names::{demangle, short_name, table_name, without_parameters};
pub use unit::Unit;
