//! Chooses the cubins to read in a very large library, where each architecture repeats nearly the same code.

use std::collections::BTreeMap;

use cbank_binary::{Arch, Binary, Entry, EntryKind, Unit};

/// Decompressing this much takes about a second.
const LARGE_BYTES: u64 = 1 << 30;

/// Which of a unit's cubins are read.
#[derive(Default)]
pub(super) struct Choice {
    /// The architectures that most units are built for. One that only a few have was added for the sake of their code.
    skippable: Vec<Arch>,
    preferred: u32,
}

impl Choice {
    /// Objects are read whole, since each architecture is a link of its own that can fail.
    pub fn for_file(binary: &Binary, preferred: u32) -> Self {
        let (mut units_with, mut bytes) = (BTreeMap::new(), 0);
        for cubin in binary
            .units
            .iter()
            .flat_map(|it| it.of_kind(EntryKind::Cubin))
        {
            *units_with.entry(cubin.arch()).or_insert(0) += 1;
            bytes += cubin.size();
        }
        let most = units_with.values().copied().max().unwrap_or(0);
        let is_large = binary.is_linked && bytes > LARGE_BYTES;
        units_with.retain(|arch, units| is_large && arch.suffix.is_none() && 2 * *units > most);
        Self {
            skippable: units_with.into_keys().collect(),
            preferred,
        }
    }

    pub fn skips_any(&self, unit: &Unit) -> bool {
        self.cubins(unit).len() < unit.of_kind(EntryKind::Cubin).count()
    }

    /// It keeps the oldest and the newest, which take both sides of a test of `__CUDA_ARCH__`, and the closest to the preferred one.
    pub fn cubins<'u, 'a>(&self, unit: &'u Unit<'a>) -> Vec<&'u Entry<'a>> {
        let mut cubins = Vec::from_iter(unit.of_kind(EntryKind::Cubin));
        let skippable = cubins
            .iter()
            .map(|it| it.arch())
            .filter(|it| self.skippable.contains(it));
        let kept = around(self.preferred, skippable.map(|it| it.number));
        cubins.retain(|it| {
            !self.skippable.contains(&it.arch()) || kept.contains(&Some(it.arch().number))
        });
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
