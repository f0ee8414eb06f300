//! Chooses what to [hide](super::opaque) from ptxas in a folded body: the operands whose being constant could
//! change a result, or else a few values that they come from.

use std::collections::BTreeSet;
use std::ops::Range;

use cbank_analysis::Body;
use cbank_analysis::proof::{IntegerType, Interval};
use cbank_ptx::{Instruction, InstructionId, Opcode, Operand, Register, Space, Symbol, Value};
use rustc_hash::FxHashSet;

use crate::fold::draft::Stage;
use crate::fold::literals::Literals;
use crate::fold::ordering::bypassing_address;
use crate::fold::pairs::{Treatment, Treatments};
use crate::fold::taint::{holds_magnitude, holds_open_product, may_be_constant};
use crate::validate::rounding::{is_product, is_sum};

pub(super) struct Hiding<'h> {
    /// The instructions whose result is hidden.
    pub results: BTreeSet<InstructionId>,
    /// Each instruction that has hidden operands, with their positions.
    pub operands: Vec<(InstructionId, BTreeSet<usize>)>,
    stage: &'h Stage<'h>,
    literals: &'h Literals<'h>,
    may_be_constant: Vec<bool>,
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
        let with_results = |results: BTreeSet<InstructionId>| {
            let unseen = &computed | &results;
            let mut hiding = Self {
                may_be_constant: may_be_constant(stage.body, stage.function.is_kernel, &unseen),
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
                hiding
                    .operands
                    .extend((!hidden.is_empty()).then_some((at, hidden)));
            }
            hiding
        };
        let plain = with_results(&starting_values(stage, literals) | &high_products(stage.body));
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

    /// Whether an instruction's register may be a constant that is no literal in the input.
    pub fn is_new(&self, instruction: &Instruction, register: Register) -> bool {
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

/// The 32-bit high products that something is added to. ptxas 13.0 makes one instruction of each such sum and
/// the product, and can then take those with different addends for the same.
fn high_products(body: &Body) -> BTreeSet<InstructionId> {
    let Body { code, flow, .. } = body;
    let is_exposed = |(at, product): &(InstructionId, &Instruction)| {
        // A division by a constant adds its dividend or a shifted copy, which is the same each time.
        let is_of_a_division = |reader: InstructionId, addend: &Operand| {
            let value = addend.register().map(|it| flow.value_before(reader, it));
            let is_shifted = |it: InstructionId| code.instructions[it].opcode.name() == "shr";
            matches!(value, Some(Value::Assigned(it, _)) if it == *at || is_shifted(it))
                || (value.is_some() && product.sources().contains(addend))
        };
        let may_add = |register: Register, reader: InstructionId| {
            let instruction = &code.instructions[reader];
            let sources = instruction.sources();
            let addends = match instruction.opcode.name() {
                "add" | "sub" => sources,
                "mad" if sources[2].register() == Some(register) => return true,
                name => return name == "mov",
            };
            !addends.iter().all(|it| is_of_a_division(reader, it))
        };
        let (opcode, result) = (product.opcode, product.written().next());
        matches!(opcode.text(), "mul.hi.u32" | "mul.hi.s32")
            && result.is_some_and(|register| {
                let mut readers = body.readers(register);
                readers.any(|it| {
                    may_read(flow.value_before(it, register), *at) && may_add(register, it)
                })
            })
    };
    let products = code.instructions.iter().enumerate().filter(is_exposed);
    products.map(|it| it.0).collect()
}

fn may_read(value: Value, writer: InstructionId) -> bool {
    !matches!(value, Value::Assigned(other, _) if other != writer)
}

pub(super) fn negates_a_short(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "neg" | "abs") && instruction.opcode.has("s16")
}

