//! Recovers the index that a compiler has folded into an offset.
//!
//! `table[x >> 8 & 255]` arrives as `(x >> 6) & 1020`. Knowing that this is a byte of `x` times four
//! lets a rewrite scale it by something else at no cost.

use cbank_ptx::{InstructionId, Operand, Register, Value};

use crate::program::Body;

/// Compilers scale an index in three or four steps.
const MOST_STEPS: u32 = 8;

/// A number whose low 32 bits are `((source >> shift) & mask) * scale + addend`.
#[derive(Debug, Clone, Copy)]
pub struct Field {
    /// The register, as it stands before the instruction `at`.
    pub source: Register,
    pub at: InstructionId,
    pub shift: u32,
    /// Odd, and with no bit that the shift has cleared already.
    pub mask: u32,
    pub scale: u32,
    pub addend: u32,
}

impl Field {
    /// One of an instruction's sources, if it is a register of 16, 32 or 64 bits.
    pub fn of(body: &Body, at: InstructionId, operand: &Operand) -> Option<Self> {
        Self::trace(body, at, operand, MOST_STEPS)
    }

    /// Which byte of the source it is, if it is a whole one.
    pub fn byte(self) -> Option<u32> {
        (self.mask == 0xff && self.shift.is_multiple_of(8)).then_some(self.shift / 8)
    }

    pub fn times(self, factor: u64) -> Self {
        let [scale, addend] = [self.scale, self.addend].map(|it| it.wrapping_mul(factor as u32));
        Self {
            scale,
            addend,
            ..self
        }
    }

    fn trace(body: &Body, at: InstructionId, operand: &Operand, steps: u32) -> Option<Self> {
        let source = operand.register()?;
        let whole = Self::whole(body, at, source)?;
        match (body.flow.value_before(at, source), steps.checked_sub(1)) {
            (Value::Assigned(id, _), Some(steps)) => Self::result(body, id, steps).or(Some(whole)),
            _ => Some(whole),
        }
    }

    fn whole(body: &Body, at: InstructionId, source: Register) -> Option<Self> {
        let mask = match body.code.register_bytes(source) {
            2 => 0xffff,
            4 | 8 => u32::MAX,
            _ => return None,
        };
        Some(Self {
            source,
            at,
            shift: 0,
            mask,
            scale: 1,
            addend: 0,
        })
    }

    fn result(body: &Body, id: InstructionId, steps: u32) -> Option<Self> {
        let instruction = &body.code.instructions[id];
        let sources = instruction.sources();
        let first = sources
            .first()
            .filter(|_| instruction.guard.is_none() && instruction.is_known())?;
        let literal = |at: usize| sources.get(at).and_then(Operand::integer);
        let distance = |at: usize| literal(at).filter(|&it| it < 32).map(|it| it as u32);
        let inner = || Self::trace(body, id, first, steps);
        // Bits can be picked only where no arithmetic has mixed them.
        let bits = || {
            let inner = inner().filter(|it| it.scale.is_power_of_two() && it.addend == 0);
            inner.or_else(|| Self::whole(body, id, first.register()?))
        };
        match instruction.opcode.text() {
            "cvt.u64.u32" | "cvt.s64.s32" | "cvt.u32.u64" => inner(),
            "cvt.u16.u8" | "cvt.u32.u8" | "cvt.u64.u8" => bits()?.and(0xff),
            "cvt.u16.u32" | "cvt.u32.u16" | "cvt.u64.u16" => bits()?.and(0xffff),
            "and.b16" | "and.b32" | "and.b64" => bits()?.and(literal(1)? as u32),
            "shr.u16" | "shr.u32" => bits()?.shifted_right(distance(1)?),
            "bfe.u32" => (bits()?.shifted_right(distance(1)?)?).and((1 << distance(2)?) - 1),
            // The three upper bytes come from the second source, which is zero.
            "prmt.b32" if literal(1)? == 0 && literal(2)? & 0xcccc == 0x4440 => {
                (bits()?.shifted_right(8 * (literal(2)? as u32 & 3))?).and(0xff)
            }
            "add.s32" | "add.s64" => Some(inner()?.plus(literal(1)? as u32)),
            // Compilers write a sum so when it cannot carry.
            "or.b32" | "or.b64" => {
                let (field, bits) = (bits()?, literal(1)? as u32);
                (field.mask.wrapping_mul(field.scale) & bits == 0).then(|| field.plus(bits))
            }
            "shl.b32" | "shl.b64" => Some(inner()?.times(1 << distance(1)?)),
            "mul.wide.u16" => Some(inner()?.times(literal(1)? & 0xffff)),
            "mul.wide.u32" | "mul.wide.s32" | "mul.lo.s32" | "mul.lo.s64" => {
                Some(inner()?.times(literal(1)?))
            }
            _ => None,
        }
    }

    fn plus(self, number: u32) -> Self {
        let addend = self.addend.wrapping_add(number);
        Self { addend, ..self }
    }

    /// The scale must be a power of two, and the addend zero. There is no field of no bits.
    pub fn and(self, bits: u32) -> Option<Self> {
        let mask = self.mask & (bits >> self.scale.ilog2());
        let unused = mask.trailing_zeros();
        (mask != 0).then(|| Self {
            shift: self.shift + unused,
            mask: mask >> unused,
            scale: self.scale << unused,
            ..self
        })
    }

    fn shifted_right(self, by: u32) -> Option<Self> {
        let kept = self.and(u32::MAX << by)?;
        let scale = kept.scale >> by;
        Some(Self { scale, ..kept })
    }
}
