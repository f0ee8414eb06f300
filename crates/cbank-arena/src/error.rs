//! What can go wrong.

use cudarc::driver::DriverError;

/// A result whose error is this crate's.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call was refused. Unless the driver failed, nothing was changed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The tables of one launch do not fit in the arena together.
    #[error(
        "tables of {tables:?} bytes, each rounded up to 16, do not fit together in an arena of {capacity} bytes{}{}",
        describe_pins(*capacity, gaps),
        if *gave_up { ", in any layout that was tried" } else { "" }
    )]
    #[non_exhaustive]
    DoesNotFit {
        /// The size in bytes of each table that needs room.
        tables: Vec<usize>,
        /// The arena's size in bytes.
        capacity: usize,
        /// The size in bytes of each stretch between pinned tables.
        gaps: Vec<usize>,
        /// Whether there were too many layouts to try, so that one may exist.
        gave_up: bool,
    },
    /// An update reaches past the end of its table.
    #[error("an update of {count} elements at {start} reaches past the end of a table of {len}")]
    #[non_exhaustive]
    OutOfRange {
        /// The first element to change.
        start: usize,
        /// The number of elements to change.
        count: usize,
        /// The table's length.
        len: usize,
    },
    /// The module has no such arena.
    #[error("the module has no arena `{0}`: declare CBANK_ARENA({0}, bytes) outside any namespace")]
    NoSuchArena(String),
    /// The variable cannot be one that `CBANK_ARENA` declared.
    #[error("a variable of {0} bytes is no arena: CBANK_ARENA declares up to 65536, aligned to 16")]
    NotAnArena(usize),
    /// A view was asked for a table that was not among those bound or pinned.
    #[error("the table is not one of those that were bound or pinned")]
    NotBound,
    /// This thread already has a binding of the arena, and so would wait for itself.
    #[error(
        "this thread already has a binding of the arena: launch, end that binding, and then bind again"
    )]
    AlreadyBound,
    /// The stream is being captured, and the graph would keep offsets that later launches may reuse.
    #[error(
        "the stream is being captured: pin the graph's tables first, and replay it through the arena"
    )]
    Capturing,
    /// The stream belongs to another context than the arena.
    #[error("the stream belongs to another device or context than the arena")]
    WrongContext,
    /// A call to the CUDA driver failed.
    #[error("the CUDA driver failed: {0}")]
    Driver(#[from] DriverError),
}

fn describe_pins(capacity: usize, gaps: &[usize]) -> String {
    match capacity - gaps.iter().sum::<usize>() {
        0 => String::new(),
        pinned => format!(", where {pinned} pinned bytes leave gaps of {gaps:?}"),
    }
}
