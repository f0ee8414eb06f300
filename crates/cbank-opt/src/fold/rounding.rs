//! Gives a folded body's sums and products the rounding that nvcc's build has.
//!
//! Folding joins blocks and unrolls loops, after which ptxas would fuse other products into sums. So each
//! is pinned where the input's machine code tells how. The rest stay open, and validation compares those.

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{Edits, InstructionId, Value};
use rustc_hash::FxHashSet;

use crate::assembler::machine::Machine;
use crate::emit::pins::{Pins, pin_sums};
use crate::validate::pairs::SCALES;
use crate::validate::rounding::{Rounding, is_product, is_sum};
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
    let pins = match before {
        [] => Pins::new(),
        _ => rounding.pin(before),
    };
    pin_sums(program, &pins, &mut edits);
    let pinned = FxHashSet::from_iter(pins.values().flatten().map(|it| it.sum));
    let unsettled = FxHashSet::from_iter(rounding.sums(function).unsettled_lines(before));
    let body = program.body(function);
    let scaled = FxHashSet::from_iter(
        (0..body.code.instructions.len()).filter_map(|it| scaled_product(body, it, before)),
    );
    for (at, instruction) in body.code.instructions.iter().enumerate() {
        let name = instruction.opcode.name();
        let is_open = is_sum(instruction) || (is_product(instruction) && name == "mul");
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

/// The product that this instruction scales, if ptxas may have made one multiplication of the two.
/// That one does not overflow or underflow in between, and `.rn` would forbid it.
fn scaled_product(body: &Body, at: InstructionId, before: &[Machine]) -> Option<InstructionId> {
    let (instructions, scaling) = (&body.code.instructions, &body.code.instructions[at]);
    if scaling.opcode.name() != "mul" || !scaling.opcode.has("f32") {
        return None;
    }
    let source = |mut at: InstructionId, mut index: usize| loop {
        let register = instructions[at].operands.get(index)?.register();
        let Some(Value::Assigned(writer, _)) = register.map(|it| body.flow.value_before(at, it))
        else {
            return Some((at, index));
        };
        (at, index) = (writer, 1);
        if !matches!(instructions[at].opcode.name(), "mov" | "neg" | "abs") {
            return Some((at, 0));
        }
    };
    let is_scale = |(at, index): (InstructionId, usize)| {
        let text = body.code.operand_text(&instructions[at], index);
        let factor = match text.to_ascii_lowercase().strip_prefix("0f") {
            Some(digits) => u32::from_str_radix(digits, 16).ok().map(f32::from_bits),
            None => text.parse().ok(),
        };
        factor.is_some_and(|it| SCALES.contains(&it.abs().into()))
    };
    let product = match (source(at, 1)?, source(at, 2)?) {
        ((product, 0), factor) | (factor, (product, 0)) if is_scale(factor) => product,
        _ => return None,
    };
    let has_code = |at: InstructionId| {
        let line = instructions[at].line;
        !before.is_empty()
            && before
                .iter()
                .all(|it| it.units_with_arithmetic(line).next().is_some())
    };
    (is_product(&instructions[product]) && !(has_code(at) && has_code(product))).then_some(product)
}
