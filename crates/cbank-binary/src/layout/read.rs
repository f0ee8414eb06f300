//! Reads the layout of a module in either form.

use super::{Layout, from_ptx};
use crate::{Cubin, Entry, EntryKind, Error};

impl Layout {
    /// Decompresses and reads one module. [`Unit::trace_through_ptx`](crate::Unit::trace_through_ptx)
    /// can then complete the reads that a cubin alone does not tell.
    pub fn of(entry: &Entry) -> Result<Self, Error> {
        let layout = match entry.kind() {
            EntryKind::Ptx => {
                let text = entry.text()?;
                from_ptx::read(&cbank_ptx::Module::parse(&text)?)?
            }
            _ => Cubin::parse(&entry.bytes()?)?.layout()?,
        };
        // Only the fatbin records that a cubin is for a family.
        Ok(Self {
            arch: entry.arch(),
            ..layout
        })
    }
}
