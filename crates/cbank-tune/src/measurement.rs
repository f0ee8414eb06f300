//! What the runs of one build tell.

use std::collections::BTreeMap;

use anyhow::Result;
use cbank_trace::{Gaps, Observation, Recording};

use crate::folds::Sample;
use crate::results::{self, Results};
use crate::shapes;
use crate::timing::{Run, Times, times};
use crate::values::{Probes, Tally};

#[derive(Clone, Default)]
pub struct Measurement {
    pub times: Times,
    /// One for each run.
    pub results: Vec<Results>,
    /// The values of the kernels that were probed, by the name in the PTX.
    pub samples: BTreeMap<String, Vec<Sample>>,
    pub gaps: Gaps,
}

impl Measurement {
    pub fn of(runs: Vec<Recorded>, probes: &Probes) -> Self {
        let mut measurement = Self::default();
        if let Some((last, others)) = runs.split_last() {
            for (kernel, tally) in &last.tallies {
                let others = Vec::from_iter(others.iter().filter_map(|it| it.tallies.get(kernel)));
                let nanoseconds = |extents| last.launches.mean(kernel, extents);
                let samples = tally.samples(&probes[kernel], &others, nanoseconds);
                measurement.samples.insert(kernel.clone(), samples);
            }
        }
        let mut launches = Vec::new();
        for run in runs {
            launches.push(run.launches);
            measurement.results.push(run.results);
            let gaps = &mut measurement.gaps;
            gaps.has_lost_events |= run.gaps.has_lost_events;
            gaps.calls_unseen = gaps.calls_unseen.take().or(run.gaps.calls_unseen);
        }
        measurement.times = times(launches);
        measurement
    }

    /// How another build's launches or results differ from these, which are the untouched build's.
    pub fn difference(&self, candidate: &Self) -> Option<String> {
        shapes::difference(&self.times, &candidate.times)
            .or_else(|| results::difference(&self.results, &candidate.results))
    }
}

/// One run. It keeps nothing for each launch.
#[derive(Default)]
pub struct Recorded {
    launches: Run,
    results: Results,
    tallies: BTreeMap<String, Tally>,
    gaps: Gaps,
}

impl Recorded {
    pub fn times(&self) -> Times {
        times(vec![self.launches.clone()])
    }

    pub fn read(recording: &Recording, probes: &Probes) -> Result<Self> {
        let mut recorded = Self::default();
        recorded.gaps = recording.observe(|observation| match observation {
            Observation::Ran { run, cluster } => recorded.launches.add(run, cluster),
            Observation::Downloaded { size, digest } => recorded.results.add(size, digest),
            Observation::Launched {
                kernel,
                arguments,
                constants,
            } => {
                if let Some(probes) = probes.get(kernel) {
                    let tally = recorded.tallies.entry(kernel.to_owned()).or_default();
                    tally.add(probes, arguments, constants);
                }
            }
        })?;
        Ok(recorded)
    }
}
