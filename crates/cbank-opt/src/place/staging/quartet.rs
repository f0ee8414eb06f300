//! Emits a [quartet](Quartet)'s lookups.
//!
//! In turn `t`, the quarter `q` of a warp reads member `t ^ q`, whose copy has the quarter `t ^ q` of the
//! banks to itself. Each lane makes the same four reads as before, in another order, and two stages of
//! swaps put the results back. No lane needs another, so it does not matter which of them are active.

use cbank_analysis::proof::View;
use cbank_ptx::Edits;

use crate::emit::lines::{Lines, emit};
use crate::place::indices::Indices;
use crate::place::loads::Loads;
use crate::place::staging::layout::{Quartet, Staging, WORD_BYTES};

/// The bits of a lane's number that make its quarter.
const QUARTER_BITS: [u32; 2] = [8, 16];

const ONE: &str = "%cbank_one";

pub(crate) fn emit_quartet(
    View { body, function, .. }: View,
    (staging, quartet): (&Staging, &Quartet),
    indices: &mut Indices,
    loads: &Loads,
    prologue: &mut Lines,
    edits: &mut Edits,
) {
    let (lane, scratch) = (indices.fresh(), indices.fresh());
    emit!(prologue, ".reg .pred %cbank_swap<2>;");
    emit!(prologue, "mov.u32 {lane}, %laneid;");
    for (stage, bit) in QUARTER_BITS.iter().enumerate() {
        emit!(prologue, "and.b32 {scratch}, {lane}, {bit};");
        emit!(prologue, "setp.ne.u32 %cbank_swap{stage}, {scratch}, 0;");
    }
    emit!(prologue, "and.b32 {lane}, {lane}, {};", QUARTER_BITS[0] - 1);
    emit!(prologue, "mov.u32 {scratch}, {};", staging.buffer());
    emit!(
        prologue,
        "mad.lo.u32 {lane}, {lane}, {WORD_BYTES}, {scratch};"
    );

    let (mut factors, mut starts) = (Vec::new(), Vec::new());
    for member in quartet.members {
        let staged = &staging.copies[member.part];
        let rows = staged.copy.rows.expect("a quartet is banked");
        let first_row = member.offset.wrapping_sub(staged.copy.bytes.start as i64);
        let start = first_row
            .wrapping_mul(rows.stretch() as i64)
            .wrapping_add(staged.offset as i64);
        factors.push(format!("{:#x}", rows.pitch << (8 * member.byte)));
        starts.push((start as i32).to_string());
    }
    // ptxas does not know that a grid's depth is at least 1.
    emit!(prologue, ".reg .b32 {ONE};");
    emit!(prologue, "mov.u32 {ONE}, %nctaid.z;");
    emit!(prologue, "min.u32 {ONE}, {ONE}, 1;");
    let factors = reorder(factors, indices, prologue);
    let starts = reorder(starts, indices, prologue);
    for start in &starts {
        emit!(prologue, "add.u32 {start}, {start}, {lane};");
    }

    for lookup in &quartet.lookups[&function] {
        let (first, field) = lookup
            .iter()
            .min_by_key(|it| it.0.instruction)
            .expect("there are four");
        let (word, mut code) = (indices.source(*field, edits), Lines::default());
        let mut results = Vec::new();
        for (factor, start) in factors.iter().zip(&starts) {
            let result = indices.fresh();
            emit!(code, "dp4a.u32.u32 {result}, {word}, {factor}, {start};");
            emit!(code, "ld.shared.b32 {result}, [{result}];");
            results.push(result);
        }
        let results = reorder(results, indices, &mut code);
        edits.insert(body.code.instructions[first.instruction].span.start, code.0);
        for ((load, _), result) in lookup.iter().zip(&results) {
            loads.supply(load, result, edits);
        }
    }
}

/// Returns registers in which place `t` holds what place `t ^ quarter` held. Twice gives the original.
///
/// Selections alone would keep the integer unit busier than the reads keep shared memory. So a quarter
/// of them are guarded multiplications by one, which run on another unit.
fn reorder(mut values: Vec<String>, indices: &mut Indices, code: &mut Lines) -> Vec<String> {
    for stage in 0..QUARTER_BITS.len() {
        let swap = |place: usize| {
            let (result, own, other) = (
                indices.fresh(),
                &values[place],
                &values[place ^ (1 << stage)],
            );
            if stage == 0 && place % 2 == 1 {
                emit!(code, "mov.b32 {result}, {own};");
                emit!(
                    code,
                    "@%cbank_swap{stage} mul.lo.u32 {result}, {other}, {ONE};"
                );
            } else {
                emit!(
                    code,
                    "selp.b32 {result}, {other}, {own}, %cbank_swap{stage};"
                );
            }
            result
        };
        values = (0..values.len()).map(swap).collect();
    }
    values
}
