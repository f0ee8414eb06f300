//! What a program does to a variable, besides the uploads and the reads that are in order.

use std::rc::Rc;

use crate::{FailedCall, Submitter};

/// Each `symbol` is a place in [`Timeline::symbols`](crate::Timeline::symbols), and each `kernel` a short name.
#[derive(Debug, Clone)]
#[allow(missing_docs, reason = "each variant's comment covers its fields")]
pub enum Incident {
    /// An upload returned an error. `named` is the variable at the address that it was given, and `behind`
    /// the one that the word there points to. Either may be a variable of the host alone.
    Failed {
        call: FailedCall,
        named: Option<Rc<str>>,
        behind: Option<Rc<str>>,
    },
    /// A write of `size` bytes from `offset` ran past the symbol's end.
    Overrun {
        symbol: usize,
        submitter: Submitter,
        offset: u64,
        size: u64,
        neighbours: Vec<usize>,
    },
    /// A kernel got the address of the symbol's placeholder in this parameter, where it may be a
    /// member that nothing uses.
    PlaceholderGiven {
        symbol: usize,
        submitter: Submitter,
        kernel: Rc<str>,
        parameter: u32,
        may_be_unused: bool,
    },
    /// A kernel got the address of a constant in this parameter, and stores through it.
    KernelWrite {
        symbol: usize,
        submitter: Submitter,
        kernel: Rc<str>,
        parameter: u32,
        reads_it: bool,
    },
    /// An upload may read other bytes than its source held when the program asked for it.
    StaleSource {
        symbol: usize,
        submitter: Submitter,
        staleness: Staleness,
    },
}

/// What became of an upload's source.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Staleness {
    /// The host changed a pinned buffer before it had waited for the copy.
    Refilled,
    /// The same, after a call that may have waited for it.
    RefilledAfterPossibleWait,
    /// It changed between a graph's capture and its launch.
    ChangedSinceCapture,
    /// A graph captured several uploads from it, and it held other bytes each time.
    SharedInCapture,
    /// It is no longer mapped when its graph is launched.
    Gone,
}
