//! What is known of one 32-bit value, in all the lanes that run together.

pub(crate) const LANES: u32 = 32;

/// Why lanes can hold different values. The later a cause is listed, the surer it is.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// An instruction that is not decoded, or code that is too large to follow.
    Unknown,
    /// A function that was not inlined passes or returns the value.
    Call,
    /// The value was on the stack.
    Stack,
    /// Lanes took different paths, which may well compute the same value. The compiler repeats cheap work.
    Paths,
    /// Lanes took different paths, which give different values.
    Branch,
    /// `threadIdx` on this axis.
    Thread(usize),
    /// The lane's number.
    Lane,
    /// Lanes loaded it from different addresses.
    LoadedData,
}

impl Cause {
    /// Whether the value is known to depend on the lane, rather than not known to be uniform.
    pub fn is_traced(self) -> bool {
        self >= Self::Branch
    }
}

/// Where a value starts to vary.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Culprit {
    /// Why.
    pub cause: Cause,
    /// The instruction, counted from the start of its section.
    pub at: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Fact {
    /// The bits that are always 0, and those that are always 1.
    pub zeros: u32,
    pub ones: u32,
    /// The bits that can differ between lanes.
    pub varying: u32,
    /// The most distinct values in a warp.
    pub values: u32,
    /// The largest difference between two lanes.
    pub spread: u32,
    /// The sum of the numbers that were added since it was last scaled. In an address, that tells the table.
    pub addend: i32,
    /// Whether all else in it is subtracted from that sum, as in `table[last - i]`.
    pub is_descending: bool,
    /// Whether it is known to depend on the path that led to it, as a loop's counter does.
    pub depends_on_path: bool,
    /// Present if it varies.
    pub culprit: Option<Culprit>,
}

impl Fact {
    pub const UNIFORM: Self = Self {
        zeros: 0,
        ones: 0,
        varying: 0,
        values: 1,
        spread: 0,
        addend: 0,
        is_descending: false,
        depends_on_path: false,
        culprit: None,
    };

    pub fn constant(value: u32) -> Self {
        Self {
            zeros: !value,
            ones: value,
            addend: value as i32,
            ..Self::UNIFORM
        }
    }

    pub fn varying(cause: Cause, at: usize) -> Self {
        Self::one_of(LANES, Some(Culprit { cause, at }))
    }

    fn one_of(values: u32, culprit: Option<Culprit>) -> Self {
        Self {
            varying: !0,
            values,
            spread: !0,
            culprit,
            ..Self::UNIFORM
        }
        .tightened()
    }

    /// Any function of some values.
    pub fn computed_from(inputs: impl IntoIterator<Item = Self>) -> Self {
        let (mut values, mut culprit, mut depends_on_path) = (1, None, false);
        for input in inputs {
            values = (values * input.values).min(LANES);
            culprit = input.culprit.max(culprit);
            depends_on_path |= input.depends_on_path;
        }
        Self {
            depends_on_path,
            ..Self::one_of(values, culprit)
        }
    }

    pub fn known(self) -> u32 {
        self.zeros | self.ones
    }

    pub fn as_constant(self) -> Option<u32> {
        (self.known() == !0).then_some(self.ones)
    }

    pub fn is_uniform(self) -> bool {
        self.values == 1
    }

    /// The same value in a register that the warp shares.
    pub fn made_uniform(self) -> Self {
        Self { values: 1, ..self }.tightened()
    }

    /// It is below `2^bits`.
    pub fn narrowed(self, bits: u32) -> Self {
        let high = u32::MAX.checked_shl(bits).unwrap_or(0);
        Self {
            zeros: self.zeros | high,
            ones: self.ones & !high,
            ..self
        }
        .tightened()
    }

    /// Lets each bound limit the others.
    pub fn tightened(mut self) -> Self {
        self.varying &= !self.known();
        self.spread = self.spread.min(self.varying);
        let steps = self
            .spread
            .checked_shr(self.varying.trailing_zeros())
            .unwrap_or(0);
        self.values =
            (self.values.min(steps.saturating_add(1))).min(1 << self.varying.count_ones().min(5));
        if self.values == 1 {
            (self.varying, self.spread, self.culprit) = (0, 0, None);
        }
        self
    }

    /// One value or the other, with the same choice in every lane.
    pub fn either(self, other: Self) -> Self {
        Self {
            zeros: self.zeros & other.zeros,
            ones: self.ones & other.ones,
            varying: self.varying | other.varying,
            values: self.values.max(other.values),
            spread: self.spread.max(other.spread),
            addend: self.addend,
            is_descending: self.is_descending,
            depends_on_path: self.depends_on_path
                || other.depends_on_path
                || self.addend != other.addend,
            culprit: self.culprit.max(other.culprit),
        }
    }

    /// One value or the other, as each lane's `condition` says.
    pub fn chosen_by(self, other: Self, condition: Self) -> Self {
        let either = self.either(other);
        match condition.culprit {
            None => either,
            Some(culprit) => either.mixed(self.values + other.values, culprit),
        }
    }

    /// Each lane has its own instance of this value, and there are so many of them.
    pub fn mixed(self, values: u32, culprit: Culprit) -> Self {
        let culprit = self.culprit.max(Some(culprit));
        Self {
            varying: !0,
            values: values.min(LANES),
            spread: !0,
            culprit,
            ..self
        }
        .tightened()
    }

    /// Jumps ahead to where a value that keeps changing in a loop would end up.
    pub fn widened_from(mut self, before: Self) -> Self {
        let from_lowest = |bits: u32| bits | bits.wrapping_neg();
        let lost = from_lowest(before.known() & !self.known());
        (self.zeros, self.ones) = (self.zeros & !lost, self.ones & !lost);
        self.varying |= from_lowest(self.varying & !before.varying);
        if self.spread > before.spread {
            self.spread = !0;
        }
        if self.values > before.values {
            self.values = LANES;
        }
        self
    }
}
