//! Finds four tables that are read together, each by one byte of the same word, as in AES or a sliced CRC.
//!
//! Four banked copies would take 128 KB. Instead each table gets a quarter of the banks, and in each of
//! the four reads every quarter of the warp takes another table, so that no two lanes collide.

use std::collections::BTreeMap;

use cbank_analysis::proof::{Field, Lookup, Ranges, View};
use cbank_analysis::{Body, Program};
use cbank_model::{Placement, SHARED_ROW_BYTES};

use crate::access::kernel::Access;
use crate::place::staging::layout::{Member, Quartet, Rows, WORD_BYTES};
use crate::select::parts::Part;

/// How each of the four tables lies. The next one starts a width further.
pub(crate) const QUARTER: Rows = Rows {
    granule: WORD_BYTES,
    width: SHARED_ROW_BYTES / 4,
    pitch: SHARED_ROW_BYTES,
};

/// The four whose lookups run most often.
pub(crate) fn find_quartet(program: &Program, parts: &[Part]) -> Option<Quartet> {
    if parts.len() < 4 {
        return None;
    }
    let mut ranges = BTreeMap::new();
    let mut by_word: BTreeMap<_, Vec<(Member, &Access, Field)>> = BTreeMap::new();
    for (index, part) in parts.iter().enumerate() {
        let may_be_banked = part.forced != Some(Placement::Shared);
        let reads = match may_be_banked && part.widest_read() == WORD_BYTES {
            true => &part.reads[..],
            false => &[],
        };
        for &read in reads.iter().filter(|it| !it.extent.needs_guard()) {
            let ranges = (ranges.entry(read.function))
                .or_insert_with(|| Ranges::new(View::of_banks(program, read.function)));
            if let Some((member, field)) = member(program, ranges, index, read) {
                let (Body { flow, calls, .. }, at) =
                    (program.body(read.function), read.load.instruction);
                // All four are made at the first, and a call may end a thread whose later index is wild.
                let calls_before = calls.partition_point(|&(call, _)| call < at);
                let key = (
                    read.function,
                    flow.block_of(at),
                    calls_before,
                    flow.value_before(field.at, field.source),
                );
                by_word.entry(key).or_default().push((member, read, field));
            }
        }
    }
    let mut candidates: BTreeMap<[Member; 4], (f64, BTreeMap<_, Vec<_>>)> = BTreeMap::new();
    for mut reads in by_word.into_values() {
        reads.dedup_by_key(|(member, ..)| member.part);
        if let Some(&four) = reads.first_chunk::<4>() {
            let (runs, lookups) = candidates.entry(four.map(|it| it.0)).or_default();
            *runs += four[0].1.runs.estimate;
            let lookups = lookups.entry(four[0].1.function).or_default();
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
    read: &Access,
) -> Option<(Member, Field)> {
    let body = program.body(read.function);
    let Lookup { offset, index } = Lookup::of(ranges, &read.load)?;
    let is_word = read.load.whole_register(&body.code) == Some(WORD_BYTES);
    let byte = index
        .byte()
        .filter(|_| is_word && u64::from(index.scale) == WORD_BYTES)?;
    let offset = offset.into();
    Some((Member { part, offset, byte }, index))
}
