//! Why a read is where it is, and the words for that.

use std::fmt;

use cbank_model::Placement;
use serde::{Deserialize, Serialize};

/// Why a read got its placement. Its `Display` is a short phrase.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Reason(pub(crate) Why);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Why {
    Fixed,
    Uniform,
    UniformInLikelyBlock,
    SweepUnchecked,
    SmallGain,
    Negligible,
    AlreadyGlobal,
    /// The cycles of one warp's read, from the constant cache and from the new placement.
    Serialized {
        before: f64,
        after: f64,
    },
    BlockMayBeNarrow,
    Sweep {
        bytes: u64,
    },
    Staged {
        bytes: u64,
        runs: f64,
    },
    Forced,
    Tuned,
    Spilled,
    AlreadyRewritten,
    Illegal(Placement, Obstacle),
    RolledBack(Harm),
}

/// Why a placement is not legal for a read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Obstacle {
    DebugBuild,
    OldTarget,
    UnusualAddress,
    ConstPointerParameter,
    Recursion,
    UncertainOrigin,
    UnknownCaller,
    OtherCaller,
    Managed,
    Written,
    UntracedStore { line: u32 },
    Synchronizes { line: u32 },
    CannotVersion,
    DynamicShared,
    Cooperative,
    LinkerPlacesShared,
    UnknownCallee,
    OverlapsEarlierGrid,
    UndefinedSize,
    Unbounded,
    NotUnderstood { line: u32 },
    Misaligned,
    NoRoom,
}

/// What a rewrite would have done to a function.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Harm {
    Registers {
        before: u32,
        after: u32,
        /// Not known where ptxas itself refuses the count.
        arch: Option<u32>,
    },
    Spills {
        bytes: u64,
    },
    Stack {
        bytes: u64,
    },
    SharedMemory,
    BankLayout,
    /// With no assembler, the reason why the registers cannot be limited.
    RegistersUnchecked(Unchecked),
    NoLongerBuilds {
        arch: u32,
    },
    Rounding {
        line: u32,
    },
    RoundingUnchecked {
        line: u32,
    },
    Merging {
        line: u32,
    },
    Miscompiles {
        fault: Fault,
        line: u32,
    },
}

/// A mistake of ptxas's that a rewrite could bring or take away.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Fault {
    UpperHalf,
    Packing,
    HighProduct,
}

/// Why a function is not rewritten without an assembler.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Unchecked {
    Exported,
    NoLimit,
    GridBarrier,
    GridSums,
    ManyRegisters,
}

impl Reason {
    /// Whether a plan file chose the placement.
    pub fn is_tuned(self) -> bool {
        self.0 == Why::Tuned
    }

    /// Whether recursion forbids any move.
    pub fn is_recursion(self) -> bool {
        matches!(self.0, Why::Illegal(_, Obstacle::Recursion))
    }

    /// Whether validation rolled a move back.
    pub fn is_rolled_back(self) -> bool {
        matches!(self.0, Why::RolledBack(_))
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let mut say = |text| formatter.write_str(text);
        match self.0 {
            Why::Fixed => say("a fixed offset is the fastest read there is"),
            Why::Uniform => say("one address serves the whole warp"),
            Why::UniformInLikelyBlock => say("one address, if blockDim.x is a multiple of 32"),
            Why::SweepUnchecked => say("it may be on the sweep cliff, which only ptxas can tell"),
            Why::SmallGain => say("a move would gain too little"),
            Why::Negligible => say("it takes next to none of the kernel's time"),
            Why::BlockMayBeNarrow => say("a block narrower than 32 would serialize it"),
            Why::AlreadyGlobal => say("its table is in global memory already"),
            Why::Forced => say("forced"),
            Why::Tuned => say("the plan file says so"),
            Why::Spilled => say("its table was spilled from the bank"),
            Why::AlreadyRewritten => say("cbank has already rewritten this module"),
            Why::Serialized { before, after } => {
                write!(
                    formatter,
                    "about {before:.0} cycles a warp become {after:.0}"
                )
            }
            Why::Sweep { bytes } => write!(formatter, "a sweep of {bytes} B is on the cliff"),
            Why::Staged { bytes, runs } => {
                write!(
                    formatter,
                    "about {runs:.0} reads a thread repay a copy of {bytes} B"
                )
            }
            Why::Illegal(placement, obstacle) => write!(formatter, "not {placement}: {obstacle}"),
            Why::RolledBack(harm) => {
                write!(formatter, "a faster placement was rolled back: {harm}")
            }
        }
    }
}

