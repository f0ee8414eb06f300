//! The account of what was folded into each kernel.

use std::fmt;

use cbank_binary::short_name;
use serde::{Deserialize, Serialize};

use crate::options::fold::source::Source;
use crate::options::fold::value::{Type, Value};
use crate::plan::reason::{Harm, Obstacle};

/// What became of one [`Fold`](crate::tuning::Fold) of one kernel. Its `Display` is one sentence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct PlannedFold {
    /// The kernel, as the PTX spells it.
    pub kernel: String,
    /// Its position among the kernel's folds.
    pub index: usize,
    /// The values that fit the kernel. Each of the others has a warning among the plan's notes.
    /// A pointer whose alignment lets nothing merge is not listed, and not tested.
    pub values: Vec<(Source, Value)>,
    /// What the values did to the body, or why the kernel has no such body.
    pub outcome: Result<FoldEffects, FoldRefusal>,
}

/// What folding did to one body and to its copies of callees.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FoldEffects {
    /// Integer divisions and remainders that became multiplications or shifts.
    pub divisions: u32,
    /// Branches that always go one way.
    pub branches: u32,
    /// Loops whose trip count became known.
    pub loops: u32,
    /// Loops that were kept rolled, and that [may now unroll](crate::tuning::KernelChoice::unroll).
    pub released_loops: u32,
    /// Functions whose local arrays are all in registers now.
    pub stack_frames: u32,
    /// Loads and stores that [aligned](Value::Aligned) pointers let ptxas merge with their neighbours.
    pub aligned_accesses: u32,
    /// Callees that got a copy for the values.
    pub callees: u32,
}

/// Why a kernel got no body for a fold. Its `Display` is a short phrase.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct FoldRefusal(pub(crate) Unfolded);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Unfolded {
    NoValues,
    NothingMerges,
    Shadowed,
    TooMany { most: usize },
    AlreadyRewritten,
    Recursion,
    Approximation { line: u32 },
    Illegal(Obstacle),
    RolledBack(Harm),
}

/// Why a value was left out of a fold.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Misfit {
    NotRead,
    Pointer,
    Impossible,
    OtherType(Type),
}

impl fmt::Display for PlannedFold {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let values = (self.values.iter()).map(|(source, value)| format!("{source} = {value}"));
        let values = match Vec::from_iter(values).join(", ") {
            none if none.is_empty() => "anything".to_owned(),
            values => values,
        };
        let kernel = short_name(&self.kernel);
        match self.outcome {
            Ok(effects) => write!(formatter, "folded {values} into {kernel}: {effects}"),
            Err(refusal) => write!(formatter, "did not fold {values} into {kernel}: {refusal}"),
        }
    }
}

impl fmt::Display for FoldEffects {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let counts = [
            (self.divisions, ["division", "divisions"], "reduced"),
            (self.branches, ["branch", "branches"], "removed"),
            (self.loops, ["loop", "loops"], "counted"),
            (
                self.released_loops,
                ["rolled loop", "rolled loops"],
                "free to unroll",
            ),
            (
                self.stack_frames,
                ["stack frame", "stack frames"],
                "kept in registers",
            ),
            (
                self.aligned_accesses,
                ["access", "accesses"],
                "free to merge",
            ),
            (self.callees, ["callee", "callees"], "copied"),
        ];
        let phrases = (counts.iter().filter(|it| it.0 > 0)).map(|(count, nouns, verb)| {
            format!("{count} {} {verb}", nouns[usize::from(*count > 1)])
        });
        match Vec::from_iter(phrases).join(", ") {
            none if none.is_empty() => formatter.write_str("only arithmetic is simpler"),
            phrases => formatter.write_str(&phrases),
        }
    }
}

impl fmt::Display for FoldRefusal {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self.0 {
            Unfolded::NoValues => formatter.write_str("no value fits the kernel"),
            Unfolded::NothingMerges => {
                formatter.write_str("alignment lets no loads or stores merge")
            }
            Unfolded::Shadowed => formatter.write_str("an earlier fold takes all its launches"),
            Unfolded::TooMany { most } => {
                write!(formatter, "a kernel gets at most {most} folded bodies")
            }
            Unfolded::AlreadyRewritten => {
                formatter.write_str("cbank has already rewritten this module")
            }
            Unfolded::Approximation { line } => write!(
                formatter,
                "ptxas may evaluate the approximation on PTX line {line} in only one of the two bodies"
            ),
            Unfolded::Recursion => formatter
                .write_str("the kernel recurses, where a change of timing can change results"),
            Unfolded::Illegal(obstacle) => obstacle.fmt(formatter),
            Unfolded::RolledBack(harm) => write!(formatter, "it was rolled back: {harm}"),
        }
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NotRead => formatter.write_str("the kernel reads no such value"),
            Self::Pointer => formatter.write_str("it is a pointer, which can only be `aligned`"),
            Self::Impossible => formatter.write_str("no launch has that size"),
            Self::OtherType(own) => write!(formatter, "it does not fit the kernel's {own}"),
        }
    }
}
