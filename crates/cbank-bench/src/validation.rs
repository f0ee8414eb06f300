//! Tests a profile's predictions on chases that it was not fitted to.

use anyhow::Result;
use cbank_model::WARP_SIZE;
use serde::{Deserialize, Serialize};

use crate::driver::Device;
use crate::kernels::{Chase, Map, Source};
use crate::measurements::{Results, Runner};
use crate::random::Random;
use crate::{Gpu, Progress, plan};

const CONFIGURATIONS: usize = 200;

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
        let mut runner = Runner { done: 0, total: chases.len(), progress };
        let megahertz = gpu.megahertz()?;
        Ok(Self {
            device: gpu.device.clone(),
            seed,
            chases: runner.each(chases, |chase| gpu.cycles_per_warp(&chase.program()?, megahertz))?,
        })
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
