//! Chooses the cubins to read in a very large library, where each architecture repeats nearly the same code.

use cbank_binary::{Binary, Entry, EntryKind, Unit};

/// Decompressing this much takes about a second.
const LARGE_BYTES: u64 = 1 << 30;

/// Which of a unit's cubins are read.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Choice {
    Every,
    /// The oldest and the newest, which take both sides of a test of `__CUDA_ARCH__`, the one that
    /// is closest to this architecture, and any that uses one GPU's own features.
    Around(u32),
}

impl Choice {
    /// Objects are read whole, since each architecture is a link of its own that can fail.
    pub fn for_file(binary: &Binary, preferred: u32) -> Self {
        let cubins = binary
            .units
            .iter()
            .flat_map(|it| it.of_kind(EntryKind::Cubin));
        let few = Self::Around(preferred);
        let saves_any = |unit: &Unit| few.cubins(unit).len() < Self::Every.cubins(unit).len();
        let is_large = binary.is_linked && cubins.map(Entry::size).sum::<u64>() > LARGE_BYTES;
        if is_large && binary.units.iter().any(saves_any) {
            few
        } else {
            Self::Every
        }
    }

    pub fn cubins<'u, 'a>(self, unit: &'u Unit<'a>) -> Vec<&'u Entry<'a>> {
        let mut cubins = Vec::from_iter(unit.of_kind(EntryKind::Cubin));
        if let Self::Around(preferred) = self {
            let chosen = around(
                preferred,
                cubins
                    .iter()
                    .map(|it| it.arch())
                    .filter(|it| it.suffix.is_none())
                    .map(|it| it.number),
            );
            cubins.retain(|it| {
                it.arch().suffix.is_some() || chosen.contains(&Some(it.arch().number))
            });
        }
        cubins
    }
}

fn around(preferred: u32, numbers: impl Iterator<Item = u32> + Clone) -> [Option<u32>; 3] {
    let decoded = numbers
        .clone()
        .filter(|it| cbank_sass::ARCHITECTURES.contains(it));
    let closest = numbers.min_by_key(|&it| (it > preferred, it.abs_diff(preferred)));
    [decoded.clone().min(), closest, decoded.max()]
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_ends_are_the_furthest_that_are_decoded() {
        assert_eq!(
            super::around(90, [50, 75, 80, 86, 100, 120].into_iter()),
            [75, 86, 120].map(Some)
        );
        assert_eq!(
            super::around(90, [50, 60].into_iter()),
            [None, Some(60), None]
        );
    }
}
