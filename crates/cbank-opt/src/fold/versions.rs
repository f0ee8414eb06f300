//! The folds that each kernel is to get, and what it gives up when they break a promise.

use std::cmp::Reverse;

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::Module;

use crate::fold::known::Binding;
use crate::fold::legality;
use crate::fold::slot::Slot;
use crate::fold::sources::Reads;
use crate::fold::specialize::{FoldedBody, Freedom};
use crate::fold::unroll::Unrolling;
use crate::options::fold::Fold;
use crate::options::fold::source::Source;
use crate::options::fold::value::{Type, Value};
use crate::plan::fold::{FoldEffects, FoldRefusal, PlannedFold, Unfolded};
use crate::plan::note::{Note, Remark};
use crate::plan::reason::Harm;
use crate::plan::{Plan, Step};

/// Each body's guard delays all the later ones.
const MOST_BODIES: usize = 8;

/// One fold that is still in the running.
pub(super) struct Version {
    /// Its entry in the plan's folds, and its position among its kernel's.
    pub entry: usize,
    pub index: usize,
    /// Those that are likeliest to differ in another launch come first.
    pub bindings: Vec<Binding>,
    /// The pointers that it may take to be aligned.
    pub pointers: Vec<Slot>,
    /// All of both, as the plan lists them.
    values: Vec<(Source, Value)>,
    /// Absent until it has been made with the kernel's present freedom.
    pub body: Option<FoldedBody>,
}

impl Version {
    /// Enters in the plan what the body did. A pointer that it does not rely on needs no test.
    pub fn take_body(&mut self, body: FoldedBody, module: &Module, plan: &mut Plan) {
        let tested = Vec::from_iter(body.aligned.iter().map(|it| it.source(module)));
        let is_tested = |it: &&(Source, Value)| it.1 != Value::Aligned || tested.contains(&it.0);
        let values = Vec::from_iter(self.values.iter().filter(is_tested).cloned());
        let planned = &mut plan.folds[self.entry];
        (planned.values, planned.outcome) = match values.is_empty() {
            true => (
                self.values.clone(),
                Err(FoldRefusal(Unfolded::NothingMerges)),
            ),
            false => (values, Ok(body.effects)),
        };
        self.body = Some(body);
    }
}

pub(super) struct FoldedKernel {
    pub versions: Vec<Version>,
    pub freedom: Freedom,
    /// How many instructions it gets that [keep ptxas's balance](super::balance).
    pub counterweight: usize,
}

impl FoldedKernel {
    fn has_released_loops(&self) -> bool {
        let mut bodies = self.versions.iter().flat_map(|it| &it.body);
        bodies.any(|it| it.effects.released_loops > 0)
    }

    /// What it gives up next, if it breaks a promise.
    pub fn next_step_back(&self) -> Step {
        let bodies = || self.versions.iter().flat_map(|it| &it.body);
        let may_unroll = self.freedom.unrolling != Unrolling::None;
        match () {
            () if bodies().any(|it| it.effects.stack_frames > 0) => Step::FoldedStack,
            () if self.has_released_loops() => Step::FoldedUnrolling,
            () if may_unroll && bodies().any(|it| it.effects.loops > 0) => Step::FoldedUnrolling,
            () if bodies().any(|it| it.effects.callees > 0) => Step::FoldedCallees,
            () => Step::FoldedBody,
        }
    }
}

/// Enters a kernel's folds in the plan, and returns those that a launch can reach.
pub(super) fn choose_versions(
    kernel: (&Program, FunctionId),
    reads: &Reads,
    folds: &[Fold],
    plan: &mut Plan,
) -> Vec<Version> {
    let name = kernel.0.function(kernel.1).name;
    let mut versions: Vec<Version> = Vec::new();
    for (index, fold) in folds.iter().enumerate() {
        let (mut bindings, mut pointers, mut values) = (Vec::new(), Vec::new(), Vec::new());
        for (source, &value) in fold {
            match legality::bind(kernel, reads, (source, value)) {
                Ok((binding, ty)) => {
                    match ty {
                        Type::Pointer => pointers.push(binding.slot),
                        _ => bindings.push((binding, ty.value(binding.bits))),
                    }
                    values.push((source.clone(), ty.value(binding.bits)));
                }
                Err(misfit) => {
                    let (kernel, source) = (name.to_owned(), source.clone());
                    plan.notes.push(Note(Remark::ValueLeftOut {
                        kernel,
                        source,
                        value,
                        misfit,
                    }));
                }
            }
        }
        // The largest integers are the problem's sizes. Small ones are settings, which change less often.
        bindings.sort_by_key(|it| match it.1 {
            Value::Integer(number) => Reverse(number.unsigned_abs()),
            _ => Reverse(0),
        });
        let bindings = Vec::from_iter(bindings.into_iter().map(|it| it.0));
        // One that only aligns pointers may yet be dropped.
        let takes_all = |earlier: &Version| {
            !earlier.bindings.is_empty() && earlier.values.iter().all(|it| values.contains(it))
        };
        let outcome = match versions.len() {
            _ if values.is_empty() => Err(Unfolded::NoValues),
            _ if versions.iter().any(takes_all) => Err(Unfolded::Shadowed),
            most @ MOST_BODIES => Err(Unfolded::TooMany { most }),
            _ => Ok(FoldEffects::default()),
        };
        let (entry, body) = (plan.folds.len(), None);
        versions.extend(outcome.is_ok().then_some(Version {
            entry,
            index,
            bindings,
            pointers,
            values: values.clone(),
            body,
        }));
        plan.folds.push(PlannedFold {
            kernel: name.to_owned(),
            index,
            values,
            outcome: outcome.map_err(FoldRefusal),
        });
    }
    versions
}

pub(super) fn refuse(versions: &mut Vec<Version>, why: Unfolded, plan: &mut Plan) {
    for version in versions.drain(..) {
        plan.folds[version.entry].outcome = Err(FoldRefusal(why));
    }
}

/// Takes one step back in a kernel that breaks a promise.
pub(super) fn give_way(kernel: &mut FoldedKernel, harm: Harm, plan: &mut Plan) -> Step {
    let step = kernel.next_step_back();
    match step {
        Step::FoldedStack => kernel.freedom.promotes = false,
        Step::FoldedUnrolling if kernel.has_released_loops() => {
            kernel.freedom.unrolling = Unrolling::Counted
        }
        Step::FoldedUnrolling => kernel.freedom.unrolling = Unrolling::None,
        Step::FoldedCallees => kernel.freedom.copies_callees = false,
        _ => {
            let last = kernel.versions.pop().expect("the kernel has a folded body");
            plan.folds[last.entry].outcome = Err(FoldRefusal(Unfolded::RolledBack(harm)));
            return step;
        }
    }
    kernel.versions.iter_mut().for_each(|it| it.body = None);
    step
}