impl fmt::Display for Obstacle {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NotUnderstood { line } => {
                return write!(formatter, "cbank does not understand PTX line {line}");
            }
            Self::Unbounded => {
                "the index has no proved bound, and the table no known size to test it against"
            }
            Self::DebugBuild => "this is a debug build",
            Self::OldTarget => "the PTX version, target or address size lacks the conversion",
            Self::UnusualAddress => "the address has an unusual form",
            Self::ConstPointerParameter => "a kernel has a `.ptr .const` parameter",
            Self::Recursion => "a kernel that runs it recurses, where a move can change results",
            Self::UncertainOrigin => "not every path to the address starts at one table",
            Self::UnknownCaller => {
                "the read is in a function that was not inlined, whose callers are not all known"
            }
            Self::OtherCaller => "another kernel that calls the function makes no copy",
            Self::Managed => "the host can write a managed table at any time",
            Self::Written => "the kernel may write the table, or reads it as volatile",
            Self::UntracedStore { line } => {
                return write!(
                    formatter,
                    "PTX line {line} may write anywhere, so also to the table"
                );
            }
            Self::Synchronizes { line } => {
                return write!(
                    formatter,
                    "PTX line {line} may wait for a write from outside the grid"
                );
            }
            Self::CannotVersion => {
                "the function's declarations do not allow a second version of its code"
            }
            Self::DynamicShared => "the kernel can have dynamic shared memory",
            Self::Cooperative => "a cooperative launch may need every block that fits now",
            Self::LinkerPlacesShared => {
                "the linker decides how much shared memory the kernel holds"
            }
            Self::UnknownCallee => "the kernel calls code that this module does not fix",
            Self::OverlapsEarlierGrid => "the kernel may start before an earlier one ends",
            Self::UndefinedSize => "this module does not define the table's size",
            Self::Misaligned => "the read is wider than the table's alignment",
            Self::NoRoom => "the copy does not fit in the shared memory that is left",
        })
    }
}

impl fmt::Display for Harm {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Registers {
                before,
                after,
                arch,
            } => {
                write!(formatter, "{before} registers become {after}")?;
                arch.map_or(Ok(()), |arch| write!(formatter, " on sm_{arch}"))
            }
            Self::Spills { bytes } => write!(formatter, "{bytes} B more of register spills"),
            Self::Stack { bytes } => write!(formatter, "{bytes} B more of stack"),
            Self::NoLongerBuilds { arch } => {
                write!(formatter, "it no longer assembles for sm_{arch}")
            }
            Self::BankLayout => formatter.write_str("a table would move within the bank"),
            Self::RegistersUnchecked(why) => {
                let why = match why {
                    Unchecked::Exported => "other units may call it",
                    Unchecked::NoLimit => "it cannot take a register limit",
                    Unchecked::GridBarrier => "its whole grid may have to be resident",
                    Unchecked::GridSums => {
                        "its sums depend on the grid's size, which may follow from its occupancy"
                    }
                    Unchecked::ManyRegisters => "it may need more than 64 registers",
                };
                write!(
                    formatter,
                    "{why}, and there is no ptxas to count its registers"
                )
            }
            Self::SharedMemory => formatter.write_str("more shared memory"),
            Self::Rounding { line } => {
                write!(
                    formatter,
                    "ptxas rounds the sum on PTX line {line} differently"
                )
            }
            Self::Merging { line } => write!(
                formatter,
                "ptxas might merge PTX line {line} with an earlier instruction in only one build"
            ),
            Self::Miscompiles { fault, line } => {
                let mistake = match fault {
                    Fault::UpperHalf => "take the wrong upper half of a widened value",
                    Fault::Packing => "overwrite an operand of the 16-bit operation",
                    Fault::HighProduct => "confuse two sums of the high product",
                };
                write!(formatter, "ptxas might {mistake} on PTX line {line}")
            }
            Self::RoundingUnchecked { line } => {
                write!(
                    formatter,
                    "ptxas might round the sum on PTX line {line} differently"
                )
            }
        }
    }
}
