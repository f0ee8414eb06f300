//! The pass that compiles parameters, launch sizes and `__constant__` values into a kernel.
//!
//! A kernel gets one more body for each of its folds, behind a guard that compares the values' bits. Any
//! other launch runs the original body, so the values only decide speed. It assumes that nothing writes
//! constant memory while a grid reads it. `docs/folding.md` has the whole design.

// What can be folded:
mod calls;
mod loads;
mod slot;
pub(crate) mod sources;
pub(crate) mod uses;

// The steps that make a folded body, and what they work on:
mod align;
mod delicate;
mod divide;
mod draft;
mod hiding;
mod known;
mod literals;
mod opaque;
mod ordering;
mod pairs;
mod promote;
mod propagate;
mod rounding;
mod taint;
mod unroll;

// Their order, and the kernel that results:
mod approximations;
mod balance;
mod guard;
mod indices;
mod legality;
mod rewrite;
mod specialize;
mod versions;

use std::collections::BTreeMap;

use cbank_analysis::proof::BesideRecursion;
use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{Function, Module};

use crate::assembler::machine::Machine;
use crate::error::Error;
use crate::job::Job;
use crate::options::fold::Fold;
use crate::plan::{Plan, Rollback};
use crate::validate::validator::Validator;
use rewrite::FoldRewrite;
use sources::Finder;
use specialize::{Freedom, Specializer};
use unroll::Unrolling;
use versions::{FoldedKernel, choose_versions, give_way, refuse};

pub(crate) fn run(module: &Module, job: &mut Job) -> Result<Option<String>, Error> {
    let options = job.options;
    let folds_of = |it: &Function| match options.choice_for(it.name) {
        Some(choice) if it.is_kernel && it.body.is_some() => &choice.folds[..],
        _ => &[],
    };
    if options.tuning.values().all(|it| it.folds.is_empty()) {
        return Ok(None);
    }
    let folds: Vec<&[Fold]> = module.functions.iter().map(folds_of).collect();
    if folds.iter().all(|it| it.is_empty()) {
        return Ok(None);
    }
    let program = &Program::new(module, |id, it| !it.is_kernel || !folds[id].is_empty())?;
    let (mut finder, recursion) = (Finder::new(program), BesideRecursion::find(program));
    // Values are named by what the input reads, and an earlier pass may have changed how it does.
    let is_wanted = |_, it: &Function| !it.is_kernel || !folds_of(it).is_empty();
    let input = &Program::new(job.input, is_wanted)?;
    let mut input_finder = Finder::new(input);
    let freedom_of = |kernel: &Function| Freedom {
        // Only ptxas can tell whether the registers are enough.
        promotes: job.baseline.is_some(),
        unrolling: match options.choice_for(kernel.name) {
            Some(choice) if choice.unroll => Unrolling::All,
            _ => Unrolling::Counted,
        },
        // The linker gives a kernel the registers of its callees, and nothing would check a new one's.
        copies_callees: !options.is_relocatable(module),
    };
    let mut kernels = BTreeMap::new();
    for (id, folds) in folds.into_iter().enumerate().filter(|it| !it.1.is_empty()) {
        let reads = input_finder.reads_in((program, id));
        let mut versions = choose_versions((program, id), &reads, folds, &mut job.plan);
        if let Some(why) = legality::obstacle(program, id, &recursion) {
            refuse(&mut versions, why, &mut job.plan);
        }
        if !versions.is_empty() {
            kernels.insert(
                id,
                FoldedKernel {
                    versions,
                    freedom: freedom_of(program.function(id)),
                    counterweight: 0,
                },
            );
        }
    }
    let before = match job.baseline.as_mut().filter(|_| !kernels.is_empty()) {
        Some(baseline) => baseline.machines(module, kernels.keys().copied())?,
        None => Vec::new(),
    };
    for (&id, kernel) in kernels.iter_mut().filter(|_| !job.is_preview) {
        if let Some(why) = legality::compiled_unlike(program, [id, id], &before) {
            refuse(&mut kernel.versions, why, &mut job.plan);
        }
    }

    let mut validator = Validator::new(program, job);
    validator.limits_all = !options.only_assembled;
    loop {
        make_bodies(program, &mut kernels, &mut finder, &before, &mut job.plan)?;
        kernels.retain(|_, it| !it.versions.is_empty());
        if kernels.is_empty() {
            return Ok(None);
        }
        if let Some(baseline) = &mut job.baseline {
            balance::rebalance(program, &mut kernels, baseline);
        }
        let rewrite = FoldRewrite {
            program,
            kernels: &kernels,
        };
        let mut validated = validator.validate(&rewrite, job.baseline.as_mut(), false)?;
        if validated.violations.is_empty() {
            let lines = rewrite.line_origins();
            lines.number_as_text(&mut job.plan);
            job.lines = Some(lines);
            return Ok(Some(validated.ptx));
        }
        validated.violations.sort_by_key(|it| it.function);
        validated.violations.dedup_by_key(|it| it.function);
        for violation in validated.violations {
            let (id, harm) = (violation.function, violation.harm);
            let step = give_way(
                kernels.get_mut(&id).expect("only they were compared"),
                harm,
                &mut job.plan,
            );
            validator.limits.remove(&id);
            let function = program.function(id).name.to_owned();
            job.plan.rollbacks.push(Rollback {
                function,
                step,
                harm,
            });
        }
    }
}

fn make_bodies<'p>(
    program: &'p Program<'p, 'p>,
    kernels: &mut BTreeMap<FunctionId, FoldedKernel>,
    finder: &mut Finder<'p, 'p>,
    before: &[Machine],
    plan: &mut Plan,
) -> Result<(), Error> {
    for (&id, kernel) in kernels {
        for version in kernel.versions.iter_mut().filter(|it| it.body.is_none()) {
            let specializer = Specializer {
                program,
                finder,
                kernel: id,
                before,
                freedom: kernel.freedom,
                prefix: format!("__cbank_folded{}", version.entry),
            };
            let body = specializer.body(&version.bindings, &version.pointers)?;
            version.take_body(body, program.module, plan);
        }
        kernel
            .versions
            .retain(|it| plan.folds[it.entry].outcome.is_ok());
    }
    Ok(())
}
