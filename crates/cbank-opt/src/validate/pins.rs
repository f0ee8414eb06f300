//! Pins a sum to the rounding that nvcc's build gives it, so that no rewrite can change that.
//!
//! A sum that ptxas never fused gets `.rn`, which forbids fusing. One that it always fused becomes an
//! `fma`. That needs every copy of the sum, for every architecture, to agree.

use cbank_analysis::Body;
use cbank_ptx::{Instruction, InstructionId, Operand, Term, Value};

use crate::assembler::machine::{Arithmetic, Machine};
use crate::emit::pins::{Pin, Product};
use crate::validate::literal::{literal, may_be_one};

/// How many instructions are looked at to tell where a factor comes from.
const MOST_STEPS: usize = 32;

impl Pin {
    /// `products` has, for each of the sum's sources, the lines of the products that can reach it.
    pub(super) fn of(
        body: &Body,
        sum: InstructionId,
        products: [&[u32]; 2],
        before: &[Machine],
    ) -> Option<Self> {
        let instructions = &body.code.instructions;
        let is_alone = |at: InstructionId| {
            let mut neighbours = [at.wrapping_sub(1), at + 1]
                .into_iter()
                .filter_map(|it| instructions.get(it));
            neighbours.all(|it| it.line != instructions[at].line)
        };
        // What a line became in each kernel that has the sum.
        let code_of = |line: u32| {
            let units = before
                .iter()
                .flat_map(|it| it.units_with_arithmetic(instructions[sum].line));
            units.map(move |unit| unit.arithmetic.get(&line).map_or(&[][..], Vec::as_slice))
        };
        let is_always = |line, kind| {
            code_of(line).all(|code| !code.is_empty() && code.iter().all(|&it| it == kind))
        };
        let line = instructions[sum].line;
        if !is_alone(sum)
            || !before
                .iter()
                .all(|it| it.units_with_arithmetic(line).next().is_some())
        {
            return None;
        }
        if is_always(line, Arithmetic::Add) {
            return Some(Self { sum, fused: None });
        }
        // The fused product is the one whose multiplication is gone.
        let is_fused = |product: &Product| {
            let other = &instructions[sum].sources()[1 - product.source];
            let rivals = products[1 - product.source];
            let is_gone = code_of(instructions[product.at].line).all(<[_]>::is_empty);
            // ptxas does not fuse through a selection.
            let is_selected =
                other
                    .register()
                    .is_some_and(|it| match body.flow.value_before(sum, it) {
                        Value::Assigned(at, _) => instructions[at].opcode.name() == "selp",
                        _ => false,
                    });
            is_gone && (is_selected || rivals.iter().all(|&it| is_always(it, Arithmetic::Multiply)))
        };
        let candidates = (0..2).filter_map(|source| Product::behind(body, sum, source));
        let fused = candidates.filter(|it| is_alone(it.at)).find(is_fused);
        fused
            .filter(|_| is_always(line, Arithmetic::Fused))
            .map(|it| Self {
                sum,
                fused: Some(it),
            })
    }
}

impl Product {
    fn behind(body: &Body, sum: InstructionId, source: usize) -> Option<Self> {
        // Both must have the same type and flush alike, and only the sum may saturate.
        let modifiers =
            |it: &Instruction<'_>| Vec::from_iter(it.opcode.modifiers().map(str::to_owned));
        let mut expected = modifiers(&body.code.instructions[sum]);
        expected.retain(|it| it != "sat");
        let (mut at, mut is_negated) = (sum, false);
        let mut operand: &Operand = &body.code.instructions[sum].sources()[source];
        loop {
            let Value::Assigned(id, _) = body.flow.value_before(at, operand.register()?) else {
                return None;
            };
            let instruction = &body.code.instructions[id];
            if instruction.guard.is_some()
                || !instruction.is_known()
                || modifiers(instruction) != expected
            {
                return None;
            }
            match (instruction.opcode.name(), instruction.sources()) {
                ("mul", [_, _]) if may_pass_on_a_product(body, id) => return None,
                ("mul", [_, _]) => {
                    return Some(Self {
                        at: id,
                        source,
                        is_negated,
                    });
                }
                (name @ ("mov" | "neg"), [inner]) => {
                    (at, operand, is_negated) = (id, inner, is_negated ^ (name == "neg"))
                }
                _ => return None,
            }
        }
    }
}

/// Whether a multiplication may be one of another product by 1 or -1. ptxas then drops it, and fuses that one.
fn may_pass_on_a_product(body: &Body, at: InstructionId) -> bool {
    let writer = |at, operand: &Operand| match body.flow.value_before(at, operand.register()?) {
        Value::Assigned(writer, _) => Some(writer),
        _ => None,
    };
    // Whether a value comes from an instruction that passes this test, within a few steps through those that pass the other.
    let comes_from = |index: usize,
                      is_end: &dyn Fn(&Instruction) -> bool,
                      is_step: &dyn Fn(&Instruction) -> bool| {
        let mut pending = Vec::from_iter(writer(at, &body.code.instructions[at].operands[index]));
        for _ in 0..MOST_STEPS {
            let Some(id) = pending.pop() else { break };
            let instruction = &body.code.instructions[id];
            if is_end(instruction) {
                return true;
            }
            let sources = instruction
                .sources()
                .iter()
                .filter(|_| is_step(instruction));
            pending.extend(sources.filter_map(|it| writer(id, it)));
        }
        false
    };
    let is_product = |index| {
        let is_open =
            |it: &Instruction| matches!(it.opcode.name(), "mul" | "div") && !it.opcode.has("rn");
        comes_from(index, &is_open, &|it| {
            matches!(it.opcode.name(), "mov" | "neg" | "abs")
        })
    };
    let is_data = |it: &Instruction| {
        let mut terms = it.sources().iter().flat_map(Operand::terms);
        !it.is_pure() || terms.any(|it| matches!(it, Term::Name(_)))
    };
    let is_unit = |index| match literal(body, at, index) {
        Some(number) => may_be_one(number),
        None => !comes_from(index, &is_data, &|_| true),
    };
    (is_product(1) && is_unit(2)) || (is_product(2) && is_unit(1))
}
