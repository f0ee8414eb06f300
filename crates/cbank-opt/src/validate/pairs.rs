//! Finds the pairs of floating-point instructions that ptxas may merge into code with another result.
//!
//! ptxas 13.0 makes `x` of `rcp(rcp(x))`, a saturation of `max(min(x, 1), 0)` and true of `|x| >= 0`. It does
//! so only where it sees the one instruction feed the other. A rewrite must neither show nor hide that.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Term, Value};
use rustc_hash::FxHashSet;

use crate::assembler::machine::Operation;

/// The factors by which a multiplication can scale its own result: the powers of two from 1/8 to 8.
pub(crate) const SCALES: [f64; 6] = [0.125, 0.25, 0.5, 2.0, 4.0, 8.0];

/// A value with more definitions than this counts as carried around a loop.
const MOST_DEFINITIONS: usize = 256;

/// What ptxas knows of a value from the instruction that makes it, as a set of the bits below.
type Facts = u8;
/// It has a cheaper way to the reciprocal.
const INVERTIBLE: Facts = 1;
/// It ends in a multiplication.
const SCALABLE: Facts = 2;
const NOT_NEGATIVE: Facts = 4;
/// It has some other range.
const BOUNDED: Facts = 8;
const AT_MOST_ONE: Facts = 16;
const AT_LEAST_ZERO: Facts = 32;

/// The second instruction of a pair.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pair {
    pub at: InstructionId,
    /// The operand that may be the first's result.
    pub operand: usize,
    /// What its line has in the machine code if it is not merged. For doubles, that does not tell.
    pub evidence: Option<Operation>,
    pub link: Link,
}

/// How the first instruction's result reaches the second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Link {
    /// Within a block, and nothing else reads it. ptxas decides alike in any rewrite.
    Tight(InstructionId),
    /// On every path.
    Direct(InstructionId),
    /// On some paths, or through memory.
    Indirect,
    /// Into or around a loop that may unroll, which can merge some copies and not others.
    Carried,
}

pub(crate) fn find(body: &Body) -> Vec<Pair> {
    let instructions = &body.code.instructions;
    let reached = (0..instructions.len()).filter(|&it| body.flow.block_of(it).is_some());
    let seconds = Vec::from_iter(reached.filter_map(|at| Some((at, as_second(body, at)?))));
    if seconds.is_empty() {
        return Vec::new();
    }
    let facts = facts_of_registers(body);
    let pair = |(at, (operand, wanted, evidence)): (InstructionId, (usize, Facts, _))| {
        let register = instructions[at].operands[operand].register()?;
        let has_facts = |it: Register| facts[it.index()] & wanted != 0;
        has_facts(register).then(|| Pair {
            at,
            operand,
            evidence,
            link: link(body, at, register, &has_facts),
        })
    };
    seconds.into_iter().filter_map(pair).collect()
}

fn is_float(instruction: &Instruction) -> bool {
    instruction.opcode.types().any(|it| it.0.contains('f'))
}

/// The literal that an operand holds. One whose bits are not read here is a NaN, which passes for any.
fn literal(body: &Body, mut at: InstructionId, mut index: usize) -> Option<f64> {
    loop {
        let instruction = &body.code.instructions[at];
        match instruction.operands.get(index)?.terms().next()? {
            Term::Register(register) => {
                let Value::Assigned(writer, _) = body.flow.value_before(at, register) else {
                    return None;
                };
                matches!(body.code.instructions[writer].opcode.name(), "mov" | "cvt")
                    .then_some(())?;
                (at, index) = (writer, 1);
            }
            Term::Integer(0) => return Some(0.0),
            Term::Integer(bits) if instruction.opcode.has("b32") => {
                return Some(f32::from_bits(bits as u32).into());
            }
            Term::Integer(_) => return Some(f64::NAN),
            Term::Float => {
                let text = body
                    .code
                    .operand_text(instruction, index)
                    .to_ascii_lowercase();
                let bits = |prefix| u64::from_str_radix(text.strip_prefix(prefix)?, 16).ok();
                let single = bits("0f").map(|it| f32::from_bits(it as u32).into());
                let number = single.or(bits("0d").map(f64::from_bits));
                return Some(number.or(text.parse().ok()).unwrap_or(f64::NAN));
            }
            _ => return None,
        }
    }
}

