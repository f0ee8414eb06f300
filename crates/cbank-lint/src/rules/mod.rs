//! One file for each rule. The pages in the crate's `rules` folder say what each is for.

mod bank_overflow;
mod divergent_read;
mod duplicate_symbol;
mod reads;
mod stack_copy;
mod table_overrun;
mod uniform_sweep;

use cbank_binary::Layout;
use cbank_opt::{Options, Plan};

use crate::error::Cause;
use crate::subject::Subject;
use crate::{Error, Finding, Severity, screen};

fn severity_of(subject: &Subject, cycles: f64) -> Severity {
    match cycles >= subject.profile.caution.warning_cycles {
        true => Severity::Warning,
        false => Severity::Note,
    }
}

/// One module's `__constant__` bank.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Bank {
    /// The file that holds the module.
    pub input: String,
    /// What is in the bank.
    pub layout: Layout,
    spilled: Vec<String>,
}

impl Bank {
    /// `spilled` names the tables in the [`Plan::spilled`] of the module's PTX, if it has any.
    pub fn new(input: &str, layout: Layout, spilled: impl IntoIterator<Item = String>) -> Self {
        Self {
            input: input.to_owned(),
            layout,
            spilled: spilled.into_iter().collect(),
        }
    }
}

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
    let rules = [
        divergent_read::concerns,
        uniform_sweep::concerns,
        table_overrun::concerns,
    ];
    let concerns_a_read =
        (plan.reads.iter()).any(|read| rules.iter().any(|concerns| concerns(read)));
    if !concerns_a_read && !screen::has_stack(ptx) {
        return Ok(Vec::new());
    }
    let check = || {
        let subject = Subject::parse(input, name, ptx, options.costs())?;
        let mut findings = divergent_read::check(&subject, plan)?;
        findings.extend(uniform_sweep::check(&subject, plan)?);
        findings.extend(table_overrun::check(&subject, plan)?);
        findings.extend(stack_copy::check(&subject, plan)?);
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
