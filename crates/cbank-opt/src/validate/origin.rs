//! Looks a few steps back from an operand, at the instructions that its value comes from.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Term, Value};

const MOST_STEPS: usize = 32;

/// Whether an operand comes from an instruction that `is_end`, through some that are each `is_step`. It does not
/// look past a point where paths meet.
pub(super) fn comes_from(
    body: &Body,
    (at, index): (InstructionId, usize),
    is_end: impl Fn(&Instruction) -> bool,
    is_step: impl Fn(&Instruction) -> bool,
) -> bool {
    let writer = |at, operand: &Operand| {
        let (Operand::Plain(Term::Register(register))
        | Operand::Address(Term::Register(register), _)) = *operand
        else {
            return None;
        };
        match body.flow.value_before(at, register) {
            Value::Assigned(writer, _) => Some(writer),
            _ => None,
        }
    };
    let mut pending = Vec::from_iter(writer(at, &body.code.instructions[at].operands[index]));
    for _ in 0..MOST_STEPS {
        let Some(id) = pending.pop() else { break };
        let instruction = &body.code.instructions[id];
        if is_end(instruction) {
            return true;
        }
        let sources = (instruction.sources().iter()).filter(|_| is_step(instruction));
        pending.extend(sources.filter_map(|it| writer(id, it)));
    }
    false
}
