//! What is known of the number in any one lane: some of its bits, and a range.

pub(super) const WARP_SIZE: u32 = 32;

/// The low `bits` bits.
pub(super) fn low_mask(bits: u32) -> u64 {
    u64::MAX.checked_shr(64 - bits.min(64)).unwrap_or(0)
}

/// Every bit up to the highest one that is set.
pub(super) fn smear(value: u64) -> u64 {
    low_mask(64 - value.leading_zeros())
}

pub(super) fn sign_extend(value: u64, bits: u32) -> u64 {
    ((value << (64 - bits)) as i64 >> (64 - bits)) as u64
}

/// A set of unsigned numbers. Arithmetic wraps in 64 bits, and callers truncate.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Bounds {
    /// The bits that may be either.
    pub unknown: u64,
    /// The bits that are set for certain.
    pub ones: u64,
    pub min: u64,
    pub max: u64,
}

impl Bounds {
    pub const ANY: Self = Self {
        unknown: u64::MAX,
        ones: 0,
        min: 0,
        max: u64::MAX,
    };

    pub fn exactly(value: u64) -> Self {
        Self {
            unknown: 0,
            ones: value,
            min: value,
            max: value,
        }
    }

    pub fn between(min: u64, max: u64) -> Self {
        Self::ANY.within(min, max)
    }

    pub fn of_all(values: &[u64]) -> Self {
        let sets = values.iter().map(|&value| Self::exactly(value));
        sets.reduce(Self::union).unwrap_or(Self::ANY)
    }

    fn of_bits(unknown: u64, ones: u64) -> Self {
        let ones = ones & !unknown;
        Self {
            unknown,
            ones,
            min: ones,
            max: ones | unknown,
        }
    }

    /// Adds the knowledge of a range, which also fixes the bits that its ends share.
    pub fn within(self, min: u64, max: u64) -> Self {
        let (min, max) = (self.min.max(min), self.max.min(max));
        if min > max {
            return self;
        }
        let free = smear(min ^ max);
        Self {
            unknown: self.unknown & free,
            ones: (self.ones & free) | (min & !free),
            min,
            max,
        }
    }

    fn within_if(self, min: Option<u64>, max: Option<u64>) -> Self {
        min.zip(max)
            .map_or(self, |(min, max)| self.within(min, max))
    }

    pub fn constant(self) -> Option<u64> {
        (self.unknown == 0).then_some(self.ones)
    }

    /// How many of the lowest bits are known.
    pub fn known_low_bits(self) -> u32 {
        self.unknown.trailing_zeros()
    }

    /// How many numbers the set can hold at most.
    pub fn size(self) -> u64 {
        let by_bits = low_mask(self.unknown.count_ones());
        let steps = (self.max - self.min).checked_shr(self.known_low_bits());
        by_bits.min(steps.unwrap_or(0)).saturating_add(1)
    }

    pub fn union(self, other: Self) -> Self {
        let unknown = self.unknown | other.unknown | (self.ones ^ other.ones);
        Self {
            unknown,
            ones: self.ones & !unknown,
            min: self.min.min(other.min),
            max: self.max.max(other.max),
        }
    }

    /// Widening: drops the range, so that a loop's values converge.
    pub fn without_range(self) -> Self {
        Self::of_bits(self.unknown, self.ones)
    }

    /// Widening: drops everything but the lowest known bits.
    pub fn only_alignment(self) -> Self {
        Self::of_bits(!low_mask(self.known_low_bits()), self.ones)
    }

    pub fn truncate(self, bits: u32) -> Self {
        let mask = low_mask(bits);
        let kept = Self::of_bits(self.unknown & mask, self.ones & mask);
        match self.min & !mask == self.max & !mask {
            true => kept.within(self.min & mask, self.max & mask),
            false => kept,
        }
    }

    pub fn is_non_negative(self, bits: u32) -> bool {
        self.max <= low_mask(bits - 1)
    }

    /// Extends a number of `bits` bits to 64.
    pub fn sign_extend(self, bits: u32) -> Self {
        if self.is_non_negative(bits) {
            return self;
        }
        Self::of_bits(
            sign_extend(self.unknown, bits),
            sign_extend(self.ones, bits),
        )
    }

