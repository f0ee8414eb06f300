//! Recognises the addresses of a ring, as in `key[round & 15]`, once its loop is unrolled.
//!
//! Each copy of the body then adds its own constant before the mask. Where that constant falls into
//! bits that are clear in the counter, the addresses lie at fixed distances from each other.

use cbank_ptx::{InstructionId, Operand, Value};

use super::alignment::LowBits;
use super::origin::is_plain_integer_arithmetic;
use crate::load::Load;
use crate::program::Body;

/// The address `start + (counter & mask) * scale`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ring {
    pub start: Value,
    counter: Value,
    mask: u64,
    scale: u64,
}

/// One of an instruction's sources.
type Source<'b, 'a> = (InstructionId, &'b Operand<'a>);

fn value(body: &Body, (at, operand): Source) -> Option<Value> {
    Some(body.flow.value_before(at, operand.register()?))
}

/// The two sources of the instruction that made a value, if it is plain arithmetic with this name.
fn made_by<'b, 'a>(body: &'b Body<'a>, value: Value, name: &str) -> Option<[Source<'b, 'a>; 2]> {
    let Value::Assigned(at, _) = value else {
        return None;
    };
    let instruction = &body.code.instructions[at];
    let is_plain = instruction.guard.is_none() && is_plain_integer_arithmetic(instruction);
    let sources = instruction.sources();
    (is_plain && instruction.opcode.name() == name)
        .then_some([(at, sources.first()?), (at, sources.last()?)])
}

/// The same where the second source is a literal below 2^15, which no width or sign changes.
fn with_literal<'b, 'a>(
    body: &'b Body<'a>,
    source: Source,
    name: &str,
) -> Option<(Source<'b, 'a>, u64)> {
    let [first, (_, second)] = made_by(body, value(body, source)?, name)?;
    Some((first, second.integer().filter(|&it| it < 1 << 15)?))
}

impl Ring {
    /// A load's ring, and its distance in bytes from that address.
    pub fn of(body: &Body, low_bits: &mut LowBits, load: &Load) -> Option<(Self, i64)> {
        let base = body.flow.value_before(load.instruction, load.register()?);
        let [start, index] = made_by(body, base, "add")?;
        let (index, scale) = with_literal(body, index, "mul").unwrap_or((index, 1));
        let (masked, mask) = with_literal(body, index, "and")?;
        // A conversion keeps all the bits that the mask lets through.
        let converted = value(body, masked).and_then(|it| made_by(body, it, "cvt"));
        let sum = converted.map_or(masked, |[it, _]| it);
        let (counter, addend) = with_literal(body, sum, "add").unwrap_or((sum, 0));
        let mut low = [15, 7, 3, 1].into_iter();
        let clear = low.find(|&it| low_bits.are_clear(counter.0, counter.1, it))?;
        let ring = Self {
            start: value(body, start)?,
            counter: value(body, counter)?,
            mask: mask & !clear,
            scale,
        };
        (addend <= clear).then_some((
            ring,
            load.offset.checked_add(((addend & mask) * scale) as i64)?,
        ))
    }
}