/// For an instruction with one literal among its first two sources, the other's position and the literal.
fn beside_literal(body: &Body, at: InstructionId) -> Option<(usize, f64)> {
    match [1, 2].map(|it| literal(body, at, it)) {
        [None, Some(number)] => Some((1, number)),
        [Some(number), None] => Some((2, number)),
        _ => None,
    }
}

/// Which end of a saturation a limit can be.
fn as_limit(number: f64) -> Facts {
    match number.abs() {
        0.0 => AT_LEAST_ZERO,
        1.0 => AT_MOST_ONE,
        _ if number.is_nan() => AT_LEAST_ZERO | AT_MOST_ONE,
        _ => 0,
    }
}

fn as_first(body: &Body, at: InstructionId) -> Facts {
    let instruction = &body.code.instructions[at];
    let is_approximate = instruction.opcode.has("approx") || instruction.opcode.has("full");
    match instruction.opcode.name() {
        _ if !is_float(instruction) => 0,
        "rcp" | "div" if is_approximate => INVERTIBLE | SCALABLE,
        "ex2" => INVERTIBLE | NOT_NEGATIVE,
        "abs" => NOT_NEGATIVE,
        "sin" | "cos" | "tanh" => BOUNDED,
        "min" | "max" | "selp" => beside_literal(body, at).map_or(0, |it| as_limit(it.1)),
        _ => 0,
    }
}

/// The operand that could be merged, with the facts that would allow it.
fn as_second(body: &Body, at: InstructionId) -> Option<(usize, Facts, Option<Operation>)> {
    let instruction = Some(&body.code.instructions[at]).filter(|it| is_float(it))?;
    let (name, is_double) = (instruction.opcode.name(), instruction.opcode.has("f64"));
    let (operand, facts, operation) = match name {
        "rcp" | "div" if instruction.opcode.has("approx") && !is_double => {
            let divisor = instruction.operands.len().checked_sub(1)?;
            (divisor, INVERTIBLE, Operation::Reciprocal)
        }
        "mul" if instruction.opcode.has("f32") => {
            let (operand, factor) = beside_literal(body, at)?;
            let is_scale = factor.abs() == 1.0 || SCALES.contains(&factor.abs());
            (
                is_scale.then_some(operand)?,
                SCALABLE,
                Operation::UnscaledProduct,
            )
        }
        "min" | "max" | "selp" | "setp" | "set" => {
            let (operand, limit) = beside_literal(body, at)?;
            let orders = ["lt", "le", "gt", "ge", "ltu", "leu", "gtu", "geu"];
            let is_order = instruction
                .opcode
                .modifiers()
                .any(|it| orders.contains(&it));
            let other_end = match as_limit(limit) {
                _ if name.starts_with("set") && !is_order => 0,
                AT_LEAST_ZERO => AT_MOST_ONE,
                AT_MOST_ONE => AT_LEAST_ZERO,
                both_or_none => both_or_none,
            };
            let ranges = match is_order && !is_double {
                true if limit > 0.0 => BOUNDED,
                true => BOUNDED | NOT_NEGATIVE,
                false => 0,
            };
            (operand, other_end | ranges, Operation::Choice)
        }
        _ => return None,
    };
    (facts != 0).then_some((operand, facts, Some(operation).filter(|_| !is_double)))
}

/// The registers whose value ptxas can see through an instruction.
fn copied(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let sources = match instruction.opcode.name() {
        "mov" | "neg" | "abs" | "selp" => instruction.sources(),
        _ => &[],
    };
    sources.iter().flat_map(Operand::registers)
}

