//! Every number that the cost model uses. `docs/performance.md` says how they were measured.

/// The costs of one kind of GPU.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// Whether these figures were measured on this architecture, and not borrowed from another.
    pub measured: bool,
    /// Warp instructions that an SM issues in a cycle.
    pub issue_rate: f64,

    /// A constant read at a fixed offset, or through a uniform register off the cliff.
    pub constant_uniform_cycles: f64,
    /// One pass of the constant cache, which serves one address and at most eight bytes.
    pub constant_pass_cycles: f64,
    /// What a miss in the first-level constant cache adds.
    pub constant_miss_cycles: f64,
    /// The size of the first-level constant cache.
    pub constant_cache_bytes: u64,
    /// Its line size.
    pub constant_line_bytes: u64,
    /// Where uniform sweeps become slow, on the architectures where that is known.
    pub cliff: Option<Cliff>,

    /// A global read of one address.
    pub global_uniform_cycles: f64,
    /// The least that a global read of several addresses costs.
    pub global_scattered_cycles: f64,
    /// What each cache line that a global read touches costs.
    pub global_line_cycles: f64,
    /// The data cache's line size.
    pub global_line_bytes: u64,

    /// A shared read with no bank conflict.
    pub shared_cycles: f64,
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
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Cliff {
    /// The smallest sweep that is slow.
    pub bytes: u64,
    /// With more instructions than this for each read, the reads no longer set the pace.
    pub instructions_per_read: f64,
    /// What one read costs on the cliff.
    pub cycles: f64,
}

/// The planner's assumptions and margins.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Caution {
    /// The rounds of a loop whose count is only known at run time.
    pub assumed_rounds: f64,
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
    /// The speed-up over `safe` from which the report recommends `fast`.
    pub fast_hint: f64,
}

impl Profile {
    /// Measured on Hopper (sm_90).
    pub const HOPPER: Self = Self {
        measured: true,
        issue_rate: 4.0,
        constant_uniform_cycles: 0.5,
        constant_pass_cycles: 2.0,
        constant_miss_cycles: 29.0,
        constant_cache_bytes: 2048,
        constant_line_bytes: 64,
        cliff: Some(Cliff {
            bytes: 640,
            instructions_per_read: 11.0,
            cycles: 8.0,
        }),
        global_uniform_cycles: 1.05,
        global_scattered_cycles: 1.95,
        global_line_cycles: 0.34,
        global_line_bytes: 128,
        shared_cycles: 1.1,
        conflict_passes_per_address: 0.07,
        shared_bytes_per_sm: 228 << 10,
        staging_start_cycles: 16.0,
        staging_row_cycles: 3.0,
        caution: Caution {
            assumed_rounds: 16.0,
            narrow_block_addresses: 4,
            move_margin: 1.5,
            staging_margin: 0.15,
            fewest_resident_warps: 16,
            spill_margin: 2.0,
            fast_hint: 1.4,
        },
    };

    /// The profile for an architecture, such as 90. One that was not measured borrows Hopper's
    /// costs without the cliff: serialization is documented for every GPU, and the cliff is not.
    pub fn for_arch(arch: u32) -> Self {
        match arch {
            90 => Self::HOPPER,
            _ => Self {
                measured: false,
                cliff: None,
                // The least that any GPU since sm_50 has.
                shared_bytes_per_sm: 64 << 10,
                ..Self::HOPPER
            },
        }
    }
}
