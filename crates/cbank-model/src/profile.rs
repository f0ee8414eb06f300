//! Every number that the cost model uses. `docs/bench.md` says how they were measured.

use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

/// The costs of one kind of GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Profile {
    /// The GPU that the figures were measured on.
    pub device: String,
    /// Its architecture, such as 90.
    pub arch: u32,
    /// Whether the figures were borrowed from another architecture, and so are only estimates.
    #[serde(skip)]
    pub is_borrowed: bool,
    /// Warp instructions that an SM issues in a cycle.
    pub issue_rate: f64,
    /// The cycles from the start of one block to the next on an SM, however little they do.
    pub block_cycles: f64,

    /// A constant read at a fixed offset, or through a uniform register in a sweep that is not slow.
    pub constant_uniform_cycles: f64,
    /// One pass of the constant cache, which serves one address and at most eight bytes.
    pub constant_pass_cycles: f64,
    /// What a miss in the first-level constant cache adds.
    pub constant_miss_cycles: f64,
    /// The size of the first-level constant cache.
    pub constant_cache_bytes: u64,
    /// Its line size.
    pub constant_line_bytes: u64,
    /// The latency of a constant read of one address that hits.
    pub constant_latency_cycles: f64,
    /// The latency that each further pass adds.
    pub constant_pass_latency_cycles: f64,
    /// The latency of a constant read that the second-level constant cache serves.
    pub constant_miss_latency_cycles: f64,
    /// The latency of the first constant read of a line on an SM.
    pub constant_cold_latency_cycles: f64,
    /// Where uniform sweeps become slow, on the architectures where that is known.
    pub cliff: Option<Cliff>,

    /// A global read of one address.
    pub global_uniform_cycles: f64,
    /// The least that a global read of several addresses costs.
    pub global_scattered_cycles: f64,
    /// What each further cache line that a global read touches adds.
    pub global_line_cycles: f64,
    /// The data cache's line size.
    pub global_line_bytes: u64,
    /// The latency of a global read that hits.
    pub global_latency_cycles: f64,
    /// The latency of the first global read of a line on an SM.
    pub global_cold_latency_cycles: f64,

    /// A shared read with no bank conflict.
    pub shared_cycles: f64,
    /// Its latency.
    pub shared_latency_cycles: f64,
    /// The passes that each further random address adds, through bank conflicts.
    pub conflict_passes_per_address: f64,
    /// The shared memory that an SM has for its blocks.
    pub shared_bytes_per_sm: u64,
    /// A block's fixed cost of staging: its first load and its barrier.
    pub staging_start_cycles: f64,
    /// A block's cost of filling one 128-byte row of shared memory.
    pub staging_row_cycles: f64,

    /// How the planner treats what it cannot know.
    pub caution: Caution,
}

/// The sweep cliff: a loop that walks much constant data through a uniform register.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Cliff {
    /// The smallest sweep that is slow, with one instruction between reads.
    pub bytes: u64,
    /// No sweep is slow in a loop with this many instructions for each read, counting the read.
    pub instructions_per_read: f64,
    /// How fast the smallest slow sweep grows with the instructions for each read: the exponent in [`Self::edge`].
    pub steepness: f64,
    /// What one read costs on the cliff.
    pub cycles: f64,
}

impl Cliff {
    /// A read and the one instruction that uses it.
    const FEWEST_INSTRUCTIONS: f64 = 2.0;

    /// The bytes from which a sweep is slow, in a loop with this many instructions for each read.
    /// The size grows without bound as the work between reads gets long enough to hide the misses.
    pub fn edge(self, instructions_per_read: f64) -> f64 {
        let slack = |instructions: f64| self.instructions_per_read - instructions;
        match slack(instructions_per_read.max(Self::FEWEST_INSTRUCTIONS)) {
            ..=0.0 => f64::INFINITY,
            left => {
                let growth = slack(Self::FEWEST_INSTRUCTIONS) / left;
                self.bytes as f64 * growth.powf(self.steepness)
            }
        }
    }
}

/// The planner's assumptions and margins.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Caution {
    /// The trip count to assume for a loop whose own is only known at run time.
    #[serde(rename = "assumed_rounds")]
    pub assumed_trip_count: f64,
    /// The addresses to plan for when a read is uniform in a wide block but the block may be narrow.
    pub narrow_block_addresses: u32,
    /// How many times cheaper a read must become before it leaves the constant cache.
    pub move_margin: f64,
    /// The share of a kernel's time that staging must save, since it also costs resident blocks.
    pub staging_margin: f64,
    /// The fewest warps that staging may leave room for on an SM.
    pub fewest_resident_warps: u32,
    /// How many times its estimated cost a new register spill counts against a move.
    pub spill_margin: f64,
    /// The cycles for each warp from which `check` calls a cost a warning: about what a warp pays to
    /// load its input and store its result.
    pub warning_cycles: f64,
    /// The speed-up over `safe` from which the report recommends `fast`.
    pub fast_hint: f64,
}

/// The least shared memory that any SM since sm_50 has.
const LEAST_SHARED_BYTES_PER_SM: u64 = 64 << 10;

impl Profile {
    /// The profile that cbank ships, measured on Hopper (sm_90).
    pub fn hopper() -> &'static Self {
        static HOPPER: LazyLock<Profile> = LazyLock::new(|| {
            Profile::from_json(include_str!("../profiles/sm_90.json"))
                .expect("a test reads this file")
        });
        &HOPPER
    }

    /// This profile, for code of some architecture. Another architecture borrows its costs without the
    /// cliff: serialization is documented for every GPU, and the cliff is not.
    pub fn for_arch(&self, arch: u32) -> Self {
        let mut profile = self.clone();
        if arch != self.arch {
            profile.is_borrowed = true;
            profile.cliff = None;
            profile.shared_bytes_per_sm = LEAST_SHARED_BYTES_PER_SM;
        }
        profile
    }
}
