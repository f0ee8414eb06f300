//! The fallback: from the best placements down to the input, until every promise holds.
//!
//! A function whose register count leaves its occupancy step first gets a register limit. If a promise is
//! still broken, it gives up its wide loads, then guards that cover several loads, then staging, and then
//! its moves. Each attempt takes at least one such step, so it ends.

use cbank_binary::REWRITE_MARKER;
use cbank_ptx::Spliced;
use rustc_hash::FxHashSet;

use crate::choose::{Choices, Chooser, Retreat, Retreats};
use crate::guard::Guards;
use crate::merge::widen;
use crate::program::FunctionId;
use crate::reason::Why;
use crate::rewrite::{self, RegisterLimits};
use crate::survey::Read;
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

/// What has been given up so far.
#[derive(Default)]
struct Fallback {
    limits: RegisterLimits,
    retreats: Retreats,
    /// The functions that keep their loads as narrow as they were.
    narrow: FxHashSet<FunctionId>,
    /// The functions in which each load has a guard of its own.
    guarded_singly: FxHashSet<FunctionId>,
    /// A table's new alignment can change any kernel's code, so only ptxas can tell that it does no harm.
    may_realign: bool,
}

/// Returns the final choices, and the text if they move anything.
pub(crate) fn settle<'c>(
    chooser: &Chooser<'c, '_>,
    mut baseline: Option<Baseline>,
) -> Result<(Choices<'c>, Option<Spliced>), Error> {
    let program = chooser.program;
    let mut fallback = Fallback {
        may_realign: baseline.is_some(),
        ..Fallback::default()
    };
    if program.module.lookup(REWRITE_MARKER).is_some() {
        let finished = |(id, _)| (id, Retreat::NoMoves(Why::AlreadyRewritten));
        fallback.retreats.extend(program.bodies().map(finished));
    }
    loop {
        let choices = fallback.choose(chooser);
        if choices.moves.is_empty() {
            return Ok((choices, None));
        }
        let splits = choices
            .guards
            .iter()
            .map(|(&id, it)| (id, it.block_splits()));
        let mut verifier = Verifier::new(program, splits.collect());
        let rewritten = |function| {
            let mut suspects = program.possible_callees(function);
            suspects.retain(|&it| choices.moves_in(it));
            suspects
        };
        (fallback.limits).retain(|&function, _| !rewritten(function).is_empty());
        let is_kernel = |id| program.function(id).is_kernel;
        let affected = program.bodies().map(|(id, _)| id);
        let affected = affected
            .filter(|&id| choices.moves_in(id) || (is_kernel(id) && !rewritten(id).is_empty()));
        let Some(baseline) = &mut baseline else {
            let limit = |id| fallback.limits.get(&id).copied().unwrap_or_default();
            let is_linked = chooser.legality.is_relocatable();
            let violations = Vec::from_iter(
                affected.filter_map(|id| verifier.unassembled(id, is_linked, limit(id))),
            );
            if violations.is_empty() {
                let spliced =
                    rewrite::apply(program, &choices, &fallback.limits, &Default::default());
                return Ok((choices, Some(spliced)));
            }
            fallback.give_way(violations, &choices, rewritten);
            continue;
        };

        let realigns = (choices.widenings.values()).any(|it| !it.realigned.is_empty());
        let allowance = |id| match rewritten(id) {
            rewritten if rewritten.is_empty() => realigns.then(Allowance::default),
            rewritten => Some(allowance(chooser, &choices, id, &rewritten)),
        };
        let (assembler, before) = (baseline.assembler, baseline.machines()?);
        for id in affected {
            let limit = fallback.limits.entry(id).or_default();
            limit.most = limit.most.or_else(|| verifier.standing_limit(id, before));
        }
        let pins = verifier.pin(choices.moves.keys().copied(), before);
        let spliced = rewrite::apply(program, &choices, &fallback.limits, &pins);
        let line = |line| spliced.original_line(line);
        let after = verify::assemble(assembler, &spliced.text, line, ErrorKind::RewriteRejected);
        let is_rewritten = |it: &Violation| !rewritten(it.function).is_empty();
        let violations = match after {
            Ok(after) => Ok(verifier.compare(before, &after, allowance)),
            Err(error) => {
                let violation = verifier.outgrown_caller(&error).filter(is_rewritten);
                violation.map(|it| vec![it]).ok_or(error)
            }
        };
        match violations {
            Ok(violations) if violations.is_empty() => return Ok((choices, Some(spliced))),
            Ok(violations) if violations.iter().all(is_rewritten) => {
                fallback.give_way(violations, &choices, rewritten)
            }
            Err(error) if !realigns => return Err(error),
            _ => fallback.may_realign = false,
        }
    }
}

