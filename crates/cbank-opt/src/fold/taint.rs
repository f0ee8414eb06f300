//! What ptxas may be able to tell about each register of a function. Each result is indexed by register.
//!
//! These follow registers and not their single assignments, so they hold however ptxas unrolls the code.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Symbol, Term};

use crate::validate::rounding::is_product;

/// The registers of the instructions that `marks`, which sees the registers that are marked so far.
fn spread(body: &Body, marks: impl Fn(&Instruction, &[bool]) -> Vec<Register>) -> Vec<bool> {
    let mut is_marked = vec![false; body.code.register_count()];
    let mut pending: Vec<InstructionId> = (0..body.code.instructions.len()).rev().collect();
    while let Some(at) = pending.pop() {
        for register in marks(&body.code.instructions[at], &is_marked) {
            if !std::mem::replace(&mut is_marked[register.index()], true) {
                pending.extend(body.readers(register));
            }
        }
    }
    is_marked
}

fn written_if(is_marked: bool, instruction: &Instruction) -> Vec<Register> {
    instruction.written().filter(|_| is_marked).collect()
}

fn is_constant(term: Term, is_marked: &[bool]) -> bool {
    match term {
        Term::Register(register) => is_marked[register.index()],
        Term::Name(name) => name == "WARP_SZ",
        _ => true,
    }
}

fn has_all_constant(operands: &[Operand], is_marked: &[bool]) -> bool {
    operands
        .iter()
        .flat_map(Operand::terms)
        .all(|it| is_constant(it, is_marked))
}

/// Whether it is computed from literals alone, in one way.
pub(super) fn is_literal(body: &Body) -> Vec<bool> {
    let mut writes = vec![0u32; body.code.register_count()];
    (body.code.instructions.iter().flat_map(Instruction::written))
        .for_each(|it| writes[it.index()] += 1);
    spread(body, |instruction, is_marked| {
        let is_only_way =
            instruction.guard.is_none() && instruction.written().all(|it| writes[it.index()] == 1);
        let is_literal =
            instruction.is_pure() && has_all_constant(instruction.sources(), is_marked);
        written_if(is_only_way && is_literal, instruction)
    })
}

/// Whether it may be a copy of a product that ptxas is free to merge with what follows.
pub(super) fn holds_open_product(body: &Body) -> Vec<bool> {
    spread(body, |instruction, is_marked| {
        let is_copy = matches!(instruction.opcode.name(), "mov" | "neg" | "abs" | "selp");
        let mut sources = instruction.sources().iter().flat_map(Operand::registers);
        let copies_one = is_copy && sources.any(|it| is_marked[it.index()]);
        written_if(is_product(instruction) || copies_one, instruction)
    })
}

/// Whether ptxas may find it constant, on some path or in some iteration.
pub(super) fn may_be_constant(body: &Body, is_kernel: bool) -> Vec<bool> {
    // A load may be served from an earlier store. `None` is the generic space, which overlaps all others.
    let mut stored: Vec<Option<Space>> = Vec::new();
    loop {
        let is_marked = spread(body, |instruction, is_marked| {
            let (opcode, sources) = (instruction.opcode, instruction.sources());
            let any_register = || {
                sources
                    .iter()
                    .flat_map(Operand::registers)
                    .any(|it| is_marked[it.index()])
            };
            let is_float = opcode.types().any(|it| it.0.contains('f'));
            let result = match (opcode.name(), opcode.space()) {
                // A callee's parameters and results may be known from the other side of the call.
                ("ld", Some(Space::Param)) => {
                    !is_kernel
                        || matches!(
                            sources[0],
                            Operand::Address(Term::Symbol(Symbol::Local(_)), _)
                        )
                }
                ("ld", Some(Space::Const)) => false,
                ("ld", space) => {
                    let overlaps = |it: &Option<Space>| it.zip(space).is_none_or(|(a, b)| a == b);
                    !opcode.has("nc") && stored.iter().any(overlaps)
                }
                ("call", _) => true,
                // `.reqntid` tells it the block's shape.
                ("mov" | "cvt", _) if matches!(sources[0], Operand::Plain(Term::Name(it)) if it.starts_with("%ntid")) => {
                    true
                }
                ("shfl" | "redux", _) => has_all_constant(&sources[..1], is_marked),
                ("selp" | "slct", _) => sources[..2]
                    .chunks(1)
                    .any(|it| has_all_constant(it, is_marked)),
                _ if !instruction.is_pure() => false,
                // One integer can decide a result, as zero does a product.
                _ => has_all_constant(sources, is_marked) || (!is_float && any_register()),
            };
            let mut marked = written_if(result, instruction);
            // Where two integers are found equal, either can stand for the other.
            if opcode.name() == "setp"
                && (opcode.has("eq") || opcode.has("ne"))
                && !is_float
                && any_register()
            {
                marked.extend(sources[..2].iter().flat_map(Operand::registers));
            }
            marked
        });
        let stores_constant = |it: &&Instruction| {
            let mut data = it.operands.iter().skip(1).flat_map(Operand::terms);
            it.opcode.name() == "st" && data.any(|it| is_constant(it, &is_marked))
        };
        let spaces = body
            .code
            .instructions
            .iter()
            .filter(stores_constant)
            .map(|it| it.opcode.space());
        let known = stored.len();
        for space in spaces.filter(|&it| it != Some(Space::Param)) {
            if !stored.contains(&space) {
                stored.push(space);
            }
        }
        if stored.len() == known {
            return is_marked;
        }
    }
}
