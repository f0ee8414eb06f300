//! The kinds of undefined read, and which of them a kernel gets.

use crate::rng::Rng;

/// A kind of read that cannot be proved to be inside its table and aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stray {
    /// An index that is right only because the address wraps.
    Wrapped,
    /// A huge or a very negative index.
    Far,
    /// A read of the tables or parameters on either side.
    Neighbour,
    /// A loop whose bounds take it past an end.
    Overrun,
    /// Dependent reads that leave their table in some lanes or rounds.
    Chase,
    /// An index under a comparison that does not quite bound it.
    NearMiss,
    /// An index that nothing bounds, and that is in range.
    Unbounded,
    /// A load that is wider than its address is aligned.
    View,
}

impl Stray {
    /// Every kind.
    pub const ALL: [Self; 8] = [
        Self::Wrapped,
        Self::Far,
        Self::Neighbour,
        Self::Overrun,
        Self::Chase,
        Self::NearMiss,
        Self::Unbounded,
        Self::View,
    ];

    /// Half of all kernels have none, and most others have one kind, so that a failure names it.
    pub(super) fn random_set(overflows_the_bank: bool, rng: &mut Rng) -> Vec<Self> {
        match rng.below(10) {
            0..5 => Vec::new(),
            // With no nvcc build, nothing says what a table's neighbours are.
            _ if overflows_the_bank => vec![Self::Wrapped],
            5 => Self::ALL.to_vec(),
            _ => vec![rng.pick(&Self::ALL)],
        }
    }
}
