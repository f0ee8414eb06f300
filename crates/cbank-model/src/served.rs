//! What a whole grid's reads cost from one placement.

use crate::placement::Placement;
use crate::profile::Profile;
use crate::warp::{Sm, WarpCost};

/// All the warps, served from one placement.
#[derive(Debug)]
pub struct Served {
    /// Where they read from.
    pub placement: Placement,
    /// Each warp's cost, in the order given.
    pub warps: Vec<WarpCost>,
    /// The size of one block's copy.
    pub shared_bytes: u64,
    /// One read by every warp.
    pub read_cycles: f64,
    /// Every block's copy.
    pub staging_cycles: f64,
}

impl Served {
    /// Takes each block as its warps, and each warp as its lanes' addresses. Each block has an SM of its own,
    /// unless all run on `one_sm` and share its caches. Returns `None` if the table's copy does not fit.
    pub fn new<'l>(
        profile: &Profile,
        placement: Placement,
        width: u32,
        table_bytes: u64,
        one_sm: bool,
        blocks: impl Iterator<Item: Iterator<Item = &'l [u64]>>,
    ) -> Option<Self> {
        let empty_sm = || Sm::new(profile, placement, width, table_bytes);
        let (mut sm, mut warps, mut staging_cycles) = (empty_sm()?, Vec::new(), 0.0);
        for block in blocks {
            if !one_sm {
                sm = empty_sm()?;
            }
            staging_cycles += sm.staging_cycles();
            warps.extend(block.map(|lanes| sm.read(lanes)));
        }
        Some(Self {
            placement,
            read_cycles: warps.iter().map(|warp| warp.throughput.total()).sum(),
            warps,
            shared_bytes: sm.shared_bytes(),
            staging_cycles,
        })
    }

    /// The copies, and this many reads by every warp.
    pub fn total_cycles(&self, repeats: u32) -> f64 {
        f64::from(repeats) * self.read_cycles + self.staging_cycles
    }
}
