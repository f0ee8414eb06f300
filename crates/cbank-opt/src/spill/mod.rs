//! The pass that spills tables: it moves those that do not fit in the bank, or that the user named,
//! to global memory.

mod choose;
mod gather;
mod rewrite;
mod strays;
mod uses;

use cbank_analysis::Program;
use cbank_binary::{REWRITE_MARKER, demangle};
use cbank_model::Placement;
use cbank_ptx::Module;

use crate::access::collect::collect_accesses;
use crate::emit::constraints::Constraints;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::plan::note::{Note, Remark};
use crate::plan::reason::{Harm, Why};
use crate::plan::{Decision, Spilled};
use crate::spill::choose::{choose_spill, needs_spill, overflows, unknown_names};
use crate::spill::rewrite::SpillRewrite;
use crate::spill::strays::Strays;
use crate::spill::uses::AddressUses;
use crate::validate::validator::{Rewrite, Validator};
use crate::validate::violation::Violation;

pub(crate) fn run(module: &Module, job: &mut Job) -> Result<Option<String>, Error> {
    for name in unknown_names(module, job.options).into_iter().cloned() {
        job.plan.notes.push(Note(Remark::SpillUnknown { name }));
    }
    if !needs_spill(module, job.options) {
        return Ok(None);
    }
    let is_linked = job.options.is_relocatable(module);
    // A module that overflows has no build of its own, and so no launches or results to keep.
    let has_own_build = !overflows(module, job.options);
    // The guards of moved reads count on the tables staying where they are.
    if has_own_build && !is_linked && module.lookup(REWRITE_MARKER).is_some() {
        job.plan.notes.push(Note(Remark::SpillTooLate));
        return Ok(None);
    }
    let program = &Program::whole(module)?;
    let kernels = collect_accesses(program, job.options, &job.profile);
    let uses = &AddressUses::find(program);
    let spill = &choose_spill(program, uses, &kernels, job.options, &job.profile)?;
    let strays = &match Strays::find(program, &kernels, spill, has_own_build && !is_linked) {
        Ok(strays) => strays,
        // The whole program fits, so nothing needs the room.
        Err(line) => {
            job.plan.notes.push(Note(Remark::SpillSkipped { line }));
            return Ok(None);
        }
    };
    if let Some(line) = strays
        .unmatched
        .or(uses.first_generic)
        .filter(|_| has_own_build)
    {
        job.plan.notes.push(Note(Remark::StrayUnmatched { line }));
    }
    let rewrite = SpillRewrite::new(program, uses, spill, strays);

    let ptx = if has_own_build {
        let mut validator = Validator::new(program, job);
        let validated = validator.validate(&rewrite, job.baseline.as_mut(), false)?;
        for violation in validated.violations {
            job.plan.notes.push(tolerate(program, violation)?);
        }
        validated.ptx
    } else {
        let ptx = rewrite.apply(&Constraints::default()).text;
        if let Some(baseline) = &mut job.baseline {
            baseline.check(&ptx)?;
        }
        ptx
    };

    let outcome = (Decision::Move(Placement::Global), Why::Spilled);
    for kernel in &kernels {
        let spilled = kernel.reads.iter().filter(|read| rewrite.moves(read));
        job.plan
            .reads
            .extend(spilled.map(|read| read.describe(program, kernel, &job.profile, outcome)));
    }
    let tables = spill
        .moved
        .iter()
        .filter_map(|root| Some(program.declaration(root.object()?)));
    job.plan.spilled.extend(tables.map(|table| Spilled {
        table: table.name.to_owned(),
        bytes: table.size,
    }));
    Ok(Some(ptx))
}

/// A named spill cannot be rolled back, since other units rely on it. So a cost that would fail loudly
/// is a warning, and a result that could change silently is an error.
fn tolerate(program: &Program, Violation { function, harm, .. }: Violation) -> Result<Note, Error> {
    let function = program.function(function).name.to_owned();
    let (line, remedy) = match harm {
        Harm::Rounding { line } | Harm::RoundingUnchecked { line } => (
            line,
            ", write that sum with fmaf or __fadd_rn, or build with -fmad=false",
        ),
        Harm::Merging { line } => (line, ", or give that line's loop a #pragma unroll 1"),
        Harm::Miscompiles { line, .. } => (line, ""),
        _ => return Ok(Note(Remark::SpillHarms { function, harm })),
    };
    let message = format!(
        "cannot spill without risking a different result in {}: {harm}; spill another table{remedy}",
        demangle(&function),
    );
    Err(Error::new(ErrorKind::CannotSpill, Some(line), message))
}
