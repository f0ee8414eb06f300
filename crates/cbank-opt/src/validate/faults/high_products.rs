//! Finds the sums of 32-bit high products.
//!
//! ptxas makes one instruction of each such sum and its product. It can then take two of those for the same if their
//! factors are, whatever they add. That depends on which registers the addends got.

use std::collections::BTreeSet;

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Value};
use rustc_hash::FxHashSet;

use super::origin::{Origin, origin, writer};

/// Whether it has one of these names, and takes the high half of a product of 32-bit factors.
fn is_high(instruction: &Instruction, names: &[&str]) -> bool {
    let opcode = instruction.opcode;
    names.contains(&opcode.name())
        && opcode.has("hi")
        && (opcode.has("u32") || opcode.has("s32"))
        && instruction.operands.len() > 2
}

fn is_sum(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "add" | "sub") && instruction.operands.len() == 3
}

/// Whether a sum only completes a division by a constant, which adds the same each time: the dividend, or a shift
/// of the product or of the dividend less the product.
fn is_of_a_division(body: &Body, sum: InstructionId, product: InstructionId) -> bool {
    let instructions = &body.code.instructions;
    let is_product = |at, index| writer(body, at, index) == Some(product);
    let is_factor =
        |at, index| (1..=2).any(|it| origin(body, product, it) == origin(body, at, index));
    let is_rest =
        |at: InstructionId| is_sum(&instructions[at]) && is_factor(at, 1) && is_product(at, 2);
    let is_shifted = |at: InstructionId| {
        instructions[at].opcode.name() == "shr"
            && instructions[at].operands.len() == 3
            && matches!(origin(body, at, 2), Origin::Integer(_))
            && (is_product(at, 1) || writer(body, at, 1).is_some_and(is_rest))
    };
    (1..=2).all(|it| {
        is_product(sum, it) || is_factor(sum, it) || writer(body, sum, it).is_some_and(is_shifted)
    })
}

/// Whether an operand of 64 bits is a word in the upper half. Its sum with a wide product can be that of a high one.
fn is_upper_word(body: &Body, at: InstructionId, index: usize) -> bool {
    writer(body, at, index).is_some_and(|it| {
        let instruction = &body.code.instructions[it];
        instruction.opcode.text() == "shl.b64"
            && instruction.operands.len() == 3
            && matches!(origin(body, it, 2), Origin::Integer(32..))
    })
}

/// The products that ptxas may take into this instruction, which is one itself if it is a `mad`.
fn products_in(body: &Body, sum: InstructionId) -> impl Iterator<Item = InstructionId> {
    let instructions = &body.code.instructions;
    let is_wide = |at: InstructionId, name: &str, count: usize| {
        let Instruction {
            opcode, operands, ..
        } = &instructions[at];
        opcode.name() == name && opcode.has("wide") && operands.len() == count
    };
    let terms = (1..=2).filter(move |_| is_sum(&instructions[sum]));
    let terms = terms.filter_map(move |index| {
        writer(body, sum, index).filter(|&it| match is_high(&instructions[it], &["mul"]) {
            true => !is_of_a_division(body, sum, it),
            false => is_wide(it, "mul", 3) && is_upper_word(body, sum, 3 - index),
        })
    });
    let is_fused = is_high(&instructions[sum], &["mad", "madc"])
        || (is_wide(sum, "mad", 4) && is_upper_word(body, sum, 3));
    terms.chain(is_fused.then_some(sum))
}

/// A product whose factors are those of two sums, or of one that a loop repeats.
pub(super) fn summed_twice(body: &Body) -> Option<InstructionId> {
    let Body { code, flow, .. } = body;
    let is_repeated = |sum: InstructionId, factors: &[Origin]| {
        let innermost = flow
            .block_of(sum)
            .and_then(|it| flow.loops_around(it).next());
        innermost.is_some_and(|id| {
            let varies = |it: &Origin| {
                matches!(*it, Origin::Value(value) if flow.loops()[id].contains(flow.home(value)))
            };
            !factors.iter().any(varies)
        })
    };
    let may_make_one = |it: &Instruction| it.opcode.has("hi") || it.opcode.text() == "shl.b64";
    if !code.instructions.iter().any(may_make_one) {
        return None;
    }
    let mut seen = FxHashSet::default();
    (0..code.instructions.len()).find_map(|sum| {
        products_in(body, sum).find(|&product| {
            let mut factors = [1, 2].map(|index| origin(body, product, index));
            factors.sort();
            !seen.insert(factors) || is_repeated(sum, &factors)
        })
    })
}

/// The products that may be in a sum once ptxas has simplified a folded body. It can drop a merge there, or make a
/// sum of a `mad`.
pub(crate) fn summed(body: &Body) -> BTreeSet<InstructionId> {
    let Body { code, flow, .. } = body;
    let may_add = |product: InstructionId, register: Register, reader: InstructionId| {
        let instruction = &code.instructions[reader];
        let may_read =
            !matches!(flow.value_before(reader, register), Value::Assigned(it, _) if it != product);
        may_read
            && match instruction.opcode.name() {
                _ if is_sum(instruction) => !is_of_a_division(body, reader, product),
                "mad" => instruction.operands.get(3).and_then(Operand::register) == Some(register),
                name => name == "mov",
            }
    };
    let is_summed = |&at: &InstructionId| {
        let product = &code.instructions[at];
        let mut results = product.written().filter(|_| is_high(product, &["mul"]));
        results.any(|register| body.readers(register).any(|it| may_add(at, register, it)))
    };
    (0..code.instructions.len()).filter(is_summed).collect()
}
