//! Runs a check over a range of seeds, on all cores.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::batch::{self, Batch};
use crate::coverage::kinds_summary;
use crate::generate::{Family, Kernel};
use crate::gpu::Gpu;
use crate::stopwatch::{self, Times};
use crate::{Finding, Mode, Modes, Report, Toolchain};

/// Which kernels to check, and what to build them with.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// What the kernels are made of.
    pub family: Family,
    /// One kernel for each.
    pub seeds: Range<u64>,
    /// The compiler and the target.
    pub toolchain: Toolchain,
    /// The ways to run the optimizer.
    pub modes: Modes,
    /// No module is started after this long. The report then says how many kernels were left.
    pub time_limit: Option<Duration>,
    /// Nor after so many faults on the GPU, each of which costs a new worker.
    pub fault_limit: usize,
}

impl Campaign {
    /// The default for [`Self::fault_limit`].
    pub const FAULT_LIMIT: usize = 100;

    /// Of [`Family::Tables`].
    pub fn new(seeds: Range<u64>, toolchain: Toolchain) -> Self {
        Self::of(Family::Tables, seeds, toolchain)
    }

    /// In the family's modes, and with no time limit.
    pub fn of(family: Family, seeds: Range<u64>, toolchain: Toolchain) -> Self {
        Self {
            family,
            seeds,
            toolchain,
            modes: Modes {
                chosen: Mode::of_family(family).to_vec(),
                per_seed: None,
            },
            time_limit: None,
            fault_limit: Self::FAULT_LIMIT,
        }
    }

    /// Compiles each batch and checks it, and returns what the checks measured, in order of seed.
    /// A check that fails or panics becomes a finding, and the others go on.
    pub(crate) fn run<T: Send>(
        &self,
        check: impl Fn(&Batch, &mut Vec<Finding>) -> Result<Vec<T>> + Sync,
    ) -> (Report, Vec<T>) {
        self.run_until(|| false, check)
    }

    /// The same for a check that launches kernels.
    pub(crate) fn run_on<T: Send>(
        &self,
        gpu: &Gpu,
        check: impl Fn(&Batch, &mut Vec<Finding>) -> Result<Vec<T>> + Sync,
    ) -> (Report, Vec<T>) {
        self.run_until(|| gpu.faults() >= self.fault_limit, check)
    }

    fn run_until<T: Send>(
        &self,
        has_faulted_enough: impl Fn() -> bool + Sync,
        check: impl Fn(&Batch, &mut Vec<Finding>) -> Result<Vec<T>> + Sync,
    ) -> (Report, Vec<T>) {
        let start = Instant::now();
        let groups = batch::pack(self.family, self.seeds.clone());
        let in_time = || self.time_limit.is_none_or(|limit| start.elapsed() < limit);
        let started = groups
            .iter()
            .take_while(|_| in_time() && !has_faulted_enough());
        let mut outcomes: Vec<_> = (started.enumerate().par_bridge())
            .map(|(number, kernels)| {
                let mut findings = Vec::new();
                let work = || {
                    let mut batch = Batch::compile(kernels, &self.toolchain)?;
                    batch.modes = self.modes.of_module(number);
                    check(&batch, &mut findings)
                };
                let measured = stopwatch::time("modules", || catch_unwind(AssertUnwindSafe(work)))
                    .unwrap_or_else(|_| Err(anyhow!("a panic, whose message is on standard error")))
                    .unwrap_or_else(|error| {
                        findings.push(Finding::of_error(kernels, "module", &error));
                        Vec::new()
                    });
                (kernels, findings, measured, Times::take())
            })
            .collect();
        outcomes.sort_by_key(|(kernels, ..)| kernels[0].seed);

        let (mut report, mut all_measured, mut checked) = (Report::default(), Vec::new(), 0);
        let (modules, mut times) = (outcomes.len(), Times::default());
        let kernels = outcomes.iter().flat_map(|(kernels, ..)| *kernels);
        let kinds = Vec::from_iter(kernels.filter_map(Kernel::off_bank_kind));
        for (kernels, findings, measured, spent) in outcomes {
            times.add(spent);
            checked += kernels.len();
            report.record(findings);
            all_measured.extend(measured);
        }
        report.summary.push(format!(
            "seeds {:?} of {:?}, sm_{}{}: {checked} kernels in {modules} modules, {:.0} s",
            self.seeds,
            self.family,
            self.toolchain.arch,
            if self.toolchain.relocatable {
                " with -rdc"
            } else {
                ""
            },
            start.elapsed().as_secs_f64(),
        ));
        report.summary.push(times.summary());
        report.summary.extend(kinds_summary(&kinds));
        let left = self.seeds.clone().count() - checked;
        if left > 0 {
            let limit = if has_faulted_enough() {
                "fault"
            } else {
                "time"
            };
            report
                .shortfalls
                .push(format!("the {limit} limit left {left} kernels unchecked"));
        }
        (report, all_measured)
    }
}
