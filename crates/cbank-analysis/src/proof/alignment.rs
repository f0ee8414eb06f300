//! Proves the lowest bits of an address, or of its offset in its table, through loops too.

use std::collections::BTreeSet;

use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Term};

use super::fixpoint::{Analysis, Facts};
use super::origin::is_plain_integer_arithmetic;
use super::view::View;
use crate::load::Load;
use crate::program::Body;

/// No load is wider than 16 bytes, so no more bits are of use.
const MOST_BITS: u32 = 4;

/// The lowest `count` bits are `bits`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Known {
    count: u32,
    bits: u64,
}

impl Known {
    const NOTHING: Self = Self { count: 0, bits: 0 };

    fn new(count: u32, bits: u64) -> Self {
        let count = count.min(MOST_BITS);
        let bits = bits & ((1 << count) - 1);
        Self { count, bits }
    }

    fn exactly(bits: u64) -> Self {
        Self::new(MOST_BITS, bits)
    }

    fn zeros(self) -> u32 {
        self.bits.trailing_zeros().min(self.count)
    }

    /// For an operation in which no bit depends on a higher one.
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        let count = self.count.min(other.count);
        Self::new(count, operation(self.bits, other.bits))
    }

    fn times(self, other: Self) -> Self {
        let count = (self.count + other.zeros()).min(other.count + self.zeros());
        Self::new(count, self.bits * other.bits)
    }

    fn and(self, other: Self) -> Self {
        let zeros = |known: Self| !known.bits & ((1 << known.count) - 1);
        let ones = self.bits & other.bits;
        Self::new((zeros(self) | zeros(other) | ones).trailing_ones(), ones)
    }
}

/// What counts as having only zeros there.
enum Zeros<'p, 'a> {
    Objects(View<'p, 'a>),
    ResultsOf(BTreeSet<InstructionId>),
}

pub struct LowBits<'p, 'a> {
    body: &'p Body<'a>,
    zeros: Zeros<'p, 'a>,
    facts: Facts<Known>,
}

impl<'p, 'a> LowBits<'p, 'a> {
    /// For offsets: an object's address counts as 0.
    pub fn new(view: View<'p, 'a>) -> Self {
        Self {
            body: view.body,
            zeros: Zeros::Objects(view),
            facts: Facts::default(),
        }
    }

    /// For global addresses themselves, given that these instructions write multiples of 16.
    pub fn absolute(body: &'p Body<'a>, aligned: BTreeSet<InstructionId>) -> Self {
        Self {
            body,
            zeros: Zeros::ResultsOf(aligned),
            facts: Facts::default(),
        }
    }

    /// The largest power of two up to 16 by which a register always leaves the same remainder, and that remainder.
    pub fn remainder(&mut self, at: InstructionId, register: Register) -> (u64, u64) {
        let known = self.fact(self.body.flow.value_before(at, register));
        (1 << known.count, known.bits)
    }

    /// Where a load starts within a piece of its table, if that is the same each time. The pieces
    /// have this size, a power of two, and the load's origin must be that one table.
    pub fn position(&mut self, load: &Load, piece: u64) -> Option<u64> {
        let flow = &self.body.flow;
        let base = match load.register() {
            Some(base) => self.fact(flow.value_before(load.instruction, base)),
            None => Known::exactly(0),
        };
        let position = base.bits.wrapping_add(load.offset as u64) % piece;
        (base.count >= piece.ilog2()).then_some(position)
    }

    /// Whether these bits are zero in one of an instruction's sources. An object's address counts as 0.
    pub fn are_clear(&mut self, at: InstructionId, source: &Operand, bits: u64) -> bool {
        let flow = &self.body.flow;
        let known = source
            .register()
            .map(|it| self.fact(flow.value_before(at, it)));
        known.is_some_and(|it| bits >> it.count == 0 && bits & it.bits == 0)
    }

    fn operand(&self, id: InstructionId, operand: &Operand) -> Option<Known> {
        let is_object = |symbol| match &self.zeros {
            Zeros::Objects(view) => view.object(symbol).is_some(),
            Zeros::ResultsOf(_) => false,
        };
        match *operand {
            Operand::Plain(Term::Register(register)) => {
                self.facts[&self.body().flow.value_before(id, register)]
            }
            Operand::Plain(Term::Integer(value)) => Some(Known::exactly(value)),
            Operand::Plain(Term::Symbol(symbol)) if is_object(symbol) => Some(Known::exactly(0)),
            Operand::Displaced(symbol, by) if is_object(symbol) => Some(Known::exactly(by as u64)),
            _ => Some(Known::NOTHING),
        }
    }
}

impl Analysis for LowBits<'_, '_> {
    type Fact = Known;
    const INITIAL: Known = Known::NOTHING;

    fn body(&self) -> &Body<'_> {
        self.body
    }

    fn facts(&self) -> &Facts<Known> {
        &self.facts
    }

    fn facts_mut(&mut self) -> &mut Facts<Known> {
        &mut self.facts
    }

    fn reads_sources(&self, instruction: &Instruction) -> bool {
        let name = instruction.opcode.name();
        matches!(
            name,
            "mov" | "cvt" | "add" | "sub" | "mul" | "mad" | "shl" | "and" | "or" | "selp"
        ) && is_plain_integer_arithmetic(instruction)
            || match &self.zeros {
                Zeros::Objects(view) => view.converts_global(instruction),
                Zeros::ResultsOf(_) => {
                    name == "cvta"
                        && instruction.is_known()
                        && instruction.opcode.space() == Some(Space::Global)
                }
            }
    }

    fn result(&self, id: InstructionId) -> Option<Known> {
        let instruction = &self.body().code.instructions[id];
        if matches!(&self.zeros, Zeros::ResultsOf(aligned) if aligned.contains(&id)) {
            return Some(Known::exactly(0));
        }
        if !self.reads_sources(instruction) {
            return Some(Known::NOTHING);
        }
        let sources = instruction.sources();
        let known = sources.iter().map(|source| self.operand(id, source));
        let known: smallvec::SmallVec<[Known; 3]> = known.collect::<Option<_>>()?;
        Some(match (instruction.opcode.name(), &known[..]) {
            ("mov" | "cvt" | "cvta", &[a]) => a,
            ("add", &[a, b]) => a.combine(b, u64::wrapping_add),
            ("sub", &[a, b]) => a.combine(b, u64::wrapping_sub),
            ("or", &[a, b]) => a.combine(b, |a, b| a | b),
            ("and", &[a, b]) => a.and(b),
            ("mul", &[a, b]) => a.times(b),
            ("mad", &[a, b, c]) => a.times(b).combine(c, u64::wrapping_add),
            ("selp", &[a, b, _]) => Self::join(a, b),
            ("shl", &[a, _]) => match sources[1].integer() {
                Some(by @ 0..32) => a.times(Known::exactly(1 << by)),
                _ => Known::new(a.zeros(), 0),
            },
            _ => Known::NOTHING,
        })
    }

    fn join(a: Known, b: Known) -> Known {
        let agreed = (a.bits ^ b.bits).trailing_zeros();
        Known::new(a.count.min(b.count).min(agreed), a.bits)
    }
}
