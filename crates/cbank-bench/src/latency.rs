//! The latency experiments: the probe that each one runs, and the figure that it takes from the turns.

use std::collections::HashSet;

use cbank_model::WARP_SIZE;
use serde::{Deserialize, Serialize};

use crate::kernels::{Probe, Source, Visit};
use crate::statistics::{mean, median};

/// An experiment whose result is the cycles of one dependent read, with its address arithmetic.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Latency {
    /// Warm reads of this many neighbouring words.
    Hit { source: Source, addresses: u32 },
    /// Warm global reads with the lanes this far apart.
    Scattered { lane_stride: u32 },
    /// Constant reads, lap after lap around a ring.
    Ring { bytes: u32, stride: u32 },
    /// A warm read that is timed alone. What it takes beyond [`Self::Hit`] is the cost of the clock.
    Alone { source: Source },
    /// The first reads after an upload, each timed alone.
    FirstLap { source: Source, stride: u32 },
    /// A block's first constant reads of lines that other blocks have read, each timed alone.
    Follower { is_on_same_sm: bool },
}

/// An odd number of lines of any likely size, so that a few reads share neither a line nor a set.
const FAR_STRIDE: u32 = 1088;
const FEW_READS: u32 = 8;
const FIRST_LAP_READS: u32 = 64;
/// The first half of these iterations reads every ring once to warm the caches, and is not counted.
const WARM_ITERATIONS: u32 = 33;

impl Latency {
    pub fn probe(self, sms: u32) -> Probe {
        let warm = Probe {
            iterations: WARM_ITERATIONS,
            ..Probe::CLOCK
        };
        let alone = Probe { hops: 1, ..warm };
        match self {
            Self::Hit { source, addresses } => Probe {
                source,
                addresses,
                ..warm
            },
            Self::Scattered { lane_stride } => Probe {
                source: Source::Global,
                bytes: lane_stride * WARP_SIZE,
                stride: lane_stride,
                addresses: WARP_SIZE,
                lane_stride,
                ..warm
            },
            Self::Ring { bytes, stride } => Probe {
                bytes,
                stride,
                ..warm
            },
            Self::Alone { source } => Probe {
                source,
                bytes: 32,
                ..alone
            },
            Self::FirstLap { source, stride } => Probe {
                source,
                bytes: stride * FIRST_LAP_READS,
                stride,
                iterations: FIRST_LAP_READS - 1,
                ..alone
            },
            Self::Follower { .. } => Probe {
                bytes: FAR_STRIDE * (FEW_READS + 1),
                stride: FAR_STRIDE,
                iterations: FEW_READS,
                blocks: 2 * sms + 1,
                ..alone
            },
        }
    }

    pub fn cycles(self, visits: &[Visit]) -> f64 {
        // A block's first iteration also waits for its instructions.
        let iterations = |visit: &Visit| visit.iterations[1..].to_vec();
        match self {
            Self::FirstLap { .. } => mean(iterations(&visits[0])),
            Self::Alone { .. } => median(iterations(&visits[0])),
            Self::Follower { is_on_same_sm } => {
                let mut visited = HashSet::from([visits[0].sm]);
                let followers = visits[1..].iter();
                let chosen = followers.filter(|visit| visited.insert(visit.sm) != is_on_same_sm);
                median(chosen.flat_map(iterations))
            }
            _ => {
                let last_half = &visits[0].iterations[WARM_ITERATIONS as usize / 2..];
                mean(last_half.iter().copied()) / f64::from(Probe::CLOCK.hops)
            }
        }
    }
}
