//! Integer operations on facts.

use super::fact::Fact;

impl Fact {
    pub fn plus(self, other: Self) -> Self {
        // The least and the greatest sum show which carries are the same whatever the unknown bits are.
        let (most, least) = (
            (!self.zeros).wrapping_add(!other.zeros),
            self.ones.wrapping_add(other.ones),
        );
        let known_carries = !(most ^ self.zeros ^ other.zeros) | (least ^ self.ones ^ other.ones);
        let known = self.known() & other.known() & known_carries;
        // A carry that can differ starts at a varying bit, and runs until a carry is known.
        let own = self.varying | other.varying;
        let (open, started) = (!known_carries, (own << 1) & !known_carries);
        let carries = (open.wrapping_add(started) ^ open | started) & open;
        Self {
            zeros: !most & known,
            ones: least & known,
            varying: own | carries,
            spread: self.spread.saturating_add(other.spread),
            addend: self.addend.wrapping_add(other.addend),
            is_descending: [self, other]
                .iter()
                .all(|it| it.is_descending || it.as_constant().is_some()),
            ..Self::computed_from([self, other])
        }
        .tightened()
    }

    pub fn inverted(self) -> Self {
        Self {
            zeros: self.ones,
            ones: self.zeros,
            addend: !self.addend,
            is_descending: !self.is_descending,
            ..self
        }
    }

    pub fn negated(self) -> Self {
        self.inverted().plus(Self::constant(1))
    }

    pub fn times(self, other: Self) -> Self {
        let (value, factor) = match (self.as_constant(), other.as_constant()) {
            (Some(a), Some(b)) => return Self::constant(a.wrapping_mul(b)),
            (Some(factor), _) => (other, factor),
            (_, Some(factor)) => (self, factor),
            _ => return self.product(other),
        };
        match factor {
            _ if factor.is_power_of_two() => value.shifted_left(factor.trailing_zeros()),
            _ if (factor as i32) < 0 => {
                value.times(Self::constant(factor.wrapping_neg())).negated()
            }
            _ => Self {
                spread: value.spread.saturating_mul(factor),
                is_descending: value.is_descending,
                ..self.product(other)
            }
            .tightened(),
        }
    }

    fn product(self, other: Self) -> Self {
        let from = |bit: u32| u32::MAX.checked_shl(bit).unwrap_or(0);
        let (own_zeros, other_zeros) = (self.zeros.trailing_ones(), other.zeros.trailing_ones());
        let lowest = (self.varying.trailing_zeros() + other_zeros)
            .min(other.varying.trailing_zeros() + own_zeros);
        let most = (!self.zeros).saturating_mul(!other.zeros);
        Self {
            zeros: !from(own_zeros + other_zeros),
            varying: from(lowest),
            ..Self::computed_from([self, other])
        }
        .narrowed(32 - most.leading_zeros())
    }

    pub fn shifted_left(self, bits: u32) -> Self {
        if bits >= 32 {
            return Self::constant(0);
        }
        Self {
            zeros: !(!self.zeros << bits),
            ones: self.ones << bits,
            varying: self.varying << bits,
            spread: self.spread.saturating_mul(1 << bits),
            addend: match self.as_constant() {
                None if bits > 0 => 0,
                _ => self.addend << bits,
            },
            ..self
        }
        .tightened()
    }

    pub fn shifted_right(self, bits: u32, is_signed: bool) -> Self {
        if bits == 0 {
            return self;
        }
        // A value that counts threads is an index, and so is not negative.
        let is_signed = is_signed && (self.is_uniform() || self.varying >> 31 == 1);
        let shift = |value: u32| match is_signed {
            true => (value as i32 >> bits.min(31)) as u32,
            false => value.checked_shr(bits).unwrap_or(0),
        };
        Self {
            zeros: !shift(!self.zeros),
            ones: shift(self.ones),
            varying: shift(self.varying),
            spread: match self.spread {
                u32::MAX => u32::MAX,
                spread => spread.div_ceil(1 << bits.min(31)),
            },
            addend: 0,
            ..self
        }
        .tightened()
    }

