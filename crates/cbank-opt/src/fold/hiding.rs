//! Chooses what to [hide](super::opaque) from ptxas in a folded body: the [delicate](super::delicate) operands that
//! may have become constant, or else a few values that they come from. It also hides each word that ptxas may
//! [split](crate::validate::faults::shorts) wrongly.

use std::collections::BTreeSet;

use cbank_analysis::Body;
use cbank_analysis::proof::IntegerType;
use cbank_ptx::{Instruction, InstructionId, Operand, Register, Value};
use rustc_hash::FxHashSet;

use crate::fold::delicate::{delicate_operands, negates_a_short};
use crate::fold::draft::Stage;
use crate::fold::literals::Literals;
use crate::fold::ordering::bypassing_address;
use crate::fold::pairs::{Treatment, Treatments};
use crate::fold::taint::{holds_magnitude, holds_open_product, may_be_constant};
use crate::validate::faults::high_products;
use crate::validate::faults::shorts::{self, Known};

pub(super) struct Hiding<'h> {
    /// The instructions whose result is hidden.
    pub results: BTreeSet<InstructionId>,
    /// Each instruction that has hidden operands, with their positions.
    pub operands: Vec<(InstructionId, BTreeSet<usize>)>,
    stage: &'h Stage<'h>,
    literals: &'h Literals<'h>,
    may_be_constant: Vec<bool>,
    split_registers: FxHashSet<Register>,
}

impl<'h> Hiding<'h> {
    /// `kept_arguments` are the stores of arguments whose callee was folded for them.
    pub fn choose(
        stage: &'h Stage<'h>,
        (literals, treatments): (&'h Literals<'h>, &Treatments),
        kept_arguments: &FxHashSet<InstructionId>,
    ) -> Self {
        let instructions = &stage.body.code.instructions;
        // These have no constant result if an operand is hidden or else unknown. Hiding a short's negative
        // too would wrap it around.
        let is_left_to_the_gpu = |&at: &InstructionId| {
            let (instruction, code) = (&instructions[at], &stage.body.code);
            let line = stage.input_line(instruction);
            (instruction.opcode.is_approximation() || negates_a_short(instruction))
                && (1..instruction.operands.len()).any(|index| {
                    let register = instruction.operands[index].register();
                    treatments.of(line, instruction.opcode.name(), index) != Some(Treatment::Keep)
                        && register
                            .is_some_and(|it| !literals.is_read(line, code.register_name(it)))
                })
        };
        let (open_products, magnitudes) =
            (holds_open_product(stage.body), holds_magnitude(stage.body));
        let computed = BTreeSet::from_iter((0..instructions.len()).filter(is_left_to_the_gpu));
        let mut splits = shorts::find(stage.body, Known::Any);
        splits.retain(|it| stage.body.code.register_bytes(it.register) <= 8);
        let with_results = |results: BTreeSet<InstructionId>| {
            let unseen = &computed | &results;
            let mut hiding = Self {
                may_be_constant: may_be_constant(stage.body, stage.function.is_kernel, &unseen),
                split_registers: splits.iter().map(|it| it.register).collect(),
                results,
                operands: Vec::new(),
                stage,
                literals,
            };
            for (at, instruction) in instructions.iter().enumerate() {
                let delicate = Vec::from_iter(delicate_operands(
                    stage,
                    at,
                    [&open_products, &magnitudes],
                    &hiding.may_be_constant,
                ));
                let is_hidden = |&index: &usize| {
                    let (line, operand) =
                        (stage.input_line(instruction), &instruction.operands[index]);
                    let is_delicate = match treatments.of(line, instruction.opcode.name(), index) {
                        Some(Treatment::Split) => return operand.register().is_some(),
                        Some(Treatment::Keep) => false,
                        Some(Treatment::Feeds) => true,
                        None => delicate.contains(&index) && !kept_arguments.contains(&at),
                    };
                    is_delicate && operand.registers().any(|it| hiding.is_new(instruction, it))
                };
                let mut hidden =
                    BTreeSet::from_iter((1..instruction.operands.len()).filter(is_hidden));
                hidden.extend(bypassing_address(instruction));
                let from_here = splits[splits.partition_point(|it| it.at < at)..].iter();
                hidden.extend(from_here.take_while(|it| it.at == at).map(|it| it.operand));
                hiding
                    .operands
                    .extend((!hidden.is_empty()).then_some((at, hidden)));
            }
            hiding
        };
        let plain =
            with_results(&starting_values(stage, literals) | &high_products::summed(stage.body));
        // Whole formulas can hang on one counter or index, which is then cheaper to hide where it becomes a float.
        let is_conversion = |&at: &InstructionId| {
            let (instruction, mut types) = (&instructions[at], instructions[at].opcode.types());
            let mut sources = instruction.sources().iter().flat_map(Operand::registers);
            instruction.opcode.name() == "cvt"
                && types.next().is_some_and(|it| matches!(it.0, "f32" | "f64"))
                && types.next().and_then(IntegerType::of).is_some()
                && instruction.guard.is_none()
                && sources.any(|it| plain.is_new(instruction, it))
        };
        let conversions = (0..instructions.len()).filter(is_conversion);
        let early = with_results(conversions.chain(plain.results.iter().copied()).collect());
        std::cmp::min_by_key(plain, early, |it| {
            it.results.len() + it.operands.iter().map(|it| it.1.len()).sum::<usize>()
        })
    }

    /// Whether a register is among those that are hidden of an operand such as `{a, b}`.
    pub fn hides_in_list(&self, instruction: &Instruction, register: Register) -> bool {
        self.is_new(instruction, register) || self.split_registers.contains(&register)
    }

    /// Whether an instruction's register may be a constant that is no literal in the input.
    fn is_new(&self, instruction: &Instruction, register: Register) -> bool {
        let (code, line) = (&self.stage.body.code, self.stage.input_line(instruction));
        self.may_be_constant[register.index()]
            && matches!(code.register_bytes(register), 2 | 4 | 8)
            && !self.literals.is_read(line, code.register_name(register))
    }
}

/// The moves that start a running minimum or maximum with a number. Hiding that one constant spares each
/// of the comparisons after it.
fn starting_values(stage: &Stage, literals: &Literals) -> BTreeSet<InstructionId> {
    let Body { code, flow, .. } = stage.body;
    let mut running = FxHashSet::default();
    for (at, instruction) in code.instructions.iter().enumerate() {
        let opcode = instruction.opcode;
        if matches!(opcode.name(), "min" | "max" | "setp")
            && (opcode.has("f32") || opcode.has("f64"))
        {
            let operands = instruction
                .sources()
                .iter()
                .take(2)
                .filter_map(Operand::register);
            running.extend(
                operands.filter(|&it| matches!(flow.value_before(at, it), Value::Merged(..))),
            );
        }
    }
    let is_start = |&at: &InstructionId| {
        let instruction = &code.instructions[at];
        let target = instruction.operands.first().and_then(Operand::register);
        let Some(register) = target.filter(|it| running.contains(it)) else {
            return false;
        };
        // Two hidden NaNs with the same bits would be one value to ptxas.
        let is_number = |bits: u64| match code.register_bytes(register) {
            4 => !f32::from_bits(bits as u32).is_nan(),
            _ => !f64::from_bits(bits).is_nan(),
        };
        instruction.opcode.name() == "mov"
            && instruction.guard.is_none()
            && stage.constants.result(at, register).is_some_and(is_number)
            && !literals.is_computed(stage.input_line(instruction))
    };
    (0..code.instructions.len()).filter(is_start).collect()
}
