//! The first stage: spills the tables that do not fit in the bank, or that the user named.

use cbank_binary::demangle;
use cbank_model::Profile;
use cbank_ptx::Module;

use crate::address_uses::AddressUses;
use crate::overflow;
use crate::plan::Remark;
use crate::program::{Program, Site};
use crate::reason::{Harm, Why};
use crate::rewrite::{self, RegisterLimits};
use crate::settle::apply_remedies;
use crate::strays::Strays;
use crate::survey::{Read, survey};
use crate::verify::{self, Allowance, BlockSplits, Pins, Verifier, Violation};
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
    let is_linked = options.is_relocatable(module);
    // A module that overflows has no build of its own, and so no launches or results to keep.
    let has_own_build = !overflow::overflows(module);
    let strays = Strays::find(&program, &kernels, &spill, has_own_build && !is_linked)?;
    let apply = |limits: &RegisterLimits, pins: &Pins| {
        rewrite::spill::apply(&program, &uses, (&spill, &strays), (limits, pins))
    };
    let (mut text, changed) = apply(&RegisterLimits::new(), &Pins::new());
    if has_own_build {
        let mut splits = BlockSplits::new();
        for (function, at) in strays.reads.iter().map(|read| read.site()) {
            splits.entry(function).or_default().push(at);
        }
        let rewrite = |limits: &RegisterLimits, pins: &Pins| apply(limits, pins).0;
        let violations;
        (text, violations) = check(&program, splits, rewrite, (&changed, is_linked), assembler)?;
        for violation in violations {
            plan.notes.push(tolerate(&program, violation)?);
        }
    }
    let still_reads_bank = |read: &Read| {
        strays.contains(read.site()) && !read.origin.roots().iter().any(|&it| spill.leaves_bank(it))
    };
    for kernel in &kernels {
        let spilled = kernel
            .reads
            .iter()
            .filter(|read| changed.binary_search(&read.site()).is_ok() && !still_reads_bank(read));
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

/// Returns the text with the register limits that it needs, and what it breaks even with them.
fn check(
    program: &Program,
    splits: BlockSplits,
    rewrite: impl Fn(&RegisterLimits, &Pins) -> String,
    (changed, is_linked): (&[Site], bool),
    assembler: Option<&dyn Assembler>,
) -> Result<(String, Vec<Violation>), Error> {
    let mut verifier = Verifier::new(program, splits);
    let mut limits = RegisterLimits::new();
    let is_changed = |id| {
        changed
            .binary_search_by_key(&id, |&(function, _)| function)
            .is_ok()
    };
    let Some(assembler) = assembler else {
        let runs_a_change = |id| program.possible_callees(id).into_iter().any(is_changed);
        let affected = program.bodies().filter(|&(id, _)| runs_a_change(id));
        let violations =
            affected.filter_map(|(id, _)| verifier.unassembled(id, is_linked, Default::default()));
        let left = apply_remedies(violations.collect(), &mut limits);
        return Ok((rewrite(&limits, &Pins::new()), left));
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
    let pins = verifier.pin(
        program
            .bodies()
            .map(|(id, _)| id)
            .filter(|&id| is_changed(id)),
        &before,
    );
    loop {
        let text = rewrite(&limits, &pins);
        let after = verify::assemble(assembler, &text, Some, ErrorKind::RewriteRejected)?;
        let tried = limits.clone();
        let left = apply_remedies(verifier.compare(&before, &after, allowance), &mut limits);
        if limits == tried {
            return Ok((text, left));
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
