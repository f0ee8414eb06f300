//! The cost of reads whose addresses are known lane by lane.

use std::collections::BTreeSet;

use crate::{Access, Placement, Profile, SHARED_ROW_BYTES, STATIC_SHARED_BYTES};

const WORD_BYTES: u64 = 4;
/// The most that one pass of the constant cache delivers.
const PASS_BYTES: u32 = 8;

/// A figure together with its arithmetic: `base + count * each`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Sum {
    /// The fixed part.
    pub base: f64,
    /// How many times `each` is paid.
    pub count: f64,
    /// The cost of one pass, line or miss.
    pub each: f64,
}

impl Sum {
    fn new(base: f64, count: f64, each: f64) -> Self {
        Self { base, count, each }
    }

    /// The figure.
    pub fn total(self) -> f64 {
        self.base + self.count * self.each
    }
}

/// What one warp's read costs from one placement, in cycles.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct WarpCost {
    /// How many times the memory has to be asked.
    pub passes: u32,
    /// The cache lines that it touches. Shared memory has none.
    pub lines: u32,
    /// Those of them that no earlier warp on the SM has touched.
    pub new_lines: u32,
    /// How long it keeps the SM's memory busy, once the data is there. This sets a kernel's pace.
    pub throughput: Sum,
    /// How long the warp waits, once the data is there.
    pub warm: Sum,
    /// How long the warp waits the first time.
    pub cold: Sum,
}

/// One SM, which serves warps from one placement and remembers what they brought in.
#[derive(Debug)]
pub struct Sm<'p> {
    profile: &'p Profile,
    placement: Placement,
    width: u32,
    table_bytes: u64,
    lines: BTreeSet<u64>,
}

impl<'p> Sm<'p> {
    /// An SM with empty caches, for reads of `width` bytes from a table of this size.
    /// There is none for a copy that does not fit in shared memory.
    pub fn new(
        profile: &'p Profile,
        placement: Placement,
        width: u32,
        table_bytes: u64,
    ) -> Option<Self> {
        let sm = Self {
            profile,
            placement,
            width,
            table_bytes,
            lines: BTreeSet::new(),
        };
        (sm.shared_bytes() <= STATIC_SHARED_BYTES).then_some(sm)
    }

    /// The size of each block's copy.
    pub fn shared_bytes(&self) -> u64 {
        match self.placement {
            Placement::Constant | Placement::Global => 0,
            Placement::Shared => self.table_bytes,
            Placement::Banked => {
                self.table_bytes.div_ceil(WORD_BYTES.max(self.width.into())) * SHARED_ROW_BYTES
            }
        }
    }

    /// What each block pays once for its copy.
    pub fn staging_cycles(&self) -> f64 {
        match self.placement.is_staged() {
            true => self.profile.staging_cycles(self.shared_bytes()),
            false => 0.0,
        }
    }

    /// Serves one warp, given each active lane's byte address.
    pub fn read(&mut self, lanes: &[u64]) -> WarpCost {
        let addresses: BTreeSet<u64> = lanes.iter().copied().collect();
        match self.placement {
            Placement::Constant => self.read_constant(&addresses),
            Placement::Global => self.read_global(&addresses),
            Placement::Shared => self.read_copy(self.bank_passes(&addresses)),
            Placement::Banked => {
                let bytes = lanes.len() as u64 * u64::from(self.width);
                self.read_copy(bytes.div_ceil(SHARED_ROW_BYTES) as u32)
            }
        }
    }

    /// Returns how many lines the addresses touch, and how many of those are new.
    fn touch(&mut self, addresses: &BTreeSet<u64>, line_bytes: u64) -> (u32, u32) {
        let lines: BTreeSet<u64> = addresses
            .iter()
            .map(|address| address / line_bytes)
            .collect();
        let new = lines
            .iter()
            .filter(|&&line| self.lines.insert(line))
            .count();
        (lines.len() as u32, new as u32)
    }

