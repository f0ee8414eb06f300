//! The first stage: spills the tables that do not fit in the bank, or that the user named.

use cbank_binary::demangle;
use cbank_model::Profile;
use cbank_ptx::Module;

use crate::address_uses::AddressUses;
use crate::overflow::{self, Spill};
use crate::plan::Remark;
use crate::program::{Program, Site};
use crate::reason::{Harm, Why};
use crate::rewrite::{self, Caps};
use crate::settle::mend_with_caps;
use crate::survey::survey;
use crate::verify::{self, Allowance, Verifier, Violation};
use crate::{Assembler, Error, ErrorKind, Note, Options, Placement, Plan, Spilled};

/// Returns a text with the same lines as the input.
pub(crate) fn spill_tables(
    module: &Module,
    options: &Options,
    profile: &Profile,
    assembler: Option<&dyn Assembler>,
    plan: &mut Plan,
) -> Result<String, Error> {
    let program = Program::whole(module)?;
    let kernels = survey(&program, options, profile);
    let uses = AddressUses::find(&program);
    let spill = overflow::choose_spill(&program, &uses, &kernels, options, profile)?;
    let (mut text, changed) = rewrite::spill::apply(&program, &uses, &spill, &Caps::new());
    // A module that overflows has no build of its own, and so no launches or results to keep.
    if !overflow::overflows(module) {
        let (caps, violations) = check(&program, &uses, &spill, &changed, assembler)?;
        text = rewrite::spill::apply(&program, &uses, &spill, &caps).0;
        for violation in violations {
            plan.notes.push(tolerate(&program, violation)?);
        }
    }
    for kernel in &kernels {
        let spilled = kernel
            .reads
            .iter()
            .filter(|read| changed.binary_search(&read.site()).is_ok());
        let outcome = (Placement::Global, Why::Spilled);
        plan.reads
            .extend(spilled.map(|read| read.describe(&program, kernel, profile, outcome)));
    }
    let tables = spill
        .moved
        .iter()
        .filter_map(|root| Some(program.declaration(root.table()?)));
    plan.spilled.extend(tables.map(|table| Spilled {
        table: table.name.to_owned(),
        bytes: table.size,
    }));
    Ok(text)
}

/// Returns the caps that the spill needs, and what it breaks even with them.
fn check(
    program: &Program,
    uses: &AddressUses,
    spill: &Spill,
    changed: &[Site],
    assembler: Option<&dyn Assembler>,
) -> Result<(Caps, Vec<Violation>), Error> {
    let verifier = Verifier::new(program);
    let mut caps = Caps::new();
    let is_changed = |id| {
        changed
            .binary_search_by_key(&id, |&(function, _)| function)
            .is_ok()
    };
    let Some(assembler) = assembler else {
        let functions = program.bodies().filter(|&(id, _)| is_changed(id));
        return Ok((
            caps,
            functions
                .filter_map(|(id, _)| verifier.unassembled(id))
                .collect(),
        ));
    };
    let before = verify::assemble(
        assembler,
        program.module.source,
        Some,
        ErrorKind::InputRejected,
    )?;
    let allowance = |id| {
        let runs_a_change = program.possible_callees(id).into_iter().any(is_changed);
        runs_a_change.then_some(Allowance {
            spill_bytes: u64::MAX,
            ..Allowance::default()
        })
    };
    loop {
        let (text, _) = rewrite::spill::apply(program, uses, spill, &caps);
        let after = verify::assemble(assembler, &text, Some, ErrorKind::RewriteRejected)?;
        let tried = caps.clone();
        let left = mend_with_caps(verifier.compare(&before, &after, allowance), &mut caps);
        if caps == tried {
            return Ok((caps, left));
        }
    }
}

/// No one unit can take a spill back. A cost that would fail loudly is reported, and a result that
/// could change silently is refused.
fn tolerate(program: &Program, Violation { function, harm, .. }: Violation) -> Result<Note, Error> {
    let function = program.function(function).name.to_owned();
    let (Harm::Rounding { line } | Harm::RoundingUnchecked { line }) = harm else {
        return Ok(Note(Remark::SpillHarms { function, harm }));
    };
    let message = format!(
        "cannot spill without risking a different result in {}: {harm}; spill another table, \
         write that sum with fmaf or __fadd_rn, or build with -fmad=false",
        demangle(&function),
    );
    Err(Error::new(ErrorKind::CannotSpill, Some(line), message))
}
