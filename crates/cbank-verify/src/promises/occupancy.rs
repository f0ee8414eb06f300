//! How many blocks fit on a multiprocessor, as far as threads and registers decide.
//!
//! This repeats a part of the optimizer's device model on purpose: it is there to check it.

use anyhow::{Result, bail};

/// The register file is split among four schedulers, and a warp lives in one part.
const SCHEDULERS: u32 = 4;
const REGISTERS_PER_SCHEDULER: u32 = 16 * 1024;
/// A warp's registers are handed out this many at a time.
const ALLOCATION_UNIT: u32 = 256;

#[derive(Clone, Copy)]
pub(super) struct Multiprocessor {
    warps: u32,
    blocks: u32,
}

impl Multiprocessor {
    pub fn of(arch: u32) -> Result<Self> {
        let (warps, blocks) = match arch {
            75 => (32, 16),
            80 | 90 | 100 | 103 => (64, 32),
            86 | 87 => (48, 16),
            89 | 120 | 121 => (48, 24),
            _ => bail!("the limits of sm_{arch} are not known"),
        };
        Ok(Self { warps, blocks })
    }

    /// Zero if such a block cannot be launched.
    pub fn resident_blocks(self, registers: u32, block_warps: u32) -> u32 {
        let per_warp = (32 * registers.max(1)).next_multiple_of(ALLOCATION_UNIT);
        let warps = self
            .warps
            .min(REGISTERS_PER_SCHEDULER / per_warp * SCHEDULERS);
        self.blocks.min(warps / block_warps)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_register_past_a_step_costs_blocks() {
        let hopper = Multiprocessor::of(90).unwrap();
        assert_eq!(
            [32, 33].map(|registers| hopper.resident_blocks(registers, 8)),
            [8, 6]
        );
        assert_eq!(
            [64, 65].map(|registers| hopper.resident_blocks(registers, 32)),
            [1, 0]
        );
        let turing = Multiprocessor::of(75).unwrap();
        assert_eq!(
            [32, 64].map(|registers| turing.resident_blocks(registers, 8)),
            [4, 4]
        );
    }
}
