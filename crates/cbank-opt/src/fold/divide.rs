//! Turns a division by a known number into multiplications and shifts, which ptxas does not do.
//!
//! The method is Granlund and Montgomery's ("Division by invariant integers using multiplication", 1994).
//! The dividend's range picks the cheapest form: 32 bits for 64, no sign, or a shorter multiplier.

use std::collections::BTreeSet;

use cbank_analysis::proof::{IntegerType, Interval};
use cbank_ptx::{Edits, InstructionId};

use crate::emit::lines::{Lines, emit, guard_of};
use crate::fold::draft::Stage;
use crate::fold::propagate::literal;
use crate::fold::taint::holds_magnitude;

const DIVIDEND: &str = "%cbank_dividend";
const QUOTIENT: &str = "%cbank_quotient";
const SPARE: &str = "%cbank_spare";

/// Returns how many of the input's divisions it reduced.
pub(super) fn reduce_divisions(stage: &Stage, edits: &mut Edits) -> u32 {
    let (mut lines, magnitudes) = (BTreeSet::new(), holds_magnitude(stage.body));
    for (at, instruction) in stage.body.code.instructions.iter().enumerate() {
        if matches!(instruction.opcode.name(), "div" | "rem")
            && instruction.is_known()
            && !stage.may_be_negative_magnitude(at, 1, &magnitudes)
            && let Some(code) = of_integers(stage, at).or_else(|| of_floats(stage, at))
        {
            code.replace(stage.module, instruction.span, edits);
            lines.insert(stage.input_line(instruction));
        }
    }
    lines.len() as u32
}

/// A division by a power of two is exactly a multiplication, if both numbers are normal.
fn of_floats(stage: &Stage, at: InstructionId) -> Option<Lines> {
    let (body, instruction) = (stage.body, &stage.body.code.instructions[at]);
    let divisor = stage.constants.operand(at, 2).as_point()? as u64;
    let (width, inverse) = match instruction.opcode.text() {
        "div.rn.f32" if divisor << 41 == 0 => {
            let divisor = Some(f32::from_bits(divisor as u32)).filter(|it| it.is_normal())?;
            (
                32,
                Some(divisor.recip())
                    .filter(|it| it.is_normal())?
                    .to_bits()
                    .into(),
            )
        }
        "div.rn.f64" if divisor << 12 == 0 => {
            let divisor = Some(f64::from_bits(divisor)).filter(|it| it.is_normal())?;
            (
                64,
                Some(divisor.recip()).filter(|it| it.is_normal())?.to_bits(),
            )
        }
        _ => return None,
    };
    let ([result, dividend], mut code) = (
        [0, 1].map(|it| body.code.operand_text(instruction, it)),
        Lines::default(),
    );
    emit!(code, "{{ .reg .b{width} {SPARE};");
    emit!(code, "mov.b{width} {SPARE}, {};", literal(inverse, width));
    emit!(
        code,
        "{}mul.rn.f{width} {result}, {dividend}, {SPARE}; }}",
        guard_of(body, instruction)
    );
    Some(code)
}

fn of_integers(stage: &Stage, at: InstructionId) -> Option<Lines> {
    let (body, instruction) = (stage.body, &stage.body.code.instructions[at]);
    let ty = IntegerType::of(instruction.opcode.types().next()?)?;
    let [dividends, divisors] = [1, 2].map(|it| stage.constants.operand(at, it).read_as(ty));
    // PTX leaves these results to the hardware.
    let overflows = |divisor| divisor == -1 && dividends.low == ty.range().low;
    let divisor = divisors
        .as_point()
        .filter(|&it| it != 0 && !overflows(it))?;
    let division = Division::new(dividends, divisor.unsigned_abs());
    let [result, dividend] = [0, 1].map(|it| body.code.operand_text(instruction, it));
    let (own, width, mut code) = (ty.bits, division.width, Lines::default());
    let sign = if dividends.low < 0 { 's' } else { 'u' };
    emit!(
        code,
        "{{ .reg .b{width} {DIVIDEND}, {QUOTIENT}, {SPARE}; .reg .b{own} %cbank_whole;"
    );
    emit!(code, "mov.b{own} %cbank_whole, {dividend};");
    emit!(
        code,
        "cvt.{sign}{width}.{sign}{own} {DIVIDEND}, %cbank_whole;"
    );
    let is_remainder = instruction.opcode.name() == "rem";
    division.quotient(&mut code);
    if is_remainder {
        let negated = literal((division.divisor as u64).wrapping_neg(), width);
        emit!(
            code,
            "mad.lo.s{width} {QUOTIENT}, {QUOTIENT}, {negated}, {DIVIDEND};"
        );
    }
    // The sign is changed in the wider of the two types, since ptxas's `neg.s16` does not wrap.
    let is_negated = divisor < 0 && !is_remainder;
    if is_negated && own < width {
        emit!(code, "neg.s{width} {QUOTIENT}, {QUOTIENT};");
    }
    emit!(
        code,
        "cvt.{sign}{own}.{sign}{width} %cbank_whole, {QUOTIENT};"
    );
    let copy = if is_negated && own >= width {
        "neg.s"
    } else {
        "mov.b"
    };
    emit!(
        code,
        "{}{copy}{own} {result}, %cbank_whole; }}",
        guard_of(body, instruction)
    );
    Some(code)
}

