//! Everything that changes in one function.

use std::collections::BTreeSet;
use std::rc::Rc;

use cbank_analysis::{Load, Object};
use cbank_ptx::InstructionId;

use crate::place::guard::region::{Guards, Moves};
use crate::place::staging::layout::Staging;

#[derive(Default)]
pub(crate) struct FunctionMoves<'r> {
    pub loads: Moves<'r>,
    /// The copies that it reads, or makes for its callees.
    pub staging: Option<Rc<Staging>>,
    pub guards: Guards,
    pub widening: Widening,
}

/// The wide loads in one function.
#[derive(Debug, Default)]
pub(crate) struct Widening {
    pub merges: Vec<Merge>,
    /// The tables that they need aligned to the widest load, which were declared with less.
    pub realigned: BTreeSet<Object>,
}

impl Widening {
    pub fn is_empty(&self) -> bool {
        self.merges.is_empty() && self.realigned.is_empty()
    }
}

/// Two or four loads of one width, in one block and in the order of their addresses. Together they fill
/// an aligned piece of their table.
#[derive(Debug)]
pub(crate) struct Merge(pub Vec<Load>);

impl Merge {
    /// The load that runs first, and so fetches for all.
    pub fn leader(&self) -> InstructionId {
        let loads = self.0.iter().map(|load| load.instruction);
        loads.min().expect("a merge has loads")
    }
}
