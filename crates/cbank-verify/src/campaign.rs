//! Runs a check over a range of seeds, on all cores.

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use rayon::iter::{ParallelBridge, ParallelIterator};

use crate::batch::{self, Batch};
use crate::{Finding, Report, Toolchain};

/// Which kernels to check, and what to build them with.
#[derive(Clone, Debug)]
pub struct Campaign {
    /// One kernel for each.
    pub seeds: Range<u64>,
    /// The compiler and the target.
    pub toolchain: Toolchain,
    /// No module is started after this long. The report then says how many kernels were left.
    pub time_limit: Option<Duration>,
}

impl Campaign {
    /// Compiles each batch and checks it, and returns what the checks measured, in order of seed.
    /// A check that fails or panics becomes a finding, and the others go on.
    pub(crate) fn run<T: Send>(
        &self,
        check: impl Fn(&Batch, &mut Vec<Finding>) -> Result<Vec<T>> + Sync,
    ) -> (Report, Vec<T>) {
        let start = Instant::now();
        let groups = batch::pack(self.seeds.clone());
        let in_time = |_: &_| self.time_limit.is_none_or(|limit| start.elapsed() < limit);
        let mut outcomes: Vec<_> = (groups.iter().take_while(in_time).par_bridge())
            .map(|kernels| {
                let mut findings = Vec::new();
                let work = || check(&Batch::compile(kernels, &self.toolchain)?, &mut findings);
                let measured = catch_unwind(AssertUnwindSafe(work))
                    .unwrap_or_else(|_| Err(anyhow!("a panic, whose message is on standard error")))
                    .unwrap_or_else(|error| {
                        findings.push(Finding::of_error(kernels, "module", &error));
                        Vec::new()
                    });
                (kernels, findings, measured)
            })
            .collect();
        outcomes.sort_by_key(|(kernels, ..)| kernels[0].seed);

        let (mut report, mut all_measured, mut checked) = (Report::default(), Vec::new(), 0);
        let modules = outcomes.len();
        for (kernels, findings, measured) in outcomes {
            checked += kernels.len();
            report.record(findings);
            all_measured.extend(measured);
        }
        report.summary.push(format!(
            "seeds {:?}, sm_{}{}: {checked} kernels in {modules} modules, {:.0} s",
            self.seeds,
            self.toolchain.arch,
            if self.toolchain.relocatable {
                " with -rdc"
            } else {
                ""
            },
            start.elapsed().as_secs_f64(),
        ));
        let left = self.seeds.clone().count() - checked;
        if left > 0 {
            report
                .shortfalls
                .push(format!("the time limit left {left} kernels unchecked"));
        }
        (report, all_measured)
    }
}
