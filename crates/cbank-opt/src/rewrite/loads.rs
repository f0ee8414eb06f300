//! Points a function's loads at their new addresses, merging those that were chosen for that.

use cbank_ptx::{Edits, InstructionId};
use rustc_hash::FxHashMap;

use super::{Lines, emit, load_opcode};
use crate::load::Load;
use crate::merge::Merge;
use crate::program::Body;

pub(super) struct Loads<'l, 'a> {
    body: &'l Body<'a>,
    /// Each merged load's merge, and its place in it.
    merged: FxHashMap<InstructionId, (&'l Merge, usize)>,
}

/// The family of registers that a merge loads.
fn registers(merge: &Merge) -> String {
    format!("%cbank_v{}_", merge.leader())
}

impl<'l, 'a> Loads<'l, 'a> {
    pub fn new(body: &'l Body<'a>, merges: &'l [Merge], prologue: &mut Lines) -> Self {
        let mut merged = FxHashMap::default();
        for merge in merges {
            let (bits, count) = (8 * merge.0[0].width, merge.0.len());
            emit!(prologue, ".reg .b{bits} {}<{count}>;", registers(merge));
            let places = merge.0.iter().enumerate();
            merged.extend(places.map(|(place, load)| (load.instruction, (merge, place))));
        }
        Self { body, merged }
    }

    /// Makes a load read from `[base+offset]` in this space. Its guard and its destination stay.
    pub fn retarget(&self, load: &Load, space: &str, base: &str, offset: i64, edits: &mut Edits) {
        let instruction = &self.body.code.instructions[load.instruction];
        let Some(&(merge, place)) = self.merged.get(&load.instruction) else {
            edits.replace(instruction.opcode_span, load_opcode(instruction, space));
            let address = self.body.code.operand_span(instruction, 1);
            return edits.replace(address, format!("[{base}+{offset}]"));
        };
        let registers = registers(merge);
        if load.instruction == merge.leader() {
            let (bits, count) = (8 * load.width, merge.0.len());
            let all: Vec<String> = (0..count).map(|it| format!("{registers}{it}")).collect();
            let offset = offset.wrapping_sub(place as i64 * i64::from(load.width));
            let mut code = Lines::default();
            emit!(
                code,
                "ld{space}.v{count}.b{bits} {{{}}}, [{base}+{offset}];",
                all.join(", ")
            );
            edits.insert(instruction.span.start, code.0);
        }
        self.supply(load, &format!("{registers}{place}"), edits);
    }

    /// Replaces a load of a [whole register](Load::whole_register) by a move from another.
    pub fn supply(&self, load: &Load, register: &str, edits: &mut Edits) {
        let instruction = &self.body.code.instructions[load.instruction];
        edits.replace(instruction.opcode_span, format!("mov.b{}", 8 * load.width));
        edits.replace(self.body.code.operand_span(instruction, 1), register);
    }
}
