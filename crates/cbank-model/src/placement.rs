//! Where a read is served from.

use std::fmt;

use serde::{Deserialize, Serialize};

/// Where a read of constant data is served from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Placement {
    /// The constant cache, as nvcc leaves it. It serves one address at a time.
    Constant,
    /// The same bytes, read through the ordinary data cache.
    Global,
    /// A copy in shared memory, which each block makes when it starts.
    Shared,
    /// A copy in each bank of shared memory, so that no two lanes collide.
    Banked,
}

impl Placement {
    /// Every placement.
    pub const ALL: &[Self] = &[Self::Constant, Self::Global, Self::Shared, Self::Banked];

    /// The name that users type and read.
    pub fn name(self) -> &'static str {
        match self {
            Self::Constant => "constant",
            Self::Global => "global",
            Self::Shared => "shared",
            Self::Banked => "banked",
        }
    }

    /// Whether it needs a copy in shared memory.
    pub fn is_staged(self) -> bool {
        matches!(self, Self::Shared | Self::Banked)
    }
}

impl fmt::Display for Placement {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(self.name())
    }
}
