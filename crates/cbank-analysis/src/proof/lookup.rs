//! Recognises the commonest address of all: a fixed place in a table, plus one index.

use cbank_ptx::Value;

use super::field::Field;
use super::origin::Origin;
use super::range::Ranges;
use crate::load::Load;

/// A load from `offset + index` in its table.
#[derive(Debug, Clone, Copy)]
pub struct Lookup {
    pub offset: i32,
    /// It has no addend.
    pub index: Field,
}

impl Lookup {
    /// The load's origin must be one table.
    pub fn of(ranges: &mut Ranges, load: &Load) -> Option<Self> {
        let body = ranges.view.body;
        let Value::Assigned(id, _) = body.flow.value_before(load.instruction, load.register()?)
        else {
            return None;
        };
        let sum = &body.code.instructions[id];
        let ("add", None, [a, b]) = (sum.opcode.name(), sum.guard, sum.sources()) else {
            return None;
        };
        [(a, b), (b, a)].into_iter().find_map(|(base, index)| {
            (ranges.origins.of_operand(id, index) == Origin::Number).then_some(())?;
            let index = Field::of(body, id, index)?;
            let base = ranges.constant(id, base)?;
            let offset = (base.wrapping_add(index.addend as i32)).wrapping_add(load.offset as i32);
            let index = Field { addend: 0, ..index };
            Some(Self { offset, index })
        })
    }
}
