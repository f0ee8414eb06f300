//! The pass that takes constant data off the stack.
//!
//! A local array of literals, or a copy of a parameter or of a `__constant__` object, is filled anew by
//! every thread. If it never changes after that, its readers can read one shared source instead.

mod removal;
mod rewrite;

use cbank_analysis::proof::{Fill, Hindrance, Ranges, Slot, Source, Stores, View, slots};
use cbank_analysis::{FunctionId, Object, Program};
use cbank_binary::REWRITE_MARKER;
use cbank_model::Placement;
use cbank_ptx::{Function, Module};

use crate::access::legality::Legality;
use crate::error::Error;
use crate::job::Job;
use crate::options::place::Place;
use crate::plan::copy::{CopyReason, CopySource, Objection, StackCopy};
use crate::plan::{Rollback, Step};
use crate::validate::validator::{Rewrite, Validator};
use removal::{Planner, Removal, is_initialiser};
use rewrite::StackRewrite;

/// A smaller copy takes one store.
const SMALLEST_COPY_BYTES: u64 = 17;

pub(crate) fn run(module: &Module, job: &mut Job) -> Result<Option<String>, Error> {
    let uses_stack = |function: &Function| function.body.is_some() && function.has_stack_data;
    if module.debug || !module.functions.iter().any(uses_stack) {
        return Ok(None);
    }
    let calls = |it: &Function| {
        it.skim(module.source)
            .any(|(opcode, _)| opcode.name() == "call")
    };
    let has_callees = module
        .functions
        .iter()
        .any(|it| !it.is_kernel && it.body.is_some());
    let program = &Program::new(module, |_, it| {
        uses_stack(it) || !it.is_kernel || (has_callees && calls(it))
    })?;
    let legality = &Legality::new(program, job.options);
    let mut planner = Planner::new(legality, job.profile.clone());
    let (mut stores, mut copies, mut removals) = (Stores::new(program), Vec::new(), Vec::new());
    for (function, _) in program
        .bodies()
        .filter(|it| uses_stack(program.function(it.0)))
    {
        let mut ranges = Ranges::new(View::of_memory(program, function));
        for slot in slots(&mut ranges, &mut stores) {
            let Some(mut copy) = describe(program, function, &slot) else {
                continue;
            };
            let removal = match () {
                () if copy.reason != CopyReason::NeverChanges => Err(copy.reason),
                () if module.lookup(REWRITE_MARKER).is_some() => {
                    Err(Objection::AlreadyRewritten.into())
                }
                () if job.options.place == Place::Forced(Placement::Constant) => {
                    Err(Objection::Forced.into())
                }
                () => planner.plan(&mut ranges, &mut stores, slot),
            };
            match removal {
                Ok(removal) => removals.push((copies.len(), removal)),
                Err(reason) => copy.reason = reason,
            }
            copies.push(copy);
        }
    }
    let ptx = remove(program, &mut copies, removals, job)?;
    job.plan.copies = copies;
    Ok(ptx)
}

/// Makes as many of the removals as keep every promise. Each comes with the index of its copy.
fn remove(
    program: &Program,
    copies: &mut [StackCopy],
    mut removals: Vec<(usize, Removal)>,
    job: &mut Job,
) -> Result<Option<String>, Error> {
    let mut give_up =
        |removals: &mut Vec<(usize, Removal)>, reason, is_hit: &dyn Fn(&Removal) -> bool| {
            for (copy, _) in removals.extract_if(.., |it| is_hit(&it.1)) {
                copies[copy].reason = reason;
            }
        };
    if let Some(baseline) = job.baseline.as_mut().filter(|_| !removals.is_empty()) {
        let machines =
            baseline.machines(program.module, removals.iter().map(|it| it.1.function))?;
        let has_frame = |id| {
            machines
                .iter()
                .any(|it| !it.is_jit && it.may_have_frame(program.function(id).name))
        };
        // ptxas does without the copy only while it is made at the kernel's start, and not behind a guard.
        let is_folded = |id| {
            let choice = job.options.choice_for(program.function(id).name);
            choice.is_some_and(|it| !it.folds.is_empty())
        };
        give_up(&mut removals, CopyReason::InRegisters, &|it| {
            !has_frame(it.function) && !is_folded(it.function)
        });
    }
    let mut validator = Validator::new(program, job);
    while !removals.is_empty() {
        let rewrite = StackRewrite::new(program, removals.iter().map(|it| &it.1).collect());
        let (changes, validated) = (
            rewrite.changes(),
            validator.validate(&rewrite, job.baseline.as_mut(), true)?,
        );
        if validated.violations.is_empty() {
            removals
                .iter()
                .for_each(|&(copy, _)| copies[copy].is_removed = true);
            return Ok(Some(validated.ptx));
        }
        for violation in validated.violations {
            let (blamed, before) = (
                validator.changed_within(violation.function, &changes),
                removals.len(),
            );
            let is_hit = |it: &Removal| it.functions().any(|id| blamed.contains(&id));
            give_up(
                &mut removals,
                Objection::RolledBack(violation.harm).into(),
                &is_hit,
            );
            validator.limits.remove(&violation.function);
            job.plan
                .rollbacks
                .extend((removals.len() < before).then(|| Rollback {
                    function: program.function(violation.function).name.to_owned(),
                    step: Step::StackCopies,
                    harm: violation.harm,
                }));
        }
    }
    Ok(None)
}

/// The slot as a copy, if it is one. Its reason is what the analysis alone says.
fn describe(program: &Program, function: FunctionId, slot: &Slot) -> Option<StackCopy> {
    let Fill {
        source,
        bytes,
        first_store,
        is_all_zero,
    } = slot.fill?;
    let room = (slot.bytes.end - slot.bytes.start) as u64;
    let (source, whole) = match source {
        Source::Literals => (CopySource::Literals, room),
        Source::Object(object) => {
            let declaration = program.declaration(object);
            let source = match object {
                Object::Param(_, position) => CopySource::Parameter(position),
                _ if is_initialiser(declaration) => CopySource::Literals,
                _ => CopySource::Variable(declaration.name.to_owned()),
            };
            (source, declaration.size?.min(room))
        }
    };
    // Padding is not copied. Much less than the whole is a few fields, as `printf` takes them, and an
    // array that starts as zeros is working memory.
    let looks_like_copy = bytes >= whole - whole / 4 && !is_all_zero;
    (bytes >= SMALLEST_COPY_BYTES && (slot.contents.is_ok() || looks_like_copy)).then(|| {
        StackCopy {
            function: program.function(function).name.to_owned(),
            line: program.instruction((function, first_store)).line,
            source,
            bytes,
            is_passed_on: !slot.trace.passes.is_empty(),
            is_removed: false,
            reason: match slot.contents {
                Ok(_) => CopyReason::NeverChanges,
                Err(Hindrance::Written) => CopyReason::Written,
                Err(Hindrance::Escapes) => CopyReason::Escapes,
                Err(Hindrance::PassedByValue) => CopyReason::PassedByValue,
                Err(Hindrance::Irregular) => CopyReason::Irregular,
            },
        }
    })
}
