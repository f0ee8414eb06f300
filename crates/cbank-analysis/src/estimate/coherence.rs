//! Quick guesses at whether the lanes of a warp share an index, from what that is computed from.

use cbank_ptx::{Instruction, InstructionId, Operand, Space, Term, Value};
use rustc_hash::FxHashSet;

use crate::program::Body;

const MOST_VALUES: usize = 64;

/// Whether a load's index is a float that was rounded to an integer, or was looked up with one. That
/// is usually a coordinate, and most lanes of a warp then fall in the same cell.
pub fn is_quantized(body: &Body, load: InstructionId) -> bool {
    let rounds = |it: &&Instruction| {
        let source_type = it.opcode.types().next_back();
        it.opcode.name() == "cvt" && source_type.is_some_and(|it| it.0.starts_with('f'))
    };
    backward_slice(body, load).0.iter().any(rounds)
}

/// Whether a load's address comes only from literals, constant data, loop counters and the block's index.
pub fn is_plainly_uniform(body: &Body, load: InstructionId) -> bool {
    let is_uniform = |it: &&Instruction| {
        let mut terms = it.sources().iter().flat_map(Operand::terms);
        let names_lane = terms.any(|it| matches!(it, Term::Name(name) if !name.contains("ctaid") && !name.starts_with("%ntid")));
        let is_constant = it.opcode.name() == "ld"
            && matches!(it.opcode.space(), Some(Space::Const | Space::Param));
        (it.is_pure() || is_constant || it.opcode.name() == "cvta") && !names_lane
    };
    let (slice, is_whole) = backward_slice(body, load);
    is_whole && slice.iter().all(is_uniform)
}

/// The nearest instructions that a load's address depends on, and whether those are all.
fn backward_slice<'b, 'a>(
    Body { code, flow, .. }: &'b Body<'a>,
    load: InstructionId,
) -> (Vec<&'b Instruction<'a>>, bool) {
    let inputs = |at: InstructionId| {
        let registers = code.instructions[at]
            .sources()
            .iter()
            .flat_map(Operand::registers);
        Vec::from_iter(registers.map(|it| flow.value_before(at, it)))
    };
    let (mut values, mut slice) = (inputs(load), Vec::new());
    let mut seen = FxHashSet::from_iter(values.iter().copied());
    for next in 0..MOST_VALUES {
        let inputs = match values.get(next) {
            None => return (slice, true),
            Some(&Value::Assigned(at, _)) => {
                slice.push(&code.instructions[at]);
                inputs(at)
            }
            Some(&Value::Merged(block, register)) => {
                let predecessors = flow.predecessors(block).iter().take(MOST_VALUES);
                predecessors
                    .map(|&it| flow.value_after(it, register))
                    .collect()
            }
            Some(Value::Initial(_)) => continue,
        };
        values.extend(inputs.into_iter().filter(|&it| seen.insert(it)));
    }
    (slice, false)
}
