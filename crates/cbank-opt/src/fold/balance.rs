//! Keeps a folded body from slowing the original beside it.
//!
//! An SM can move and add in its ALU or in its multiplier, and ptxas shares such work between the two
//! by counting over the whole kernel. A folded body is rich in multiplications. So the original's loops
//! get more work for the ALU, even where that is their bottleneck. ALU code that never runs restores the count.

use std::collections::BTreeMap;

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::LoopId;

use crate::assembler::baseline::Baseline;
use crate::assembler::machine::{Machine, Unit};
use crate::emit::constraints::Constraints;
use crate::fold::rewrite::FoldRewrite;
use crate::fold::versions::FoldedKernel;

/// A counterweight costs the folded body a little, so a smaller loss is left.
const TOLERATED_SLOWDOWN: f64 = 1.1;
/// The ALU takes an instruction every second cycle, and starts to hold up the others a little before it is full.
const CROWDED_SHARE: f64 = 0.42;

/// An innermost loop, or all of a body that has no loop.
type Part = Option<LoopId>;

/// Gives a counterweight to each kernel that needs one and is helped by it.
pub(super) fn rebalance(
    program: &Program,
    kernels: &mut BTreeMap<FunctionId, FoldedKernel>,
    baseline: &mut Baseline,
) {
    let mut weigh = |weights: &BTreeMap<FunctionId, usize>| {
        set_weights(kernels, weights);
        measure(program, kernels, baseline)
    };
    let plain = weigh(&BTreeMap::new());
    let crowded = plain
        .iter()
        .filter_map(|(&id, it)| Some((id, it.most_crowded()?)));
    let crowded = BTreeMap::from_iter(crowded);
    if crowded.is_empty() {
        return;
    }
    // Too much would crowd the multiplier. The share falls about evenly, so one trial tells how much is right.
    let mut weights = BTreeMap::from_iter(crowded.keys().map(|id| (*id, plain[id].added)));
    let tried = weigh(&weights);
    weights.retain(|id, weight| {
        let excess = |it: &BTreeMap<_, Balance>| it.get(id)?.excess(crowded[id]);
        let (from, to) = (excess(&plain).unwrap_or(0.0), excess(&tried).unwrap_or(1.0));
        *weight = (*weight as f64 * (from / (from - to)).min(1.0)) as usize;
        to < from / 2.0
    });
    set_weights(kernels, &weights);
}

fn set_weights(
    kernels: &mut BTreeMap<FunctionId, FoldedKernel>,
    weights: &BTreeMap<FunctionId, usize>,
) {
    for (id, kernel) in kernels {
        kernel.counterweight = weights.get(id).copied().unwrap_or(0);
    }
}

/// The ALU's share of the instructions in each part of a kernel's original body.
struct Balance {
    before: BTreeMap<Part, f64>,
    after: BTreeMap<Part, f64>,
    /// How many instructions the kernel has gained.
    added: usize,
}

impl Balance {
    fn excess(&self, part: Part) -> Option<f64> {
        Some(self.after.get(&part)? - self.before.get(&part)?)
    }

    fn most_crowded(&self) -> Option<Part> {
        let slowdown = |(part, before): (&Part, &f64)| {
            Some((*part, self.after.get(part)? / before.max(CROWDED_SHARE)))
        };
        let slowdowns = self.before.iter().filter_map(slowdown);
        let (part, factor) = slowdowns.max_by(|a, b| a.1.total_cmp(&b.1))?;
        (factor > TOLERATED_SLOWDOWN).then_some(part)
    }
}

fn measure(
    program: &Program,
    kernels: &BTreeMap<FunctionId, FoldedKernel>,
    baseline: &mut Baseline,
) -> BTreeMap<FunctionId, Balance> {
    let ids = Vec::from_iter(kernels.keys().copied());
    let spliced = FoldRewrite { program, kernels }.splice(&Constraints::default(), false);
    // Validation says what is wrong with a rewrite that does not assemble.
    let [before, after] = baseline
        .before_and_after(program.module, &spliced, &ids)
        .unwrap_or_default();
    let balance = |id: FunctionId| {
        let unit = |machines: &[Machine]| {
            let machine = machines.iter().find(|it| !it.is_jit)?;
            machine.units.get(program.function(id).name).cloned()
        };
        let (before, after) = (unit(&before)?, unit(&after)?);
        let balance = Balance {
            added: after.issued.len().saturating_sub(before.issued.len()),
            before: alu_shares(program.body(id), &before),
            after: alu_shares(program.body(id), &after),
        };
        Some((id, balance))
    };
    ids.into_iter().filter_map(balance).collect()
}

fn alu_shares(Body { code, flow, .. }: &Body, unit: &Unit) -> BTreeMap<Part, f64> {
    let mut counts: BTreeMap<Part, [f64; 2]> = BTreeMap::new();
    for &(line, is_for_alu) in &unit.issued {
        let Ok(at) = code.instructions.binary_search_by_key(&line, |it| it.line) else {
            continue;
        };
        let part = flow
            .block_of(at)
            .and_then(|it| flow.loops_around(it).next());
        let [all, for_alu] = counts.entry(part).or_default();
        *all += 1.0;
        *for_alu += f64::from(is_for_alu);
    }
    for outer in flow.loops().iter().map(|it| it.parent) {
        counts.remove(&outer);
    }
    let share = |(part, [all, for_alu]): (_, [f64; 2])| (part, for_alu / all);
    counts.into_iter().map(share).collect()
}
