//! The types of settings, and the values that they take.

use crate::rng::Rng;
use Class::{Float, Signed, Unsigned};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Class {
    Signed,
    Unsigned,
    Float,
}

/// An arithmetic type of C++.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Number {
    pub name: &'static str,
    pub bits: u32,
    pub class: Class,
}

const fn number(name: &'static str, bits: u32, class: Class) -> Number {
    Number { name, bits, class }
}

pub(super) const INT: Number = number("int", 32, Signed);
pub(super) const UINT: Number = number("unsigned", 32, Unsigned);
pub(super) const LONG: Number = number("long long", 64, Signed);
pub(super) const ULONG: Number = number("unsigned long long", 64, Unsigned);
pub(super) const SHORT: Number = number("short", 16, Signed);
pub(super) const USHORT: Number = number("unsigned short", 16, Unsigned);
pub(super) const SINGLE: Number = number("float", 32, Float);
pub(super) const DOUBLE: Number = number("double", 64, Float);

/// Those that PTX computes in.
pub(super) const IN_REGISTERS: &[(u32, Number)] = &[
    (6, INT),
    (6, UINT),
    (2, LONG),
    (2, ULONG),
    (1, SHORT),
    (1, USHORT),
];
pub(super) const INTEGERS: [Number; 8] = [
    number("signed char", 8, Signed),
    number("unsigned char", 8, Unsigned),
    SHORT,
    USHORT,
    INT,
    UINT,
    LONG,
    ULONG,
];
pub(super) const FLOATS: &[(u32, Number)] = &[(3, SINGLE), (1, DOUBLE)];

/// Divisors whose multipliers are of each kind: short, one bit too long, and even.
const DIVISORS: [u64; 12] = [
    3,
    5,
    6,
    7,
    10,
    14,
    19,
    28,
    641,
    1000,
    102_807,
    1_000_000_007,
];

impl Number {
    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    /// Its name in PTX.
    pub fn suffix(self) -> String {
        format!("{}{}", ["s", "u", "f"][self.class as usize], self.bits)
    }

    /// The letter for an operand of inline assembly.
    pub fn constraint(self) -> char {
        match (self.class, self.bits) {
            (Float, 32) => 'f',
            (Float, _) => 'd',
            (_, 16) => 'h',
            (_, 32) => 'r',
            _ => 'l',
        }
    }

    pub fn largest(self) -> u64 {
        u64::MAX >> (64 - self.bits + u32::from(self.class != Unsigned))
    }

    pub fn truncate(self, bits: u64) -> u64 {
        bits & u64::MAX >> (64 - self.bits)
    }

    fn float(self, value: f64) -> u64 {
        match self.bits {
            32 => (value as f32).to_bits().into(),
            _ => value.to_bits(),
        }
    }

    /// The bits of 0, 1, -1, an extreme or its neighbour. A float may also be -0.0, infinite or a NaN.
    pub fn edge(self, rng: &mut Rng) -> u64 {
        let sign = 1 << (self.bits - 1);
        if self.class != Float {
            let edges = [0, 0, 1, 1, !0, !0, !1, sign, sign, sign - 1, sign + 1];
            return self.truncate(rng.pick(&edges));
        }
        let (one, infinity) = (self.float(1.0), self.float(f64::INFINITY));
        let least_normal = 1 << infinity.trailing_zeros();
        let (quiet, signalling) = (infinity | least_normal >> 1, infinity + 5);
        let extremes = [1, least_normal - 1, least_normal, infinity - 1, infinity];
        let others = [0, 0, 0, one, one, quiet, signalling];
        rng.pick(&[&extremes[..], &others].concat()) | rng.pick(&[0, sign])
    }

    /// The bits of a value that a program might give.
    pub fn ordinary(self, rng: &mut Rng) -> u64 {
        let (any, is_negative) = (rng.bits(), rng.one_in(5));
        if self.class == Float {
            let power = 2f64.powi(rng.within(0..=8) as i32 - 4);
            let magnitude = match rng.below(8) {
                0 | 1 => power,
                2 => rng.within(2..=40).into(),
                3 => 2f64.powi(rng.pick(&[-127, -126, -64, 24, 31, 32, 63, 64, 126, 127])),
                4 => return self.truncate(any),
                _ => power * (1.0 + any as f64 / u64::MAX as f64),
            };
            return self.float(if is_negative { -magnitude } else { magnitude });
        }
        let power = 1u64 << rng.below(self.bits);
        let magnitude = match rng.below(8) {
            0 | 1 => rng.within(2..=70).into(),
            2 => rng.pick(&DIVISORS),
            3 => power,
            4 => rng.pick(&[power - 1, power + 1]),
            5 => any,
            _ => any % power,
        };
        self.truncate(match is_negative {
            true => magnitude.wrapping_neg(),
            false => magnitude,
        })
    }
}
