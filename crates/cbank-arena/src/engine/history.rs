//! Which table some bytes belong to, and what has changed in it.

use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::Range;
use std::sync::{Arc, Weak};

use crate::error::{Error, Result};

/// An arena that is more edits behind than this uploads the whole table.
const EDITS_KEPT: usize = 16;

/// Names a table without keeping it alive. While it exists, no other table can take the name.
pub type Identity = Weak<()>;

/// A table's identity and its latest edits.
#[derive(Default)]
pub struct History {
    alive: Arc<()>,
    version: u64,
    /// Ranges of bytes, newest first.
    edits: VecDeque<Range<usize>>,
}

impl History {
    /// Notes that `count` elements change, from `start` on, in a table of `len`.
    pub fn edit(
        &mut self,
        start: usize,
        count: usize,
        len: usize,
        element_bytes: usize,
    ) -> Result<()> {
        if start > len || count > len - start {
            return Err(Error::OutOfRange { start, count, len });
        }
        if count > 0 {
            self.version += 1;
            self.edits.truncate(EDITS_KEPT - 1);
            self.edits
                .push_front(start * element_bytes..(start + count) * element_bytes);
        }
        Ok(())
    }
}

/// A table as it is now, without its type.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    /// An element may have padding, so these are only ever copied.
    pub(crate) bytes: &'a [MaybeUninit<u8>],
    /// In elements.
    pub(crate) len: usize,
    history: &'a History,
}

impl<'a> Source<'a> {
    pub(crate) fn new<T>(values: &'a [T], history: &'a History) -> Self {
        // SAFETY: this is the memory of `values`, for as long as it is borrowed, and any byte is a `MaybeUninit`.
        let bytes =
            unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values)) };
        Self {
            bytes,
            len: values.len(),
            history,
        }
    }

    pub(crate) fn identity(&self) -> Identity {
        Arc::downgrade(&self.history.alive)
    }

    pub(crate) fn is(&self, identity: &Identity) -> bool {
        Arc::as_ptr(&self.history.alive) == identity.as_ptr()
    }

    pub(crate) fn is_same_table(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.history.alive, &other.history.alive)
    }

    pub(crate) fn version(&self) -> u64 {
        self.history.version
    }

    /// One range that holds every byte that has changed since `version`, unless none has.
    pub(crate) fn changed_since(&self, version: u64) -> Option<Range<usize>> {
        let (behind, edits) = (self.version() - version, &self.history.edits);
        if behind > edits.len() as u64 {
            return Some(0..self.bytes.len());
        }
        let missed = edits.iter().take(behind as usize).cloned();
        missed.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
    }
}
