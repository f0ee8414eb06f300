//! Gives sums an explicit rounding. No edit adds a line.

use std::collections::{BTreeMap, BTreeSet};

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{Edits, InstructionId};

use crate::emit::lines::{Lines, emit};

/// For each function, its pinned sums in rising order.
pub(crate) type Pins = BTreeMap<FunctionId, Vec<Pin>>;

/// A sum that is to be rounded by itself, or fused with one product.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Pin {
    pub sum: InstructionId,
    pub fused: Option<Product>,
}

/// The multiplication behind one of a sum's two sources.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Product {
    pub at: InstructionId,
    pub source: usize,
    pub is_negated: bool,
}

pub(crate) fn pin_sums(program: &Program, pins: &Pins, edits: &mut Edits) {
    for (&function, pins) in pins {
        let code = &program.body(function).code;
        // An earlier pass may have pinned another instruction of the same number.
        let unique = |at: InstructionId| format!("{at}_{}", code.instructions[at].span.start);
        let (mut declarations, mut kept) = (Lines::default(), BTreeSet::new());
        for &Pin { sum, fused } in pins {
            let instruction = &code.instructions[sum];
            let (name, modifiers) = instruction
                .opcode
                .text()
                .split_at(instruction.opcode.name().len());
            let Some(product) = fused else {
                edits.replace(instruction.opcode_span, format!("{name}.rn{modifiers}"));
                continue;
            };
            let (float, bytes) = instruction.opcode.types().next().expect("a sum has a type");
            // A half has no `mov` of its own, and a `bf16` no register.
            let stored = match float {
                "f32" | "f64" => float.to_owned(),
                _ => format!("b{}", 8 * bytes),
            };
            // The factors' own registers may be written again before the sum, or go out of scope.
            let (factors, multiplication) = (
                format!("%cbank_factor{}_", unique(product.at)),
                &code.instructions[product.at],
            );
            if kept.insert(product.at) {
                emit!(declarations, ".reg .{stored} {factors}<2>;");
                for index in 0..2 {
                    let factor = code.operand_text(multiplication, index + 1);
                    edits.insert(
                        multiplication.span.start,
                        format!("mov.{stored} {factors}{index}, {factor}; "),
                    );
                }
            }
            let is_subtracted = |source| name == "sub" && source == 1;
            let copy = |is_negated| match is_negated {
                true => format!("neg.{float}"),
                false => format!("mov.{stored}"),
            };
            let (terms, mut setup) = (format!("%cbank_term{}_", unique(sum)), Lines::default());
            let addend = code.operand_text(instruction, 2 - product.source);
            emit!(declarations, ".reg .{stored} {terms}<2>;");
            emit!(
                setup,
                "{} {terms}0, {factors}0;",
                copy(product.is_negated != is_subtracted(product.source))
            );
            emit!(
                setup,
                "{} {terms}1, {addend};",
                copy(is_subtracted(1 - product.source))
            );
            edits.insert(instruction.span.start, setup.on_one_line());
            edits.replace(instruction.opcode_span, format!("fma.rn{modifiers}"));
            edits.replace(
                code.operand_span(instruction, 1),
                format!("{terms}0, {factors}1"),
            );
            edits.replace(code.operand_span(instruction, 2), format!("{terms}1"));
        }
        let opening = program.body_start(function);
        edits.insert(opening, declarations.on_one_line());
    }
}
