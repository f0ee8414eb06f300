//! The account of what was done with each read, and why.

use std::fmt;

use cbank_binary::demangle;

use crate::reason::Harm;
use crate::{Placement, Reason, Runs};

/// What was done with a module.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Plan {
    /// One entry for each kernel and each load of constant data that it can run, in the module's order.
    /// A kernel's reads of its own parameters by name are left out.
    pub reads: Vec<PlannedRead>,
    /// The tables that left the bank.
    pub spilled: Vec<Spilled>,
    /// What else the user should know.
    pub notes: Vec<Note>,
    /// The bytes of shared memory that each kernel's copies take. This is for cbank's own crates.
    #[doc(hidden)]
    pub shared_bytes: std::collections::BTreeMap<String, u64>,
}

/// One load, as one kernel runs it. Names are spelled as in the PTX.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct PlannedRead {
    /// The kernel. For a function that is called from outside or through a pointer, that function.
    pub kernel: String,
    /// The `__constant__` symbol or the parameter. Several are joined by `|`, and `?` is an unknown one.
    pub table: String,
    /// The line of the load in the input, counted from 1.
    pub line: u32,
    /// Whether the address is computed at run time.
    pub indexed: bool,
    /// How many distinct addresses a warp can present.
    pub addresses: Addresses,
    /// The instruction that makes the lanes differ, if they can.
    pub culprit: Option<Culprit>,
    /// How often each thread runs the load.
    pub runs: Runs,
    /// The estimated SM cycles that one warp spent on all those runs before the rewrite.
    pub cycles: f64,
    /// The same estimate for its placement now, without the cost of staging.
    pub cycles_after: f64,
    /// The sweep that the read is a part of, if that is on the cliff or could not be checked.
    pub sweep: Option<Sweep>,
    /// Where it reads outside its table, if it is proved to do so.
    pub overrun: Option<Overrun>,
    /// Where the load reads from now.
    pub placement: Placement,
    /// Why.
    pub reason: Reason,
}

/// Upper bounds on the distinct addresses in one warp's read. They are equal if the block's shape is known.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Addresses {
    /// In a block whose width is a multiple of 32.
    pub likely: u32,
    /// In a block of any shape.
    pub worst: u32,
}

/// A loop that walks much constant data, one address a warp, with little work between reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Sweep {
    /// The bytes that it can walk.
    pub bytes: u64,
    /// Whether ptxas's code shows that it is on the cliff. Without ptxas it is only suspected.
    pub is_confirmed: bool,
}

/// A read that is certain to leave its table.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Overrun {
    /// The offsets from the table's start at which it can read, in bytes.
    pub offsets: std::ops::RangeInclusive<i64>,
    /// The bytes that it reads there.
    pub width: u32,
    /// The table's size.
    pub table_bytes: u64,
}

/// The instruction where an index starts to differ from lane to lane.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Culprit {
    /// Its line in the input, counted from 1.
    pub line: u32,
    /// What it is, in a word or two: `threadIdx.x`, `loaded data`, `a branch`.
    pub cause: String,
}

/// A table that was moved from the bank to global memory.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spilled {
    /// Its name in the PTX.
    pub table: String,
    /// Its size, unless another unit defines it.
    pub bytes: Option<u64>,
}

/// A remark on a plan. Its `Display` is one sentence.
#[derive(Debug, Clone, PartialEq)]
pub struct Note(pub(crate) Remark);

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Remark {
    LimitsUnchecked,
    FastWouldGain { kernel: String, factor: f64 },
    BorrowedCosts { arch: u32, from: u32 },
    SpillHarms { function: String, harm: Harm },
}

impl Note {
    /// Whether it says that [`Place::Fast`](crate::Place::Fast) would gain much more.
    pub fn recommends_fast(&self) -> bool {
        matches!(self.0, Remark::FastWouldGain { .. })
    }

    /// Whether it concerns a promise, and not only speed.
    pub fn is_warning(&self) -> bool {
        matches!(self.0, Remark::LimitsUnchecked | Remark::SpillHarms { .. })
    }
}

impl fmt::Display for Note {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Remark::LimitsUnchecked => formatter.write_str(
                "with no ptxas and no CUDA driver, occupancy was not checked; \
                 every block size still launches, and kernels that need many registers were left alone",
            ),
            Remark::FastWouldGain { kernel, factor } => write!(
                formatter,
                "`fast` would make {} about {factor:.1} times faster than `safe`, \
                 by staging in shared memory",
                demangle(kernel),
            ),
            Remark::BorrowedCosts { arch, from } => write!(
                formatter,
                "the costs for sm_{arch} are estimates, borrowed from sm_{from}; `cbank bench` measures your GPU",
            ),
            Remark::SpillHarms { function, harm } => write!(
                formatter,
                "the spill that was asked for has a cost in {}: {harm}",
                demangle(function),
            ),
        }
    }
}
