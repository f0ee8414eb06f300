//! Finds the parts of each table that a kernel's reads can reach, so that only those are copied.

use std::collections::BTreeMap;
use std::ops::Range;

use cbank_analysis::{Object, Program};
use cbank_model::Placement;

use crate::access::kernel::Access;
use crate::place::staging::layout::{COPY_ALIGNMENT, Rows, Staged, TableCopy};

/// Neighbours that are this short together stay one part, since each copy has a fixed cost.
const SHORT_BYTES: u64 = 1024;
/// A table in more parts than this is copied from its first to its last.
const MOST_PARTS: usize = 16;

pub(crate) struct Part<'r> {
    pub table: Object,
    pub bytes: Range<u64>,
    /// The placement that the user chose, if it is not left to the model.
    pub forced: Option<Placement>,
    pub reads: Vec<&'r Access>,
}

impl Part<'_> {
    pub fn copy(&self, placement: Placement, rows: Option<Rows>) -> TableCopy {
        let (table, bytes) = (self.table, self.bytes.clone());
        TableCopy {
            table,
            placement,
            bytes,
            rows,
        }
    }

    pub fn widest_read(&self) -> u64 {
        let widths = self.reads.iter().map(|read| read.load.width);
        widths.max().unwrap_or(1).into()
    }

    /// Adds its loads to those of a copy.
    pub fn serve_from(&self, staged: &mut Staged) {
        for read in &self.reads {
            staged
                .loads
                .entry(read.function)
                .or_default()
                .push(read.load);
        }
    }

    fn absorb(&mut self, later: &mut Self) {
        self.bytes.end = self.bytes.end.max(later.bytes.end);
        self.reads.append(&mut later.reads);
    }
}

/// Takes reads that can be staged, each with its table and the placement that was forced on it.
pub(crate) fn find_parts<'r>(
    program: &Program,
    reads: impl IntoIterator<Item = (&'r Access, Object, Option<Placement>)>,
) -> Vec<Part<'r>> {
    let mut by_table: BTreeMap<_, Vec<Part>> = BTreeMap::new();
    for (read, table, forced) in reads {
        let size = program.declaration(table).size.unwrap_or(0);
        let reach = &read.extent.bytes;
        let start = reach.start / COPY_ALIGNMENT * COPY_ALIGNMENT;
        let end = reach.end.checked_next_multiple_of(COPY_ALIGNMENT);
        by_table.entry((table, forced)).or_default().push(Part {
            table,
            bytes: start..end.unwrap_or(size).min(size),
            forced,
            reads: vec![read],
        });
    }
    by_table.into_values().flat_map(join_neighbours).collect()
}

fn join_neighbours(mut parts: Vec<Part>) -> Vec<Part> {
    parts.sort_by_key(|part| part.bytes.start);
    let mut join = |belong: fn(&Part, &Part) -> bool| {
        parts.dedup_by(|later, part| belong(part, later).then(|| part.absorb(later)).is_some());
        parts.len()
    };
    join(|part, later| later.bytes.start < part.bytes.end);
    if join(|part, later| later.bytes.end - part.bytes.start <= SHORT_BYTES) > MOST_PARTS {
        join(|_, _| true);
    }
    parts
}
