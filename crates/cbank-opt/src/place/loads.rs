//! Points a function's loads at their new addresses, merging or splitting those that were chosen for that.

use std::collections::BTreeMap;

use cbank_analysis::{Body, Load};
use cbank_ptx::{Edits, InstructionId, Term};
use rustc_hash::FxHashMap;

use crate::emit::lines::{Lines, emit, guard_of, load_opcode};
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

/// Where a load reads from now: `[base+offset]`, with qualifiers such as `.shared`.
#[derive(Clone, Copy)]
pub(crate) struct Target<'t> {
    pub qualifiers: &'t str,
    pub base: &'t str,
    pub offset: i64,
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
            None if piece < load.width => self.split(load, target, piece, edits),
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

    /// Replaces a vector load by several narrower ones.
    fn split(
        &self,
        load: &Load,
        Target {
            qualifiers,
            base,
            offset,
        }: Target,
        piece: u32,
        edits: &mut Edits,
    ) {
        let instruction = &self.body.code.instructions[load.instruction];
        let (element, bytes) = instruction
            .opcode
            .types()
            .next()
            .expect("a load with a width has a type");
        let name = |term| match term {
            Term::Register(register) => self.body.code.register_name(register),
            _ => "_",
        };
        let results: Vec<&str> = instruction.operands[0].terms().map(name).collect();
        let (guard, mut code) = (guard_of(self.body, instruction), Lines::default());
        let offsets = (0..).map(|index: i64| offset.wrapping_add(index * i64::from(piece)));
        for (results, offset) in results.chunks((piece / bytes) as usize).zip(offsets) {
            let (shape, results) = match results {
                _ if results.iter().all(|&it| it == "_") => continue,
                [one] => (String::new(), (*one).to_owned()),
                _ => (
                    format!(".v{}", results.len()),
                    format!("{{{}}}", results.join(", ")),
                ),
            };
            emit!(
                code,
                "{guard}ld{qualifiers}{shape}.{element} {results}, [{base}+{offset}];"
            );
        }
        edits.replace(instruction.span, code.0.trim_end());
    }

    /// Replaces a load of a [whole register](Load::whole_register) by a move from another.
    pub fn supply(&self, load: &Load, register: &str, edits: &mut Edits) {
        let instruction = &self.body.code.instructions[load.instruction];
        edits.replace(instruction.opcode_span, format!("mov.b{}", 8 * load.width));
        edits.replace(self.body.code.operand_span(instruction, 1), register);
    }
}
