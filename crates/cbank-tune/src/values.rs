//! Counts the sets of values that each kernel is launched with.

use std::collections::{BTreeMap, BTreeSet};

use cbank_opt::tuning::{Benefit, Fold, Source, Type};
use cbank_trace::{Arguments, Byte, Constants};

/// With more sets than this, the value that varies the most is no longer followed.
const MOST_SETS: usize = 256;

/// A kernel may only pass a pointer on, so its code does not always show it. A 64-bit integer in the
/// range of virtual addresses is taken to be one.
const ADDRESSES: std::ops::Range<u64> = 1 << 32..1 << 57;

/// Something that a kernel reads, and how to find its value in a launch.
#[derive(Clone)]
pub struct Probe {
    pub source: Source,
    pub ty: Type,
    pub benefit: Benefit,
    /// For a `__constant__`: its mangled name, and its value before any upload if that is known.
    pub variable: Option<(String, Option<[u8; 8]>)>,
}

/// By the kernel's name in the PTX.
pub type Probes = BTreeMap<String, Vec<Probe>>;

impl Probe {
    fn read(&self, arguments: &Arguments, constants: &Constants) -> Option<u64> {
        let (offset, size) = (self.source.offset() as usize, self.ty.bytes() as usize);
        let mut bytes = [0; 8];
        match self.source {
            Source::BlockDim(axis) => return Some(arguments.block[axis as usize].into()),
            Source::GridDim(axis) => return Some(arguments.grid[axis as usize].into()),
            Source::Parameter { index, .. } => {
                let parameter = arguments.parameters.get(index as usize)?;
                bytes[..size].copy_from_slice(parameter.get(offset..offset + size)?);
            }
            Source::Constant { .. } => {
                let (name, initial) = self.variable.as_ref()?;
                for (at, byte) in (0..size).zip(constants.bytes(name, offset)) {
                    bytes[at] = match byte {
                        Byte::Known(byte) => byte,
                        Byte::Initial => (*initial)?[at],
                        Byte::Unknown => return None,
                    };
                }
            }
        }
        let bits = u64::from_le_bytes(bytes);
        match self.ty {
            // All aligned pointers count as one value.
            Type::Pointer => self.ty.can_fold(bits).then_some(0),
            Type::Int64 if ADDRESSES.contains(&bits) => None,
            _ => Some(bits),
        }
    }
}

/// A launch's grid and block.
pub type Extents = [[u32; 3]; 2];

/// What one launch had. A `None` is unknown, or varies too much.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Set {
    extents: Option<Extents>,
    /// For each probe.
    bits: Vec<Option<u64>>,
}

/// One kernel's launches in one run. Its size does not grow with their number.
#[derive(Default)]
pub struct Tally {
    counts: BTreeMap<Set, u64>,
    dropped_probes: BTreeSet<usize>,
    has_dropped_extents: bool,
}

impl Tally {
    pub fn add(&mut self, probes: &[Probe], arguments: &Arguments, constants: &Constants) {
        let read = |(index, probe): (usize, &Probe)| {
            let is_followed = !self.dropped_probes.contains(&index);
            is_followed.then(|| probe.read(arguments, constants))?
        };
        let set = Set {
            extents: (!self.has_dropped_extents).then_some([arguments.grid, arguments.block]),
            bits: probes.iter().enumerate().map(read).collect(),
        };
        *self.counts.entry(set).or_default() += 1;
        while self.counts.len() > MOST_SETS {
            self.drop_most_varied(probes.len());
        }
    }

    fn values_of(&self, probe: usize) -> BTreeSet<Option<u64>> {
        self.counts.keys().map(|it| it.bits[probe]).collect()
    }

    fn drop_most_varied(&mut self, probe_count: usize) {
        let shapes = BTreeSet::from_iter(self.counts.keys().map(|it| it.extents)).len();
        let varieties = (0..probe_count).map(|probe| (self.values_of(probe).len(), probe));
        let probe = varieties.max().filter(|it| it.0 >= shapes).map(|it| it.1);
        self.dropped_probes.extend(probe);
        self.has_dropped_extents |= probe.is_none();
        for (mut set, count) in std::mem::take(&mut self.counts) {
            match probe {
                Some(probe) => set.bits[probe] = None,
                None => set.extents = None,
            }
            *self.counts.entry(set).or_default() += count;
        }
    }

    /// Each set, with the time that its launches took. A value that some other run did not have too,
    /// such as a seed from the clock, is left out.
    pub fn samples(
        &self,
        probes: &[Probe],
        other_runs: &[&Self],
        nanoseconds: impl Fn(Option<Extents>) -> f64,
    ) -> Vec<(Fold, f64)> {
        let seen = |probe| Vec::from_iter(other_runs.iter().map(|it| it.values_of(probe)));
        let seen = Vec::from_iter((0..probes.len()).map(seen));
        let sample = |(set, &count): (&Set, &u64)| {
            let values = probes.iter().zip(&set.bits).zip(&seen);
            let repeated =
                values.filter(|((_, bits), seen)| seen.iter().all(|it| it.contains(bits)));
            let fold = repeated.filter_map(|((probe, bits), _)| {
                Some((probe.source.clone(), probe.ty.value((*bits)?)))
            });
            (fold.collect(), count as f64 * nanoseconds(set.extents))
        };
        self.counts.iter().map(sample).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `launches` gives each launch's three 64-bit parameters, and its grid is the first.
    fn tally(launches: impl Iterator<Item = [u64; 3]>) -> (Vec<Probe>, Tally) {
        let probes = Vec::from_iter((0..3).map(|index| Probe {
            source: Source::Parameter { index, offset: 0 },
            ty: Type::Int64,
            benefit: Benefit::Division,
            variable: None,
        }));
        let mut tally = Tally::default();
        for values in launches {
            let arguments = Arguments {
                grid: [values[0] as u32, 1, 1],
                block: [32, 1, 1],
                parameters: values.map(|it| it.to_le_bytes().into()).into(),
            };
            tally.add(&probes, &arguments, &Constants::default());
            assert!(tally.counts.len() <= MOST_SETS);
        }
        (probes, tally)
    }

    fn described(samples: Vec<(Fold, f64)>) -> Vec<String> {
        let describe = |(fold, weight): (Fold, f64)| {
            let values = fold
                .iter()
                .map(|(source, value)| format!("{source}={value} "));
            format!("{}{weight}", String::from_iter(values))
        };
        samples.into_iter().map(describe).collect()
    }

    #[test]
    fn a_value_that_keeps_changing_is_dropped_and_the_others_are_still_counted() {
        let (probes, tally) = tally((0..10_000).map(|step| [step, 7, step % 2]));
        assert_eq!(
            described(tally.samples(&probes, &[], |_| 1.0)),
            ["param1=7 param2=0 5000", "param1=7 param2=1 5000"]
        );
    }

    #[test]
    fn neither_an_address_nor_a_value_that_differs_between_runs_is_offered() {
        let run = |seed| tally([[3, 0x7f12_3400_0000, seed]].into_iter());
        let ((probes, first), (_, second)) = (run(1), run(2));
        let samples = first.samples(&probes, &[&second], |it| it.unwrap()[0][0].into());
        assert_eq!(described(samples), ["param0=3 3"]);
    }
}
