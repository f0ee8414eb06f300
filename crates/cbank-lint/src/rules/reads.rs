//! What the rules about planned reads share: which loads make one finding, and the words for a plan.

use std::collections::{BTreeMap, BTreeSet};

use cbank_binary::{REWRITE_MARKER, demangle, table_name};
use cbank_opt::{Placement, Plan, PlannedRead};
use cbank_ptx::{Instruction, Space};
use cbank_text::{count, grouped};

use crate::finding::Label;
use crate::subject::{Site, Subject};
use crate::{Finding, Rule, Severity};

const CALL_SITES_SHOWN: usize = 3;

#[derive(Clone, Copy)]
pub(super) struct Read<'s, 'a> {
    pub plan: &'s PlannedRead,
    pub site: Site<'s, 'a>,
}

/// Loads of one table in one kernel that are one finding, the costliest first. It is never empty.
pub(super) struct Group<'s, 'a> {
    pub subject: &'s Subject<'a>,
    pub reads: Vec<Read<'s, 'a>>,
}

/// What divides the loads of one table in one kernel into findings.
#[derive(Clone, Copy)]
pub(super) enum By {
    SourceLine,
    /// The first source line at which the load's innermost loop reads the table.
    Loop,
}

/// Grouping by source line merges the loads of an unrolled loop. Without line information, all of a kernel's
/// loads of a table are one group.
pub(super) fn groups<'s, 'a>(
    subject: &'s Subject<'a>,
    plan: &'s Plan,
    concerns: fn(&PlannedRead) -> bool,
    by: By,
) -> Vec<Group<'s, 'a>> {
    let is_load = |it: &Instruction| {
        it.opcode.name() == "ld" && matches!(it.opcode.space(), Some(Space::Const | Space::Param))
    };
    let mut groups: BTreeMap<_, Vec<Read>> = BTreeMap::new();
    let mut loop_lines = BTreeMap::new();
    // A folded body repeats the reads of the original.
    let original = plan.reads.iter().filter(|read| read.fold.is_none());
    for read in original.filter(|read| concerns(read)) {
        // A read of the stack reaches the bank only once its copy is removed.
        let Some(site) = subject
            .site(read.line, is_load)
            .filter(|it| is_load(it.instruction()))
        else {
            continue;
        };
        let position = subject.position(site);
        let mut line = position
            .ptx
            .is_none()
            .then_some((position.file, position.line));
        if let By::Loop = by {
            let key = (
                std::ptr::from_ref(site.body),
                site.loops().next(),
                &read.table,
            );
            line = loop_lines.entry(key).or_insert(line).clone();
        }
        groups
            .entry((&read.kernel, line, &read.table))
            .or_default()
            .push(Read { plan: read, site });
    }
    let group = |mut reads: Vec<Read<'s, 'a>>| {
        reads.sort_by(|a, b| b.plan.cycles.total_cmp(&a.plan.cycles));
        Group { subject, reads }
    };
    groups.into_values().map(group).collect()
}

