//! The ways in which the optimizer is run.

use anyhow::Result;
use cbank_opt::{Block, Optimized, Options};

use crate::batch::Batch;
use crate::generate::Kernel;
use crate::{Finding, Toolchain};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mode {
    Safe,
    Fast,
    Global,
    Shared,
    Banked,
    /// `fast`, with one table of each kernel spilled by name.
    Spill,
    /// `shared` without ptxas, where only the PTX can tell which moves keep the rounding.
    Blind,
}

impl Mode {
    pub const ALL: [Self; 7] = [
        Self::Safe,
        Self::Fast,
        Self::Global,
        Self::Shared,
        Self::Banked,
        Self::Spill,
        Self::Blind,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Safe => "safe",
            Self::Fast => "fast",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Banked => "banked",
            Self::Spill => "spill",
            Self::Blind => "blind",
        }
    }

    /// Checks a batch in every mode. A mode that fails becomes a finding, and the others go on.
    pub fn each<T>(
        batch: &Batch,
        findings: &mut Vec<Finding>,
        mut check: impl FnMut(Self, &mut Vec<Finding>) -> Result<T>,
    ) -> Vec<(Self, T)> {
        let mut results = Vec::new();
        for mode in Self::ALL {
            match check(mode, findings) {
                Ok(result) => results.push((mode, result)),
                Err(error) => findings.push(
                    Finding::of_error(batch.kernels, mode.name(), &error)
                        .with_ptx("original", &batch.ptx),
                ),
            }
        }
        results
    }

    /// This mode's share of what [`Self::each`] returned.
    pub fn select<T>(self, results: &[(Self, T)]) -> impl Iterator<Item = &T> {
        results
            .iter()
            .filter(move |(mode, _)| *mode == self)
            .map(|(_, result)| result)
    }

    /// Optimizes `ptx`, which is the batch's own or a rewrite of it.
    pub fn optimize(self, ptx: &str, batch: &Batch, toolchain: &Toolchain) -> Result<Optimized> {
        let mut options = Options::default();
        options.relocatable = toolchain.relocatable;
        options.block = batch
            .block_option()
            .map(|[x, y, z]| Block::new(x, y, z))
            .transpose()?;
        if self == Self::Blind {
            options.place = Self::Shared.name().parse()?;
            return Ok(cbank_opt::optimize(ptx, &options)?);
        } else if self == Self::Spill {
            options.place = Self::Fast.name().parse()?;
            options.spill = batch
                .kernels
                .iter()
                .filter_map(Kernel::table_to_spill)
                .collect();
        } else {
            options.place = self.name().parse()?;
        }
        Ok(cbank_opt::optimize_with(
            ptx,
            &options,
            &toolchain.assembler(),
        )?)
    }
}
