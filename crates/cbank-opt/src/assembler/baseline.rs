//! The machine code of a pass's input, which its output is compared with.

use cbank_ptx::Module;

use crate::assembler::assembly::Assembler;
use crate::assembler::machine::{Machine, assemble};
use crate::error::{Error, ErrorKind};

/// An assembler, and what it makes of the current text once that has been asked.
pub(crate) struct Baseline<'b> {
    pub assembler: &'b dyn Assembler,
    machines: Option<Vec<Machine>>,
}

impl<'b> Baseline<'b> {
    pub fn new(assembler: &'b dyn Assembler) -> Self {
        let machines = None;
        Self {
            assembler,
            machines,
        }
    }

    /// `module` must be the current text.
    pub fn machines(&mut self, module: &Module) -> Result<&[Machine], Error> {
        let machines = match self.machines.take() {
            Some(machines) => machines,
            None => assemble(
                self.assembler,
                module.source,
                Some,
                ErrorKind::InputRejected,
            )?,
        };
        Ok(self.machines.insert(machines))
    }

    /// Makes a pass's output the current text. It must have the lines of the input.
    pub fn advance(&mut self, machines: Vec<Machine>) {
        self.machines = Some(machines);
    }
}
