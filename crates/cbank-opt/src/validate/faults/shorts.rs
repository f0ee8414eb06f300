//! Finds the operands whose upper half may be wrong, since they were extended from 8 or 16 bits.
//!
//! ptxas 13.0 has three faults there. Where a word is split into halves, it can drop the extension, and then take the
//! lower half for the upper. If the value is read from a constant bank at an address that it knows, it can take the
//! upper half from the next two bytes, or leave out a byte's sign in a 16-bit `sad`. All depend on what it sees of the value.

use std::collections::BTreeSet;

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Term};

use crate::validate::rounding::accesses_stack;

/// What a register may hold, as a set of the bits below.
type Marks = u8;
/// A number or an address that ptxas can work out.
const FIXED: Marks = 1;
/// All or a part of what was read from a bank at such an address.
const READ: Marks = 2;
/// 16 bits of that, zero-extended to 32.
const EXTENDED_READ: Marks = 4;
/// Any value of 8 or 16 bits, extended to 32.
const EXTENDED: Marks = 8;
/// The upper half of that, shifted down.
const UPPER_HALF: Marks = 16;
/// A byte of a [`READ`], sign-extended.
const SIGNED_READ: Marks = 32;

/// The values that ptxas may know. They can fix an address, or make an operation a copy, as 0 does a sum.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Known {
    Literals,
    /// In a folded body, which is full of constants.
    Any,
}

/// A register of an instruction's operand whose upper half may be wrong.
#[derive(Clone, Copy)]
pub(crate) struct Split {
    pub at: InstructionId,
    pub operand: usize,
    pub register: Register,
}

/// In the order of their instructions.
pub(crate) fn find(body: &Body, known: Known) -> Vec<Split> {
    let (code, instructions) = (&body.code, &body.code.instructions);
    let unpacks_stack = instructions.iter().any(|it| {
        let is_list = matches!(it.operands.first(), Some(Operand::List(_)));
        is_list && it.opcode.name() == "ld" && has_short_type(it) && accesses_stack(body, it)
    });
    let is_used_short = |term: Term| match term {
        Term::Register(it) => code.register_bytes(it) <= 2 && body.readers(it).next().is_some(),
        _ => false,
    };
    let unpacks_upper_half = |target: &Operand| {
        matches!(target, Operand::List(_)) && target.terms().skip(1).any(is_used_short)
    };
    let faulty_marks = |instruction: &Instruction| match instruction.opcode.name() {
        "mov" if instruction.operands.first().is_some_and(unpacks_upper_half) => EXTENDED,
        "mov" => 0,
        "st" if unpacks_stack && stores_words(body, instruction) => EXTENDED,
        "sad" if has_short_type(instruction) => SIGNED_READ,
        _ if instruction.opcode.is_packed() => EXTENDED_READ,
        _ if instruction.opcode.is_float() && has_short_type(instruction) => UPPER_HALF,
        _ => 0,
    };
    let wanted = Vec::from_iter(instructions.iter().map(faulty_marks));
    if wanted.iter().all(|&it| it == 0) {
        return Vec::new();
    }
    let (marks, mut found) = (mark(body, known), Vec::new());
    for (at, instruction) in instructions.iter().enumerate() {
        for (operand, source) in instruction.source_positions().zip(instruction.sources()) {
            let faulty = values(source).filter(|it| marks[it.index()] & wanted[at] != 0);
            found.extend(faulty.map(|register| Split {
                at,
                operand,
                register,
            }));
        }
    }
    found
}

fn has_short_type(instruction: &Instruction) -> bool {
    instruction.opcode.types().any(|it| it.1 <= 2)
}

fn stores_words(body: &Body, it: &Instruction) -> bool {
    it.opcode.name() == "st" && !has_short_type(it) && accesses_stack(body, it)
}

/// An operand's registers, unless it is an address.
fn values(operand: &Operand) -> impl Iterator<Item = Register> {
    let is_address = matches!(operand, Operand::Address(..));
    operand.registers().filter(move |_| !is_address)
}

