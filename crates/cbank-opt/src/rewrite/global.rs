//! `global`: a load goes through its generic address, and so through the ordinary data cache.
//!
//! It reads the very same bytes, so there is no copy to go stale.

use cbank_ptx::{Edits, Space};

use super::{Lines, emit, retarget};
use crate::load::Load;
use crate::program::Body;

const ADDRESS: &str = "%cbank_generic";

pub(super) fn rewrite<'l>(
    body: &Body,
    loads: impl Iterator<Item = &'l Load>,
    prologue: &mut Lines,
    edits: &mut Edits,
) {
    for (index, (load, base)) in loads
        .filter_map(|it| Some((it, it.register()?)))
        .enumerate()
    {
        if index == 0 {
            emit!(prologue, ".reg .b64 {ADDRESS};");
        }
        let mut code = Lines::default();
        let mut address = body.code.register_name(base);
        let is_narrow = body.code.register_bytes(base) == 4;
        if is_narrow {
            emit!(code, "cvt.u64.u32 {ADDRESS}, {address};");
            address = ADDRESS;
        }
        // The base alone may lie outside the bank, where `cvta` is undefined. ptxas folds this back.
        if load.offset != 0 {
            emit!(code, "add.s64 {ADDRESS}, {address}, {};", load.offset);
            address = ADDRESS;
            if is_narrow {
                emit!(code, "and.b64 {ADDRESS}, {ADDRESS}, 0xffffffff;");
            }
        }
        let space = if load.space == Space::Param {
            "param"
        } else {
            "const"
        };
        emit!(code, "cvta.{space}.u64 {ADDRESS}, {address};");
        let instruction = &body.code.instructions[load.instruction];
        edits.insert(instruction.span.start, code.0);
        retarget(body, instruction, "", ADDRESS, edits);
    }
}
