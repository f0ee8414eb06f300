//! Vector clocks over chains of accesses.
//!
//! A chain is a run of accesses of which each is ordered after the one before. An access extends any
//! chain whose end it is ordered after, so there are about as many chains as accesses that can run
//! at once, however many streams, threads and graph nodes come and go.

/// One access's place in the order.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Stamp {
    chain: usize,
    tick: u64,
}

/// A set of accesses that holds, with each, all that are ordered before it.
#[derive(Debug, Clone, Default)]
pub(crate) struct Clock(Vec<u64>);

impl Clock {
    pub fn has(&self, stamp: Stamp) -> bool {
        self.0.get(stamp.chain).is_some_and(|&it| it >= stamp.tick)
    }

    pub fn join(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), 0);
        for (own, other) in self.0.iter_mut().zip(&other.0) {
            *own = (*own).max(*other);
        }
    }

    /// Adds a new access, which is ordered after all of `past`, to both clocks. `self` holds every
    /// access so far. Gives `None` if that takes more than `most_chains`.
    pub fn stamp(&mut self, past: &mut Self, most_chains: usize) -> Option<Stamp> {
        let extended = (self.0.iter().zip(&past.0)).position(|(end, seen)| end == seen);
        let chain = Some(extended.unwrap_or(self.0.len())).filter(|&it| it < most_chains)?;
        for clock in [&mut *self, past] {
            clock.0.resize(clock.0.len().max(chain + 1), 0);
            clock.0[chain] += 1;
        }
        let tick = self.0[chain];
        Some(Stamp { chain, tick })
    }
}
