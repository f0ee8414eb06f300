//! What an opcode means to the lane analysis.

use cbank_ptx::{Opcode, Space};

use super::bounds::{low_mask, sign_extend};

/// An integer type. A predicate is one bit wide.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Type {
    pub bits: u32,
    pub signed: bool,
}

impl Type {
    pub const PREDICATE: Self = Self::unsigned(1);
    pub const WORD: Self = Self::unsigned(32);
    pub const ADDRESS: Self = Self::unsigned(64);

    const fn unsigned(bits: u32) -> Self {
        let signed = false;
        Self { bits, signed }
    }

    fn named(modifier: &str) -> Option<Self> {
        let bits = match modifier.split_at_checked(1)? {
            ("p", "red") => 1,
            ("b" | "u" | "s", "8") => 8,
            ("b" | "u" | "s", "16") => 16,
            ("b" | "u" | "s", "32") => 32,
            ("b" | "u" | "s", "64") => 64,
            _ => return None,
        };
        let signed = modifier.starts_with('s');
        Some(Self { bits, signed })
    }

    /// The number that these bits stand for.
    pub fn number(self, bits: u64) -> i128 {
        match self.signed {
            true => i128::from(sign_extend(bits, self.bits) as i64),
            false => i128::from(bits & low_mask(self.bits)),
        }
    }
}

/// The integer operations that the analysis can work out.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Integer {
    Add,
    Subtract,
    Multiply,
    MultiplyHigh,
    Divide,
    Remainder,
    Min,
    Max,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    /// True for each of less, equal and greater that is listed.
    Compare([bool; 3]),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Operation {
    Copy,
    Binary(Integer, Type),
    /// `mul.wide`, and with a third operand `mad.lo` and `mad.wide`. The flag is for `wide`.
    Product(Type, bool),
    Negate(Type),
    Not(Type),
    Convert {
        from: Type,
        to: Type,
    },
    ExtractBits(Type),
    Select,
    /// Reads memory that all lanes share, so equal addresses give equal values.
    Load(Option<Type>),
    /// Any other function of the operands alone.
    Pure,
    /// Gives one value to all the lanes that the last operand names.
    Collective,
    /// Gives one value to the whole block.
    BlockWide,
    /// `shfl`, with a flag for the form that names its source lane.
    Shuffle(bool),
    /// Anything else: each lane may get its own value.
    PerLane(Option<Type>),
}

impl Operation {
    pub fn of(opcode: Opcode) -> Self {
        let integer = opcode.modifiers().next_back().and_then(Type::named);
        if let Some(known) = integer.and_then(|it| Self::on_integers(opcode, it)) {
            return known;
        }
        match opcode.name() {
            // Each thread has its own stack behind one address, so such a pointer counts as per lane.
            "cvta" if opcode.space() == Some(Space::Local) => Self::PerLane(None),
            "ld" if opcode.space() == Some(Space::Local) => Self::PerLane(integer),
            "mov" | "cvta" => Self::Copy,
            "selp" => Self::Select,
            "ld" | "ldu" => Self::Load(integer),
            "vote" | "redux" | "activemask" => Self::Collective,
            "bar" | "barrier" => Self::BlockWide,
            "shfl" => Self::Shuffle(opcode.has("idx")),
            "suld" | "tex" | "tld4" => Self::Pure,
            _ if opcode.is_pure() => Self::Pure,
            _ => Self::PerLane(None),
        }
    }

    fn on_integers(opcode: Opcode, integer: Type) -> Option<Self> {
        use Integer::*;
        let mut others = opcode.modifiers().rev().skip(1);
        let modifier = others.next().unwrap_or_default();
        if others.next().is_some() {
            return None;
        }
        let binary = match (opcode.name(), modifier) {
            ("mul" | "mad", "wide") if integer.bits <= 32 => {
                return Some(Self::Product(integer, true));
            }
            ("mad", "lo") => return Some(Self::Product(integer, false)),
            ("neg", "") => return Some(Self::Negate(integer)),
            ("not", "") => return Some(Self::Not(integer)),
            ("bfe", "") if !integer.signed => return Some(Self::ExtractBits(integer)),
            ("cvt", to) => {
                let (from, to) = (integer, Type::named(to)?);
                return Some(Self::Convert { from, to });
            }
            ("add", "") => Add,
            ("sub", "") => Subtract,
            ("mul", "lo") => Multiply,
            ("mul", "hi") => MultiplyHigh,
            ("div", "") => Divide,
            ("rem", "") => Remainder,
            ("min", "") => Min,
            ("max", "") => Max,
            ("and", "") => And,
            ("or", "") => Or,
            ("xor", "") => Xor,
            ("shl", "") => ShiftLeft,
            ("shr", "") => ShiftRight,
            ("setp", "eq") => Compare([false, true, false]),
            ("setp", "ne") => Compare([true, false, true]),
            ("setp", "lt" | "lo") => Compare([true, false, false]),
            ("setp", "le" | "ls") => Compare([true, true, false]),
            ("setp", "gt" | "hi") => Compare([false, false, true]),
            ("setp", "ge" | "hs") => Compare([false, true, true]),
            _ => return None,
        };
        Some(Self::Binary(binary, integer))
    }
}

impl Integer {
    /// The result for one lane, or `None` where PTX leaves it to the hardware.
    pub fn apply(self, integer: Type, a: u64, b: u64) -> Option<u64> {
        let (x, y) = (integer.number(a), integer.number(b));
        let shift = b.min(u64::from(integer.bits)) as u32;
        let result = match self {
            Self::Add => x + y,
            Self::Subtract => x - y,
            Self::Multiply => x.wrapping_mul(y),
            Self::MultiplyHigh => x.wrapping_mul(y) >> integer.bits,
            Self::Divide => x.checked_div(y)?,
            Self::Remainder => x.checked_rem(y)?,
            Self::Min => x.min(y),
            Self::Max => x.max(y),
            Self::And => x & y,
            Self::Or => x | y,
            Self::Xor => x ^ y,
            Self::ShiftLeft => x << shift,
            Self::ShiftRight => x >> shift,
            Self::Compare(true_for) => true_for[(x.cmp(&y) as i8 + 1) as usize].into(),
        };
        Some(result as u64 & low_mask(integer.bits))
    }
}
