//! Proves which bytes of its table a load can reach.

use std::ops::Range;

use cbank_ptx::{InstructionId, Operand, Term, Value};

use super::origin::is_plain_integer_arithmetic;
use crate::load::Load;
use crate::program::{FunctionId, Program};

/// Compilers form an address in a few steps. Whatever lies further back may be anything.
const MOST_STEPS: u32 = 32;

/// A register holds one of these integers, modulo two to the power of its width.
#[derive(Debug, Clone, Copy)]
struct Interval {
    low: i128,
    high: i128,
}

impl Interval {
    const ANY: Self = Self::up_to(u64::MAX as i128);

    const fn up_to(high: i128) -> Self {
        Self { low: 0, high }
    }

    fn point(at: i128) -> Self {
        Self { low: at, high: at }
    }

    /// The numbers that `bits` bits stand for, counted from `least` upwards.
    fn wrapped(self, least: i128, bits: u32) -> Self {
        let low = (self.low - least).rem_euclid(1 << bits) + least;
        let (high, most) = (low + (self.high - self.low), least + (1 << bits) - 1);
        let (low, high) = if high <= most {
            (low, high)
        } else {
            (least, most)
        };
        Self { low, high }
    }

    /// The numbers that a PTX type such as `s32` takes them for.
    fn read_as(self, (name, bytes): (&str, u32)) -> Self {
        let bits = 8 * bytes;
        let least = if name.starts_with('s') {
            -(1 << (bits - 1))
        } else {
            0
        };
        self.wrapped(least, bits)
    }

    fn plus(self, other: Self) -> Self {
        let (low, high) = (self.low + other.low, self.high + other.high);
        Self { low, high }.wrapped(i64::MIN.into(), 64)
    }

    fn times(self, other: Self) -> Self {
        let corner = |a: i128, b: i128| a.checked_mul(b).filter(|it| it.abs() < 1 << 64);
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| corner(a, b)));
        let points = corners.into_iter().flatten().map(|it| it.map(Self::point));
        let hull = points.reduce(|a, b| Some(a?.hull(b?)));
        hull.flatten().unwrap_or(Self::ANY)
    }

    fn hull(self, other: Self) -> Self {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        Self { low, high }
    }
}

/// In here, a table's address counts as 0.
pub(crate) struct Ranges<'p, 'a> {
    program: &'p Program<'p, 'a>,
    function: FunctionId,
    steps_left: u32,
}

impl<'p, 'a> Ranges<'p, 'a> {
    fn new(program: &'p Program<'p, 'a>, function: FunctionId) -> Self {
        Self {
            program,
            function,
            steps_left: MOST_STEPS,
        }
    }

    /// The bytes that a load can read of a table of this size, which must be its one origin.
    pub fn reach(program: &Program, function: FunctionId, load: &Load, size: u64) -> Range<u64> {
        let Some(base) = load.register() else {
            return 0..size;
        };
        let bits = 8 * program.body(function).code.register_bytes(base);
        let base = Operand::Plain(Term::Register(base));
        let base = Ranges::new(program, function).operand(load.instruction, &base);
        let starts = base.plus(Interval::point(load.offset.into()));
        let Interval { low, high } = starts.wrapped(0, bits);
        let end = (high + i128::from(load.width)).min(size.into());
        if low < end {
            low as u64..end as u64
        } else {
            0..size
        }
    }

    /// The low 32 bits of one of an instruction's sources, if they are always the same.
    pub fn constant(
        program: &Program,
        function: FunctionId,
        at: InstructionId,
        source: &Operand,
    ) -> Option<i32> {
        let Interval { low, high } = Ranges::new(program, function).operand(at, source);
        (low == high).then_some(low as i32)
    }

