//! What one instruction makes of the facts of its sources.

use cbank_ptx::{Code, Instruction, Opcode, Operand, Term};
use smallvec::{SmallVec, smallvec};

use super::bounds::decide;
use super::fact::{Address, Fact, Inputs};
use super::float;
use super::integer::Operation;
use crate::proof::interval::{IntegerType, Interval};

/// One for each term of the sources, or of the destination.
pub(super) type Facts = SmallVec<[Fact; 4]>;

/// The fact of a term that is not a register.
pub(super) fn literal(
    code: &Code,
    instruction: &Instruction,
    (operand, term): (usize, Term),
    inputs: &dyn Inputs,
) -> Fact {
    let (ty, bytes) = instruction.opcode.types().next_back().unwrap_or(("", 0));
    match term {
        Term::Integer(bits) if !ty.contains('f') => Fact::of_bits(bits),
        Term::Symbol(symbol) => Fact::Address(Address {
            symbol,
            offset: 0,
            window: None,
        }),
        Term::Name(name) => inputs
            .special_register(name)
            .map_or(Fact::ANY, Fact::Number),
        Term::Float => {
            let digits = match (
                bytes,
                code.operand_text(instruction, operand).split_at_checked(2),
            ) {
                (4, Some(("0f" | "0F", digits))) | (8, Some(("0d" | "0D", digits))) => digits,
                _ => return Fact::ANY,
            };
            u64::from_str_radix(digits, 16).map_or(Fact::ANY, Fact::of_bits)
        }
        _ => Fact::ANY,
    }
}

/// The facts of a known instruction's results. `None` if they may be anything.
pub(super) fn results(
    instruction: &Instruction,
    sources: &[Fact],
    inputs: &dyn Inputs,
) -> Option<Facts> {
    let opcode = instruction.opcode;
    let [destination] = instruction.destinations() else {
        return None;
    };
    let count = destination.terms().count();
    let is_move = opcode.name() == "mov" && opcode.modifiers().count() == 1;
    match (opcode.name(), sources) {
        ("ld", &[address]) => load(opcode, address, count, inputs),
        _ if !instruction.is_pure() || opcode.types().any(|it| it.1 > 8) => None,
        (_, &[source]) if is_move && count == 1 => Some(smallvec![source]),
        (_, &[source]) if is_move => {
            let (whole, width) = (
                source.bits()?,
                8 * opcode.types().next()?.1 as usize / count,
            );
            Some(
                (0..count)
                    .map(|at| Fact::of_bits(whole >> (at * width)))
                    .collect(),
            )
        }
        _ if count != 1 => None,
        (_, [_, _, ..]) if is_move => {
            let width = 8 * opcode.types().next()?.1 / sources.len() as u32;
            let join = |whole: u64, part: &Fact| {
                Some(whole.checked_shl(width)? | part.bits()? & u64::MAX.checked_shr(64 - width)?)
            };
            Some(smallvec![Fact::of_bits(
                sources.iter().rev().try_fold(0, join)?
            )])
        }
        _ if instruction.sources().len() != sources.len() => None,
        // ptxas 13.0 works in 32 bits, and lets what follows see +32768.
        ("neg" | "abs", [source])
            if opcode.has("s16") && source.bits().is_some_and(|it| it as u16 == 0x8000) =>
        {
            None
        }
        _ => Some(smallvec![compute(opcode, sources)?]),
    }
}

fn load(opcode: Opcode, address: Fact, count: usize, inputs: &dyn Inputs) -> Option<Facts> {
    let (name, bytes) = opcode.types().next().filter(|it| it.1 <= 8)?;
    let element = IntegerType {
        bits: 8 * bytes,
        is_signed: name.starts_with('s'),
    };
    let is_aligned = |offset: i64| offset % (i64::from(bytes) * count.max(1) as i64) == 0;
    let known = |position: usize| {
        let Fact::Address(address) = address else {
            return None;
        };
        let variable = (address.symbol, opcode.space().xor(address.window)?);
        let start = address
            .plus(position as i64 * i64::from(bytes))
            .filter(|_| is_aligned(address.offset))?;
        (0..bytes).rev().try_fold(0u64, |bits, at| {
            let byte = inputs.byte(variable, start.plus(at.into())?.offset)?;
            Some(bits << 8 | u64::from(byte))
        })
    };
    let fact = |position| match known(position) {
        Some(bits) => Fact::Number(Interval::point(element.number(bits))),
        None => Fact::Number(element.range()),
    };
    Some((0..count).map(fact).collect())
}

