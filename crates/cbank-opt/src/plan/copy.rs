//! The account of what was done with each stack copy.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::plan::reason::{Harm, Obstacle};

/// Constant data that every thread of a function copies to its own stack.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[non_exhaustive]
pub struct StackCopy {
    /// The kernel or function, as the PTX spells it.
    pub function: String,
    /// The line of its first store in the input, counted from 1.
    pub line: u32,
    /// What is copied.
    pub source: CopySource,
    /// How much of that.
    pub bytes: u64,
    /// Whether its address goes to another function.
    pub is_passed_on: bool,
    /// Whether it is gone, and its readers read the source.
    pub is_removed: bool,
    /// Why.
    pub reason: CopyReason,
}

/// What a stack copy is a copy of.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CopySource {
    /// The kernel's parameter at this position.
    Parameter(u32),
    /// A `__constant__` or read-only variable, as the PTX spells it.
    Variable(String),
    /// An array or struct with an initialiser.
    Literals,
}

/// Why a stack copy was removed or kept. Its `Display` is a short phrase.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CopyReason {
    /// It was removed.
    NeverChanges,
    /// Something writes to it after it is filled.
    Written,
    /// Its address goes where the analysis cannot follow it.
    Escapes,
    /// It is the argument of a function that was not inlined.
    PassedByValue,
    /// Its address is compared, mixed with another or used in some other unusual way.
    Irregular,
    /// ptxas keeps it in registers, so it costs nothing.
    InRegisters,
    /// Something else stands against removing it.
    Refused(Refusal),
}

/// What keeps a stack copy that could otherwise be removed.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Refusal(pub(crate) Objection);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Objection {
    Forced,
    AlreadyRewritten,
    SmallGain,
    SourceMayChange,
    SourceTooSmall,
    Illegal(Obstacle),
    RolledBack(Harm),
}

impl From<Objection> for CopyReason {
    fn from(objection: Objection) -> Self {
        Self::Refused(Refusal(objection))
    }
}

impl fmt::Display for CopyReason {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(match self {
            Self::NeverChanges => "it never changes after it is filled",
            Self::Written => "it may be written after it is filled",
            Self::Escapes => "its address goes where cbank cannot follow it",
            Self::PassedByValue => "it is passed by value to a function that was not inlined",
            Self::Irregular => "its address is compared or mixed with another",
            Self::InRegisters => "ptxas keeps it in registers",
            Self::Refused(Refusal(objection)) => match objection {
                Objection::Forced => "`constant` was forced",
                Objection::AlreadyRewritten => "cbank has already rewritten this module",
                Objection::SmallGain => "it is read so often that the copy pays for itself",
                Objection::SourceMayChange => "its source is in global memory, which may change",
                Objection::SourceTooSmall => "it has more room than its source",
                Objection::Illegal(obstacle) => return obstacle.fmt(formatter),
                Objection::RolledBack(harm) => {
                    return write!(formatter, "its removal was rolled back: {harm}");
                }
            },
        })
    }
}
