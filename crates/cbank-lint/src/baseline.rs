//! The findings that a project has accepted.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::Cause;
use crate::{Error, Finding, Report, Rule, Severity};

const VERSION: u32 = 1;

/// How many reads were accepted for each rule, severity, kernel and table.
///
/// It holds no path and no line, so code can move. One more read of the same table is still new.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Baseline(BTreeMap<Key, usize>);

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
struct Key {
    /// Text, so that a file may hold the rules of a later cbank.
    rule: String,
    kernel: Option<String>,
    table: Option<String>,
    severity: Severity,
}

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    key: Key,
    count: usize,
}

#[derive(Serialize, Deserialize)]
struct File {
    version: u32,
    accepted: Vec<Entry>,
}

impl Key {
    fn of(finding: &Finding) -> Self {
        Self {
            rule: finding.rule.name().to_owned(),
            kernel: finding.kernel.clone(),
            table: finding.table.clone(),
            severity: finding.severity,
        }
    }
}

impl Report {
    /// Drops the findings that a baseline records.
    pub fn subtract(&mut self, baseline: &Baseline) {
        self.unmatched += baseline.unmatched(&self.findings, &self.allowed);
        let before = self.findings.len();
        baseline.keep_new(&mut self.findings);
        self.baselined += before - self.findings.len();
    }
}

impl Baseline {
    /// Accepts all of a report's findings.
    pub fn of(report: &Report) -> Self {
        Self::counting(report.findings())
    }

    /// Reads what [`to_json`](Self::to_json) wrote. An editor may have added a byte-order mark.
    pub fn from_json(text: &str) -> Result<Self, Error> {
        /// Another version's entries may have another form, so this is read first.
        #[derive(Deserialize)]
        struct Header {
            version: u32,
        }
        let text = text
            .trim_start_matches('\u{feff}')
            .trim_end_matches(['\0', '\r', '\n']);
        let Header { version } = serde_json::from_str(text).map_err(Cause::BaselineSyntax)?;
        if version != VERSION {
            return Err(Cause::BaselineVersion {
                found: version,
                known: VERSION,
            }
            .into());
        }
        let file: File = serde_json::from_str(text).map_err(Cause::BaselineSyntax)?;
        // A merge can leave an entry twice, which must not double what is accepted.
        Ok(Self(
            file.accepted
                .into_iter()
                .map(|entry| (entry.key, entry.count))
                .collect(),
        ))
    }

    /// The text of a baseline file. It is sorted, so that it changes only where the findings do.
    pub fn to_json(&self) -> String {
        let entries = self.0.iter().map(|(key, &count)| Entry {
            key: key.clone(),
            count,
        });
        crate::render::pretty(&File {
            version: VERSION,
            accepted: entries.collect(),
        })
    }

    /// A baseline has no line numbers, so it cannot tell which read of a table is the new one. All of them are kept.
    pub(crate) fn keep_new(&self, findings: &mut Vec<Finding>) {
        let present = Self::counting(findings);
        findings.retain_mut(|finding| {
            let key = Key::of(finding);
            let (now, accepted) = (present.0[&key], self.0.get(&key).copied().unwrap_or(0));
            if (1..now).contains(&accepted) {
                finding.notes.push(format!("the baseline accepts {accepted} of these for this kernel and table, and there are now {now}"));
            }
            now > accepted
        });
    }

    /// How many entries no finding matches, apart from those of rules that were left out.
    pub(crate) fn unmatched(&self, findings: &[Finding], left_out: &[Rule]) -> usize {
        let present = Self::counting(findings);
        let ran = |key: &&Key| left_out.iter().all(|rule| rule.name() != key.rule);
        self.0
            .keys()
            .filter(ran)
            .filter(|key| !present.0.contains_key(key))
            .count()
    }

    fn counting(findings: &[Finding]) -> Self {
        let mut counts = BTreeMap::new();
        for finding in findings {
            *counts.entry(Key::of(finding)).or_default() += finding.count;
        }
        Self(counts)
    }
}
