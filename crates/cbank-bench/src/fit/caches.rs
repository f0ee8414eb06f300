//! Reads the caches' sizes and latencies off the latency curves.

use crate::Measurements;
use crate::kernels::Source;
use crate::latency::Latency;
use crate::plan::{ADDRESSES, LANE_STRIDES, LARGE_RING_BYTES, RING_BYTES, RING_STRIDE, STRIDES};
use crate::statistics::slope;

/// One level of the constant cache.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Level {
    /// The largest ring that it serves. For the last level, that may be the whole bank.
    pub bytes: u32,
    pub line_bytes: u32,
    pub latency: f64,
}

/// A ring has outgrown a level once it is this much slower.
const STEP: f64 = 1.25;
/// A curve has levelled off once it reaches this share of its last value.
const PLATEAU: f64 = 0.85;

/// The first stride at which a rising curve levels off: from there on, no two reads share a line.
fn line_bytes<const N: usize>(strides: [u32; N], cycles: impl Fn(u32) -> f64) -> u32 {
    let widest = strides[N - 1];
    let is_level = |&stride: &u32| cycles(stride) >= PLATEAU * cycles(widest);
    strides.into_iter().find(is_level).unwrap_or(widest)
}

impl Measurements {
    /// The first and second level of the constant cache.
    pub(crate) fn constant_levels(&self) -> [Level; 2] {
        let ring = |bytes, stride| self.latencies.of(Latency::Ring { bytes, stride });
        let level = |inside: u32, line_bytes| {
            let latency = ring(inside, RING_STRIDE);
            let fits = |&bytes: &u32| ring(bytes, RING_STRIDE) < STEP * latency;
            Level {
                bytes: RING_BYTES
                    .into_iter()
                    .take_while(fits)
                    .last()
                    .unwrap_or(inside),
                line_bytes,
                latency,
            }
        };
        let first_line = line_bytes(STRIDES, |stride| ring(LARGE_RING_BYTES, stride));
        let second_line = line_bytes(STRIDES, |stride| self.first_lap(Source::Constant, stride));
        [
            level(RING_BYTES[0], first_line),
            level(LARGE_RING_BYTES, second_line),
        ]
    }

    pub(crate) fn global_line_bytes(&self) -> u32 {
        line_bytes(LANE_STRIDES, |lane_stride| {
            self.latencies.of(Latency::Scattered { lane_stride })
        })
    }

    pub(crate) fn hit_latency(&self, source: Source, addresses: u32) -> f64 {
        self.latencies.of(Latency::Hit { source, addresses })
    }

    /// The latency that each further address adds to a constant read.
    pub(crate) fn pass_latency(&self) -> f64 {
        slope(&ADDRESSES.map(|count| (count.into(), self.hit_latency(Source::Constant, count))))
    }

    /// The mean latency of the first reads after an upload.
    pub(crate) fn first_lap(&self, source: Source, stride: u32) -> f64 {
        self.without_clock(source, Latency::FirstLap { source, stride })
    }

    pub(crate) fn cold_latency(&self, source: Source) -> f64 {
        self.first_lap(source, STRIDES[STRIDES.len() - 1])
    }

    /// The latency of a block's first read of a line that another block has read.
    pub(crate) fn follower_latency(&self, is_on_same_sm: bool) -> f64 {
        self.without_clock(Source::Constant, Latency::Follower { is_on_same_sm })
    }

    pub(crate) fn blocks_share_lines(&self) -> bool {
        self.follower_latency(true) < STEP * self.hit_latency(Source::Constant, 1)
    }

    fn without_clock(&self, source: Source, timed_alone: Latency) -> f64 {
        let clock = self.latencies.of(Latency::Alone { source }) - self.hit_latency(source, 1);
        self.latencies.of(timed_alone) - clock
    }
}
