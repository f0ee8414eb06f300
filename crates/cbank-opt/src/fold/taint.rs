//! What ptxas may be able to tell about each register of a function. Each result is indexed by register.
//!
//! These follow registers and not their single assignments, so they hold however ptxas unrolls the code.

use std::collections::BTreeSet;

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Symbol, Term};

use crate::validate::rounding::is_product;

/// The registers of the instructions that `marks`, which sees the registers that are marked so far.
fn spread(
    body: &Body,
    marks: impl Fn(InstructionId, &Instruction, &[bool]) -> Vec<Register>,
) -> Vec<bool> {
    let mut is_marked = vec![false; body.code.register_count()];
    let mut pending: Vec<InstructionId> = (0..body.code.instructions.len()).rev().collect();
    while let Some(at) = pending.pop() {
        for register in marks(at, &body.code.instructions[at], &is_marked) {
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
    spread(body, |_, instruction, is_marked| {
        let is_only_way =
            instruction.guard.is_none() && instruction.written().all(|it| writes[it.index()] == 1);
        let is_literal =
            instruction.is_pure() && has_all_constant(instruction.sources(), is_marked);
        written_if(is_only_way && is_literal, instruction)
    })
}

/// Whether it may be a copy of a product that ptxas is free to merge with what follows.
pub(super) fn holds_open_product(body: &Body) -> Vec<bool> {
    spread(body, |_, instruction, is_marked| {
        let is_copy = matches!(instruction.opcode.name(), "mov" | "neg" | "abs" | "selp");
        let mut sources = instruction.sources().iter().flat_map(Operand::registers);
        let copies_one = is_copy && sources.any(|it| is_marked[it.index()]);
        let is_reciprocal = instruction.opcode.name() == "rcp" && instruction.opcode.has("approx");
        written_if(
            is_product(instruction) || is_reciprocal || copies_one,
            instruction,
        )
    })
}

/// Whether ptxas may take it for not negative because it comes from an integer's `abs`. That of the least integer is negative.
pub(super) fn holds_magnitude(body: &Body) -> Vec<bool> {
    spread(body, |_, instruction, is_marked| {
        let opcode = instruction.opcode;
        let keeps_sign = matches!(
            opcode.name(),
            "mov" | "selp" | "cvt" | "shr" | "min" | "max"
        );
        let mut sources = instruction.sources().iter().flat_map(Operand::registers);
        let is_magnitude =
            opcode.name() == "abs" || (keeps_sign && sources.any(|it| is_marked[it.index()]));
        written_if(is_magnitude && !opcode.is_float(), instruction)
    })
}

/// Whether ptxas may find it constant, on some path or in some iteration. It cannot see the results of `hidden`.
pub(super) fn may_be_constant(
    body: &Body,
    is_kernel: bool,
    hidden: &BTreeSet<InstructionId>,
) -> Vec<bool> {
    let mut stores = ConstantStores::default();
    loop {
        let is_marked = spread(body, |at, instruction, is_marked| {
            let (opcode, sources) = (instruction.opcode, instruction.sources());
            let any_register = || {
                sources
                    .iter()
                    .flat_map(Operand::registers)
                    .any(|it| is_marked[it.index()])
            };
            let is_float = opcode.is_float();
            let result = match (opcode.name(), opcode.space()) {
                _ if hidden.contains(&at) => false,
                // A callee's parameters and results may be known from the other side of the call.
                ("ld", Some(Space::Param)) => {
                    !is_kernel
                        || matches!(
                            sources[0],
                            Operand::Address(Term::Symbol(Symbol::Local(_)), _)
                        )
                }
                ("ld", Some(Space::Const)) => false,
                ("ld", space) => !opcode.has("nc") && stores.may_serve(at, space),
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
        let stores_constant = |it: &Instruction| {
            let mut data = it.operands.iter().skip(1).flat_map(Operand::terms);
            it.opcode.name() == "st" && data.any(|it| is_constant(it, &is_marked))
        };
        let mut has_grown = false;
        for (at, store) in body.code.instructions.iter().enumerate() {
            if stores_constant(store) && store.opcode.space() != Some(Space::Param) {
                has_grown |= stores.add(body, at, store.opcode.space());
                // A callee's next call may come after any of its stores.
                has_grown |= !is_kernel && stores.add(body, 0, store.opcode.space());
            }
        }
        if !has_grown {
            return is_marked;
        }
    }
}

/// For each space, the instructions that can run after a constant was stored there. ptxas may serve a load
/// among them from that store. `None` is the generic space, which overlaps all others.
#[derive(Default)]
struct ConstantStores(Vec<(Option<Space>, Vec<bool>)>);

impl ConstantStores {
    fn may_serve(&self, load: InstructionId, space: Option<Space>) -> bool {
        let overlaps = |other: Option<Space>| other.zip(space).is_none_or(|(a, b)| a == b);
        self.0.iter().any(|it| overlaps(it.0) && it.1[load])
    }

    /// Returns whether the store is followed by anything new.
    fn add(
        &mut self,
        Body { code, flow, .. }: &Body,
        store: InstructionId,
        space: Option<Space>,
    ) -> bool {
        let index = self
            .0
            .iter()
            .position(|it| it.0 == space)
            .unwrap_or_else(|| {
                self.0.push((space, vec![false; code.instructions.len()]));
                self.0.len() - 1
            });
        let follows = &mut self.0[index].1;
        let (is_new, mut pending) = (!follows[store], vec![store]);
        while let Some(first) = pending.pop() {
            let block = flow.block_of(first);
            if std::mem::replace(&mut follows[first], true) {
                continue;
            }
            // Other threads may write before a barrier ends, so ptxas forgets what shared memory held.
            let instruction = &code.instructions[first];
            let is_barrier = matches!(instruction.opcode.name(), "bar" | "barrier")
                && (instruction.opcode.has("sync") && !instruction.opcode.has("warp"))
                && instruction.guard.is_none();
            match block {
                _ if is_barrier && space == Some(Space::Shared) => {}
                Some(block) if first + 1 < flow.instructions(block).end => pending.push(first + 1),
                Some(block) => pending
                    .extend((flow.successors(block).iter()).map(|&it| flow.instructions(it).start)),
                None => {}
            }
        }
        is_new
    }
}
