//! What each register of a PTX function may be an address of.
//!
//! The order of the instructions is ignored: compilers assign most registers once, and a register that is
//! assigned several times gets all of its values.

use std::collections::BTreeSet;

use cbank_ptx::{Code, Instruction, Operand, Space, Symbol, Term};

use super::uses::Word;

/// Loops settle in two or three passes. A function that takes more is not analysed.
const MOST_PASSES: usize = 32;
/// Beyond this many, a value forgets which loads it came from.
const MOST_ROOTS: usize = 16;
const MOST_THREADS: u32 = 1024;

/// What an address is counted from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Root {
    /// A variable of the module.
    Variable(u32),
    /// The start of a parameter.
    Parameter(u32),
    /// What a word of a parameter holds.
    Given(Word),
    /// What this instruction loaded from a variable, into this element of its result.
    Loaded(usize, usize),
}

/// One of `roots`, or zero, plus `offset`, plus some index times `stride`.
#[derive(Debug, Clone, PartialEq, Eq, Default)]
pub(super) struct Value {
    pub roots: BTreeSet<Root>,
    pub offset: i64,
    pub stride: u64,
    /// If the index is `threadIdx.x`, the most values that it can have.
    pub threads: Option<u32>,
}

fn gcd(a: u64, b: u64) -> u64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl Value {
    fn number(offset: i64) -> Self {
        Self {
            offset,
            ..Self::default()
        }
    }

    fn any(roots: impl IntoIterator<Item = Root>) -> Self {
        Self {
            roots: roots.into_iter().collect(),
            stride: 1,
            ..Self::default()
        }
    }

    fn as_number(&self) -> Option<i64> {
        (self.roots.is_empty() && self.stride == 0).then_some(self.offset)
    }

    fn plus(mut self, other: Self) -> Self {
        self.threads = match (self.stride, other.stride) {
            (_, 0) => self.threads,
            (0, _) => other.threads,
            _ => None,
        };
        self.offset = self.offset.wrapping_add(other.offset);
        self.stride = gcd(self.stride, other.stride);
        self.roots.extend(other.roots);
        self
    }

    fn times(self, other: Self) -> Self {
        let scale = |value: &Self, factor: i64| Self {
            roots: BTreeSet::new(),
            offset: value.offset.wrapping_mul(factor),
            stride: value.stride.checked_mul(factor.unsigned_abs()).unwrap_or(1),
            threads: value.threads.filter(|_| factor > 0),
        };
        match (self.as_number(), other.as_number()) {
            (_, Some(factor)) => scale(&self, factor),
            (Some(factor), _) => scale(&other, factor),
            _ => Self::any([]),
        }
    }

    fn or(mut self, other: Self) -> Self {
        if (self.offset, self.stride, self.threads) != (other.offset, other.stride, other.threads) {
            let gap = self.offset.abs_diff(other.offset);
            (self.stride, self.threads) = (gcd(gcd(self.stride, other.stride), gap), None);
        }
        self.roots.extend(other.roots);
        self
    }
}

pub(super) struct Addresses {
    values: Vec<Option<Value>>,
}

impl Addresses {
    pub fn of(code: &Code) -> Option<Self> {
        let mut addresses = Self {
            values: vec![None; code.register_count()],
        };
        let mut passes = (0..MOST_PASSES).map(|_| addresses.pass(code));
        passes.any(|has_changed| !has_changed).then_some(addresses)
    }

    fn pass(&mut self, code: &Code) -> bool {
        let mut has_changed = false;
        for (at, instruction) in code.instructions.iter().enumerate() {
            let results = instruction.destinations().iter().flat_map(Operand::terms);
            for (element, term) in results.enumerate() {
                if let Term::Register(register) = term
                    && let Some(new) = self.result(at, instruction, element)
                {
                    let old = &mut self.values[register.index()];
                    let mut new = old.clone().map_or(new.clone(), |it| it.or(new));
                    // Those sort last.
                    while new.roots.len() > MOST_ROOTS
                        && matches!(new.roots.last(), Some(Root::Loaded(..)))
                    {
                        new.roots.pop_last();
                    }
                    has_changed |= old.as_ref() != Some(&new);
                    *old = Some(new);
                }
            }
        }
        has_changed
    }

    /// Absent for a register that has no value yet.
    pub fn of_term(&self, term: Term) -> Option<Value> {
        let start_of = |root| Value {
            roots: [root].into(),
            ..Value::default()
        };
        Some(match term {
            Term::Register(register) => self.values[register.index()].clone()?,
            Term::Integer(number) => Value::number(number as i64),
            Term::Symbol(Symbol::Variable(index)) => start_of(Root::Variable(index)),
            Term::Symbol(Symbol::Param(index)) => start_of(Root::Parameter(index)),
            Term::Name("%tid.x") => Value {
                threads: Some(MOST_THREADS),
                ..Value::any([])
            },
            _ => Value::any([]),
        })
    }

