//! Recognises the commonest address of all: a fixed place in a table, plus one index.

use cbank_ptx::Value;

use super::{Field, Ranges};
use crate::load::Load;
use crate::program::{FunctionId, Program};

/// A load from `offset + index` in its table.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Lookup {
    pub offset: i32,
    /// It has no addend.
    pub index: Field,
}

impl Lookup {
    /// The load's origin must be one table.
    pub fn of(program: &Program, function: FunctionId, load: &Load) -> Option<Self> {
        let body = program.body(function);
        let Value::Assigned(id, _) = body.flow.value_before(load.instruction, load.register()?)
        else {
            return None;
        };
        let sum = &body.code.instructions[id];
        let ("add", None, [a, b]) = (sum.opcode.name(), sum.guard, sum.sources()) else {
            return None;
        };
        [(a, b), (b, a)].into_iter().find_map(|(base, index)| {
            // A field that is no more than a register may well be the address, and no index.
            let index = Field::of(body, id, index).filter(|it| it.mask < u32::MAX)?;
            let base = Ranges::constant(program, function, id, base)?;
            let offset = (base.wrapping_add(index.addend as i32)).wrapping_add(load.offset as i32);
            let index = Field { addend: 0, ..index };
            Some(Self { offset, index })
        })
    }
}
