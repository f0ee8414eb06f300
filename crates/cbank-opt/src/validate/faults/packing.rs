//! Finds a 16-bit operation that ptxas may delay until its operand is overwritten.
//!
//! ptxas turns `p ? a + b : x` into a predicated addition that overwrites the register of `x`. It later packs two
//! 16-bit operations of one block into one instruction, in the place of the second. If the first read `x`, it now
//! reads what was selected. Branches and predicated loads do not have this fault.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Value};
use rustc_hash::FxHashMap;

use super::origin::{Origin, is_copy, origin};

fn may_be_packed(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let is_packed_for_type = match opcode.name() {
        "min" | "max" => true,
        "add" | "sub" | "mul" | "fma" | "set" | "setp" => opcode.is_float(),
        _ => false,
    };
    is_packed_for_type && opcode.types().next_back().is_some_and(|it| it.1 == 2)
}

/// The positions of an instruction's sources.
fn sources(instruction: &Instruction) -> std::ops::Range<usize> {
    instruction.operands.len() - instruction.sources().len()..instruction.operands.len()
}

/// Such an operation, if a selection may follow it that keeps one of its operands.
pub(super) fn reads_selected_operand(body: &Body) -> Option<InstructionId> {
    let Body { code, flow, .. } = body;
    let operations =
        (0..code.instructions.len()).filter(|&it| may_be_packed(&code.instructions[it]));
    let operations = Vec::from_iter(operations);
    let is_in_loop = |at| {
        flow.block_of(at)
            .is_some_and(|it| flow.loops_around(it).next().is_some())
    };
    if operations.len() < 2 && !operations.iter().copied().any(is_in_loop) {
        return None;
    }
    let mut readers: FxHashMap<Origin, Vec<InstructionId>> = FxHashMap::default();
    for at in operations {
        for index in sources(&code.instructions[at]) {
            if let value @ Origin::Value(_) = origin(body, at, index) {
                readers.entry(value).or_default().push(at);
            }
        }
    }
    code.instructions.iter().enumerate().find_map(|(at, selection)| {
        let kept = kept_values(body, at);
        let may_be_delayed = |&reader: &InstructionId| {
            let is_its_result = |index| {
                matches!(origin(body, at, index), Origin::Value(Value::Assigned(it, _)) if it == reader)
            };
            // An operand that is read afterwards keeps a register of its own.
            let follows = match [at, reader].map(|it| flow.block_of(it)) {
                [Some(first), Some(second)] if first != second => flow.dominates(first, second),
                _ => at <= reader,
            };
            !follows && !sources(selection).any(is_its_result)
        };
        let readers = kept.iter().filter_map(|it| readers.get(it)).flatten();
        readers.copied().find(may_be_delayed)
    })
}

/// The values whose register an instruction may overwrite in some threads only.
fn kept_values<'a>(body: &Body<'a>, at: InstructionId) -> Vec<Origin<'a>> {
    let instructions = &body.code.instructions;
    let instruction = &instructions[at];
    if instruction.guard.is_some() && instruction.is_pure() {
        let before =
            instruction
                .written()
                .map(|register| match body.flow.value_before(at, register) {
                    Value::Assigned(writer, _)
                        if is_copy(&instructions[writer])
                            && instructions[writer].guard.is_none() =>
                    {
                        origin(body, writer, 1)
                    }
                    value => Origin::Value(value),
                });
        return before.collect();
    }
    if instruction.opcode.name() != "selp" || instruction.operands.len() != 4 {
        return Vec::new();
    }
    // With a literal, it stays an instruction with a result of its own.
    let choices = [1, 2].map(|index| origin(body, at, index));
    match choices {
        [Origin::Value(_), Origin::Value(_)] => choices.into(),
        _ => Vec::new(),
    }
}
