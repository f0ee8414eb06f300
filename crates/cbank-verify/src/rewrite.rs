//! One batch, optimized in one mode and assembled.

use anyhow::{Context, Result};
use cbank_opt::Optimized;

use crate::batch::Batch;
use crate::mode::Mode;
use crate::moves::Moves;
use crate::{Finding, Toolchain};

pub(crate) struct Rewrite<'a> {
    pub mode: Mode,
    pub batch: &'a Batch<'a>,
    pub optimized: Optimized,
    pub cubin: Vec<u8>,
}

impl<'a> Rewrite<'a> {
    pub fn build(mode: Mode, batch: &'a Batch, toolchain: &Toolchain) -> Result<Self> {
        let toolchain = &toolchain.suited_to(batch);
        let optimized = mode
            .optimize(&batch.ptx, batch, toolchain)
            .context("the optimizer failed")?;
        let cubin = toolchain
            .assemble(&optimized.ptx)
            .context("the rewrite does not assemble")?;
        Ok(Self {
            mode,
            batch,
            optimized,
            cubin,
        })
    }

    /// Attaches the PTX from before and after.
    pub fn blame(&self, finding: Finding) -> Finding {
        finding
            .with_ptx("original", &self.batch.ptx)
            .with_ptx("rewritten", &self.optimized.ptx)
    }

    /// The reads that moved. If the text does not bear the plan out, that is a finding.
    pub fn moves(&self, findings: &mut Vec<Finding>) -> Moves {
        let moves = Moves::planned(&self.optimized.plan);
        if let Err(mismatch) = moves.check_against_text(&self.batch.ptx, &self.optimized.ptx) {
            findings.push(self.blame(Finding::new(self.batch.kernels, self.mode.name(), mismatch)));
        }
        moves
    }
}
