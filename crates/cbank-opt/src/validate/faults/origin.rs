//! Follows an operand back through copies, as ptxas does.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Term, Value};

/// Operands with the same origin may be one register or one immediate in the machine code.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Origin<'a> {
    Integer(u64),
    Float(&'a str),
    /// A symbol or a special register.
    Name(&'a str),
    Value(Value),
}

impl Origin<'_> {
    pub fn is_literal(self) -> bool {
        matches!(self, Self::Integer(_) | Self::Float(_))
    }
}

/// The instruction that an operand is the result of.
pub(super) fn writer(body: &Body, at: InstructionId, index: usize) -> Option<InstructionId> {
    match origin(body, at, index) {
        Origin::Value(Value::Assigned(writer, _)) => Some(writer),
        _ => None,
    }
}

/// A move, or a conversion between integers that keeps the low bits.
fn is_copy(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let keeps_bits = match opcode.name() {
        "mov" => true,
        "cvt" => !opcode.is_float() && !opcode.has("sat"),
        _ => false,
    };
    keeps_bits
        && instruction.guard.is_none()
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
            Operand::Plain(Term::Float) => {
                return Origin::Float(code.operand_text(instruction, index));
            }
            _ => return Origin::Name(code.operand_text(instruction, index)),
        };
        match copy_of(body, value) {
            Some(copy) => (at, index) = (copy, 1),
            None => return Origin::Value(value),
        }
    }
}

pub(super) fn origin_of_value<'a>(body: &Body<'a>, value: Value) -> Origin<'a> {
    copy_of(body, value).map_or(Origin::Value(value), |copy| origin(body, copy, 1))
}

/// The copy that made a value, if one did.
fn copy_of(body: &Body, value: Value) -> Option<InstructionId> {
    match value {
        Value::Assigned(writer, _) if is_copy(&body.code.instructions[writer]) => Some(writer),
        _ => None,
    }
}