fn mark(body: &Body, known: Known) -> Vec<Marks> {
    let (code, instructions) = (&body.code, &body.code.instructions);
    let loads_stack = |it: &Instruction| it.opcode.name() == "ld" && accesses_stack(body, it);
    // ptxas forwards a word that is stored to the stack.
    let (mut marks, mut stack) = (vec![0; code.register_count()], FIXED);
    let mut pending = BTreeSet::from_iter(0..instructions.len());
    while let Some(at) = pending.pop_first() {
        let (instruction, opcode) = (&instructions[at], instructions[at].opcode);
        let sources = instruction.sources();
        let given = (sources.iter().flat_map(values)).fold(0, |all, it| all | marks[it.index()]);
        if stores_words(body, instruction) && given & !stack != 0 {
            stack |= given;
            pending.extend((0..instructions.len()).filter(|&it| loads_stack(&instructions[it])));
        }
        let is_fixed = sources.iter().flat_map(Operand::terms).all(|it| match it {
            Term::Register(register) => marks[register.index()] & FIXED != 0,
            Term::Name(name) => !matches!(name, "%tid.x" | "%laneid"),
            _ => true,
        });
        let read = if is_fixed || known == Known::Any {
            READ
        } else {
            0
        };
        let mut own = match (opcode.name(), opcode.space()) {
            ("ld", Some(Space::Const | Space::Param)) => read,
            // The read of a stack copy may become one of the bank.
            _ if loads_stack(instruction) => read | stack,
            _ if instruction.is_pure() => {
                passed_on(instruction, given, known) | if is_fixed { FIXED } else { 0 }
            }
            _ => 0,
        };
        own |= extension(instruction, own);
        for register in instruction.written() {
            let new = own
                & match code.register_bytes(register) {
                    4 => Marks::MAX,
                    8.. if opcode.name() == "mov" => Marks::MAX,
                    2.. => FIXED | READ | UPPER_HALF | SIGNED_READ,
                    _ => FIXED,
                };
            if new & !marks[register.index()] != 0 {
                marks[register.index()] |= new;
                pending.extend(body.readers(register));
            }
        }
    }
    marks
}

/// The marks that a pure instruction's result may take from its sources, which have `given`.
fn passed_on(instruction: &Instruction, given: Marks, known: Known) -> Marks {
    let (opcode, sources) = (instruction.opcode, instruction.sources());
    let is_neutral = |term| match term {
        Term::Integer(bits) => bits <= 1 || bits as u8 == u8::MAX,
        _ => true,
    };
    let mut registers = sources.iter().flat_map(Operand::registers);
    let first = registers.next();
    let may_copy = match opcode.name() {
        "selp" => return given,
        "mov" => true,
        _ if opcode.is_float() && opcode.types().any(|it| it.0 != "f32") => return 0,
        _ if registers.any(|it| Some(it) != first) => known == Known::Any,
        _ => sources.iter().flat_map(Operand::terms).all(is_neutral),
    };
    let shifts_by_half = matches!(opcode.name(), "shr" | "bfe")
        && sources.get(1).is_some_and(|count| match count.integer() {
            Some(count) => count == 16,
            None => known == Known::Any,
        });
    let upper = if shifts_by_half && given & EXTENDED != 0 {
        UPPER_HALF
    } else {
        0
    };
    let kept = match () {
        () if may_copy => !FIXED,
        () if shifts_by_half => READ,
        () => 0,
    };
    given & kept | upper
}

/// The marks that an instruction adds to its result's, if that is wider than its type.
fn extension(instruction: &Instruction, own: Marks) -> Marks {
    let mut types = instruction.opcode.types();
    let is_integer = types.next().is_some_and(|it| !it.0.contains('f'));
    let mut shorts = instruction
        .opcode
        .types()
        .filter(|it| it.1 <= 2 && !it.0.contains('f'));
    match shorts.next_back().filter(|_| is_integer) {
        Some(("u16" | "b16", _)) if own & READ != 0 => EXTENDED | EXTENDED_READ,
        Some(("s8", _)) if own & READ != 0 => EXTENDED | SIGNED_READ,
        Some(_) => EXTENDED,
        None => 0,
    }
}
