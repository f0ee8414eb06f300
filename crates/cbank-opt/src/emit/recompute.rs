//! Computes at a kernel's start a number that the kernel works out later from its settings.
//!
//! Of several ways to a value it takes any, so the result is an estimate. It is the same in all threads.

use cbank_analysis::Body;
use cbank_analysis::proof::{Affine, Atom};
use cbank_ptx::{BlockId, Instruction, Operand, Space, Symbol, Term, Value};

use crate::emit::lines::{Lines, emit};

/// How many values one number may be computed from.
const MOST_STEPS: usize = 32;

/// Its code declares its own registers, and belongs in a scope of its own.
pub(crate) struct Recomputer<'r, 'a> {
    body: &'r Body<'a>,
    pub code: Lines,
    registers: usize,
    steps_left: usize,
}

impl<'r, 'a> Recomputer<'r, 'a> {
    pub fn new(body: &'r Body<'a>) -> Self {
        Self {
            body,
            code: Lines::default(),
            registers: 0,
            steps_left: 0,
        }
    }

    /// A new register of this many bytes, or a predicate for 0.
    pub fn fresh(&mut self, bytes: u32) -> String {
        self.registers += 1;
        let name = format!("%cbank_early{}", self.registers);
        match bytes {
            0 => emit!(self.code, ".reg .pred {name};"),
            _ => emit!(self.code, ".reg .b{} {name};", 8 * bytes),
        }
        name
    }

    /// The low 32 bits of a sum, as they are on entry to the loop with this header.
    pub fn sum(&mut self, sum: &Affine, header: BlockId) -> Option<String> {
        let total = self.fresh(4);
        self.steps_left = MOST_STEPS;
        emit!(self.code, "mov.b32 {total}, {};", sum.constant as i32);
        for &(atom, factor) in &sum.terms {
            let Atom::Value(value @ (Value::Assigned(_, register) | Value::Merged(_, register))) =
                atom
            else {
                return None;
            };
            let (whole, low) = (self.value(value, header)?, self.fresh(4));
            let bits = 8 * self.body.code.register_bytes(register);
            emit!(self.code, "cvt.u32.u{bits} {low}, {whole};");
            emit!(
                self.code,
                "mad.lo.s32 {total}, {low}, {}, {total};",
                factor as i32
            );
        }
        Some(total)
    }

    fn value(&mut self, value: Value, header: BlockId) -> Option<String> {
        let Body { code, flow, .. } = self.body;
        self.steps_left = self.steps_left.checked_sub(1)?;
        match value {
            Value::Initial(_) => None,
            Value::Merged(block, register) => {
                let predecessors = flow.predecessors(block);
                let is_other_loop = block != header && predecessors.iter().any(|&it| it >= block);
                let mut entries = predecessors
                    .iter()
                    .filter(|&&it| it < block && !is_other_loop);
                entries.find_map(|&it| self.value(flow.value_after(it, register), header))
            }
            Value::Assigned(at, register) => {
                let instruction = Some(&code.instructions[at]).filter(|it| can_repeat(it))?;
                let mut sources = Vec::new();
                for (index, source) in (1..).zip(instruction.sources()) {
                    sources.push(match source.register() {
                        Some(it) => self.value(flow.value_before(at, it), header)?,
                        None => code.operand_text(instruction, index).to_owned(),
                    });
                }
                let (result, opcode) = (
                    self.fresh(code.register_bytes(register)),
                    instruction.opcode.text(),
                );
                emit!(self.code, "{opcode} {result}, {};", sources.join(", "));
                Some(result)
            }
        }
    }
}

/// Integer arithmetic on registers, literals and the launch's sizes, or a read of a setting.
fn can_repeat(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let is_plain = |source: &Operand| match *source {
        Operand::Plain(Term::Name(name)) => {
            name.starts_with("%ntid.") || name.starts_with("%nctaid.")
        }
        Operand::Plain(term) => matches!(term, Term::Register(_) | Term::Integer(_)),
        _ => false,
    };
    let is_setting = matches!(
        (opcode.name(), opcode.space(), instruction.sources()),
        (
            "ld",
            Some(Space::Param),
            [Operand::Address(Term::Symbol(Symbol::Param(_)), _)]
        ) | (
            "ld",
            Some(Space::Const),
            [Operand::Address(Term::Symbol(Symbol::Variable(_)), _)]
        )
    );
    let is_arithmetic =
        instruction.is_pure() && !opcode.has("cc") && instruction.sources().iter().all(is_plain);
    instruction.is_known()
        && instruction.guard.is_none()
        && matches!(
            instruction.destinations(),
            [Operand::Plain(Term::Register(_))]
        )
        && !opcode.is_float()
        && (is_setting || is_arithmetic)
}
