//! How a part of a table lies in shared memory.

use std::ops::Range;

use cbank_model::SHARED_ROW_BYTES;

use crate::Placement;
use crate::program::Table;

/// The widest load, and so the alignment of every copy.
pub(crate) const COPY_ALIGNMENT: u64 = 16;

/// What one bank of shared memory serves at a time.
pub(crate) const WORD_BYTES: u64 = 4;

/// The copy of some bytes of a table. They start at a multiple of [`COPY_ALIGNMENT`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct TableCopy {
    pub table: Table,
    pub bytes: Range<u64>,
    /// How it is banked, if it is.
    pub rows: Option<Rows>,
}

/// Each granule of the table gets a row, and is repeated to fill it. A lane reads at
/// `(lane * slot) % width`, so with rows of full width no two lanes of a pass want the same bank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Rows {
    pub granule: u64,
    pub width: u64,
    /// From one row to the next. It is more than the width where other copies lie between.
    pub pitch: u64,
}

impl Rows {
    /// Fewer copies than fill a quarter of the banks collide as often as a single one.
    pub const WIDTHS: [u64; 3] = [SHARED_ROW_BYTES / 4, SHARED_ROW_BYTES / 2, SHARED_ROW_BYTES];

    pub fn new(granule: u64, width: u64) -> Self {
        let pitch = width;
        Self {
            granule,
            width,
            pitch,
        }
    }

    /// What one repeat takes. A byte or a half-word has a bank to itself.
    pub fn slot(self) -> u64 {
        self.granule.max(WORD_BYTES)
    }

    /// By how much the distance between two granules grows.
    pub fn stretch(self) -> u64 {
        self.pitch / self.granule
    }
}

impl TableCopy {
    pub fn table_bytes(&self) -> u64 {
        self.bytes.end - self.bytes.start
    }

    pub fn shared_bytes(&self) -> u64 {
        match self.rows {
            Some(rows) => self.table_bytes().div_ceil(rows.granule) * rows.pitch,
            None => self.table_bytes().next_multiple_of(COPY_ALIGNMENT),
        }
    }

    pub fn placement(&self) -> Placement {
        self.rows.map_or(Placement::Shared, |_| Placement::Banked)
    }
}
