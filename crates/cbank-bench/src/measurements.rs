//! A run, and all that it measured.

use std::fmt::Debug;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use crate::driver::Device;
use crate::kernels::{Chase, Sweep, Update};
use crate::latency::Latency;
use crate::statistics::{Sample, quantile};
use crate::{Gpu, plan};

/// Told after each experiment how many are done, and how many there are.
pub type Progress<'a> = &'a mut dyn FnMut(usize, usize);

/// Experiments of one kind, with their results.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Results<T>(pub Vec<(T, Sample)>);

impl<T: Copy + PartialEq> Results<T> {
    /// The median, or NaN for an experiment that was not made.
    pub fn of(&self, experiment: T) -> f64 {
        let found = self.0.iter().find(|(made, _)| *made == experiment);
        found.map_or(f64::NAN, |(_, sample)| sample.median)
    }

    pub fn spreads(&self) -> impl Iterator<Item = f64> {
        self.0.iter().map(|(_, sample)| sample.spread)
    }
}

/// Makes experiments, and counts them for a [`Progress`].
pub(crate) struct Runner<'a> {
    pub done: usize,
    pub total: usize,
    pub progress: Progress<'a>,
}

impl Runner<'_> {
    pub fn each<T: Copy + Debug>(
        &mut self,
        experiments: Vec<T>,
        mut measure: impl FnMut(T) -> Result<Sample>,
    ) -> Result<Results<T>> {
        let results = experiments.into_iter().map(|experiment| {
            let sample =
                measure(experiment).with_context(|| format!("cannot measure {experiment:?}"))?;
            self.done += 1;
            (self.progress)(self.done, self.total);
            Ok((experiment, sample))
        });
        results.collect::<Result<_>>().map(Results)
    }
}

/// All that one run measured.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Measurements {
    pub(crate) device: Device,
    /// The SM's clock before the run, which turns times into cycles.
    pub(crate) megahertz: f64,
    pub(crate) megahertz_after: f64,
    /// In SM cycles for each warp.
    pub(crate) chases: Results<Chase>,
    /// In SM cycles for each warp.
    pub(crate) sweeps: Results<Sweep>,
    pub(crate) latencies: Results<Latency>,
    /// In microseconds for each launch.
    pub(crate) updates: Results<Update>,
}

/// A run is noisy if more than one kernel in twenty has a larger spread, or the clock moves by more.
const NOISE: f64 = 0.03;

impl Measurements {
    /// Makes every experiment. Fails if any kernel's output is wrong.
    pub fn take(gpu: &mut Gpu, progress: Progress) -> Result<Self> {
        let (chases, sweeps) = (plan::chases(), plan::sweeps());
        let (latencies, updates) = (plan::latencies(), plan::updates());
        let total = chases.len() + sweeps.len() + latencies.len() + updates.len();
        let mut runner = Runner {
            done: 0,
            total,
            progress,
        };
        let megahertz = gpu.megahertz()?;
        Ok(Self {
            device: gpu.device.clone(),
            megahertz,
            latencies: runner.each(latencies, |latency| gpu.latency(latency))?,
            updates: runner.each(updates, |update| gpu.microseconds_per_launch(update))?,
            chases: runner.each(chases, |chase| {
                gpu.cycles_per_warp(&chase.program()?, megahertz)
            })?,
            sweeps: runner.each(sweeps, |sweep| {
                gpu.cycles_per_warp(&sweep.program()?, megahertz)
            })?,
            megahertz_after: gpu.megahertz()?,
        })
    }

    /// Whether the timings varied too much to trust, as they do when the GPU has other work.
    pub fn is_noisy(&self) -> bool {
        self.spread(0.95) > NOISE || (self.megahertz_after / self.megahertz - 1.0).abs() > NOISE
    }

    /// The spread that this share of the kernel timings stay within.
    pub(crate) fn spread(&self, share: f64) -> f64 {
        quantile(self.chases.spreads().chain(self.sweeps.spreads()), share)
    }

    /// The SM cycles of each read of a warp.
    pub(crate) fn chase(&self, chase: Chase) -> f64 {
        self.chases.of(chase) / f64::from(chase.reads)
    }

    /// The SM cycles of each read of a warp.
    pub(crate) fn sweep(&self, sweep: Sweep) -> f64 {
        self.sweeps.of(sweep) / f64::from(sweep.reads())
    }
}
