//! Finds the pairs of floating-point instructions that ptxas may merge into code with another result.
//!
//! ptxas 13.0 makes `x` of `rcp(rcp(x))`, a saturation of `max(min(x, 1), 0)` and true of `|x| >= 0`. It does
//! so only where it sees the one instruction feed the other. A rewrite must neither show nor hide that.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Value};
use rustc_hash::FxHashSet;

use crate::assembler::machine::Operation;
use crate::validate::literal::{literal, may_be_one};

/// The factors by which a multiplication can scale its own result: the powers of two from 1/8 to 8.
const SCALES: [f64; 6] = [0.125, 0.25, 0.5, 2.0, 4.0, 8.0];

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
    let values = Values::of(body);
    let pair = |(at, (operand, wanted, evidence)): (InstructionId, (usize, Facts, _))| {
        let link = values.link(at, instructions[at].operands[operand].register()?, wanted)?;
        Some(Pair {
            at,
            operand,
            evidence,
            link,
        })
    };
    seconds.into_iter().filter_map(pair).collect()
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
    match instruction.opcode.name() {
        _ if !instruction.opcode.is_float() => 0,
        "rcp" | "div" if instruction.opcode.is_approximation() => INVERTIBLE | SCALABLE,
        "ex2" => INVERTIBLE | NOT_NEGATIVE,
        "abs" => NOT_NEGATIVE,
        "sin" | "cos" | "tanh" => BOUNDED,
        "min" | "max" | "selp" => beside_literal(body, at).map_or(0, |it| as_limit(it.1)),
        _ => 0,
    }
}

