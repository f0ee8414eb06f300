//! Tests a profile's predictions on chases that it was not fitted to.

use anyhow::Result;
use cbank_model::{Profile, WARP_SIZE};
use serde::{Deserialize, Serialize};

use crate::driver::Device;
use crate::kernels::{Chase, Map, Source};
use crate::measurements::{Results, Runner};
use crate::random::Random;
use crate::statistics::{Sample, median};
use crate::{Gpu, Progress, plan, predict};

const CONFIGURATIONS: usize = 200;
pub(crate) const MOST_MEDIAN_ERROR: f64 = 0.15;
pub(crate) const FEWEST_GOOD_CHOICES: f64 = 0.95;
/// The slowdown up to which a choice is good.
pub(crate) const CLOSE: f64 = 1.1;

/// The timings of seeded configurations, each from every placement that has room for it.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Validation {
    pub(crate) device: Device,
    pub(crate) seed: u64,
    pub(crate) chases: Results<Chase>,
}

impl Validation {
    /// Times the configurations of a seed. Fails if any kernel's output is wrong.
    pub fn take(gpu: &mut Gpu, seed: u64, progress: Progress) -> Result<Self> {
        let chases = Vec::from_iter(configurations(seed).into_iter().flat_map(placed));
        let mut runner = Runner {
            done: 0,
            total: chases.len(),
            progress,
        };
        let megahertz = gpu.megahertz()?;
        Ok(Self {
            device: gpu.device.clone(),
            seed,
            chases: runner.each(chases, |chase| {
                gpu.cycles_per_warp(&chase.program()?, megahertz)
            })?,
        })
    }

    /// How far each predicted time is from the measured one, as a share of that.
    pub(crate) fn errors(&self, profile: &Profile) -> Vec<(Source, f64)> {
        let timings = self.chases.0.iter();
        let error = |chase, measured: f64| (predict::cycles(profile, chase) / measured - 1.0).abs();
        timings
            .map(|(chase, sample)| (chase.source, error(*chase, sample.median)))
            .collect()
    }

    /// For each configuration, the time of the model's choice over that of the fastest placement.
    pub(crate) fn slowdowns(&self, profile: &Profile) -> Vec<f64> {
        let configurations = self
            .chases
            .0
            .chunk_by(|_, (next, _)| next.source != Source::Constant);
        let slowdown = |timings: &[(Chase, Sample)]| {
            let cost = |timing: &&(Chase, Sample)| predict::memory_cycles(profile, timing.0);
            let (_, chosen) = timings.iter().min_by(|a, b| cost(a).total_cmp(&cost(b)))?;
            let fastest = timings
                .iter()
                .map(|(_, sample)| sample.median)
                .reduce(f64::min)?;
            Some(chosen.median / fastest)
        };
        configurations.filter_map(slowdown).collect()
    }

    /// The share of the configurations where the model's choice is close to the fastest.
    pub(crate) fn good_choices(&self, profile: &Profile) -> f64 {
        let slowdowns = self.slowdowns(profile);
        let good = slowdowns.iter().filter(|&&slowdown| slowdown <= CLOSE);
        good.count() as f64 / slowdowns.len() as f64
    }

    /// Whether the median error is under 15%, and 95% of the choices are within 10% of the fastest.
    pub fn confirms(&self, profile: &Profile) -> bool {
        let errors = self.errors(profile).into_iter().map(|(_, error)| error);
        median(errors) < MOST_MEDIAN_ERROR && self.good_choices(profile) >= FEWEST_GOOD_CHOICES
    }
}

fn placed(chase: Chase) -> impl Iterator<Item = Chase> {
    plan::from_every_source(chase).filter(|chase| chase.source.placement().is_some())
}

fn configurations(seed: u64) -> Vec<Chase> {
    let mut random = Random(seed);
    let draw = || {
        let reads = random.scale(1, 1024);
        Chase {
            source: Source::Constant,
            map: Map::Permutation,
            bytes: 16 * random.scale(4, 4096),
            addresses: 1 + random.below(WARP_SIZE),
            reads: reads - reads % Chase::UNROLL.min(reads),
            work: random.scale(1, 17) - 1,
            threads: 128 << random.below(3),
        }
    };
    let fitted = plan::chases();
    let unseen = std::iter::repeat_with(draw).filter(|chase| !fitted.contains(chase));
    unseen.take(CONFIGURATIONS).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_names_configurations_that_the_optimizer_can_place() {
        let chases = configurations(1);
        assert_eq!(chases, configurations(1));
        assert_ne!(chases, configurations(2));
        for chase in chases.into_iter().flat_map(placed) {
            chase.program().unwrap();
        }
    }
}
