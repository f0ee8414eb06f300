//! One batch, optimized in one mode and assembled.

use anyhow::{Context, Result};
use cbank_opt::Optimized;

use crate::Finding;
use crate::batch::Batch;
use crate::mode::Mode;
use crate::moves::Moves;

pub(crate) struct Rewrite<'a> {
    pub mode: Mode,
    pub batch: &'a Batch<'a>,
    pub optimized: Optimized,
    /// With lines. Where the optimizer had ptxas, it is the very cubin that it accepted.
    pub cubin: Vec<u8>,
}

impl<'a> Rewrite<'a> {
    pub fn build(mode: Mode, batch: &'a Batch) -> Result<Self> {
        let optimized = batch
            .optimize(&batch.ptx, mode)
            .context("the optimizer failed")?;
        let cubin = batch.ptxas.cubin_with_lines(&optimized.ptx);
        Ok(Self {
            mode,
            batch,
            optimized,
            cubin: cubin.context("the rewrite does not assemble")?,
        })
    }

    /// Attaches the PTX from before and after.
    pub fn blame(&self, finding: Finding) -> Finding {
        finding
            .with_ptx("original", &self.batch.ptx)
            .with_ptx("rewritten", &self.optimized.ptx)
    }

    /// A problem that lies with no single kernel.
    pub fn finding(&self, problem: impl std::fmt::Display) -> Finding {
        self.blame(Finding::new(self.batch.kernels, self.mode.name(), problem))
    }

    /// The reads that moved. If the text does not bear the plan out, that is a finding.
    pub fn moves(&self, findings: &mut Vec<Finding>) -> Moves {
        let moves = Moves::planned(&self.optimized.plan);
        if let Err(mismatch) = moves.check_against_text(&self.batch.ptx, &self.optimized.ptx) {
            findings.push(self.finding(mismatch));
        }
        moves
    }
}
