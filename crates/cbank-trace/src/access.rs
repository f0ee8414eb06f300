//! One use of a constant, and its place in the order.

use std::ops::Range;
use std::rc::Rc;

use crate::clock::{Clock, Stamp};
use crate::{Contents, Coverage, Read, Stream, Symbol};

/// An upload to a symbol, or a launch that reads it.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Access<'a> {
    /// The copy that it uses.
    pub symbol: &'a Symbol,
    /// Who enqueued it.
    pub submitter: Submitter,
    /// What it does.
    pub action: &'a Action,
    /// What a later access can ask about, with [`follows`](Self::follows).
    pub stamp: Stamp,
    /// How many uploads and launches came before it in the trace.
    pub moment: u64,
    /// For a launch, those of its loads from the symbol that are known.
    pub reads: &'a [Read],
    /// For a launch, the width of its blocks, if the trace has it.
    pub block_width: Option<u32>,
    /// For a node of a captured graph, the moments during which it was captured.
    pub captured: Option<&'a Range<u64>>,
    /// How much of the process was seen so far.
    pub coverage: &'a Coverage,
    pub(crate) past: &'a Clock,
    pub(crate) done: &'a Clock,
    pub(crate) signalled: &'a Clock,
}

/// Who enqueued an access.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Submitter {
    /// Counted from 1, in the order that threads first enqueue something.
    pub thread: u32,
    /// For a graph's node, the stream that the graph was launched in.
    pub stream: Stream,
    /// Whether it is a graph's node.
    pub is_in_graph: bool,
}

/// What an access does.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Action {
    /// It copies to the symbol, or fills it.
    Upload(Upload),
    /// It runs the kernel that has this short name.
    Read(Rc<str>),
}

/// What an upload writes.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Upload {
    /// Which of the symbol's bytes.
    pub bytes: Range<u64>,
    /// Unknown for a copy from device memory, and for a graph's.
    pub contents: Option<Contents>,
    /// Whether it is a synchronous copy from pageable memory, whose call may return before it ends.
    pub is_staged: bool,
    /// Whether it is a copy of host bytes, by itself and not in a graph. Version 1 does not tell.
    pub is_from_host: bool,
    /// The short name of the kernel that does the writing, if one does.
    pub writer: Option<Rc<str>>,
    /// The offsets in the symbol of the first words that point into pageable host memory.
    pub host_pointers: Vec<u64>,
    /// Whether some word points into memory that the driver knows.
    pub has_device_pointers: bool,
}

impl Upload {
    /// One of which only the place is known.
    pub(crate) fn to(bytes: Range<u64>) -> Self {
        Self {
            bytes,
            contents: None,
            is_staged: false,
            is_from_host: false,
            writer: None,
            host_pointers: Vec::new(),
            has_device_pointers: false,
        }
    }

    /// The 8 bytes at an offset in the symbol, if they are known.
    pub fn word_at(&self, offset: u64) -> Option<u64> {
        let known = &self.contents.as_ref()?.start;
        let rest = known.get(offset.checked_sub(self.bytes.start)? as usize..)?;
        rest.first_chunk().map(|it| u64::from_le_bytes(*it))
    }

    /// Whether both write some of the same bytes.
    pub fn overlaps(&self, other: &Self) -> bool {
        self.bytes.start < other.bytes.end && other.bytes.start < self.bytes.end
    }

    /// Whether both write the same values where they overlap, if that can be told.
    pub fn agrees_with(&self, other: &Self) -> Option<bool> {
        let (own, others) = (self.contents.as_ref()?, other.contents.as_ref()?);
        if self.bytes == other.bytes {
            return Some(own == others);
        }
        let start = self.bytes.start.max(other.bytes.start);
        let length = self.bytes.end.min(other.bytes.end).saturating_sub(start);
        let own = own.start.get((start - self.bytes.start) as usize..)?;
        let others = others.start.get((start - other.bytes.start) as usize..)?;
        let known = own.len().min(others.len());
        let agrees = own[..known] == others[..known];
        (!agrees || known as u64 >= length).then_some(agrees)
    }
}

impl Access<'_> {
    /// Whether CUDA orders an earlier access before this one.
    pub fn follows(&self, earlier: Stamp) -> bool {
        self.past.has(earlier)
    }

    /// Whether the program may have waited for an earlier access, in a way that cannot be followed.
    pub fn may_follow(&self, earlier: Stamp) -> bool {
        self.signalled.has(earlier)
    }

    /// Whether the host has waited for an earlier access, so that every later one follows it.
    pub fn has_seen_end_of(&self, earlier: Stamp) -> bool {
        self.done.has(earlier)
    }
}
