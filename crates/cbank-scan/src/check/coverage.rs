//! Keeps track of which of a file's kernels got a verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{DefaultHasher, Hash, Hasher};

use cbank_lint::Gap;
use rustc_hash::{FxHashMap, FxHashSet};

/// A set of mangled names. It keeps their hashes, since a library's names take a hundred megabytes.
#[derive(Default, Clone)]
pub(super) struct Names(FxHashSet<u64>);

fn hash(name: &str) -> u64 {
    let mut hasher = DefaultHasher::new();
    name.hash(&mut hasher);
    hasher.finish()
}

impl Names {
    pub fn of<'n>(names: impl IntoIterator<Item = &'n str>) -> Self {
        names.into_iter().map(hash).collect()
    }

    pub fn contains(&self, name: &str) -> bool {
        !self.0.is_empty() && self.0.contains(&hash(name))
    }

    pub fn without(mut self, others: &Self) -> Self {
        self.0.retain(|it| !others.0.contains(it));
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = u64> {
        self.0.iter().copied()
    }
}

impl FromIterator<u64> for Names {
    fn from_iter<I: IntoIterator<Item = u64>>(hashes: I) -> Self {
        Self(hashes.into_iter().collect())
    }
}

/// How many kernels each gap hides. The checked ones count under `None`.
pub(super) type KernelCounts = BTreeMap<Option<Gap>, usize>;

#[derive(Default)]
pub(super) struct Coverage {
    checked: Names,
    /// Each gap, with the file or archive member that has it and the kernels that it hides.
    gaps: Vec<(String, Gap, Names)>,
}

impl Coverage {
    /// Records one module's kernels.
    pub fn record(&mut self, origin: &str, kernels: Names, gap: Option<Gap>) {
        match gap {
            Some(gap) => self.gaps.push((origin.to_owned(), gap, kernels)),
            None => self.checked.0.extend(kernels.0),
        }
    }

    pub fn add(&mut self, other: Self) {
        self.checked.0.extend(other.checked.0);
        self.gaps.extend(other.gaps);
    }

    /// The gaps, each with the file or archive member that has it.
    pub fn settle(mut self) -> (Vec<(String, Gap)>, KernelCounts) {
        // Code for an old GPU is no gap where the same kernels were checked for a newer one.
        self.gaps.retain_mut(|(_, gap, kernels)| {
            let is_replaceable = *gap == Gap::Undecoded && !kernels.0.is_empty();
            kernels
                .0
                .retain(|it| !is_replaceable || !self.checked.0.contains(it));
            !is_replaceable || !kernels.0.is_empty()
        });
        let mut verdicts = FxHashMap::from_iter(self.checked.iter().map(|it| (it, None)));
        let mut counts = BTreeMap::from([(None, 0)]);
        for (_, gap, kernels) in &self.gaps {
            counts.insert(Some(gap.clone()), 0);
            verdicts.extend(kernels.iter().map(|it| (it, Some(gap))));
        }
        verdicts
            .into_values()
            .for_each(|it| *counts.entry(it.cloned()).or_default() += 1);
        let mut seen = BTreeSet::new();
        let gaps = self.gaps.into_iter().map(|(origin, gap, _)| (origin, gap));
        (gaps.filter(|it| seen.insert(it.clone())).collect(), counts)
    }
}
