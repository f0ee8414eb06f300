//! What runs of a program tell about each of its kernels.

use std::collections::BTreeMap;
use std::fmt;

use cbank_binary::demangle;
use cbank_opt::Block;
use cbank_opt::tuning::Launch;
use cbank_trace::KernelRun;

use crate::values::Extents;

/// Two builds of the same code differ by about this much, however steady each looks.
const LEAST_NOISE: f64 = 0.01;

/// By the kernel's C++ name.
pub type Times = BTreeMap<String, Observed>;

#[derive(Clone)]
pub struct Observed {
    pub timing: Timing,
    /// In the last run that launched it.
    pub count: usize,
    /// One for each block shape, the most time-consuming first.
    pub launches: Vec<Launch>,
    /// The launches of every run, also of one that did not launch this kernel.
    pub runs: Vec<Launches>,
}

/// How many launches of one kernel had each shape.
pub type Launches = BTreeMap<Shape, usize>;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub dynamic_shared: u32,
    pub cluster: [u32; 3],
}

impl fmt::Display for Shape {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let [grid, block, cluster] =
            [self.grid, self.block, self.cluster].map(|extents| match extents {
                [x, 1, 1] => x.to_string(),
                [x, y, z] => format!("({x}, {y}, {z})"),
            });
        write!(formatter, "<<<{grid}, {block}, {}>>>", self.dynamic_shared)?;
        match self.cluster {
            [1, 1, 1] => Ok(()),
            _ => write!(formatter, " in clusters of {cluster}"),
        }
    }
}

/// The mean nanoseconds of a kernel's launches in each run, in rising order.
#[derive(Debug, Clone, PartialEq)]
pub struct Timing(Vec<f64>);

impl Timing {
    /// There must be at least one.
    pub fn new(mut means: Vec<f64>) -> Self {
        means.sort_by(f64::total_cmp);
        Self(means)
    }

    pub fn nanoseconds(&self) -> f64 {
        self.0[self.0.len() / 2]
    }

    pub fn slowest(&self) -> Self {
        Self(self.0[self.0.len() - 1..].into())
    }

    /// Disturbances only slow a run down, so the spread is judged from the faster half.
    fn noise(&self) -> f64 {
        2.0 * (self.nanoseconds() - self.0[0])
    }

    /// Whether it is faster by more than two builds of the same code differ, however its runs vary.
    pub fn seems_faster(&self, other: &Self) -> bool {
        self.nanoseconds() < (1.0 - LEAST_NOISE) * other.nanoseconds()
    }

    /// Whether it is faster by more than the noise.
    pub fn beats(&self, other: &Self) -> bool {
        let margin = (self.noise().max(other.noise())).max(LEAST_NOISE * other.nanoseconds());
        other.nanoseconds() - self.nanoseconds() > margin
    }
}

/// The launches of one kernel with one block shape.
#[derive(Default, Clone, Copy)]
struct Total {
    count: usize,
    nanoseconds: f64,
    most_dynamic_shared: u64,
    any_is_cooperative: bool,
}

impl Total {
    fn add(&mut self, other: Self) {
        self.count += other.count;
        self.nanoseconds += other.nanoseconds;
        self.most_dynamic_shared = self.most_dynamic_shared.max(other.most_dynamic_shared);
        self.any_is_cooperative |= other.any_is_cooperative;
    }
}

/// One run's launches, by the kernel's name in the PTX and the launch's shape.
#[derive(Clone, Default)]
pub struct Run(BTreeMap<String, BTreeMap<Shape, Total>>);

impl Run {
    pub fn add(&mut self, launch: KernelRun, cluster: [u32; 3]) {
        let total = Total {
            count: 1,
            nanoseconds: launch.nanoseconds as f64,
            most_dynamic_shared: launch.dynamic_shared_bytes.into(),
            any_is_cooperative: launch.is_cooperative,
        };
        let shape = Shape {
            grid: launch.grid,
            block: launch.block,
            dynamic_shared: launch.dynamic_shared_bytes,
            cluster,
        };
        let shapes = self.0.entry(launch.name).or_default();
        shapes.entry(shape).or_default().add(total);
    }

    /// The mean nanoseconds of a kernel's launches with this grid and block, or else of them all.
    pub fn mean(&self, kernel: &str, extents: Option<Extents>) -> f64 {
        let mut sum = Total::default();
        for (shape, total) in self.0.get(kernel).into_iter().flatten() {
            if extents.is_none_or(|it| it == [shape.grid, shape.block]) {
                sum.add(*total);
            }
        }
        sum.nanoseconds / sum.count.max(1) as f64
    }
}

pub fn times(runs: Vec<Run>) -> Times {
    type Totals<Key> = BTreeMap<Key, Total>;
    type Tally = (Totals<usize>, Totals<[u32; 3]>, Vec<Launches>);
    let mut kernels: BTreeMap<String, Tally> = BTreeMap::new();
    let run_count = runs.len();
    for (index, run) in runs.into_iter().enumerate() {
        for (name, shapes) in run.0 {
            let (by_run, by_block, runs) = kernels.entry(demangle(&name).into()).or_default();
            runs.resize(run_count, Launches::new());
            for (shape, total) in shapes {
                by_run.entry(index).or_default().add(total);
                by_block.entry(shape.block).or_default().add(total);
                *runs[index].entry(shape).or_default() += total.count;
            }
        }
    }
    let observe = |by_run: Totals<usize>, by_block: Totals<[u32; 3]>, runs| {
        let mut shapes = Vec::from_iter(by_block);
        shapes.sort_by(|a, b| b.1.nanoseconds.total_cmp(&a.1.nanoseconds));
        let launches = shapes.into_iter().filter_map(|([x, y, z], total)| {
            Some(Launch {
                block: Block::new(x, y, z).ok()?,
                dynamic_shared: total.most_dynamic_shared,
                is_cooperative: total.any_is_cooperative,
            })
        });
        let means = by_run.values().map(|it| it.nanoseconds / it.count as f64);
        Observed {
            timing: Timing::new(means.collect()),
            count: by_run.values().last().map_or(0, |it| it.count),
            launches: launches.collect(),
            runs,
        }
    };
    let observed = kernels
        .into_iter()
        .map(|(name, it)| (name, observe(it.0, it.1, it.2)));
    observed.collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_counts_only_beyond_the_noise_and_one_slow_run_hides_none() {
        let beats = |a: [f64; 3], b: [f64; 3]| Timing::new(a.into()).beats(&Timing::new(b.into()));
        assert!(beats([98.0; 3], [100.0; 3]));
        assert!(!beats([99.5; 3], [100.0; 3]));
        assert!(!beats([90.0, 95.0, 99.0], [100.0; 3]));
        assert!(!beats([95.0; 3], [96.0, 100.0, 101.0]));
        assert!(beats([90.0, 90.0, 300.0], [100.0, 100.0, 300.0]));
    }
}