    fn operand(&mut self, at: InstructionId, operand: &Operand) -> Interval {
        let is_table = |symbol| self.program.table(self.function, symbol).is_some();
        match *operand {
            Operand::Plain(Term::Integer(value)) => Interval::point((value as i64).into()),
            Operand::Plain(Term::Symbol(symbol)) if is_table(symbol) => Interval::point(0),
            Operand::Displaced(symbol, by) if is_table(symbol) => Interval::point(by.into()),
            Operand::Plain(Term::Name("%laneid")) => Interval::up_to(31),
            Operand::Plain(Term::Name("%tid.x" | "%tid.y" | "%tid.z")) => Interval::up_to(1023),
            Operand::Plain(Term::Register(register)) if self.steps_left > 0 => {
                self.steps_left -= 1;
                let flow = &self.program.body(self.function).flow;
                match flow.value_before(at, register) {
                    Value::Assigned(id, _) => self.result(id).unwrap_or(Interval::ANY),
                    _ => Interval::ANY,
                }
            }
            _ => Interval::ANY,
        }
    }

    fn result(&mut self, id: InstructionId) -> Option<Interval> {
        let instruction = &self.program.body(self.function).code.instructions[id];
        let (opcode, sources) = (instruction.opcode, instruction.sources());
        let is_integer = |(name, bytes): &(&str, u32)| {
            name.starts_with(['u', 's', 'b']) && name[1..].parse() == Ok(8 * bytes) && *bytes <= 8
        };
        let source_type = opcode.types().next_back().filter(is_integer)?;
        let result_type = opcode.types().next().filter(is_integer)?;
        if instruction.guard.is_some() {
            return None;
        }
        // A load widens by its type, and so does a conversion that does not saturate.
        match (opcode.name(), sources) {
            ("ld", _) => return Some(Interval::ANY.read_as(result_type)),
            ("cvt", [source]) if opcode.modifiers().count() == 2 => {
                let source = self.operand(id, source).read_as(source_type);
                return Some(source.read_as(result_type));
            }
            _ if !is_plain_integer_arithmetic(instruction) => return None,
            _ => {}
        }
        let mut source = |at: usize| Some(self.operand(id, sources.get(at)?).read_as(source_type));
        let literal = |at: usize| sources.get(at)?.integer().filter(|&it| it < 32);
        let bits = 8 * source_type.1;
        let unsigned = |interval: Interval| interval.wrapped(0, bits).high;
        Some(match opcode.name() {
            "mov" => source(0)?,
            "add" => source(0)?.plus(source(1)?),
            "sub" => source(0)?.plus(source(1)?.times(Interval::point(-1))),
            "mul" => source(0)?.times(source(1)?),
            "mad" => (source(0)?.times(source(1)?)).plus(self.operand(id, sources.get(2)?)),
            "shl" => Interval::point(1 << literal(1)?).times(source(0)?),
            "shr" => {
                let (by, Interval { low, high }) = (literal(1)?, source(0)?);
                Interval::point(low >> by).hull(Interval::point(high >> by))
            }
            // The mask comes first, since what it masks may use up the steps.
            "and" => Interval::up_to(unsigned(source(1)?).min(unsigned(source(0)?))),
            "or" | "xor" => {
                let most = unsigned(source(0)?).max(unsigned(source(1)?));
                Interval::up_to(((most + 1) as u128).next_power_of_two() as i128 - 1)
            }
            "bfe" if source_type.0.starts_with('u') => Interval::up_to((1 << literal(2)?) - 1),
            "rem" if source_type.0.starts_with('u') => {
                Interval::up_to(source(1).filter(|it| it.low > 0)?.high - 1)
            }
            "min" | "max" => {
                let (a, b) = (source(0)?, source(1)?);
                let pick = if opcode.name() == "min" {
                    i128::min
                } else {
                    i128::max
                };
                Interval::point(pick(a.low, b.low)).hull(Interval::point(pick(a.high, b.high)))
            }
            "selp" => source(0)?.hull(source(1)?),
            _ => return None,
        })
    }
}
