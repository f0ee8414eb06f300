//! Finds an approximation that ptxas evaluated in nvcc's build, though its operand is not a literal.
//!
//! That happens where it unrolls a loop or looks into a call. Its result then has the host's bits, and
//! nothing makes ptxas do the same in a folded body.

use std::collections::BTreeSet;

use cbank_analysis::proof::Constants;
use cbank_analysis::{FunctionId, Program};
use rustc_hash::FxHashSet;

use crate::assembler::machine::Machine;
use crate::fold::known::{DraftInputs, Known};
use crate::fold::taint::{is_literal, may_be_constant};

/// ptxas does not fully unroll a longer loop.
const MOST_ITERATIONS: u32 = 256;

/// The line of the first such approximation in a function, as one kernel runs it. With no machine code, it
/// is the first that could be one.
pub(super) fn evaluated_by_ptxas(
    program: &Program,
    [kernel, function]: [FunctionId; 2],
    before: &[Machine],
) -> Option<u32> {
    let body = program.body(function);
    let (is_literal, may_be_constant) = (
        is_literal(body),
        may_be_constant(body, function == kernel, &BTreeSet::new()),
    );
    let instructions = body.code.instructions.iter().enumerate();
    let suspects = Vec::from_iter(instructions.filter_map(|(at, instruction)| {
        let register = instruction.operands.last()?.register()?;
        let is_suspect = instruction.opcode.is_approximation()
            && may_be_constant[register.index()]
            && !is_literal[register.index()];
        let work = is_suspect.then(|| {
            (
                instruction.opcode.name(),
                body.flow.value_before(at, register),
            )
        });
        Some((instruction.line, body.flow.block_of(at)?, work?))
    }));
    if suspects.is_empty() {
        return None;
    }

    let (known, modules) = (&Known::default(), [program.module; 2]);
    let inputs = DraftInputs { known, modules };
    let constants = Constants::new(body, &inputs);
    let trip_counts = Vec::from_iter(
        (0..body.flow.loops().len()).map(|it| constants.exact_trip_count(it, MOST_ITERATIONS)),
    );
    let is_left_to_hardware = |line: u32, block| {
        let count = body
            .flow
            .loops_around(block)
            .next()
            .and_then(|it| trip_counts[it])
            .unwrap_or(1);
        let has_every_copy = |machine: &Machine| {
            let unit = machine.units.get(program.function(kernel).name);
            let copies = unit.and_then(|it| it.approximations.get(&line));
            copies
                .is_some_and(|&copies| copies.is_multiple_of(count) || count.is_multiple_of(copies))
        };
        !before.is_empty() && before.iter().all(has_every_copy)
    };
    // Several divisions by one number share its reciprocal.
    let done = suspects.iter().filter(|it| is_left_to_hardware(it.0, it.1));
    let done = FxHashSet::from_iter(done.map(|it| it.2));
    suspects
        .iter()
        .find(|it| !done.contains(&it.2))
        .map(|it| it.0)
}
