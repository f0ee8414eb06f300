//! What the trace of a process lacks.

use std::collections::BTreeSet;
use std::rc::Rc;

use crate::Blind;

/// How much of a process was seen.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Coverage {
    /// Every launch of a kernel, whatever it reads.
    pub launches: u64,
    /// The kernels that were launched and may read more than is known, each with its module's
    /// number. That is 0 if the module's code could not be read at all.
    pub untraced: BTreeSet<(u32, Rc<str>)>,
    /// What the recorder could not follow.
    pub unseen: BTreeSet<Blind>,
    /// Whether so much work was unordered at once that some was taken as ordered.
    pub was_too_wide: bool,
    /// The driver's calls that may copy or order, and that the recorder does not know.
    pub unknown_calls: BTreeSet<String>,
    /// The CUDA releases of CUPTI and of the driver, if CUPTI's is older. 12040 stands for 12.4.
    pub old_cupti: Option<(u32, u32)>,
    /// A `__device__` variable that the program looked up, and that no PTX tells of.
    pub unjudged: Option<String>,
}
