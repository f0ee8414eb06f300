//! Points a function's loads at their new addresses, merging or splitting those that were chosen for that.

use std::collections::BTreeMap;

use cbank_analysis::{Body, Load};
use cbank_ptx::{Edits, InstructionId};
use rustc_hash::FxHashMap;

use crate::emit::lines::{Lines, Target, emit, load_in_pieces, load_opcode};
use crate::place::moves::Merge;

/// What a guard provides for one load.
#[derive(Default)]
pub(crate) struct Guarded {
    /// A register and an offset that give its generic address, if it reads a bank.
    pub generic: Option<(String, i64)>,
    /// The predicate without which it is skipped, unless a branch does that.
    pub predicate: Option<String>,
}

pub(crate) struct Loads<'l, 'a> {
    body: &'l Body<'a>,
    /// Each merged load's merge, and its place in it.
    merged: FxHashMap<InstructionId, (&'l Merge, usize)>,
    pub guarded: BTreeMap<InstructionId, Guarded>,
}

/// The family of registers that a merge loads.
fn registers(merge: &Merge) -> String {
    format!("%cbank_v{}_", merge.leader())
}

impl<'l, 'a> Loads<'l, 'a> {
    pub fn new(
        body: &'l Body<'a>,
        merges: &'l [Merge],
        guarded: BTreeMap<InstructionId, Guarded>,
        prologue: &mut Lines,
    ) -> Self {
        let mut merged = FxHashMap::default();
        for merge in merges {
            let (bits, count) = (8 * merge.0[0].width, merge.0.len());
            emit!(prologue, ".reg .b{bits} {}<{count}>;", registers(merge));
            let places = merge.0.iter().enumerate();
            merged.extend(places.map(|(place, load)| (load.instruction, (merge, place))));
        }
        Self {
            body,
            merged,
            guarded,
        }
    }

    /// Makes a load read from a target, `piece` bytes at a time. Its guard and its destination stay.
    pub fn retarget(&self, load: &Load, target: Target, piece: u32, edits: &mut Edits) {
        let edit = |edits: &mut Edits| match self.merged.get(&load.instruction) {
            Some(&(merge, place)) => self.merge(load, (merge, place), target, edits),
            None if piece < load.width => {
                let (instruction, mut code) = (
                    &self.body.code.instructions[load.instruction],
                    Lines::default(),
                );
                load_in_pieces(self.body, instruction, target, piece, &mut code);
                edits.replace(instruction.span, code.0.trim_end());
            }
            None => self.redirect(load, target, edits),
        };
        // The second version of guarded code keeps the original load.
        match self.guarded.contains_key(&load.instruction) {
            true => edits.outside_copies(edit),
            false => edit(edits),
        }
    }

    fn redirect(
        &self,
        load: &Load,
        Target {
            qualifiers,
            base,
            offset,
        }: Target,
        edits: &mut Edits,
    ) {
        let instruction = &self.body.code.instructions[load.instruction];
        let predicate = self
            .guarded
            .get(&load.instruction)
            .and_then(|it| it.predicate.as_ref());
        let guard = predicate.map_or(String::new(), |it| format!("@{it} "));
        edits.replace(
            instruction.opcode_span,
            guard + &load_opcode(instruction, qualifiers),
        );
        let address = self.body.code.operand_span(instruction, 1);
        edits.replace(address, format!("[{base}+{offset}]"));
    }

    fn merge(
        &self,
        load: &Load,
        (merge, place): (&Merge, usize),
        target: Target,
        edits: &mut Edits,
    ) {
        let (
            Target {
                qualifiers,
                base,
                offset,
            },
            registers,
        ) = (target, registers(merge));
        if load.instruction == merge.leader() {
            let (bits, count) = (8 * load.width, merge.0.len());
            let all: Vec<String> = (0..count).map(|it| format!("{registers}{it}")).collect();
            let offset = offset.wrapping_sub(place as i64 * i64::from(load.width));
            let (all, mut code) = (all.join(", "), Lines::default());
            emit!(
                code,
                "ld{qualifiers}.v{count}.b{bits} {{{all}}}, [{base}+{offset}];"
            );
            edits.insert(
                self.body.code.instructions[load.instruction].span.start,
                code.0,
            );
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
