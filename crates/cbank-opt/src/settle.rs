//! The fallback: from the best placements down to the input, until every promise holds.
//!
//! A kernel that needs too many registers first gets a cap. If a promise is still broken, the functions
//! in it give up staging, and then their moves. Each round takes at least one such step, so it ends.

use cbank_binary::REWRITE_MARKER;
use cbank_ptx::Spliced;

use crate::choose::{Choices, Chooser, Retreat, Retreats};
use crate::program::{FunctionId, Program};
use crate::reason::Why;
use crate::rewrite::{self, Caps};
use crate::verify::{self, Allowance, Machine, Verifier, Violation};
use crate::{Assembler, Error, ErrorKind, Place, Placement};

/// The assembler, and what it made of the input once that was asked.
pub(crate) struct Baseline<'b> {
    assembler: &'b dyn Assembler,
    ptx: &'b str,
    machines: Option<Vec<Machine>>,
}

impl<'b> Baseline<'b> {
    pub fn new(assembler: &'b dyn Assembler, ptx: &'b str) -> Self {
        let machines = None;
        Self {
            assembler,
            ptx,
            machines,
        }
    }

    pub fn machines(&mut self) -> Result<&[Machine], Error> {
        let machines = match self.machines.take() {
            Some(machines) => machines,
            None => verify::assemble(self.assembler, self.ptx, Some, ErrorKind::InputRejected)?,
        };
        Ok(self.machines.insert(machines))
    }
}

/// Returns the final choices, and the text if they move anything.
pub(crate) fn settle(
    program: &Program,
    chooser: &Chooser,
    place: Place,
    mut baseline: Option<Baseline>,
) -> Result<(Choices, Option<Spliced>), Error> {
    let verifier = Verifier::new(program);
    let mut retreats = Retreats::default();
    let mut caps = Caps::new();
    if program.module.lookup(REWRITE_MARKER).is_some() {
        let finished = |(id, _)| (id, Retreat::NoMoves(Why::AlreadyRewritten));
        retreats.extend(program.bodies().map(finished));
    }
    loop {
        let choices = chooser.choose(place, &retreats);
        if !choices.moves_anything() {
            return Ok((choices, None));
        }
        let rewritten = |function| {
            let mut suspects = program.possible_callees(function);
            suspects.retain(|&it| choices.moves_in(it));
            suspects
        };
        caps.retain(|&kernel, _| !rewritten(kernel).is_empty());
        let mut spliced = None;
        let violations = match &mut baseline {
            None => {
                let moving = program.bodies().filter(|&(id, _)| choices.moves_in(id));
                moving
                    .filter_map(|(id, _)| verifier.unassembled(id))
                    .collect()
            }
            Some(baseline) => {
                let (assembler, before) = (baseline.assembler, baseline.machines()?);
                let spliced = spliced.insert(rewrite::apply(program, &choices, &caps));
                let line = |line| spliced.original_line(line);
                let allowance = |id| {
                    (!rewritten(id).is_empty()).then(|| allowance(chooser, &choices, place, id))
                };
                match verify::assemble(assembler, &spliced.text, line, ErrorKind::RewriteRejected) {
                    Ok(after) => verifier.compare(before, &after, allowance),
                    Err(error) => {
                        let violation = verifier.outgrown_caller(&error);
                        vec![
                            violation
                                .filter(|it| !rewritten(it.function).is_empty())
                                .ok_or(error)?,
                        ]
                    }
                }
            }
        };
        if violations.is_empty() {
            let spliced = spliced.unwrap_or_else(|| rewrite::apply(program, &choices, &caps));
            return Ok((choices, Some(spliced)));
        }
        for Violation { function, harm, .. } in mend_with_caps(violations, &mut caps) {
            caps.remove(&function);
            let why = Why::Withdrawn(harm);
            if choices.stagings.contains_key(&function) {
                retreats.insert(function, Retreat::NoStaging(why));
            } else {
                let blamed = if baseline.is_some() {
                    rewritten(function)
                } else {
                    vec![function]
                };
                retreats.extend(blamed.into_iter().map(|id| (id, Retreat::NoMoves(why))));
            }
        }
    }
}

/// Lowers the caps that can still be lowered, and returns the violations of the other functions.
pub(crate) fn mend_with_caps(mut violations: Vec<Violation>, caps: &mut Caps) -> Vec<Violation> {
    let tried = caps.clone();
    for violation in &violations {
        if let Some(cap) = violation.cap {
            let lowest = caps.entry(violation.function).or_insert(cap);
            *lowest = cap.min(*lowest);
        }
    }
    violations.retain(|it| caps.get(&it.function) == tried.get(&it.function));
    violations
}

/// Where a new spill lands is not known, so each is taken to be in the kernel's busiest block.
fn allowance(
    chooser: &Chooser,
    choices: &Choices,
    place: Place,
    function: FunctionId,
) -> Allowance {
    let stages = choices.stagings.contains_key(&function);
    let Some(kernel) = chooser.kernels.iter().find(|kernel| kernel.id == function) else {
        return Allowance::default();
    };
    let before = chooser.kernel_cycles(kernel, |_| Placement::Constant);
    let after = chooser.kernel_cycles(kernel, |read| choices.loads[&read.site()].0);
    let profile = chooser.profile;
    let word_cycles =
        kernel.most_runs * profile.global_uniform_cycles * profile.caution.spill_margin;
    let spill_bytes = match place {
        Place::Forced(_) => u64::MAX,
        _ => (4.0 * (before - after) / word_cycles) as u64,
    };
    Allowance {
        stages,
        spill_bytes,
    }
}
