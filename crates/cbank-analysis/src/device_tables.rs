//! Finds the reads of device tables: the module's `.global` variables, which is what `__device__` and
//! `static const` arrays become.

use cbank_ptx::{Module, Space, Symbol};

use crate::load::{Load, may_be_load, names_in};
use crate::program::{FunctionId, Program};
use crate::proof::{Origins, View};

impl<'m, 'a> Program<'m, 'a> {
    /// The same as [`Self::for_reads`], with the loads whose every path starts at one device table.
    pub fn with_device_tables(module: &'m Module<'a>) -> Result<Self, cbank_ptx::Error> {
        if module.variables.iter().all(|it| it.space != Space::Global) {
            return Self::for_reads(module);
        }
        let is_table = |name: &str| {
            matches!(module.lookup(name), Some(Symbol::Variable(index))
                if module.variables[index as usize].space == Space::Global)
        };
        let mut program = Self::for_instructions(module, |function, opcode, operands| {
            may_be_load(function, opcode, operands)
                || (matches!(opcode.name(), "mov" | "cvta") && names_in(operands).any(is_table))
        })?;
        program.has_device_tables = true;
        for id in 0..program.bodies.len() {
            let found = program.find_body(id).map(|_| program.device_loads(id));
            if let (Some(body), Some(found)) = (&mut program.bodies[id], found) {
                body.loads.extend(found);
                body.loads.sort_by_key(|load| load.instruction);
            }
        }
        Ok(program)
    }

    fn device_loads(&self, function: FunctionId) -> Vec<Load> {
        let view = View::of_banks(self, function);
        let mut origins = Origins::new(view);
        let reads_a_table = |load: &Load| {
            let origin = load
                .register()
                .map(|it| origins.before(load.instruction, it));
            (origin.and_then(|it| it.sole_object())).is_some_and(|it| self.is_device_table(it))
        };
        (view.body.code.instructions.iter().enumerate())
            .filter(|&(at, _)| view.body.flow.block_of(at).is_some())
            .filter_map(|(at, instruction)| Load::of_global_memory(at, instruction))
            .filter(reads_a_table)
            .collect()
    }
}
