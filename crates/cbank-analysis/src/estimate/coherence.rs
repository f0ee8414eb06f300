//! Guesses whether neighbouring lanes share an index that nothing proves them to share.

use cbank_ptx::{Operand, Value};
use rustc_hash::FxHashSet;

use crate::load::Load;
use crate::program::Body;

const MOST_VALUES: usize = 64;

/// Whether an index is a float that was rounded to an integer, or was looked up with one. That is
/// usually a coordinate, and most lanes of a warp then fall in the same cell.
pub fn is_quantized(Body { code, flow, .. }: &Body, load: &Load) -> bool {
    let mut values = Vec::from_iter(
        load.register()
            .map(|it| flow.value_before(load.instruction, it)),
    );
    let mut seen = FxHashSet::from_iter(values.iter().copied());
    for next in 0..MOST_VALUES {
        let inputs: Vec<Value> = match values.get(next) {
            None => break,
            Some(&Value::Assigned(at, _)) => {
                let instruction = &code.instructions[at];
                let source_type = instruction.opcode.types().next_back();
                if instruction.opcode.name() == "cvt"
                    && source_type.is_some_and(|it| it.0.starts_with('f'))
                {
                    return true;
                }
                let registers = instruction.sources().iter().flat_map(Operand::registers);
                registers.map(|it| flow.value_before(at, it)).collect()
            }
            // An index that a loop carries has been mixed with much else.
            Some(_) => continue,
        };
        values.extend(inputs.into_iter().filter(|&it| seen.insert(it)));
    }
    false
}
