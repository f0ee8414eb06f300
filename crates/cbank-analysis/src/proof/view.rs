//! Which addresses an analysis of one function follows.

use cbank_ptx::{Instruction, Space, Symbol};

use crate::program::{Body, FunctionId, Object, Program};

/// One function, and what counts as an address in it. All other values are numbers.
#[derive(Clone, Copy)]
pub struct View<'p, 'a> {
    pub program: &'p Program<'p, 'a>,
    pub function: FunctionId,
    pub body: &'p Body<'a>,
    /// Whether an address ends where `cvta` takes it out of its constant bank.
    pub is_bank_only: bool,
}

impl<'p, 'a> View<'p, 'a> {
    /// Follows the addresses in a constant bank's own space, which is what a moved read depends on.
    pub fn of_banks(program: &'p Program<'p, 'a>, function: FunctionId) -> Self {
        Self {
            is_bank_only: true,
            ..Self::of_memory(program, function)
        }
    }

    /// Follows pointers to any variable, through conversions between spaces.
    pub fn of_memory(program: &'p Program<'p, 'a>, function: FunctionId) -> Self {
        Self {
            program,
            function,
            body: program.body(function),
            is_bank_only: false,
        }
    }

    /// Whether it converts between a global and a generic address, where device tables are followed.
    /// The two are the same number, so that is a copy.
    pub fn converts_global(&self, instruction: &Instruction) -> bool {
        let opcode = instruction.opcode;
        self.program.has_device_tables
            && opcode.name() == "cvta"
            && instruction.is_known()
            && opcode.space() == Some(Space::Global)
            && opcode.has("u64")
    }

    /// The object that a symbol names, if its address is followed.
    pub fn object(&self, symbol: Symbol) -> Option<Object> {
        match self.is_bank_only {
            true => self.program.table(self.function, symbol),
            false => Object::named(self.function, symbol),
        }
    }
}
