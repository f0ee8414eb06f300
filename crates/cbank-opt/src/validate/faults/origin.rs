//! Follows an operand back through copies, as ptxas does.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Term, Value};

/// Operands with the same origin may be one register or one immediate in the machine code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Origin<'a> {
    Integer(u64),
    /// Any other literal, a symbol or a special register.
    Text(&'a str),
    Value(Value),
}

/// A move, or a conversion between integers that keeps the low bits.
pub(super) fn is_copy(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let keeps_bits = match opcode.name() {
        "mov" => true,
        "cvt" => !opcode.is_float() && !opcode.has("sat"),
        _ => false,
    };
    keeps_bits
        && matches!(
            instruction.operands[..],
            [Operand::Plain(_), Operand::Plain(_)]
        )
}

pub(super) fn origin<'a>(body: &Body<'a>, mut at: InstructionId, mut index: usize) -> Origin<'a> {
    let Body { code, flow, .. } = body;
    loop {
        let instruction = &code.instructions[at];
        let value = match instruction.operands[index] {
            Operand::Plain(Term::Register(register)) => flow.value_before(at, register),
            Operand::Plain(Term::Integer(bits)) => return Origin::Integer(bits),
            _ => return Origin::Text(code.operand_text(instruction, index)),
        };
        match value {
            Value::Assigned(writer, _)
                if is_copy(&code.instructions[writer])
                    && code.instructions[writer].guard.is_none() =>
            {
                (at, index) = (writer, 1);
            }
            _ => return Origin::Value(value),
        }
    }
}
