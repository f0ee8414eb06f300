//! Tells ptxas that a kernel's pointers are aligned, so that it merges neighbouring loads and stores into wide ones.
//!
//! ptxas knows nothing of a parameter's low bits. It does know those of `pointer & -16`, and follows them through
//! the sizes and strides that folding made constant. Behind the guard, that mask changes nothing.

use std::collections::{BTreeMap, BTreeSet};

use cbank_analysis::proof::LowBits;
use cbank_ptx::{Edits, InstructionId, Module, Operand, Register, Space, Term, Value};

use crate::fold::draft::Stage;
use crate::fold::ordering::bypassing_address;
use crate::fold::slot::Slot;
use crate::options::fold::value::ALIGNMENT;

/// What aligning did to one body.
#[derive(Default)]
pub(super) struct Aligned {
    /// The pointers that the body relies on. The others would let nothing merge.
    pub pointers: Vec<Slot>,
    pub accesses: u32,
}

/// A plain load or store of global memory that could be a part of a wider one. ptxas merges no single bytes.
struct Access {
    at: InstructionId,
    /// The position of its address among its operands.
    operand: usize,
    base: Register,
    offset: i64,
    bytes: u64,
}

/// `input` is the module that the slots belong to.
pub(super) fn align(
    stage: &Stage,
    input: &Module,
    pointers: &[Slot],
    edits: &mut Edits,
) -> Aligned {
    let code = &stage.body.code;
    let reached = (0..code.instructions.len()).filter(|&it| stage.constants.is_reached(it));
    let accesses = Vec::from_iter(reached.clone().filter_map(|it| Access::of(stage, it)));
    let mut loads: BTreeMap<Slot, BTreeSet<InstructionId>> = BTreeMap::new();
    for (slot, at) in reached.filter_map(|at| Some((pointer_read(stage, input, at)?, at))) {
        loads.entry(slot).or_default().insert(at);
    }
    // Some addresses are aligned whatever the pointers are.
    let mut is_taken = vec![false; accesses.len()];
    for (index, ..) in neighbours(stage, &accesses, &BTreeSet::new()) {
        is_taken[index] = true;
    }
    let mut aligned = Aligned::default();
    for (pointer, loads) in loads.iter().filter(|it| pointers.contains(it.0)) {
        let mut found = neighbours(stage, &accesses, loads);
        found.retain(|it| !std::mem::replace(&mut is_taken[it.0], true));
        if found.is_empty() {
            continue;
        }
        aligned.pointers.push(*pointer);
        aligned.accesses += found.len() as u32;
        for load in loads.iter().map(|&it| &code.instructions[it]) {
            let name = code.operand_text(load, 0);
            let mask = format!(" and.b64 {name}, {name}, -{ALIGNMENT};");
            edits.insert(load.span.end, mask);
        }
        for (index, modulus, remainder) in found {
            accesses[index].rebase(stage, modulus, remainder, edits);
        }
    }
    aligned
}

/// The slot from which an instruction always loads a whole pointer.
fn pointer_read(stage: &Stage, input: &Module, at: InstructionId) -> Option<Slot> {
    let load = &stage.body.code.instructions[at];
    let is_plain = load.opcode.name() == "ld" && load.is_known() && load.guard.is_none();
    load.operands.first()?.register()?;
    (is_plain && load.opcode.access_bytes() == Some(8)).then_some(())?;
    let (symbol, offset) = stage.constants.address(at, 1)?;
    Slot::in_draft(
        [input, stage.module],
        (symbol, load.opcode.space()?),
        offset,
    )
}

/// The accesses that may share a wider word with another of their kind, if these instructions give aligned
/// results. Each is an index, with a modulus and the remainder of its base.
fn neighbours(
    stage: &Stage,
    accesses: &[Access],
    aligned: &BTreeSet<InstructionId>,
) -> Vec<(usize, u64, u64)> {
    let mut low_bits = LowBits::absolute(stage.body, aligned.clone());
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, access) in accesses.iter().enumerate() {
        let (modulus, remainder) = low_bits.remainder(access.at, access.base);
        if modulus > access.bytes {
            let is_upper_half = remainder.wrapping_add(access.offset as u64) & access.bytes != 0;
            let group = groups.entry((access.operand, access.bytes)).or_default();
            group.push((is_upper_half, (index, modulus, remainder)));
        }
    }
    let has_both_halves = |group: &Vec<(bool, _)>| group.iter().any(|it| it.0 != group[0].0);
    let groups = groups.into_values().filter(has_both_halves);
    groups.flatten().map(|it| it.1).collect()
}

impl Access {
    fn of(stage: &Stage, at: InstructionId) -> Option<Self> {
        let instruction = &stage.body.code.instructions[at];
        let opcode = instruction.opcode;
        let operand = ["st", "ld"].iter().position(|it| *it == opcode.name())?;
        let Operand::Address(Term::Register(base), offset) = *instruction.operands.get(operand)?
        else {
            return None;
        };
        let is_ordered = |it| matches!(it, "volatile" | "relaxed" | "acquire" | "release" | "mmio");
        let bytes = u64::from(opcode.access_bytes()?);
        let can_merge = instruction.is_known()
            && opcode.space().is_none_or(|it| it == Space::Global)
            && !opcode.modifiers().any(is_ordered)
            && bypassing_address(instruction).is_none()
            && stage.body.code.register_bytes(base) == 8
            && (2..ALIGNMENT).contains(&bytes);
        can_merge.then_some(Self {
            at,
            operand,
            base,
            offset,
            bytes,
        })
    }

    /// nvcc often lets a loop's pointer run in the middle of its words, and ptxas follows only zeros around a loop.
    fn rebase(&self, stage: &Stage, modulus: u64, remainder: u64, edits: &mut Edits) {
        let (code, flow) = (&stage.body.code, &stage.body.flow);
        let is_merged = matches!(flow.value_before(self.at, self.base), Value::Merged(..));
        let offset = self.offset.checked_add_unsigned(remainder);
        let fits = |it: &i64| i32::try_from(*it).is_ok();
        let Some(offset) = offset.filter(|it| is_merged && remainder != 0 && fits(it)) else {
            return;
        };
        let (instruction, base) = (&code.instructions[self.at], code.register_name(self.base));
        edits.insert(
            instruction.span.start,
            format!("{{ .reg .b64 %cbank_word; and.b64 %cbank_word, {base}, -{modulus}; "),
        );
        let address = code.operand_span(instruction, self.operand);
        edits.replace(address, format!("[%cbank_word+{offset}]"));
        edits.insert(instruction.span.end, " }");
    }
}
