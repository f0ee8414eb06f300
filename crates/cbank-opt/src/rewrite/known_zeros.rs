//! Proves that an address lies a multiple of some power of two from its table's start.

use cbank_ptx::{InstructionId, Operand, Term, Value};
use rustc_hash::FxHashMap;

use crate::origin::{Origin, Origins};
use crate::program::Body;

/// Compilers form an address in a few steps. A longer chain, or a loop, proves nothing here.
const MOST_STEPS: u32 = 8;

pub(super) struct KnownZeros<'p, 'a> {
    body: &'p Body<'a>,
    known: FxHashMap<(Value, u32), u32>,
}

impl<'p, 'a> KnownZeros<'p, 'a> {
    pub fn new(body: &'p Body<'a>) -> Self {
        let known = FxHashMap::default();
        Self { body, known }
    }

    /// How many low bits of a number, or of an address's offset in its table, are zero for certain.
    pub fn of(&mut self, origins: &mut Origins, value: Value) -> u32 {
        self.value(origins, value, MOST_STEPS)
    }

    fn value(&mut self, origins: &mut Origins, value: Value, steps: u32) -> u32 {
        let (Value::Assigned(id, _), Some(steps)) = (value, steps.checked_sub(1)) else {
            return 0;
        };
        if let Some(&zeros) = self.known.get(&(value, steps)) {
            return zeros;
        }
        let instruction = &self.body.code.instructions[id];
        let mut source = |at: usize| match instruction.sources().get(at) {
            Some(operand) => self.operand(origins, id, operand, steps),
            None => 0,
        };
        let shift = instruction.sources().get(1).and_then(Operand::integer);
        let zeros = match instruction.opcode.text() {
            _ if instruction.guard.is_some() || instruction.operands[0].register().is_none() => 0,
            "mov.u32" | "mov.b32" | "mov.u64" | "mov.b64" | "cvt.u64.u32" | "cvt.s64.s32" => {
                source(0)
            }
            "add.s32" | "add.s64" | "sub.s32" | "sub.s64" => source(0).min(source(1)),
            "and.b32" | "and.b64" => source(0).max(source(1)),
            "mul.lo.s32" | "mul.lo.s64" | "mul.wide.s32" | "mul.wide.u32" => source(0) + source(1),
            "shl.b32" | "shl.b64" => source(0) + shift.map_or(0, |by| by.min(32) as u32),
            _ => 0,
        };
        self.known.insert((value, steps), zeros.min(32));
        zeros.min(32)
    }

    fn operand(
        &mut self,
        origins: &mut Origins,
        at: InstructionId,
        operand: &Operand,
        steps: u32,
    ) -> u32 {
        match operand {
            Operand::Plain(Term::Integer(value)) => value.trailing_zeros(),
            Operand::Plain(Term::Register(register)) => {
                self.value(origins, self.body.flow.value_before(at, *register), steps)
            }
            Operand::Plain(Term::Symbol(_))
                if origins.of_operand(at, operand) != Origin::Number =>
            {
                32
            }
            _ => 0,
        }
    }
}
