//! What the placements share while they rewrite one function.

use cbank_analysis::proof::View;
use cbank_ptx::Edits;

use crate::emit::lines::Lines;
use crate::place::indices::Indices;
use crate::place::loads::Loads;

pub(crate) struct Rewriter<'r, 'p, 'a> {
    pub view: View<'p, 'a>,
    pub loads: Loads<'r, 'a>,
    pub indices: Indices<'p, 'a>,
    /// The code that the function has to start with.
    pub prologue: Lines,
    pub edits: &'r mut Edits,
}
