//! Finds four tables that are read together, each by one byte of the same word, as in AES or a sliced CRC.
//!
//! Four banked copies would take 128 KB. Instead each table gets a quarter of the banks, and in each of
//! the four reads every quarter of the warp takes another table, so that no two lanes collide.

use std::collections::BTreeMap;

use cbank_model::SHARED_ROW_BYTES;

use super::layout::{Rows, WORD_BYTES};
use super::parts::Part;
use crate::address::{Field, Lookup, Ranges};
use crate::load::Load;
use crate::program::{Body, Program};
use crate::survey::Read;

/// How each of the four tables lies. The next one starts a width further.
pub(super) const QUARTER: Rows = Rows {
    granule: WORD_BYTES,
    width: SHARED_ROW_BYTES / 4,
    pitch: SHARED_ROW_BYTES,
};

/// One of the four reads: the word at `offset + 4 * byte_of_the_source` in a part's table.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Member {
    /// An index into the parts, and later into the copies.
    pub part: usize,
    pub offset: i64,
    pub byte: u32,
}

#[derive(Debug)]
pub(crate) struct Quartet {
    pub members: [Member; 4],
    /// Each place where all four are read in one block, with the loads in the members' order.
    pub lookups: Vec<[(Load, Field); 4]>,
}

/// The four whose lookups run most often.
pub(super) fn find(program: &Program, parts: &[Part]) -> Option<Quartet> {
    if parts.len() < 4 {
        return None;
    }
    let mut ranges = Ranges::new(program, parts[0].reads[0].function);
    let mut by_word: BTreeMap<_, Vec<(Member, &Read, Field)>> = BTreeMap::new();
    for (index, part) in parts.iter().enumerate() {
        let may_be_banked = part.forced != Some(crate::Placement::Shared);
        let reads = match may_be_banked && part.widest_read() == WORD_BYTES {
            true => &part.reads[..],
            false => &[],
        };
        for &read in reads.iter().filter(|it| !it.extent.needs_guard()) {
            if let Some((member, field)) = member(program, &mut ranges, index, read) {
                let (Body { flow, calls, .. }, at) =
                    (program.body(read.function), read.load.instruction);
                // All four are made at the first, and a call may end a thread whose later index is wild.
                let calls_before = calls.partition_point(|&(call, _)| call < at);
                let key = (
                    flow.block_of(at),
                    calls_before,
                    flow.value_before(field.at, field.source),
                );
                by_word.entry(key).or_default().push((member, read, field));
            }
        }
    }
    let mut candidates: BTreeMap<[Member; 4], (f64, Vec<_>)> = BTreeMap::new();
    for mut reads in by_word.into_values() {
        reads.dedup_by_key(|(member, ..)| member.part);
        if let Some(&four) = reads.first_chunk::<4>() {
            let (runs, lookups) = candidates.entry(four.map(|it| it.0)).or_default();
            *runs += four[0].1.runs.estimate;
            lookups.push(four.map(|(_, read, field)| (read.load, field)));
        }
    }
    let busiest = (candidates.into_iter()).max_by(|a, b| a.1.0.total_cmp(&b.1.0));
    busiest.map(|(members, (_, lookups))| Quartet { members, lookups })
}

fn member(
    program: &Program,
    ranges: &mut Ranges,
    part: usize,
    read: &Read,
) -> Option<(Member, Field)> {
    let body = program.body(read.function);
    let Lookup { offset, index } = Lookup::of(body, ranges, &read.load)?;
    let is_word = read.load.whole_register(body) == Some(WORD_BYTES);
    let byte = index
        .byte()
        .filter(|_| is_word && u64::from(index.scale) == WORD_BYTES)?;
    let offset = offset.into();
    Some((Member { part, offset, byte }, index))
}
