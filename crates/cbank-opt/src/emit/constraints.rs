//! What validation adds to a rewrite, so that ptxas treats it as it treats the input.

use cbank_analysis::Program;
use cbank_ptx::Edits;

use crate::emit::pins::{Pins, pin_sums};
use crate::emit::registers::{RegisterLimits, limit_registers};

#[derive(Debug, Default)]
pub(crate) struct Constraints {
    pub limits: RegisterLimits,
    pub pins: Pins,
}

impl Constraints {
    /// It adds no line.
    pub fn apply(&self, program: &Program, edits: &mut Edits) {
        limit_registers(program, &self.limits, edits);
        pin_sums(program, &self.pins, edits);
    }
}
