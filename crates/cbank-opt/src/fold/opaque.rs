//! Keeps ptxas from working out at compile time what nvcc's build leaves to the hardware.
//!
//! ptxas evaluates `ex2.approx` of a constant with the host's arithmetic, which gives other bits than the
//! GPU's. It has its own answer for a division by zero too. So where such an operand may have become a
//! constant, it is combined with a zero that ptxas cannot see through. That costs one instruction.

use std::collections::BTreeSet;

use cbank_ptx::{Edits, Operand, Register, Term};

use crate::emit::lines::{Lines, emit};
use crate::fold::draft::Stage;
use crate::fold::hiding::Hiding;

pub(super) fn hide(stage: &Stage, hiding: &Hiding, edits: &mut Edits) {
    let (code, mut zeros) = (&stage.body.code, Zeros::default());
    for &at in &hiding.results {
        let instruction = &code.instructions[at];
        let register = instruction.written().next().expect("it has a result");
        let (width, name) = (
            8 * code.register_bytes(register),
            code.register_name(register),
        );
        let zero = zeros.name(1, width);
        edits.insert(
            instruction.span.end,
            format!(" xor.b{width} {name}, {name}, {zero};"),
        );
    }
    for (at, hidden) in &hiding.operands {
        let instruction = &code.instructions[*at];
        let mut setup = Lines::default();
        emit!(setup, "{{");
        for &index in hidden {
            // Each register has a zero of its own, or ptxas would take `min(a, b)` for `a` where the two hold the same NaN.
            let operand = &instruction.operands[index];
            let first = (1..index)
                .find(|&it| instruction.operands[it] == *operand)
                .unwrap_or(index.max(1));
            let mut hide = |position: usize, register: Register| {
                let (width, name) = (
                    8 * code.register_bytes(register),
                    code.register_name(register),
                );
                let copy = format!("%cbank_opaque{index}_{position}");
                let zero = zeros.name(first, width);
                emit!(
                    setup,
                    ".reg .b{width} {copy}; xor.b{width} {copy}, {name}, {zero};"
                );
                copy
            };
            let text = match *operand {
                Operand::Plain(Term::Register(register)) => hide(0, register),
                Operand::Address(Term::Register(base), offset) => {
                    format!("[{}+{offset}]", hide(0, base))
                }
                _ => {
                    let text = code
                        .operand_text(instruction, index)
                        .trim_matches(['{', '}']);
                    let parts = text.split(',').zip(operand.terms()).enumerate();
                    let parts = parts.map(|(position, (text, term))| match term {
                        Term::Register(register) if hiding.hides_in_list(instruction, register) => {
                            hide(position, register)
                        }
                        _ => text.to_owned(),
                    });
                    format!("{{{}}}", Vec::from_iter(parts).join(","))
                }
            };
            edits.replace(code.operand_span(instruction, index), text);
        }
        edits.insert(instruction.span.start, setup.on_one_line());
        edits.insert(instruction.span.end, " }");
    }
    zeros.declare(stage, edits);
}

/// The zeros that a function uses, each by its number and its width. They are made once, at its start, so
/// that ptxas can share a hidden constant and take it out of loops.
#[derive(Default)]
struct Zeros(BTreeSet<(usize, u32)>);

impl Zeros {
    fn name(&mut self, number: usize, width: u32) -> String {
        self.0.insert((number, width));
        format!("%cbank_zero{number}_{width}")
    }

    fn declare(self, stage: &Stage, edits: &mut Edits) {
        if self.0.is_empty() {
            return;
        }
        let mut code = Lines::default();
        // No GPU has 2^28 multiprocessors.
        emit!(
            code,
            ".reg .b32 %cbank_sms, %cbank_zero; mov.u32 %cbank_sms, %nsmid;"
        );
        for (number, width) in self.0 {
            let name = format!("%cbank_zero{number}_{width}");
            emit!(code, "shr.u32 %cbank_zero, %cbank_sms, {};", 32 - number);
            emit!(
                code,
                ".reg .b{width} {name}; cvt.u{width}.u32 {name}, %cbank_zero;"
            );
        }
        let body = stage.function.body.expect("a draft has a body");
        let after = stage.function.after_declarations();
        edits.insert(
            after.map_or(body.start + 1, |it| it.start),
            code.on_one_line(),
        );
    }
}