fn compute(opcode: Opcode, sources: &[Fact]) -> Option<Fact> {
    let bits: Option<SmallVec<[u64; 4]>> = sources.iter().map(|it| it.bits()).collect();
    match (opcode.name(), sources) {
        ("selp", &[a, b, choice]) => {
            return Some(
                choice
                    .truth()
                    .map_or(a.join(b), |it| if it { a } else { b }),
            );
        }
        ("cvta", &[Fact::Address(address)]) if !opcode.has("to") && address.window.is_none() => {
            let window = opcode.space();
            return Some(Fact::Address(Address { window, ..address }));
        }
        ("setp", _) => return predicate(opcode, sources).map(|it| Fact::of_bits(it.into())),
        _ if opcode.types().any(|it| it.0.contains('f')) => {
            return float::evaluate(opcode, &bits?).map(Fact::of_bits);
        }
        _ => {}
    }
    let operation = Operation::of(opcode)?;
    match (operation.name, operation.mode, sources, bits) {
        ("sub", "", &[Fact::Address(a), Fact::Address(b)], _) => {
            let is_same = (a.symbol, a.window) == (b.symbol, b.window);
            is_same.then(|| Fact::of_bits(a.offset.wrapping_sub(b.offset) as u64))
        }
        ("add", "", &[Fact::Address(address), by] | &[by, Fact::Address(address)], _) => {
            let by = IntegerType::signed(operation.source.bits).number(by.bits()?);
            address.plus(by as i64).map(Fact::Address)
        }
        ("mad", "lo" | "wide", &[a, b, Fact::Address(address)], _) => {
            let product = operation.evaluate(&[a.bits()?, b.bits()?, 0])?;
            address.plus(product as i64).map(Fact::Address)
        }
        (.., Some(bits)) => Some(Fact::of_bits(operation.evaluate(&bits)? as u64)),
        _ => {
            let intervals: SmallVec<[_; 4]> = sources.iter().map(|it| it.interval()).collect();
            operation.bound(&intervals).map(Fact::Number)
        }
    }
}

fn predicate(opcode: Opcode, sources: &[Fact]) -> Option<bool> {
    let compare = || match opcode.types().next()?.0.contains('f') {
        true => float::compare(opcode, [sources[0].bits()?, sources[1].bits()?]),
        false => {
            let (relation, integer) = Operation::of(opcode)?.comparison()?;
            let [a, b] = [0, 1].map(|it| sources[it].interval().read_as(integer));
            decide(relation, a, b)
        }
    };
    let Some(other) = sources.get(2) else {
        return compare();
    };
    let connective = opcode
        .modifiers()
        .find(|it| matches!(*it, "and" | "or" | "xor"))?;
    match (connective, compare(), other.truth()) {
        ("and", Some(false), _) | ("and", _, Some(false)) => Some(false),
        ("or", Some(true), _) | ("or", _, Some(true)) => Some(true),
        ("xor", a, b) => Some(a? != b?),
        (_, a, b) => a.and(b),
    }
}

/// What an operand's form does to the fact of the term in it.
pub(super) fn in_operand(operand: &Operand, term: Fact) -> Fact {
    match (operand, term) {
        (_, Fact::Unreached) | (Operand::Plain(_) | Operand::List(_), _) => term,
        (Operand::Not(_), _) => term
            .truth()
            .map_or(Fact::ANY, |it| Fact::of_bits((!it).into())),
        (Operand::Displaced(_, by) | Operand::Address(_, by), Fact::Address(address)) => {
            address.plus(*by).map_or(Fact::ANY, Fact::Address)
        }
        _ => Fact::ANY,
    }
}
