//! Reads the floating-point literal behind an operand, to tell whether ptxas treats it specially.

use cbank_analysis::Body;
use cbank_ptx::{InstructionId, Opcode, Term, Value};

/// Stands for a literal whose value is not worked out here. It has to pass for any.
const UNKNOWN: f64 = f64::NAN;

/// The literal that an operand holds, or a NaN if it holds one of unknown value.
pub(crate) fn literal(body: &Body, mut at: InstructionId, mut index: usize) -> Option<f64> {
    let instructions = &body.code.instructions;
    let is_packed = instructions[at].opcode.is_packed();
    let mut conversions = Vec::new();
    let number = loop {
        let instruction = &instructions[at];
        match instruction.operands.get(index)?.terms().next()? {
            Term::Register(register) => {
                let Value::Assigned(writer, _) = body.flow.value_before(at, register) else {
                    return None;
                };
                match instructions[writer].opcode {
                    opcode if opcode.name() == "cvt" => conversions.push(opcode),
                    opcode if opcode.name() == "mov" => {}
                    _ => return None,
                }
                (at, index) = (writer, 1);
            }
            Term::Integer(0) => break 0.0,
            Term::Integer(bits) if instruction.opcode.has("b32") && !is_packed => {
                break f32::from_bits(bits as u32).into();
            }
            Term::Integer(_) => break UNKNOWN,
            Term::Float => break parse(body.code.operand_text(instruction, index)),
            _ => return None,
        }
    };
    let is_kept = conversions.iter().all(|&it| survives(number, it));
    Some(if is_kept { number } else { UNKNOWN })
}

/// Whether a literal may be 1 or -1.
pub(crate) fn may_be_one(number: f64) -> bool {
    number.abs() == 1.0 || number.is_nan()
}

fn parse(text: &str) -> f64 {
    let text = text.to_ascii_lowercase();
    let bits = |prefix| u64::from_str_radix(text.strip_prefix(prefix)?, 16).ok();
    let single = bits("0f").map(|it| f32::from_bits(it as u32).into());
    let number = single.or(bits("0d").map(f64::from_bits));
    number.or(text.parse().ok()).unwrap_or(UNKNOWN)
}

/// Whether a conversion can neither make a number 0 or a small power of two, nor change one that is.
fn survives(number: f64, conversion: Opcode) -> bool {
    let only_rounds = conversion.types().all(|it| it.0.contains('f'))
        && (conversion.modifiers()).all(|it| !it.ends_with('i') && !matches!(it, "sat" | "relu"));
    // A half reaches down to 2^-24, and a `bf16` is off by less than 1%.
    let exponent = number.abs().log2();
    let is_near_a_power = exponent.abs() < 4.0 && (exponent - exponent.round()).abs() < 0.02;
    let is_clear = exponent > -24.0 && (!is_near_a_power || exponent.fract() == 0.0);
    number == 0.0 || (only_rounds && is_clear)
}