/// The operands of an instruction whose being constant could change its result.
fn delicate_operands<'s>(
    stage: &'s Stage,
    at: InstructionId,
    [open_products, magnitudes]: [&[bool]; 2],
    may_be_constant: &[bool],
) -> impl Iterator<Item = usize> + 's {
    let instruction = &stage.body.code.instructions[at];
    let (opcode, count) = (instruction.opcode, instruction.operands.len());
    let is_float = opcode.is_float();
    let is_open = |index: usize| {
        instruction.operands[index]
            .registers()
            .any(|it| open_products[it.index()])
    };
    let is_known = |index: usize| stage.constants.operand(at, index).as_point().is_some();
    // ptxas knows more than propagation where it forwards a store or unrolls a loop.
    let may_be_known = |index: usize| {
        let value = |it| stage.body.flow.value_before(at, it);
        let Some(Value::Assigned(source, _)) = instruction.operands[index].register().map(value)
        else {
            return true;
        };
        let source = &stage.body.code.instructions[source];
        let mut inputs = source.sources().iter().flat_map(Operand::registers);
        is_known(index) || !source.is_pure() || inputs.all(|it| may_be_constant[it.index()])
    };
    let is_clamp_limit = |index: usize| {
        let bits = stage.constants.operand(at, index).as_point();
        let is_limit = |bits: i128| match opcode.has("f64") {
            true => [0.0, 1.0].contains(&f64::from_bits(bits as u64)),
            false => [0.0, 1.0].contains(&f32::from_bits(bits as u32)),
        };
        bits.map_or_else(|| may_be_known(index), is_limit)
    };
    let is_magnitude = |index: usize| stage.may_be_negative_magnitude(at, index, magnitudes);
    // Those of the first two sources that pass a test.
    let only = |test: &dyn Fn(usize) -> bool| 2 - usize::from(test(1))..2 + usize::from(test(2));
    let operands = match opcode.name() {
        _ if instruction.opcode.is_approximation()
            || is_product(instruction)
            || is_sum(instruction) =>
        {
            1..count
        }
        // A power of two would be taken into the product before it.
        "mul" if is_open(1) => 2..3,
        "mul" if is_open(2) => 1..2,
        "selp" if is_float => only(&is_clamp_limit),
        "mov" | "selp" => 0..0,
        // Propagation left it, as for a NaN.
        _ if is_float && instruction.is_pure() && (1..count).all(is_known) => 1..count,
        // ptxas 13.0 forgets that the other operand may be a NaN. It takes `|x| >= 0` for true, and
        // `max(min(x, 1), 0)` for a saturation, which also loses the sign of a zero.
        "setp" | "set" | "min" | "max" if is_float => only(&may_be_known),
        // It must know no more of what it divides a wrong magnitude by, or compares one with.
        "div" | "rem" | "setp" | "set" | "min" | "max" if is_magnitude(1) => 2..3,
        "setp" | "set" | "min" | "max" if is_magnitude(2) => 1..2,
        // It wraps -32768 around only in a constant.
        _ if negates_a_short(instruction) => 1..2,
        "div" | "rem" if may_be_undefined(stage, at) => 2..3,
        // With immediates, ptxas 13.0 takes a field past the top for -1, and cuts a count to 16 bits.
        "bfe" | "bfi" if may_pass_the_top(stage, at, count - 2..count) => count - 2..count,
        "shl" | "shr" if opcode.access_bytes() == Some(2) && may_pass_the_top(stage, at, 2..3) => {
            2..3
        }
        // It drops such a shift of a 64-bit product with an immediate.
        "shl" | "shr" if passes_the_top(stage, at) => 2..3,
        // It takes `max(x, c) == c` from a packed instruction whose other half disturbs it.
        "min" | "max" if opcode.access_bytes() == Some(2) => 1..3,
        _ if is_rare(opcode) => 1..count,
        // ptxas follows an argument into its callee.
        "st" if opcode.space() == Some(Space::Param) => 1..2,
        "ld" if reads_astray(stage, at) => 1..2,
        _ => 0..0,
    };
    operands.filter(|&index| {
        matches!(
            instruction.operands[index],
            Operand::Plain(_) | Operand::List(_) | Operand::Address(..)
        )
    })
}

/// ptxas's faults with immediates are in what programs seldom give one. Here an immediate would gain little.
fn is_rare(opcode: Opcode) -> bool {
    let is_short = opcode.access_bytes() == Some(2);
    match opcode.name() {
        "bmsk" | "dp2a" | "dp4a" | "fns" | "lop3" | "mad24" | "mul24" | "sad" | "set" | "slct"
        | "szext" | "testp" => true,
        "mul" => opcode.has("hi") && is_short,
        "mad" => opcode.has("hi"),
        "cvt" => opcode.has("pack"),
        "prmt" => opcode.modifiers().count() > 1,
        // The video instructions, such as `vabsdiff4`.
        name => name.starts_with('v') && name != "vote",
    }
}

/// Whether these counts of bits may add up to more than the instruction's width.
fn may_pass_the_top(stage: &Stage, at: InstructionId, counts: Range<usize>) -> bool {
    let most = |it| {
        stage
            .constants
            .operand(at, it)
            .read_as(IntegerType::unsigned(32))
            .high
    };
    let bytes = stage.body.code.instructions[at].opcode.access_bytes();
    counts.map(most).sum::<i128>() > 8 * i128::from(bytes.unwrap_or(0))
}

fn passes_the_top(stage: &Stage, shift: InstructionId) -> bool {
    let count = stage.constants.operand(shift, 2);
    let bytes = stage.body.code.instructions[shift].opcode.access_bytes();
    count.read_as(IntegerType::unsigned(32)).low >= 8 * i128::from(bytes.unwrap_or(0))
}

fn may_be_undefined(stage: &Stage, at: InstructionId) -> bool {
    let ty = stage.body.code.instructions[at]
        .opcode
        .types()
        .next()
        .and_then(IntegerType::of);
    let undefined = Interval { low: -1, high: 0 };
    ty.is_some_and(|ty| {
        stage
            .constants
            .operand(at, 2)
            .read_as(ty)
            .intersection(undefined)
            .is_some()
    })
}

/// Whether a read of the bank is known to be outside its table, or misaligned.
fn reads_astray(stage: &Stage, at: InstructionId) -> bool {
    let bytes = i64::from(
        stage.body.code.instructions[at]
            .opcode
            .access_bytes()
            .unwrap_or(1),
    );
    let (table, offset) = match stage.constants.address(at, 1) {
        Some((Symbol::Variable(it), offset)) => (&stage.module.variables[it as usize], offset),
        Some((Symbol::Param(it), offset)) => (&stage.function.params[it as usize], offset),
        _ => return false,
    };
    let last = table.size.map_or(0, |it| it as i64) - bytes;
    !(0..=last).contains(&offset) || offset % bytes != 0
}
