//! What the passes over one module share.

use crate::assembler::baseline::Baseline;
use crate::options::Options;
use crate::plan::Plan;

pub(crate) struct Job<'j> {
    pub options: &'j Options,
    /// The costs for the module's architecture.
    pub profile: cbank_model::Profile,
    /// Absent if there is no assembler.
    pub baseline: Option<Baseline<'j>>,
    pub plan: Plan,
}