/// The operand that could be merged, with the facts that would allow it.
fn as_second(body: &Body, at: InstructionId) -> Option<(usize, Facts, Option<Operation>)> {
    let instruction = Some(&body.code.instructions[at]).filter(|it| it.opcode.is_float())?;
    let (name, is_double) = (instruction.opcode.name(), instruction.opcode.has("f64"));
    let (operand, facts, operation) = match name {
        "rcp" | "div" if instruction.opcode.has("approx") && !is_double => {
            let divisor = instruction.operands.len().checked_sub(1)?;
            (divisor, INVERTIBLE, Operation::Reciprocal)
        }
        "mul" if instruction.opcode.has("f32") => {
            let (operand, factor) = beside_literal(body, at)?;
            let is_scale = may_be_one(factor) || SCALES.contains(&factor.abs());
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

/// The loads that ptxas may serve from an earlier store.
fn reloads(body: &Body) -> FxHashSet<InstructionId> {
    let Body { code, flow, .. } = body;
    let (mut found, mut has_stored) = (FxHashSet::default(), flow.is_irreducible());
    for at in (0..flow.block_count()).flat_map(|it| flow.instructions(it)) {
        let opcode = code.instructions[at].opcode;
        let is_writable =
            !opcode.has("nc") && !matches!(opcode.space(), Some(Space::Const | Space::Param));
        has_stored |= is_writable && opcode.name() == "st";
        if is_writable && opcode.name() == "ld" && (has_stored || body.is_in_loop(at)) {
            found.insert(at);
        }
    }
    found
}

struct Values<'b, 'a> {
    body: &'b Body<'a>,
    reloads: FxHashSet<InstructionId>,
    /// What may hold of each register on some path, and of anything in memory.
    facts: Vec<Facts>,
    stored: Facts,
}

impl<'b, 'a> Values<'b, 'a> {
    fn of(body: &'b Body<'a>) -> Self {
        let (instructions, reloads) = (&body.code.instructions, reloads(body));
        let (mut facts, mut stored) = (vec![0; body.code.register_count()], 0);
        let mut pending = Vec::from_iter((0..instructions.len()).rev());
        while let Some(at) = pending.pop() {
            let instruction = &instructions[at];
            if instruction.opcode.name() == "st" && instruction.opcode.space() != Some(Space::Param)
            {
                let data = instruction
                    .operands
                    .iter()
                    .skip(1)
                    .flat_map(Operand::registers);
                let now = data.fold(stored, |all, it| all | facts[it.index()]);
                if std::mem::replace(&mut stored, now) != now {
                    pending.extend(&reloads);
                }
            }
            let mut own =
                copied(instruction).fold(as_first(body, at), |all, it| all | facts[it.index()]);
            own |= if reloads.contains(&at) { stored } else { 0 };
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
        Self {
            body,
            reloads,
            facts,
            stored,
        }
    }

    /// How a value with one of these facts can reach an instruction's register, if it can.
    fn link(&self, second: InstructionId, register: Register, wanted: Facts) -> Option<Link> {
        let (body, Body { code, flow, .. }) = (self.body, self.body);
        let has = |register: Register, wanted: Facts| self.facts[register.index()] & wanted != 0;
        let start = has(register, wanted).then(|| flow.value_before(second, register))?;
        // Each value comes with the facts that are wanted of it, and whether it goes on through a loop's header.
        let (mut pending, mut seen) = (vec![(start, wanted, false)], FxHashSet::default());
        let (mut first, mut chain) = (None, vec![second]);
        let (mut is_direct, mut is_reloaded) = (true, false);
        while let Some((value, mut wanted, is_carried)) = pending.pop() {
            match value {
                _ if !seen.insert((value, wanted, is_carried)) => {}
                _ if seen.len() > MOST_DEFINITIONS => return Some(Link::Carried),
                Value::Initial(_) => is_direct = false,
                Value::Merged(block, register) => {
                    let is_header =
                        (flow.loops_around(block)).any(|it| flow.loops()[it].header == block);
                    let may_unroll = is_header
                        && code
                            .unrolling_bans(flow.instructions(block).start)
                            .is_empty();
                    let values = flow
                        .predecessors(block)
                        .iter()
                        .map(|&it| flow.value_after(it, register));
                    pending.extend(values.map(|it| (it, wanted, is_carried || may_unroll)));
                    is_direct = false;
                }
                Value::Assigned(at, register) => {
                    let instruction = &code.instructions[at];
                    let name = instruction.opcode.name();
                    chain.push(at);
                    if instruction.guard.is_some() {
                        pending.push((flow.value_before(at, register), wanted, is_carried));
                        is_direct = false;
                    }
                    if as_first(body, at) & wanted != 0 {
                        if is_carried {
                            return Some(Link::Carried);
                        }
                        first = Some(at);
                        continue;
                    }
                    is_reloaded |= self.reloads.contains(&at) && self.stored & wanted != 0;
                    is_direct &= matches!(name, "mov" | "neg" | "abs");
                    if name == "neg" && wanted & BOUNDED != 0 {
                        wanted |= NOT_NEGATIVE;
                    }
                    let inner = copied(instruction).filter(|&it| has(it, wanted));
                    pending.extend(inner.map(|it| (flow.value_before(at, it), wanted, is_carried)));
                }
            }
        }
        match first {
            Some(first) if is_direct && self.is_tight(&chain) => Some(Link::Tight(first)),
            Some(first) if is_direct => Some(Link::Direct(first)),
            _ => (first.is_some() || is_reloaded).then_some(Link::Indirect),
        }
    }

    /// Takes the second instruction, and then those that lead back to the first.
    fn is_tight(&self, chain: &[InstructionId]) -> bool {
        let (body, instructions) = (self.body, &self.body.code.instructions);
        let is_near = |at| body.flow.block_of(at) == body.flow.block_of(chain[0]);
        // A comparison and its selection make one minimum or maximum.
        let is_half_of_second = |at: InstructionId| {
            matches!(instructions[at].opcode.name(), "setp" | "selp")
                && as_second(body, at).is_some()
        };
        let results = chain[1..].iter().flat_map(|&it| instructions[it].written());
        let mut readers = results.flat_map(|it| body.readers(it));
        chain.iter().all(|&it| is_near(it))
            && readers.all(|it| chain.contains(&it) || (is_near(it) && is_half_of_second(it)))
    }
}