impl<'s> Group<'s, '_> {
    pub fn costliest(&self) -> &'s PlannedRead {
        self.reads[0].plan
    }

    pub fn total(&self, figure: fn(&PlannedRead) -> f64) -> f64 {
        self.reads.iter().map(|read| figure(read.plan)).sum()
    }

    pub fn is_parameter(&self) -> bool {
        self.reads[0].site.instruction().opcode.space() == Some(Space::Param)
    }

    /// The table as a sentence names it.
    pub fn table_phrase(&self) -> String {
        match self.table() {
            None if self.is_parameter() => "a parameter".to_owned(),
            None => "constant memory".to_owned(),
            Some(table) if self.is_parameter() => table,
            Some(table) => format!("`{table}`"),
        }
    }

    fn table(&self) -> Option<String> {
        let PlannedRead { kernel, table, .. } = self.costliest();
        let names: Vec<_> = table
            .split('|')
            .map(|name| table_name(kernel, name))
            .collect();
        (table != "?").then(|| names.join(" or "))
    }

    /// A finding that points at the costliest load, and at the calls that the loads were inlined through.
    pub fn finding(
        &self,
        rule: Rule,
        severity: Severity,
        message: String,
        label: String,
    ) -> Finding {
        let mut finding = Finding::new(rule, severity, self.subject.input, message);
        finding.kernel = Some(demangle(&self.costliest().kernel).into_owned());
        finding.table = self.table();
        finding.header = self.subject.header(&self.costliest().kernel);
        finding.cycles = Some(self.total(|read| read.cycles));
        finding.count = self.reads.len();

        let unqualified = finding
            .table
            .as_deref()
            .and_then(|name| name.rsplit("::").next());
        let position = self.subject.position(self.reads[0].site);
        finding
            .labels
            .push(Label::new(position, label).on(unqualified.unwrap_or_default()));
        let calls: BTreeSet<_> = self
            .reads
            .iter()
            .filter_map(|read| self.subject.call_site(read.site))
            .collect();
        let calls = calls.into_iter().take(CALL_SITES_SHOWN);
        finding
            .labels
            .extend(calls.map(|call| Label::new(call, "inlined from this call")));
        finding
    }

    pub fn cost_note(&self) -> String {
        let is_guess = self.reads.iter().any(|read| !read.plan.runs.is_known);
        cost_note(
            self.total(|read| read.cycles),
            self.total(|read| read.runs.estimate),
            self.reads.len(),
            is_guess,
        )
    }

    /// Says what `cbank nvcc` does with these loads: as a fix, or as a note on why it has none.
    pub fn add_optimizer_verdict(&self, finding: &mut Finding) {
        let moved = self
            .reads
            .iter()
            .filter(|read| read.plan.placement != Placement::Constant)
            .count();
        if moved > 0 {
            let which = match moved == self.reads.len() {
                true => "it".to_owned(),
                false => format!("{moved} of the loads"),
            };
            let cycles = whole(self.total(|read| read.cycles_after));
            let is_staged = self.reads.iter().any(|it| it.plan.placement.is_staged());
            let memory = if is_staged { "shared" } else { "global" };
            let proviso = self.subject.proviso();
            finding.fixes.push(format!("or build with `cbank nvcc`, which serves {which} from {memory} memory, for about {cycles} cycles{proviso}"));
        } else if self.subject.module.lookup(REWRITE_MARKER).is_some() {
            finding
                .notes
                .push("cbank has rewritten this module, and left this read in the bank".to_owned());
        } else {
            // The plan file keeps these reads in the bank. A measurement or a user's choice outranks an estimate.
            if self.reads.iter().all(|it| it.plan.reason.is_tuned()) {
                finding.severity = Severity::Note;
            }
            // A move by hand is no safer than one by cbank.
            if self.reads.iter().any(|it| it.plan.reason.is_recursion()) {
                finding.fixes = vec!["turn the recursion into a loop before you move the table, by hand or with `cbank nvcc`".to_owned()];
            }
            // Any other decision can change once ptxas is asked.
            let reason = self.costliest().reason;
            if self.subject.is_plan_validated || reason.is_tuned() || reason.is_recursion() {
                finding
                    .notes
                    .push(format!("`cbank nvcc` leaves it in the bank: {reason}"));
            }
        }
    }
}

pub(super) fn cost_note(cycles: f64, runs: f64, loads: usize, is_guess: bool) -> String {
    format!(
        "each warp spends about {} SM cycles on {}, in {}{}",
        whole(cycles),
        count(runs.round() as usize, "read"),
        count(loads, "load instruction"),
        if is_guess {
            " (a trip count is guessed)"
        } else {
            ""
        },
    )
}

fn whole(cycles: f64) -> String {
    grouped(cycles.round() as u64)
}
