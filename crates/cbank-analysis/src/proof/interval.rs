//! Interval arithmetic on integers that wrap around.

/// A register holds one of these integers, modulo two to the power of its width.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Interval {
    pub low: i128,
    pub high: i128,
}

/// How PTX reads a register's bits as a number, as in `s32` or `u64`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct IntegerType {
    pub bits: u32,
    pub is_signed: bool,
}

impl IntegerType {
    /// Takes one of an opcode's [types](cbank_ptx::Opcode::types).
    pub fn of((name, bytes): (&str, u32)) -> Option<Self> {
        let (bits, is_signed) = (8 * bytes, name.starts_with('s'));
        let is_integer = name.starts_with(['u', 's', 'b']) && name[1..].parse() == Ok(bits);
        (is_integer && bits <= 64).then_some(Self { bits, is_signed })
    }

    pub fn unsigned(bits: u32) -> Self {
        let is_signed = false;
        Self { bits, is_signed }
    }

    pub fn signed(bits: u32) -> Self {
        let is_signed = true;
        Self { bits, is_signed }
    }

    /// All its numbers.
    pub fn range(self) -> Interval {
        let low = -i128::from(self.is_signed) << (self.bits - 1);
        let high = low + (1 << self.bits) - 1;
        Interval { low, high }
    }

    /// The number that it takes these bits for.
    pub fn number(self, bits: u64) -> i128 {
        Interval::point(bits.into()).read_as(self).low
    }
}

impl Interval {
    pub const ANY: Self = Self::up_to(u64::MAX as i128);

    pub const fn up_to(high: i128) -> Self {
        Self { low: 0, high }
    }

    pub fn point(at: i128) -> Self {
        Self { low: at, high: at }
    }

    pub fn as_point(self) -> Option<i128> {
        (self.low == self.high).then_some(self.low)
    }

    /// The numbers that a type takes them for.
    pub fn read_as(self, integer: IntegerType) -> Self {
        let all = integer.range();
        let low = (self.low - all.low).rem_euclid(1 << integer.bits) + all.low;
        let high = low + (self.high - self.low);
        if high <= all.high {
            Self { low, high }
        } else {
            all
        }
    }

    pub fn plus(self, other: Self) -> Self {
        let (low, high) = (self.low + other.low, self.high + other.high);
        Self { low, high }.read_as(IntegerType::signed(64))
    }

    pub fn times(self, other: Self) -> Self {
        let corner = |a: i128, b: i128| a.checked_mul(b).filter(|it| it.unsigned_abs() < 1 << 64);
        let corners = [self.low, self.high].map(|a| [other.low, other.high].map(|b| corner(a, b)));
        let points = corners.into_iter().flatten().map(|it| it.map(Self::point));
        let hull = points.reduce(|a, b| Some(a?.hull(b?)));
        hull.flatten().unwrap_or(Self::ANY)
    }

    pub fn hull(self, other: Self) -> Self {
        let (low, high) = (self.low.min(other.low), self.high.max(other.high));
        Self { low, high }
    }

    /// The numbers that are in both, if there are any.
    pub fn intersection(self, other: Self) -> Option<Self> {
        let (low, high) = (self.low.max(other.low), self.high.min(other.high));
        (low <= high).then_some(Self { low, high })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A 64-bit shift by 64 or more is such a product.
    #[test]
    fn a_product_of_the_least_i128_may_be_anything() {
        let longs = IntegerType::signed(64).range();
        assert_eq!(longs.times(Interval::point(1 << 64)), Interval::ANY);
        let least = Interval::point(longs.low);
        assert_eq!(least.times(Interval::point(1 << 64)), Interval::ANY);
    }
}
