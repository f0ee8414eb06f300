//! Finds a 16-bit operation that ptxas may delay until its operand is overwritten.
//!
//! ptxas turns `p ? a + b : x` into a predicated addition that overwrites the register of `x`. It later packs two
//! 16-bit operations of one block into one instruction, in the place of the second. If the first read `x`, it now
//! reads what was selected. Branches and predicated loads do not have this fault.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Value};
use rustc_hash::FxHashMap;

use super::origin::{Origin, origin, origin_of_value, writer};

fn may_be_packed(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let is_packed_for_type = match opcode.name() {
        "min" | "max" => true,
        "add" | "sub" | "mul" | "fma" | "set" | "setp" => opcode.is_float(),
        _ => false,
    };
    is_packed_for_type && opcode.types().next_back().is_some_and(|it| it.1 == 2)
}

/// Such an operation, if a selection may follow it that keeps one of its operands.
pub(super) fn reads_selected_operand(body: &Body) -> Option<InstructionId> {
    let Body { code, flow, .. } = body;
    let operations =
        (0..code.instructions.len()).filter(|&it| may_be_packed(&code.instructions[it]));
    let operations = Vec::from_iter(operations);
    if operations.len() < 2 && !operations.iter().any(|&it| body.is_in_loop(it)) {
        return None;
    }
    let mut readers: FxHashMap<Origin, Vec<InstructionId>> = FxHashMap::default();
    for at in operations {
        for index in code.instructions[at].source_positions() {
            let value = origin(body, at, index);
            if !value.is_literal() {
                readers.entry(value).or_default().push(at);
            }
        }
    }
    let readers_of = |value| readers.get(&value).into_iter().flatten().copied();
    (0..code.instructions.len()).find_map(|at| {
        let kept = kept_values(body, at);
        // An operand that is read afterwards keeps a register of its own.
        let follows = |reader: InstructionId| match [at, reader].map(|it| flow.block_of(it)) {
            [Some(first), Some(second)] if first != second => flow.dominates(first, second),
            _ => at <= reader,
        };
        let earlier = kept
            .iter()
            .flat_map(|&it| readers_of(it))
            .filter(|&it| !follows(it));
        let carried = kept.iter().flat_map(|&it| from_last_iteration(body, it));
        (earlier.filter(|&it| !depends(body, at, it, COMPARISON_STEPS)))
            .chain(carried.flat_map(readers_of))
            .next()
    })
}

/// What a loop carries around in a value, which it becomes once the loop is unrolled.
fn from_last_iteration<'a>(body: &Body<'a>, value: Origin) -> Vec<Origin<'a>> {
    let Origin::Value(Value::Merged(header, register)) = value else {
        return Vec::new();
    };
    let latches =
        (body.flow.predecessors(header).iter()).filter(|&&it| body.flow.dominates(header, it));
    let carried = latches.map(|&it| body.flow.value_after(it, register));
    carried.map(|it| origin_of_value(body, it)).collect()
}

/// From a comparison in `cuda_fp16.h` to its selection, which goes through an integer.
const COMPARISON_STEPS: usize = 3;

/// Whether an instruction needs another's result, within so many steps. That one cannot be delayed past it.
fn depends(body: &Body, at: InstructionId, on: InstructionId, steps: usize) -> bool {
    let mut writers = body.code.instructions[at]
        .source_positions()
        .filter_map(|it| writer(body, at, it));
    steps > 0 && writers.any(|it| it == on || depends(body, it, on, steps - 1))
}

/// The values whose register an instruction may overwrite in some threads only.
fn kept_values<'a>(body: &Body<'a>, at: InstructionId) -> Vec<Origin<'a>> {
    let instruction = &body.code.instructions[at];
    if instruction.guard.is_some() && instruction.is_pure() {
        let before = instruction
            .written()
            .map(|it| origin_of_value(body, body.flow.value_before(at, it)));
        return before.collect();
    }
    if instruction.opcode.name() != "selp" || instruction.operands.len() != 4 {
        return Vec::new();
    }
    // With a literal, it stays an instruction with a result of its own.
    let choices = [1, 2].map(|index| origin(body, at, index));
    match choices.iter().any(|it| it.is_literal()) {
        true => Vec::new(),
        false => choices.into(),
    }
}