    pub fn of_operand(&self, operand: &Operand) -> Option<Value> {
        match *operand {
            Operand::Plain(term) => self.of_term(term),
            Operand::Address(term, offset) => Some(self.of_term(term)?.plus(Value::number(offset))),
            Operand::Displaced(symbol, offset) => Some(
                self.of_term(Term::Symbol(symbol))?
                    .plus(Value::number(offset)),
            ),
            _ => Some(Value::any(self.roots_in(operand))),
        }
    }

    pub fn roots_in(&self, operand: &Operand) -> Vec<Root> {
        let values = operand.terms().filter_map(|it| self.of_term(it));
        values.flat_map(|it| it.roots).collect()
    }

    fn result(&self, at: usize, instruction: &Instruction, element: usize) -> Option<Value> {
        let (opcode, sources) = (instruction.opcode, instruction.sources());
        let source = |index: usize| self.of_operand(sources.get(index)?);
        if instruction.is_known() && matches!(opcode.name(), "ld" | "ldu") {
            return Some(loaded(at, instruction, element, source(0)?));
        }
        if !keeps_roots(instruction) && !matches!(opcode.name(), "mul" | "shl") {
            return Some(Value::any([]));
        }
        let is_integer = opcode.types().all(|it| it.0.starts_with(['s', 'u', 'b']));
        let is_exact = is_integer && !opcode.has("hi") && instruction.is_known();
        let is_scalar = matches!(instruction.destinations(), [Operand::Plain(_)]);
        let all_roots = || sources.iter().flat_map(|it| self.roots_in(it));
        Some(match opcode.name() {
            _ if !is_exact || !is_scalar => Value::any(all_roots()),
            "mov" | "cvta" | "cvt" => source(0)?,
            "add" => source(0)?.plus(source(1)?),
            "sub" => match (source(0)?, source(1)?) {
                (mut first, second) if !second.roots.is_empty() => {
                    // The distance between two loaded pointers is no pointer.
                    first.roots.retain(|it| !matches!(it, Root::Loaded(..)));
                    Value::any(first.roots)
                }
                (first, second) => first.plus(second.times(Value::number(-1))),
            },
            "mul" => source(0)?.times(source(1)?),
            "mad" => source(0)?.times(source(1)?).plus(source(2)?),
            "shl" => match source(1)?.as_number() {
                Some(bits @ 0..63) => source(0)?.times(Value::number(1 << bits)),
                _ => Value::any([]),
            },
            "selp" => source(0)?.or(source(1)?),
            "and" => masked(source(0)?, source(1)?),
            _ => Value::any(all_roots()),
        })
    }
}

/// Whether an address that goes into an instruction can be followed to its result.
pub(super) fn keeps_roots(instruction: &Instruction) -> bool {
    const NAMES: [&str; 12] = [
        "mov", "cvta", "cvt", "add", "sub", "mad", "selp", "and", "or", "xor", "min", "max",
    ];
    instruction.is_known() && NAMES.contains(&instruction.opcode.name())
}

fn masked(value: Value, mask: Value) -> Value {
    let bits = mask.as_number().and_then(|it| u32::try_from(it).ok());
    match (value.threads, bits) {
        (Some(most), Some(bits))
            if (value.offset, value.stride) == (0, 1) && bits.wrapping_add(1).is_power_of_two() =>
        {
            Value {
                threads: Some(most.min(bits + 1)),
                ..value
            }
        }
        // The compiler often scales an index first, and masks it afterwards.
        (_, Some(bits @ 1..)) if value.roots.is_empty() => Value {
            stride: 1 << bits.trailing_zeros(),
            ..Value::default()
        },
        _ => Value::any(value.roots.into_iter().chain(mask.roots)),
    }
}

fn loaded(at: usize, load: &Instruction, element: usize, address: Value) -> Value {
    if load.opcode.types().next().is_none_or(|it| it.1 != 8) {
        return Value::any([]);
    }
    let offset = address.offset.wrapping_add(8 * element as i64);
    Value::any(address.roots.iter().filter_map(|root| match *root {
        Root::Variable(_) => Some(Root::Loaded(at, element)),
        Root::Parameter(position)
            if address.stride == 0 && load.opcode.space() == Some(Space::Param) =>
        {
            Some(Root::Given((position, offset.try_into().ok()?)))
        }
        _ => None,
    }))
}
