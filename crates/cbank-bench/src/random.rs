//! Seeded random choices of our own, so that a seed names the same experiment for ever.

/// Knuth's 64-bit linear congruential generator, of which only the high half is used.
pub(crate) struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u32) -> u32 {
        self.0 = (self.0.wrapping_mul(6_364_136_223_846_793_005))
            .wrapping_add(1_442_695_040_888_963_407);
        (((self.0 >> 32) * u64::from(limit)) >> 32) as u32
    }

    /// A number from `low` to `high`, with every octave equally likely.
    pub fn scale(&mut self, low: u32, high: u32) -> u32 {
        const STEPS: u32 = 1 << 16;
        let share = f64::from(self.below(STEPS + 1)) / f64::from(STEPS);
        (f64::from(low) * (f64::from(high) / f64::from(low)).powf(share)).round() as u32
    }

    /// Moves `count` of the items, drawn without repeats, to the front.
    pub fn draw<'a>(&mut self, items: &'a mut [u32], count: usize) -> &'a [u32] {
        for drawn in 0..count {
            let other = drawn + self.below((items.len() - drawn) as u32) as usize;
            items.swap(drawn, other);
        }
        &items[..count]
    }
}
