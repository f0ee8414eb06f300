//! The ways in which the optimizer is run.

use crate::generate::Family;

/// The modes that a campaign checks.
#[derive(Clone, Debug)]
pub struct Modes {
    /// Those that any module gets.
    pub chosen: Vec<Mode>,
    /// If set, a module gets only so many of them: `safe`, and the others in rotation.
    pub per_seed: Option<usize>,
}

impl Default for Modes {
    fn default() -> Self {
        Self {
            chosen: Mode::UNFOLDED.to_vec(),
            per_seed: None,
        }
    }
}

impl Modes {
    pub(crate) fn of_module(&self, number: usize) -> Vec<Mode> {
        let (mut modes, others): (Vec<_>, Vec<_>) =
            self.chosen.iter().partition(|&&it| it == Mode::Safe);
        let room = self
            .per_seed
            .unwrap_or(usize::MAX)
            .saturating_sub(modes.len());
        let count = room.min(others.len());
        modes.extend((0..count).map(|it| others[(number * count + it) % others.len()]));
        modes
    }
}

/// One way to run the optimizer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Mode {
    /// The default.
    Safe,
    /// With staging, where the cost model favours it.
    Fast,
    /// Every indexed read through the data cache.
    Global,
    /// Every indexed read from a copy, where that is legal.
    Shared,
    /// The same with a copy in each bank.
    Banked,
    /// `fast`, with one table of each kernel spilled by name.
    Spill,
    /// `shared` without ptxas, where only the PTX can tell which moves keep the rounding.
    Blind,
    /// `safe`, with values folded into each kernel.
    Fold,
    /// The same with `fast`.
    FoldFast,
    /// `fold` without ptxas.
    FoldBlind,
}

impl Mode {
    /// Every mode that folds nothing.
    pub const UNFOLDED: [Self; 7] = [
        Self::Safe,
        Self::Fast,
        Self::Global,
        Self::Shared,
        Self::Banked,
        Self::Spill,
        Self::Blind,
    ];

    /// Those that a family is checked in, unless others are chosen.
    pub fn of_family(family: Family) -> &'static [Self] {
        match family {
            Family::Tables => &Self::UNFOLDED,
            Family::Settings => &[Self::Fold, Self::FoldFast, Self::FoldBlind],
            Family::Versions => &[Self::Safe, Self::Fast, Self::Shared, Self::FoldFast],
        }
    }

    pub(crate) fn folds(self) -> bool {
        !Self::UNFOLDED.contains(&self)
    }

    pub(crate) fn is_blind(self) -> bool {
        matches!(self, Self::Blind | Self::FoldBlind)
    }

    /// The mode that is named after its value of `--place`.
    pub(crate) fn placement(self) -> Self {
        match self {
            Self::Fold | Self::FoldBlind => Self::Safe,
            Self::Spill | Self::FoldFast => Self::Fast,
            Self::Blind => Self::Shared,
            plain => plain,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Fast => "fast",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Banked => "banked",
            Self::Spill => "spill",
            Self::Blind => "blind",
            Self::Fold => "fold",
            Self::FoldFast => "fold-fast",
            Self::FoldBlind => "fold-blind",
        }
    }

    /// This mode's share of what `Batch::in_each_mode` returned.
    pub(crate) fn select<T>(self, results: &[(Self, T)]) -> impl Iterator<Item = &T> {
        results
            .iter()
            .filter(move |(mode, _)| *mode == self)
            .map(|(_, result)| result)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use Mode::{Banked, Blind, Fast, Global, Safe, Shared, Spill};

    #[test]
    fn every_module_gets_safe_and_the_other_modes_take_turns() {
        let modes = |per_seed, number| {
            Modes {
                per_seed,
                ..Modes::default()
            }
            .of_module(number)
        };
        assert_eq!(
            [0, 1, 2, 3].map(|number| modes(Some(3), number)),
            [
                [Safe, Fast, Global],
                [Safe, Shared, Banked],
                [Safe, Spill, Blind],
                [Safe, Fast, Global]
            ]
        );
        assert_eq!(modes(Some(1), 5), [Safe]);
        assert_eq!(modes(Some(99), 5), Mode::UNFOLDED);
        assert_eq!(modes(None, 5), Mode::UNFOLDED);
    }
}
