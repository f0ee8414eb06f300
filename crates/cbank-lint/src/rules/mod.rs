//! One file for each rule. The pages in the crate's `rules` folder say what each is for.

mod bank_overflow;
mod divergent_read;
mod duplicate_symbol;
mod reads;
mod stack_copy;
mod table_overrun;
mod uniform_sweep;

pub use stack_copy::confirm_stack_copies;

use cbank_binary::Layout;
use cbank_opt::{Options, Placement, Plan, PlannedRead};
use cbank_ptx::Module;

use crate::error::Cause;
use crate::subject::Subject;
use crate::{Bank, Error, Finding, screen};

/// Runs the rules that read code, given the plan that the optimizer made for this same text.
///
/// `input` is the file that is being checked. `name` is what to call the PTX where it has no line
/// information, and is the same as `input` if that is the PTX file itself.
pub fn check_ptx(
    input: &str,
    name: &str,
    ptx: &str,
    options: &Options,
    plan: &Plan,
) -> Result<Vec<Finding>, Error> {
    // A `__device__` table is no constant memory, however its reads are placed.
    let mut plan = plan.clone();
    plan.reads.retain(|it| it.home == Placement::Constant);
    let plan = &plan;
    let rules = [
        divergent_read::concerns,
        uniform_sweep::concerns,
        table_overrun::concerns,
    ];
    let concerns_a_rule = |read: &&PlannedRead| rules.iter().any(|concerns| concerns(read));
    if !plan.reads.iter().any(|it| concerns_a_rule(&it)) && !screen::has_stack(ptx) {
        return Ok(Vec::new());
    }
    let check = || {
        let module = Module::parse(ptx)?;
        let lines = plan.reads.iter().filter(concerns_a_rule);
        let lines = lines.flat_map(|it| [Some(it.line), it.culprit.as_ref().map(|it| it.line)]);
        let subject = Subject::new((input, name), &module, lines.flatten(), options.costs())?;
        let mut findings = divergent_read::check(&subject, plan);
        findings.extend(uniform_sweep::check(&subject, plan));
        findings.extend(table_overrun::check(&subject, plan));
        findings.extend(stack_copy::check(&subject, plan));
        if subject.profile.is_borrowed {
            let (arch, from) = (subject.module.arch, subject.profile.arch);
            let note = format!(
                "cycles are estimates: these costs were measured on sm_{from}, not on sm_{arch}"
            );
            let costed = findings
                .iter_mut()
                .filter(|finding| finding.cycles.is_some());
            costed.for_each(|finding| finding.notes.push(note.clone()));
        }
        Ok(findings)
    };
    Ok(check().map_err(Cause::Ptx)?)
}

/// Runs the rules that read banks, on the modules of one program.
///
/// `reads` are the findings of [`check_ptx`], which tell the tables that gain least from the bank.
pub fn check_program(banks: &[&Bank], reads: &[Finding]) -> Vec<Finding> {
    let layouts: Vec<&Layout> = banks.iter().map(|bank| &bank.layout).collect();
    let mut findings = bank_overflow::check(banks, &layouts, reads);
    findings.extend(duplicate_symbol::check(banks, &layouts));
    findings
}