/// Whether ptxas may serve it from an earlier store.
fn is_reload(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    opcode.name() == "ld"
        && !opcode.has("nc")
        && !matches!(opcode.space(), Some(Space::Const | Space::Param))
}

/// What may hold of each register on some path. All of memory counts as one place.
fn facts_of_registers(body: &Body) -> Vec<Facts> {
    let instructions = &body.code.instructions;
    let (mut facts, mut stored) = (vec![0; body.code.register_count()], 0);
    let mut pending = Vec::from_iter((0..instructions.len()).rev());
    while let Some(at) = pending.pop() {
        let instruction = &instructions[at];
        if instruction.opcode.name() == "st" && instruction.opcode.space() != Some(Space::Param) {
            let data = instruction
                .operands
                .iter()
                .skip(1)
                .flat_map(Operand::registers);
            let now = data.fold(stored, |all, it| all | facts[it.index()]);
            if std::mem::replace(&mut stored, now) != now {
                pending.extend((0..instructions.len()).filter(|&it| is_reload(&instructions[it])));
            }
        }
        let mut own =
            copied(instruction).fold(as_first(body, at), |all, it| all | facts[it.index()]);
        own |= if is_reload(instruction) { stored } else { 0 };
        if instruction.opcode.name() == "neg" && own & NOT_NEGATIVE != 0 {
            own |= BOUNDED;
        }
        for register in instruction.written() {
            if own & !facts[register.index()] != 0 {
                facts[register.index()] |= own;
                pending.extend(body.readers(register));
            }
        }
    }
    facts
}

fn link(
    body: &Body,
    second: InstructionId,
    register: Register,
    has_facts: &dyn Fn(Register) -> bool,
) -> Link {
    let Body { code, flow, .. } = body;
    let start = flow.value_before(second, register);
    let (mut pending, mut seen) = (vec![start], FxHashSet::default());
    let (mut first, mut is_direct, mut is_tight) = (None, true, true);
    let mut chain = vec![second];
    // A comparison and its selection make one minimum or maximum.
    let is_half_of_second = |at: InstructionId| {
        matches!(code.instructions[at].opcode.name(), "setp" | "selp")
            && flow.block_of(at) == flow.block_of(second)
            && as_second(body, at).is_some()
    };
    while let Some(value) = pending.pop() {
        match value {
            _ if !seen.insert(value) => {}
            _ if seen.len() > MOST_DEFINITIONS => return Link::Carried,
            Value::Merged(block, register) => {
                let mut loops = flow.loops_around(block);
                if loops.any(|it| flow.loops()[it].header == block)
                    && code
                        .unrolling_bans(flow.instructions(block).start)
                        .is_empty()
                {
                    return Link::Carried;
                }
                is_direct = false;
                let predecessors = flow.predecessors(block).iter();
                pending.extend(predecessors.map(|&it| flow.value_after(it, register)));
            }
            Value::Assigned(at, register) => {
                let instruction = &code.instructions[at];
                chain.push(at);
                is_tight &= flow.block_of(at) == flow.block_of(second)
                    && body
                        .readers(register)
                        .all(|it| chain.contains(&it) || is_half_of_second(it));
                let inner = Vec::from_iter(copied(instruction).filter(|&it| has_facts(it)));
                match (instruction.opcode.name(), &inner[..]) {
                    _ if instruction.guard.is_some() => {
                        is_direct = false;
                        pending.push(flow.value_before(at, register));
                    }
                    (_, []) if as_first(body, at) != 0 => first = Some(at),
                    ("mov" | "neg" | "abs", [_, ..]) => {}
                    _ => is_direct = false,
                }
                pending.extend(inner.into_iter().map(|it| flow.value_before(at, it)));
            }
            Value::Initial(_) => is_direct = false,
        }
    }
    match first.filter(|_| is_direct) {
        Some(first) if is_tight => Link::Tight(first),
        Some(first) => Link::Direct(first),
        None => Link::Indirect,
    }
}
