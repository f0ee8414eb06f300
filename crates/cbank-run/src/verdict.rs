//! What became of a module.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};

use crate::wire::{Receive, Transmit};

/// All that the user is told of one module.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Report {
    /// The kernels that changed or would have, by their short names.
    pub kernels: BTreeSet<String>,
    /// What changed in each of its parts.
    pub changes: Vec<String>,
    /// The whole plan.
    pub table: String,
    pub warnings: BTreeSet<String>,
    /// Why the original is loaded, unless that is because there is nothing to change.
    pub obstacle: Option<Obstacle>,
}

#[derive(Default)]
pub struct Verdict {
    pub report: Report,
    /// The image to load. It is empty if that is the original.
    pub replacement: Vec<u8>,
}

impl Verdict {
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        output.put_json(&self.report)?;
        output.put(&self.replacement)
    }

    pub fn read(mut input: impl Read) -> io::Result<Self> {
        Ok(Self {
            report: input.json()?,
            replacement: input.counted()?,
        })
    }
}

impl From<Obstacle> for Verdict {
    fn from(obstacle: Obstacle) -> Self {
        let mut verdict = Self::default();
        verdict.report.obstacle = Some(obstacle);
        verdict
    }
}

/// Why a module is not rewritten, with the remedy.
#[derive(
    Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, thiserror::Error,
)]
pub enum Obstacle {
    #[error("NVIDIA's libraries are never modified")]
    Nvidia,
    #[error("there is no PTX for this GPU. A build with `cbank nvcc` needs none")]
    NoPtx,
    #[error(
        "it is machine code with no PTX. If Numba or another framework cached it in a run without cbank, clear that cache"
    )]
    NoSource,
    #[error("it is linked in a way that cbank cannot repeat, as with -dlto")]
    Linked,
    #[error(
        "its PTX does not assemble to its machine code with the flags on record. `cbank nvcc` needs no such proof"
    )]
    NotTheSource,
    #[error("it needs ptxas {0}. Run `pip install --no-deps '{package}'`, or name one in CBANK_PTXAS", package = pip_package("nvidia-cuda-nvcc", .0))]
    NoAssembler(String),
    #[error("it needs nvJitLink {0}. Run `pip install --no-deps '{package}'`", package = pip_package("nvidia-nvjitlink", .0))]
    NoLinker(String),
    #[error("it is loaded with CUjit_option {0}, whose effect on the code cannot be checked")]
    JitOption(u32),
    #[error("rewriting it took more than {0} s. CBANK_TIMEOUT sets that limit")]
    Timeout(u64),
    #[error("the driver refused the rewrite, with error {0}")]
    Refused(u64),
    #[error("{0}")]
    Failure(String),
}

impl Obstacle {
    /// Any other error is a failure.
    pub fn of(error: anyhow::Error) -> Self {
        (error.downcast()).unwrap_or_else(|other| Self::Failure(format!("{other:#}")))
    }

    /// Whether it will be the same next time, and so may be cached.
    pub fn is_lasting(&self) -> bool {
        !matches!(
            self,
            Self::NoSource | Self::Timeout(_) | Self::Refused(_) | Self::Failure(_)
        )
    }

    /// Whether cbank could not even tell if the module has something to gain.
    pub fn is_out_of_reach(&self) -> bool {
        matches!(
            self,
            Self::Nvidia | Self::NoPtx | Self::NoSource | Self::Linked | Self::JitOption(_)
        )
    }
}

fn pip_package(name: &str, version: &str) -> String {
    let parts = Vec::from_iter(version.split('.'));
    let suffix = match parts[0] {
        major @ ("11" | "12") => format!("-cu{major}"),
        _ => String::new(),
    };
    let any_patch = if parts.len() < 3 { ".*" } else { "" };
    format!("{name}{suffix}=={version}{any_patch}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_package_is_named_as_each_release_names_it() {
        assert_eq!(
            super::pip_package("nvidia-cuda-nvcc", "13.0.88"),
            "nvidia-cuda-nvcc==13.0.88"
        );
        assert_eq!(
            super::pip_package("nvidia-cuda-nvcc", "12.4"),
            "nvidia-cuda-nvcc-cu12==12.4.*"
        );
    }
}
