//! Keeps ptxas from working out at compile time what nvcc's build leaves to the hardware.
//!
//! ptxas evaluates `ex2.approx` of a constant with the host's arithmetic, which gives other bits than the
//! GPU's. It has its own answer for a division by zero too. So where such an operand may have become a
//! constant, it is combined with a zero that ptxas cannot see through. That costs one instruction.

use std::collections::BTreeSet;
use std::ops::Range;

use cbank_analysis::Body;
use cbank_analysis::proof::{IntegerType, Interval};
use cbank_ptx::{Edits, Instruction, InstructionId, Operand, Register, Space, Symbol, Term, Value};
use rustc_hash::FxHashSet;

use crate::emit::lines::{Lines, emit};
use crate::fold::draft::Stage;
use crate::fold::literals::Literals;
use crate::fold::pairs::{Treatment, Treatments};
use crate::fold::taint::{holds_open_product, may_be_constant};
use crate::validate::rounding::{is_product, is_sum};

pub(super) fn is_approximation(instruction: &Instruction) -> bool {
    instruction.opcode.has("approx") || instruction.opcode.has("full")
}

/// `kept_arguments` are the stores of arguments whose callee was folded for them.
pub(super) fn hide_constants(
    stage: &Stage,
    (literals, treatments): (&Literals, &Treatments),
    kept_arguments: &FxHashSet<InstructionId>,
    edits: &mut Edits,
) {
    let code = &stage.body.code;
    let starts = starting_values(stage, literals);
    let may_be_constant = may_be_constant(stage.body, stage.function.is_kernel, &starts);
    let mut zeros = Zeros::default();
    for &at in &starts {
        let instruction = &code.instructions[at];
        let register = instruction.written().next().expect("it is a move");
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
    let open_products = holds_open_product(stage.body);
    for (at, instruction) in code.instructions.iter().enumerate() {
        let line = stage.input_line(instruction);
        let is_new = |it: &Register| {
            may_be_constant[it.index()]
                && matches!(code.register_bytes(*it), 2 | 4 | 8)
                && !literals.is_read(line, code.register_name(*it))
        };
        let delicate = Vec::from_iter(delicate_operands(
            stage,
            at,
            &open_products,
            &may_be_constant,
        ));
        let is_hidden = |&index: &usize| {
            let operand = &instruction.operands[index];
            let is_delicate = match treatments.of(line, instruction.opcode.name(), index) {
                Some(Treatment::Split) => return operand.register().is_some(),
                Some(Treatment::Keep) => false,
                Some(Treatment::Feeds) => true,
                None => delicate.contains(&index) && !kept_arguments.contains(&at),
            };
            is_delicate && operand.registers().any(|it| is_new(&it))
        };
        let hidden = Vec::from_iter((1..instruction.operands.len()).filter(is_hidden));
        if hidden.is_empty() {
            continue;
        }
        let mut setup = Lines::default();
        emit!(setup, "{{");
        for index in hidden {
            // Each register has a zero of its own, or ptxas would take `min(a, b)` for `a` where the two hold the same NaN.
            let operand = &instruction.operands[index];
            let first = (1..index)
                .find(|&it| instruction.operands[it] == *operand)
                .unwrap_or(index);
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
                        Term::Register(register) if is_new(&register) => hide(position, register),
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

/// The operands of an instruction whose being constant could change its result.
fn delicate_operands<'s>(
    stage: &'s Stage,
    at: InstructionId,
    open_products: &[bool],
    may_be_constant: &[bool],
) -> impl Iterator<Item = usize> + 's {
    let instruction = &stage.body.code.instructions[at];
    let (opcode, count) = (instruction.opcode, instruction.operands.len());
    let is_float = opcode.types().any(|it| it.0.contains('f'));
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
    // Those of the first two sources that pass a test.
    let only = |test: &dyn Fn(usize) -> bool| 2 - usize::from(test(1))..2 + usize::from(test(2));
    let operands = match opcode.name() {
        _ if is_approximation(instruction) || is_product(instruction) || is_sum(instruction) => {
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
        // It wraps -32768 around only in a constant.
        "neg" | "abs" if opcode.has("s16") => 1..2,
        "div" | "rem" if may_be_undefined(stage, at) => 2..3,
        // With immediates, ptxas 13.0 takes a field past the top for -1, and cuts a count to 16 bits.
        "bfe" | "bfi" if may_pass_the_top(stage, at, count - 2..count) => count - 2..count,
        "shl" | "shr" if opcode.access_bytes() == Some(2) && may_pass_the_top(stage, at, 2..3) => {
            2..3
        }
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