/// A division by a positive number that rounds towards zero, in registers of 32 or 64 bits.
struct Division {
    width: u32,
    is_signed: bool,
    /// The largest magnitude of a dividend.
    most: u128,
    divisor: u128,
}

impl Division {
    fn new(dividends: Interval, divisor: u128) -> Self {
        let is_signed = dividends.low < 0;
        let narrow = IntegerType {
            bits: 32,
            is_signed,
        }
        .range();
        Self {
            width: if narrow.hull(dividends) == narrow {
                32
            } else {
                64
            },
            is_signed,
            most: dividends
                .low
                .unsigned_abs()
                .max(dividends.high.unsigned_abs()),
            divisor,
        }
    }

    fn quotient(&self, code: &mut Lines) {
        let (width, zeros) = (self.width, self.divisor.trailing_zeros());
        match (self.divisor.is_power_of_two(), self.is_signed) {
            _ if self.most < self.divisor => emit!(code, "mov.b{width} {QUOTIENT}, 0;"),
            (true, true) if zeros > 0 => {
                // A shift rounds down, so a negative dividend first gains one less than the divisor.
                emit!(code, "shr.s{width} {SPARE}, {DIVIDEND}, {};", width - 1);
                emit!(code, "shr.u{width} {SPARE}, {SPARE}, {};", width - zeros);
                emit!(code, "add.s{width} {SPARE}, {SPARE}, {DIVIDEND};");
                emit!(code, "shr.s{width} {QUOTIENT}, {SPARE}, {zeros};");
            }
            (true, _) => emit!(code, "shr.u{width} {QUOTIENT}, {DIVIDEND}, {zeros};"),
            (false, true) => self.signed(code),
            (false, false) => self.unsigned(DIVIDEND, code),
        }
    }

    /// The multiplier that fits a register and needs the shortest shift of the product's high half.
    ///
    /// With `m = ceil(2^p / d)`, `n * m / 2^p` exceeds `n / d` by less than `1 / d` if `n * (m * d - 2^p) < 2^p`.
    fn multiplier(&self) -> Option<(u64, u32)> {
        // With no shift, the product could merge with later sums: see `hiding::high_products`.
        let least = u32::from(self.width == 32);
        (least..=self.divisor.ilog2()).find_map(|shift| {
            let power = 1u128 << (self.width + shift);
            let multiplier = power.div_ceil(self.divisor);
            let excess = multiplier * self.divisor - power;
            (excess * self.most < power).then_some((multiplier as u64, shift))
        })
    }

    fn signed(&self, code: &mut Lines) {
        let width = self.width;
        let (multiplier, shift) = self
            .multiplier()
            .expect("a signed dividend leaves a bit to spare");
        emit!(
            code,
            "mul.hi.s{width} {QUOTIENT}, {DIVIDEND}, {};",
            literal(multiplier, width)
        );
        // A multiplier with its top bit set was taken as `2^width` less.
        if multiplier >> (width - 1) == 1 {
            emit!(code, "add.s{width} {QUOTIENT}, {QUOTIENT}, {DIVIDEND};");
        }
        emit!(code, "shr.u{width} {SPARE}, {QUOTIENT}, {};", width - 1);
        emit!(code, "shr.s{width} {QUOTIENT}, {QUOTIENT}, {shift};");
        emit!(code, "add.s{width} {QUOTIENT}, {QUOTIENT}, {SPARE};");
    }

    fn unsigned(&self, dividend: &str, code: &mut Lines) {
        let (width, zeros) = (self.width, self.divisor.trailing_zeros());
        if let Some((multiplier, shift)) = self.multiplier() {
            emit!(
                code,
                "mul.hi.u{width} {QUOTIENT}, {dividend}, {};",
                literal(multiplier, width)
            );
            emit!(code, "shr.u{width} {QUOTIENT}, {QUOTIENT}, {shift};");
        } else if zeros > 0 {
            emit!(code, "shr.u{width} {SPARE}, {dividend}, {zeros};");
            let (most, divisor) = (self.most >> zeros, self.divisor >> zeros);
            Self {
                most,
                divisor,
                ..*self
            }
            .unsigned(SPARE, code);
        } else {
            // The multiplier needs one more bit, which stands for adding the dividend.
            let shift = self.divisor.ilog2();
            let multiplier = (((2 << shift) - self.divisor) << width) / self.divisor + 1;
            emit!(
                code,
                "mul.hi.u{width} {QUOTIENT}, {dividend}, {};",
                literal(multiplier as u64, width)
            );
            emit!(code, "sub.u{width} {SPARE}, {dividend}, {QUOTIENT};");
            emit!(code, "shr.u{width} {SPARE}, {SPARE}, 1;");
            emit!(code, "add.u{width} {QUOTIENT}, {QUOTIENT}, {SPARE};");
            emit!(code, "shr.u{width} {QUOTIENT}, {QUOTIENT}, {shift};");
        }
    }
}
