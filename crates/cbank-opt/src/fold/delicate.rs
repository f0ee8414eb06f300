//! Knows the operands whose being constant could change a result, since ptxas then has its own answer.

use std::ops::Range;

use cbank_analysis::proof::{IntegerType, Interval};
use cbank_ptx::{Instruction, InstructionId, Opcode, Operand, Space, Symbol, Value};

use crate::fold::draft::Stage;
use crate::validate::rounding::{is_product, is_sum};

pub(super) fn negates_a_short(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "neg" | "abs") && instruction.opcode.has("s16")
}

/// The operands of an instruction whose being constant could change its result.
pub(super) fn delicate_operands<'s>(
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
        // If the counts are literals of the input, it does so only for an unknown word.
        "bfe" | "bfi" if may_pass_the_top(stage, at, count - 2..count) => 1..count,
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
