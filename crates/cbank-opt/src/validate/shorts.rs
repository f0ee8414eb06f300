//! Finds the instructions that may split a 16-bit read of a constant bank, once it is zero-extended, into halves.
//!
//! ptxas 13.0 takes the upper half from the next two bytes of the bank, and not from the zeros. It does so only
//! where it knows the read's address, so a rewrite could bring that fault or take it away.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Term};

use crate::validate::origin::comes_from;

/// What a register may hold, as a set of the bits below.
type Marks = u8;
/// All or a part of what was read from a bank, at an address that ptxas may know.
const READ: Marks = 1;
/// 16 bits of that, zero-extended to 32.
const EXTENDED: Marks = 2;

/// The values that ptxas may know. They can fix an address, or make an operation a copy, as 0 does a sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Known {
    Literals,
    /// Any value may become known in a folded body.
    Any,
}

/// The line of the first such instruction.
pub(crate) fn split_short(body: &Body, known: Known) -> Option<u32> {
    let instructions = body.code.instructions.iter();
    let mut splitting = instructions.filter(|it| splits(it)).peekable();
    splitting.peek()?;
    let marks = mark(body, known);
    let found = splitting.find(|it| sources(it).any(|it| marks[it.index()] & EXTENDED != 0))?;
    Some(found.line)
}

fn splits(instruction: &Instruction) -> bool {
    let (opcode, target) = (instruction.opcode, instruction.operands.first());
    opcode.types().any(|it| it.0.ends_with("x2"))
        || (opcode.name() == "mov" && matches!(target, Some(Operand::List(_))))
}

fn sources(instruction: &Instruction) -> impl Iterator<Item = Register> {
    let is_value = |it: &&Operand| !matches!(it, Operand::Address(..));
    let values = instruction.sources().iter().filter(is_value);
    values.flat_map(Operand::registers)
}

/// Whether it is a load or a store, by `name`, that may be of the stack.
fn on_stack(instruction: &Instruction, name: &str) -> bool {
    let opcode = instruction.opcode;
    opcode.name() == name && matches!(opcode.space(), None | Some(Space::Local))
}

/// The marks that an instruction's result may take from its sources.
fn passed_on(instruction: &Instruction, known: Known) -> Marks {
    let is_neutral = |it| !matches!(it, Term::Integer(bits) if bits > 1 && bits as u16 != u16::MAX);
    let mut terms = instruction.sources().iter().flat_map(Operand::terms);
    match instruction.opcode.name() {
        "mov" | "selp" => READ | EXTENDED,
        _ if !instruction.is_pure() || instruction.opcode.is_float() => 0,
        _ if known == Known::Any => READ | EXTENDED,
        _ if sources(instruction).count() > 1 => 0,
        _ if terms.all(is_neutral) => READ | EXTENDED,
        _ => READ,
    }
}

/// Whether a load's address depends on the lane, or on memory that ptxas cannot see into.
fn is_indexed(body: &Body, load: InstructionId) -> bool {
    let is_unknown = |it: &Instruction| {
        let mut terms = it.sources().iter().flat_map(Operand::terms);
        let is_seen = it.is_pure() || on_stack(it, "ld") || it.opcode.has("param");
        it.guard.is_none()
            && (!is_seen || terms.any(|it| matches!(it, Term::Name("%tid.x" | "%laneid"))))
    };
    let is_step = |it: &Instruction| it.guard.is_none() && it.is_pure();
    body.code.instructions[load].operands.len() > 1
        && comes_from(body, (load, 1), is_unknown, is_step)
}

fn mark(body: &Body, known: Known) -> Vec<Marks> {
    let (code, instructions) = (&body.code, &body.code.instructions);
    // The read of a stack copy may become one of the bank, and ptxas forwards a store to the stack.
    let (mut marks, mut stack) = (vec![0; code.register_count()], READ);
    let mut pending = Vec::from_iter((0..instructions.len()).rev());
    while let Some(at) = pending.pop() {
        let (instruction, opcode) = (&instructions[at], instructions[at].opcode);
        let given = sources(instruction).fold(0, |all, it| all | marks[it.index()]);
        if on_stack(instruction, "st") && given & !stack != 0 {
            stack |= given;
            pending.extend((0..instructions.len()).filter(|&it| on_stack(&instructions[it], "ld")));
        }
        let mut own = match (opcode.name(), opcode.space()) {
            ("ld", _) if known == Known::Literals && is_indexed(body, at) => 0,
            ("ld", Some(Space::Const | Space::Param)) => READ,
            _ if on_stack(instruction, "ld") => stack,
            _ => given & passed_on(instruction, known),
        };
        if own != 0 && matches!(opcode.types().next_back(), Some(("u16" | "b16", _))) {
            own |= EXTENDED;
        }
        for register in instruction.written() {
            let new = match code.register_bytes(register) {
                4 => own,
                2 | 8 => own & READ,
                _ => 0,
            };
            if new & !marks[register.index()] != 0 {
                marks[register.index()] |= new;
                pending.extend(body.readers(register));
            }
        }
    }
    marks
}
