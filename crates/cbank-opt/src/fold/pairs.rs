//! Decides, for each [pair](crate::validate::pairs) that ptxas may merge, how a folded body keeps what nvcc's build does.

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Symbol, Term, Value};
use rustc_hash::FxHashMap;

use crate::assembler::machine::Machine;
use crate::fold::delicate::negates_a_short;
use crate::fold::taint::{holds_open_product, is_literal};
use crate::validate::literal::{literal, may_be_one};
use crate::validate::pairs::{Link, find};
use crate::validate::rounding::{can_tell_lines, is_product};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Treatment {
    /// The operand is hidden, whatever it holds, so that the two stay apart.
    Split,
    /// The operand is never hidden, so that the two merge if they did.
    Keep,
    /// The first instruction of a kept pair: its operand is hidden if it may be constant.
    Feeds,
}

/// By an instruction's line in the input, its name and an operand's position.
pub(super) struct Treatments<'a>(FxHashMap<(u32, &'a str, usize), Treatment>);

impl<'a> Treatments<'a> {
    /// For a function as one kernel runs it. The error is the line of a pair that the machine code does not explain.
    pub fn find(
        program: &Program<'_, 'a>,
        [kernel, function]: [FunctionId; 2],
        before: &[Machine],
    ) -> (Self, Option<u32>) {
        let (body, name) = (program.body(function), program.function(kernel).name);
        let can_tell = can_tell_lines(program, before);
        let (mut treatments, mut unexplained) = (FxHashMap::default(), None);
        let key = |at: usize, operand| {
            let instruction = &body.code.instructions[at];
            (instruction.line, instruction.opcode.name(), operand)
        };
        for pair in find(body) {
            let second = key(pair.at, pair.operand);
            let is_apart = pair.evidence.filter(|_| can_tell).map(|operation| {
                let mut units = before.iter().filter_map(|it| it.units.get(name));
                units.all(|it| it.operations.contains(&(second.0, operation)))
            });
            match (pair.link, is_apart) {
                (Link::Tight(first), _) | (Link::Direct(first), Some(false)) => {
                    treatments.insert(second, Treatment::Keep);
                    treatments.entry(key(first, 1)).or_insert(Treatment::Feeds);
                }
                // If nvcc's build merged an indirect pair, validation finds the second instruction back.
                (Link::Direct(_) | Link::Indirect, Some(_)) => {
                    treatments.insert(second, Treatment::Split);
                }
                // Doubles are merged only in a clamp, where ptxas looks through no branch.
                (Link::Indirect, None) if pair.evidence.is_none() => {
                    treatments.insert(second, Treatment::Split);
                }
                (Link::Carried, _) | (_, None) => unexplained = unexplained.or(Some(second.0)),
            }
        }
        (Self(treatments), unexplained)
    }

    pub fn of(&self, line: u32, name: &'a str, operand: usize) -> Option<Treatment> {
        self.0.get(&(line, name, operand)).copied()
    }
}

/// The first line that ptxas may merge with an earlier one in a way that no treatment repeats.
pub(super) fn untreatable(
    program: &Program,
    ids: [FunctionId; 2],
    before: &[Machine],
) -> Option<u32> {
    let body = program.body(ids[1]);
    let (_, unexplained) = Treatments::find(program, ids, before);
    (unexplained.or_else(|| scaled_by_ptxas(body)))
        .or_else(|| wrapped_by_a_merge(body))
        .or_else(|| widened_argument(body, ids[0] == ids[1]))
}

/// The line of a product's multiplication by a number that ptxas works out, or by 1 or -1. It drops such a factor
/// or takes it into the product, in one way if the rounding is open and in another if it is stated.
fn scaled_by_ptxas(body: &Body) -> Option<u32> {
    let (is_literal, holds_product) = (is_literal(body), holds_open_product(body));
    let mut instructions = body.code.instructions.iter().enumerate();
    let (_, found) = instructions.find(|&(at, instruction)| {
        let is = |marks: &[bool], index: usize| {
            instruction.operands[index]
                .registers()
                .any(|it| marks[it.index()])
        };
        let is_scale = |index| literal(body, at, index).map_or(is(&is_literal, index), may_be_one);
        let scales = |product, factor| {
            is(&holds_product, product) && !is(&is_literal, product) && is_scale(factor)
        };
        instruction.opcode.name() == "mul"
            && is_product(instruction)
            && instruction.operands.len() == 3
            && (scales(1, 2) || scales(2, 1))
    })?;
    Some(found.line)
}

/// The line of a 16-bit negation whose result is merged with other values. ptxas wraps 32768 around there, but not
/// where the next instruction widens it.
fn wrapped_by_a_merge(body: &Body) -> Option<u32> {
    let instructions = &body.code.instructions;
    let is_merged = |at: InstructionId, register: Register| {
        body.readers(register)
            .any(|reader| match body.flow.value_before(reader, register) {
                Value::Assigned(writer, _) => {
                    let is_copy = matches!(instructions[reader].opcode.name(), "mov" | "selp");
                    (writer == at && is_copy) || instructions[writer].guard.is_some()
                }
                value => matches!(value, Value::Merged(..)),
            })
    };
    let (_, found) = instructions
        .iter()
        .enumerate()
        .find(|&(at, it)| negates_a_short(it) && it.written().any(|it| is_merged(at, it)))?;
    Some(found.line)
}

/// The line of a load that widens a call's signed byte to 16 bits. ptxas widens it to 32, and then drops what
/// clears the upper half, which only some instructions notice.
fn widened_argument(body: &Body, is_kernel: bool) -> Option<u32> {
    let is_widened = |load: &&Instruction| {
        let is_own =
            |it: &Operand| !matches!(it, Operand::Address(Term::Symbol(Symbol::Local(_)), _));
        let opcode = load.opcode;
        (opcode.name() == "ld" && opcode.has("param") && opcode.has("s8"))
            && load.written().any(|it| body.code.register_bytes(it) == 2)
            && !(is_kernel && load.sources().iter().all(is_own))
    };
    body.code
        .instructions
        .iter()
        .find(is_widened)
        .map(|it| it.line)
}
