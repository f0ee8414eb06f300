//! All that one run found, and all that it could not see.

use std::cmp::Ordering;
use std::path::Path;

use rustc_hash::FxHashMap;

use crate::coverage::Coverage;
use crate::{Finding, Gap, Rule, Run, Severity};

/// The findings of one run, each once and the costliest first.
#[derive(Debug, Default)]
pub struct Report {
    pub(crate) findings: Vec<Finding>,
    pub(crate) unchecked: Vec<Unchecked>,
    /// How many findings a baseline hid.
    pub(crate) baselined: usize,
    /// How many of its entries matched nothing: they were fixed, renamed or mistyped.
    pub(crate) unmatched: usize,
    pub(crate) allowed: Vec<Rule>,
    pub(crate) run: Option<Run>,
    pub(crate) coverage: Option<Coverage>,
    /// Whether the text of a long report has only its first findings.
    pub(crate) is_abridged: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Unchecked {
    pub input: String,
    pub reason: String,
    /// Absent for a file that could not be read at all.
    pub fix: Option<&'static str>,
}

impl Report {
    /// Adds findings. If several architectures or inputs give the same finding, only the worst is kept.
    pub fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for mut finding in findings {
            finding.advise_for_numba();
            self.findings.push(finding);
        }
        self.findings.sort_by(worst_first);
        let mut index_of = FxHashMap::default();
        for finding in std::mem::take(&mut self.findings) {
            let index = *index_of
                .entry(identity(&finding))
                .or_insert(self.findings.len());
            match self.findings.get_mut(index) {
                Some(kept) if kept.severity == finding.severity => {
                    kept.count = kept.count.max(finding.count)
                }
                Some(_) => {}
                None => self.findings.push(finding),
            }
        }
    }

    /// Records that a part of an input was not checked.
    pub fn add_unchecked(&mut self, input: &str, gap: &Gap) {
        let (reason, fix) = gap.explain();
        self.add_once(Unchecked {
            input: input.to_owned(),
            reason,
            fix: Some(fix),
        });
    }

    /// Counts kernels that every rule ran on, or else that this gap kept from it.
    pub fn count_kernels(&mut self, kernels: usize, gap: Option<&Gap>) {
        self.coverage.get_or_insert_default().add(kernels, gap);
    }

    pub(crate) fn add_once(&mut self, unchecked: Unchecked) {
        if !self.unchecked.contains(&unchecked) {
            self.unchecked.push(unchecked);
        }
    }

    /// Records that an input could not be read. The text only counts these: the caller says why.
    pub fn add_unreadable(&mut self, input: &str, cause: &str) {
        self.coverage.get_or_insert_default();
        self.unchecked.push(Unchecked {
            input: input.to_owned(),
            reason: cause.to_owned(),
            fix: None,
        });
    }

    /// Drops the findings of these rules.
    pub fn allow(&mut self, rules: &[Rule]) {
        self.allowed.extend(rules);
        self.findings
            .retain(|finding| !rules.contains(&finding.rule));
    }

    /// Has the text of a long report show only the ten costliest findings.
    pub fn abridge(&mut self) {
        self.is_abridged = true;
    }

    /// Shortens the paths of the sources within a folder. nvcc records them in full.
    pub fn make_relative_to(&mut self, folder: &Path) {
        let labels = self
            .findings
            .iter_mut()
            .flat_map(|finding| &mut finding.labels);
        for position in labels
            .map(|label| &mut label.position)
            .filter(|it| it.ptx.is_none())
        {
            if let Ok(relative) = Path::new(&position.file).strip_prefix(folder) {
                position.file = relative.to_string_lossy().into_owned();
            }
        }
    }

    /// Errors, then warnings, then notes, each by falling cost.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// What was watched, if this is the report of a trace.
    pub fn run(&self) -> Option<&Run> {
        self.run.as_ref()
    }

    /// Whether any finding is more than a note.
    pub fn has_warnings(&self) -> bool {
        self.findings
            .iter()
            .any(|finding| finding.severity > Severity::Note)
    }

    /// Whether every rule ran on every input.
    pub fn is_complete(&self) -> bool {
        self.unchecked.is_empty()
    }
}

fn worst_first(a: &Finding, b: &Finding) -> Ordering {
    let cycles = |finding: &Finding| finding.cycles.unwrap_or(0.0);
    // A doubt about a result comes before any note about speed.
    let share = |finding: &Finding| finding.time_share.unwrap_or(f64::INFINITY);
    b.severity
        .cmp(&a.severity)
        .then(share(b).total_cmp(&share(a)))
        .then(cycles(b).total_cmp(&cycles(a)))
}

/// What makes two findings the same.
fn identity(finding: &Finding) -> impl std::hash::Hash + Eq + use<> {
    (
        finding.rule,
        finding.kernel.clone(),
        finding.table.clone(),
        finding.place(),
    )
}