    pub fn add(self, other: Self) -> Self {
        let least = self.ones.wrapping_add(other.ones);
        let most = least.wrapping_add(self.unknown).wrapping_add(other.unknown);
        let sum = Self::of_bits((least ^ most) | self.unknown | other.unknown, least);
        let (min, min_wraps) = self.min.overflowing_add(other.min);
        let (max, max_wraps) = self.max.overflowing_add(other.max);
        match min_wraps == max_wraps {
            true => sum.within(min, max),
            false => sum,
        }
    }

    pub fn not(self) -> Self {
        Self::of_bits(self.unknown, !self.ones).within(!self.max, !self.min)
    }

    pub fn subtract(self, other: Self) -> Self {
        self.not().add(other).not()
    }

    pub fn multiply(self, other: Self) -> Self {
        let zeros = |it: Self| (it.unknown | it.ones).trailing_zeros();
        let known =
            (self.known_low_bits() + zeros(other)).min(other.known_low_bits() + zeros(self));
        let product = match (self.constant(), other.constant()) {
            (_, Some(factor)) if factor.is_power_of_two() => self.shift_left(factor.ilog2()),
            (Some(factor), _) if factor.is_power_of_two() => other.shift_left(factor.ilog2()),
            _ => Self::of_bits(!low_mask(known), self.ones.wrapping_mul(other.ones)),
        };
        product.within_if(
            self.min.checked_mul(other.min),
            self.max.checked_mul(other.max),
        )
    }

    /// `by` is below 64, here and in [`Self::shift_right`].
    pub fn shift_left(self, by: u32) -> Self {
        let scale = |end: u64| end.checked_mul(1 << by);
        Self::of_bits(self.unknown << by, self.ones << by)
            .within_if(scale(self.min), scale(self.max))
    }

    pub fn shift_right(self, by: u32) -> Self {
        Self::of_bits(self.unknown >> by, self.ones >> by).within(self.min >> by, self.max >> by)
    }

    pub fn and(self, other: Self) -> Self {
        let ones = self.ones & other.ones;
        let possible = (self.ones | self.unknown) & (other.ones | other.unknown);
        Self::of_bits(possible & !ones, ones).within(0, self.max.min(other.max))
    }

    pub fn or(self, other: Self) -> Self {
        self.not().and(other.not()).not()
    }

    pub fn xor(self, other: Self) -> Self {
        Self::of_bits(self.unknown | other.unknown, self.ones ^ other.ones)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(bounds: Bounds, value: u64) -> bool {
        value & !bounds.unknown == bounds.ones && (bounds.min..=bounds.max).contains(&value)
    }

    #[test]
    fn every_operation_holds_every_possible_result() {
        type Pair = (fn(Bounds, Bounds) -> Bounds, fn(u64, u64) -> u64);
        let operations: [Pair; 9] = [
            (Bounds::add, u64::wrapping_add),
            (Bounds::subtract, u64::wrapping_sub),
            (Bounds::multiply, u64::wrapping_mul),
            (Bounds::and, |a, b| a & b),
            (Bounds::or, |a, b| a | b),
            (Bounds::xor, |a, b| a ^ b),
            (|a, _| a.shift_left(3), |a, _| a << 3),
            (|a, _| a.shift_right(2), |a, _| a >> 2),
            (
                |a, _| a.truncate(3).sign_extend(3),
                |a, _| sign_extend(a, 3),
            ),
        ];
        let numbers = [0, 1, 2, 4, 7, 12, 13, 255, 1 << 32, 1 << 63, !3, !0];
        let sets = numbers.iter().flat_map(|&a| numbers.map(|b| [a, b]));
        let sets: Vec<[u64; 2]> = sets.collect();
        for (index, (on_bounds, on_numbers)) in operations.iter().enumerate() {
            for (left, right) in sets.iter().flat_map(|a| sets.iter().map(move |b| (a, b))) {
                let bounds = on_bounds(Bounds::of_all(left), Bounds::of_all(right));
                let results = [0, 1, 2, 3].map(|at| on_numbers(left[at / 2], right[at % 2]));
                let sound = results.iter().all(|&result| holds(bounds, result));
                assert!(sound, "operation {index} on {left:?} and {right:?}");
                assert!(bounds.size() > 1 || results.iter().all(|&it| it == results[0]));
            }
        }
    }
}