impl Fallback {
    fn choose<'c>(&self, chooser: &Chooser<'c, '_>) -> Choices<'c> {
        let (program, mut choices) = (chooser.program, chooser.choose(&self.retreats));
        for (&id, moves) in &choices.moves {
            let guards = Guards::plan(program, id, moves, !self.guarded_singly.contains(&id));
            if !guards.regions.is_empty() {
                choices.guards.insert(id, guards);
            }
        }
        for &id in choices.moves.keys().filter(|id| !self.narrow.contains(id)) {
            let widening = widen(program, chooser.legality, &choices, id, self.may_realign);
            if !widening.is_empty() {
                choices.widenings.insert(id, widening);
            }
        }
        choices
    }

    /// `blamed` lists the rewritten functions whose code can be in a given one.
    fn give_way(
        &mut self,
        violations: Vec<Violation>,
        choices: &Choices,
        blamed: impl Fn(FunctionId) -> Vec<FunctionId>,
    ) {
        for Violation { function, harm, .. } in apply_remedies(violations, &mut self.limits) {
            self.limits.remove(&function);
            let (blamed, why) = (blamed(function), Why::Withdrawn(harm));
            if blamed.iter().any(|id| choices.widenings.contains_key(id)) {
                self.narrow.extend(blamed);
            } else if blamed
                .iter()
                .filter_map(|id| choices.guards.get(id))
                .any(Guards::are_shared)
            {
                self.guarded_singly.extend(blamed);
            } else if choices.stagings.contains_key(&function) {
                self.retreats.insert(function, Retreat::NoStaging(why));
            } else {
                let stop = |id| (id, Retreat::NoMoves(why));
                self.retreats.extend(blamed.into_iter().map(stop));
            }
        }
    }
}

/// Tightens the register limits that can still be tightened, and returns the violations of the other functions.
pub(crate) fn apply_remedies(
    mut violations: Vec<Violation>,
    limits: &mut RegisterLimits,
) -> Vec<Violation> {
    let tried = limits.clone();
    for violation in &violations {
        if let Some(remedy) = violation.remedy {
            let limit = limits.entry(violation.function).or_default();
            limit.least = limit.least.max(remedy.least);
            limit.most = limit.most.into_iter().chain(remedy.most).min();
        }
    }
    let limit_in = |limits: &RegisterLimits, id| limits.get(&id).copied().unwrap_or_default();
    violations.retain(|it| {
        let limit = limit_in(limits, it.function);
        // Two architectures can ask for counts that no one limit gives.
        let is_impossible = limit
            .least
            .zip(limit.most)
            .is_some_and(|(least, most)| least > most);
        is_impossible || limit == limit_in(&tried, it.function)
    });
    violations
}

/// Where a new spill lands is not known, so each is taken to be in the kernel's busiest block.
fn allowance(
    chooser: &Chooser,
    choices: &Choices,
    function: FunctionId,
    rewritten: &[FunctionId],
) -> Allowance {
    let stages = choices.stagings.contains_key(&function);
    let Some(kernel) = chooser.kernels.iter().find(|kernel| kernel.id == function) else {
        return Allowance::default();
    };
    let before = chooser.kernel_cycles(kernel, |_| Placement::Constant);
    let after = chooser.kernel_cycles(kernel, |read| choices.placement(read));
    let profile = chooser.profile;
    let word_cycles =
        kernel.most_runs * profile.global_uniform_cycles * profile.caution.spill_margin;
    let is_forced = |read: &Read| matches!(read.place, Place::Forced(_));
    let mut spill_bytes = match kernel.reads.iter().any(is_forced) {
        true => u64::MAX,
        false => (4.0 * (before - after) / word_cycles) as u64,
    };
    // Narrow loads may need no spills, so wide ones have to pay for theirs: a byte for each load saved.
    let is_widened = rewritten
        .iter()
        .any(|id| choices.widenings.contains_key(id));
    if is_widened {
        let merges = choices
            .widenings
            .get(&function)
            .map_or(&[][..], |it| &it.merges);
        let saved: FxHashSet<_> = merges
            .iter()
            .flat_map(|it| &it.0[1..])
            .map(|it| (function, it.instruction))
            .collect();
        let reads = kernel
            .reads
            .iter()
            .filter(|read| saved.contains(&read.site()));
        spill_bytes = spill_bytes.min(reads.map(|read| read.runs.estimate).sum::<f64>() as u64);
    }
    Allowance {
        stages,
        spill_bytes,
        spills_only_once: is_widened,
    }
}
