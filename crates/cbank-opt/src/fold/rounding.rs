//! Gives a folded body's sums and products the rounding that nvcc's build has.
//!
//! Folding joins blocks and unrolls loops, after which ptxas would fuse other products into sums. So each
//! is pinned where the input's machine code tells how. The rest stay open, and validation compares those.

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{Edits, InstructionId, Operand, Value};
use rustc_hash::FxHashSet;

use crate::assembler::machine::Machine;
use crate::emit::pins::pin_sums;
use crate::fold::taint::is_literal;
use crate::validate::literal::{literal, may_be_one};
use crate::validate::rounding::{Rounding, can_tell_lines, is_product, is_sum};
use crate::validate::validator::BlockSplits;

/// In a folded body, any two instructions may come to be in one block or in two.
pub(super) fn splits_everywhere(program: &Program, function: FunctionId) -> Vec<InstructionId> {
    (0..program.body(function).code.instructions.len()).collect()
}

/// The edits that state a function's rounding, and whether they leave a sum open.
pub(super) fn state_rounding(
    program: &Program,
    function: FunctionId,
    before: &[Machine],
) -> (Edits, bool) {
    let splits = BlockSplits::from([(function, splits_everywhere(program, function))]);
    let (mut rounding, mut edits) = (Rounding::new(program, &splits), Edits::default());
    let pins = rounding.pin(before);
    pin_sums(program, &pins, &mut edits);
    let pinned = FxHashSet::from_iter(pins.values().flatten().map(|it| it.sum));
    let unsettled = FxHashSet::from_iter(rounding.sums(function).unsettled_lines(before));
    let body = program.body(function);
    let scaled = scaled_products(program, body, before);
    for (at, instruction) in body.code.instructions.iter().enumerate() {
        let name = instruction.opcode.name();
        // ptxas drops an open multiplication by 1, which leaves a NaN as it was.
        let is_by_one = || (1..=2).any(|it| literal(body, at, it).is_some_and(may_be_one));
        let is_open =
            is_sum(instruction) || (is_product(instruction) && name == "mul" && !is_by_one());
        if is_open
            && !pinned.contains(&at)
            && !scaled.contains(&at)
            && !unsettled.contains(&instruction.line)
        {
            edits.insert(instruction.opcode_span.start + name.len() as u32, ".rn");
        }
    }
    (edits, !unsettled.is_empty())
}

/// The products that ptxas merges with a later scaling, which `.rn` would forbid. With no machine code to
/// show them, they are those that are multiplied or divided by a literal.
fn scaled_products(program: &Program, body: &Body, before: &[Machine]) -> FxHashSet<InstructionId> {
    let instructions = &body.code.instructions;
    let is_scaled = |&at: &InstructionId| {
        let line = instructions[at].line;
        let mut units = before.iter().flat_map(|it| it.units_with_arithmetic(line));
        units.any(|it| it.scalings.contains_key(&line))
    };
    let is_literal = is_literal(body);
    let source = |mut at: InstructionId, mut index: usize| loop {
        let register = instructions[at].operands.get(index)?.register()?;
        let Value::Assigned(writer, _) = body.flow.value_before(at, register) else {
            return None;
        };
        (at, index) = (writer, 1);
        if !matches!(instructions[at].opcode.name(), "mov" | "neg" | "abs") {
            return Some(at);
        }
    };
    let is_scaling = |&at: &InstructionId| {
        let is_fixed = |it: &Operand| it.registers().all(|it| is_literal[it.index()]);
        matches!(instructions[at].opcode.name(), "mul" | "div")
            && instructions[at].sources().iter().any(is_fixed)
    };
    // The merged instruction has the line of either.
    let can_tell = can_tell_lines(program, before);
    let scalings =
        (0..instructions.len()).filter(|it| is_scaling(it) && (!can_tell || is_scaled(it)));
    let sources = scalings
        .flat_map(|at| [source(at, 1), source(at, 2)])
        .flatten();
    sources
        .chain((0..instructions.len()).filter(is_scaled))
        .collect()
}
