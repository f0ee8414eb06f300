//! The families of kernels. A seed names one kernel in each.

use serde::{Deserialize, Serialize};

/// What a kernel is mostly made of.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Family {
    /// Reads of tables in every form, with one shape of launch.
    Tables,
    /// Arithmetic and control that depend on values which can be folded.
    Settings,
    /// Short kernels in which the launch or the data decides whether a move pays.
    Versions,
}

impl Family {
    /// How often each of its kernels is launched.
    pub fn launches(self) -> usize {
        match self {
            Self::Tables => 2,
            Self::Settings | Self::Versions => 10,
        }
    }
}