    /// `LOP3`: bit `4a + 2b + c` of the table is the result for those bits of the operands.
    pub fn logic(operands: [Self; 3], table: u8) -> Self {
        if let Some(only) = [0x0f, 0x33, 0x55].iter().position(|&it| it == table) {
            return operands[only].inverted();
        }
        let (mut may_be_one, mut may_be_zero, mut depends) = (0, 0, [0; 3]);
        for row in 0..8 {
            let can_match = |index: usize| match row & (4 >> index) {
                0 => !operands[index].ones,
                _ => !operands[index].zeros,
            };
            let possible = can_match(0) & can_match(1) & can_match(2);
            let result = |row: u8| table >> row & 1 == 1;
            *(if result(row) {
                &mut may_be_one
            } else {
                &mut may_be_zero
            }) |= possible;
            for index in (0..3).filter(|index| result(row) != result(row ^ (4 >> index))) {
                depends[index] |= possible & operands[index].varying;
            }
        }
        let used = (0..3).filter(|&it| depends[it] != 0).map(|it| operands[it]);
        Self {
            zeros: !may_be_one,
            ones: !may_be_zero,
            varying: depends[0] | depends[1] | depends[2],
            // The compiler adds a table's offset with an `or` where it can, and masks a byte of it with an `and`.
            addend: !may_be_zero as i32,
            ..Self::computed_from(used)
        }
        .tightened()
    }

    pub fn or(self, other: Self) -> Self {
        Self::logic([self, other, Self::constant(0)], 0xfc)
    }

    /// So many bits from `start` on, extended with zeros or with their sign.
    pub fn bit_field(self, start: u32, length: u32, is_signed: bool) -> Self {
        let field = Self {
            spread: !0,
            addend: 0,
            ..self.shifted_right(start, false)
        }
        .narrowed(length);
        let high = u32::MAX.checked_shl(length).unwrap_or(0);
        let sign = 1 << length.clamp(1, 32).saturating_sub(1);
        match is_signed && field.zeros & sign == 0 {
            true => {
                let varying = field.varying | if field.varying & sign == 0 { 0 } else { high };
                Self {
                    zeros: field.zeros & !high,
                    varying,
                    ..field
                }
            }
            false => field,
        }
    }

    /// The lesser or the greater of two values.
    pub fn clamped(self, other: Self, is_minimum: bool, is_signed: bool) -> Self {
        let (own, others) = (self.zeros.leading_ones(), other.zeros.leading_ones());
        let leading_zeros = match (is_minimum, is_signed && own.min(others) == 0) {
            (true, false) => own.max(others),
            (false, true) => own.max(others).min(1),
            _ => own.min(others),
        };
        Self {
            spread: self.spread.max(other.spread),
            ..Self::computed_from([self, other])
        }
        .narrowed(32 - leading_zeros)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::value::Cause;

    fn lane() -> Fact {
        Fact::varying(Cause::Lane, 0).narrowed(5)
    }

    #[test]
    fn a_warps_number_is_uniform_only_if_its_base_is_aligned() {
        let warp = |base: Fact| base.plus(lane()).shifted_right(5, true).values;
        assert_eq!(warp(Fact::UNIFORM.shifted_left(5)), 1);
        assert_eq!(warp(Fact::UNIFORM), 2);
        assert_eq!(warp(Fact::constant(1)), 2);
    }

    #[test]
    fn a_mask_bounds_the_values_and_a_scale_keeps_them() {
        let masked = Fact::logic([lane(), Fact::constant(6), Fact::UNIFORM], 0xc0);
        let address = masked.times(Fact::constant(12)).plus(Fact::constant(0x40));
        assert_eq!((address.values, address.addend), (4, 0x40));
        assert_eq!(masked.negated().values, 4);
    }
}
