//! Puts constants in the place of what computes them, and removes the code that cannot run.

use cbank_ptx::{Edits, InstructionId, Register, Span};

use crate::emit::lines::{Lines, emit};
use crate::fold::draft::Stage;
use crate::fold::literals::Literals;
use crate::fold::unroll::allow_unrolling;

/// Returns how many branches it decided.
pub(super) fn propagate(stage: &Stage, literals: &Literals, edits: &mut Edits) -> u32 {
    let mut branches = 0;
    for (at, instruction) in stage.body.code.instructions.iter().enumerate() {
        if !stage.constants.is_reached(at) {
            // The pragma would pass to the next loop.
            allow_unrolling(stage, at, edits);
            Lines::default().replace(stage.module, instruction.span, edits);
            continue;
        }
        let passes = stage.constants.passes_guard(at);
        let is_decided = instruction.guard.is_some() && passes.is_some();
        branches += u32::from(is_decided && instruction.opcode.name() == "bra");
        let is_literal =
            instruction.is_pure() && literals.is_computed(stage.input_line(instruction));
        let results = instruction.written().filter(|_| !is_literal);
        let moves = Vec::from_iter(results.map(|it| constant_move(stage, at, it)));
        let is_constant = !moves.is_empty() && moves.iter().all(Option::is_some);
        let mut code = Lines::default();
        moves.iter().flatten().for_each(|it| emit!(code, "{it}"));
        if passes == Some(false) {
            Lines::default().replace(stage.module, instruction.span, edits);
        } else if is_constant {
            code.replace(stage.module, instruction.span, edits);
        } else {
            if is_decided {
                let (start, end) = (instruction.span.start, instruction.opcode_span.start);
                edits.replace(Span { start, end }, "");
            }
            // A vector load may be known in part.
            if !code.0.is_empty() {
                edits.insert(instruction.span.end, code.on_one_line());
            }
        }
    }
    branches
}

fn constant_move(stage: &Stage, at: InstructionId, register: Register) -> Option<String> {
    let (code, bits) = (&stage.body.code, stage.constants.result(at, register)?);
    let name = code.register_name(register);
    match 8 * code.register_bytes(register) {
        0 => Some(format!("mov.pred {name}, {};", bits & 1)),
        width @ (16 | 32 | 64) => Some(format!("mov.b{width} {name}, {};", literal(bits, width))),
        _ => None,
    }
}

/// The low bits of a number, as PTX takes them for any type of that width.
pub(super) fn literal(bits: u64, width: u32) -> String {
    format!("{:#x}", bits & u64::MAX >> (64 - width))
}