    fn read_constant(&mut self, addresses: &BTreeSet<u64>) -> WarpCost {
        let profile = self.profile;
        let (lines, new_lines) = self.touch(addresses, profile.constant_line_bytes);
        let passes = addresses.len() as u32 * self.width.div_ceil(PASS_BYTES);
        // In a table larger than the first-level cache, this share of the lines has been evicted.
        let evicted =
            (1.0 - profile.constant_cache_bytes as f64 / self.table_bytes as f64).max(0.0);
        let misses = f64::from(lines) * evicted;
        let throughput = if addresses.len() == 1 {
            let (addresses, width, footprint) = (1, self.width, self.table_bytes);
            let uniform = profile.read_cycles(
                Placement::Constant,
                Access {
                    addresses,
                    width,
                    footprint,
                },
            );
            Sum::new(uniform, 0.0, 0.0)
        } else {
            Sum::new(
                misses * profile.constant_miss_cycles,
                passes.into(),
                profile.constant_pass_cycles,
            )
        };
        let hit = profile.constant_latency_cycles;
        let first = hit + misses * (profile.constant_miss_latency_cycles - hit);
        let warm = Sum::new(
            first,
            f64::from(passes - 1),
            profile.constant_pass_latency_cycles,
        );
        // The passes come one after another, and so do their misses.
        let cold = Sum::new(
            warm.total(),
            new_lines.into(),
            profile.constant_cold_latency_cycles - hit,
        );
        WarpCost {
            passes,
            lines,
            new_lines,
            throughput,
            warm,
            cold,
        }
    }

    fn read_global(&mut self, addresses: &BTreeSet<u64>) -> WarpCost {
        let profile = self.profile;
        let (lines, new_lines) = self.touch(addresses, profile.global_line_bytes);
        let passes = self.bank_passes(addresses);
        let least = if addresses.len() == 1 {
            profile.global_uniform_cycles
        } else {
            profile.global_scattered_cycles
        };
        let floor = Sum::new(least, 0.0, 0.0);
        let by_banks = Sum::new(
            profile.global_uniform_cycles,
            f64::from(passes - 1),
            profile.shared_cycles,
        );
        let by_lines = Sum::new(
            profile.global_uniform_cycles,
            f64::from(lines - 1),
            profile.global_line_cycles,
        );
        let slower = |a: Sum, b: Sum| if b.total() > a.total() { b } else { a };
        let throughput = slower(slower(floor, by_banks), by_lines);
        let hit = profile.global_latency_cycles;
        let warm = Sum::new(hit, f64::from(passes - 1), profile.shared_cycles);
        // One instruction's misses are all in flight together.
        let cold = Sum::new(
            warm.total(),
            new_lines.min(1).into(),
            profile.global_cold_latency_cycles - hit,
        );
        WarpCost {
            passes,
            lines,
            new_lines,
            throughput,
            warm,
            cold,
        }
    }

    /// Every warp of a block waits for the copy, so every first read is cold.
    fn read_copy(&self, passes: u32) -> WarpCost {
        let profile = self.profile;
        let warm = Sum::new(
            profile.shared_latency_cycles,
            f64::from(passes - 1),
            profile.shared_cycles,
        );
        WarpCost {
            passes,
            lines: 0,
            new_lines: 0,
            throughput: Sum::new(0.0, passes.into(), profile.shared_cycles),
            warm,
            cold: Sum::new(
                warm.total(),
                1.0,
                profile.global_cold_latency_cycles + self.staging_cycles(),
            ),
        }
    }

    /// The most distinct words that any one bank is asked for.
    fn bank_passes(&self, addresses: &BTreeSet<u64>) -> u32 {
        let words_of = |address: &u64| {
            address / WORD_BYTES..(address + u64::from(self.width)).div_ceil(WORD_BYTES)
        };
        let words: BTreeSet<u64> = addresses.iter().flat_map(words_of).collect();
        let mut banks = [0; (SHARED_ROW_BYTES / WORD_BYTES) as usize];
        for word in words {
            banks[word as usize % banks.len()] += 1;
        }
        banks.into_iter().fold(1, u32::max)
    }
}
