//! `uniform-sweep` in machine code. The loop's form is certain, but not how far it walks.

use std::collections::BTreeMap;

use cbank_binary::short_name;
use cbank_sass::IndexedRead;
use cbank_text::grouped;

use super::subject::{Subject, table_phrase};
use crate::rules::uniform_sweep::source_fix;
use crate::{Finding, Rule, Severity};

pub(super) fn check(subject: &Subject, reads: &[IndexedRead]) -> Vec<Finding> {
    let mut loops: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for read in reads.iter().filter(|it| it.is_uniform_load) {
        loops.entry(read.innermost_loop).or_default().push(read);
    }
    let report = |(innermost, reads): (Option<(usize, usize)>, Vec<&IndexedRead>)| {
        let (cliff, (_, instructions)) = (subject.profile.cliff?, innermost?);
        let widest = reads.iter().max_by_key(|it| it.footprint)?;
        (widest.footprint as f64 >= cliff.edge(instructions as f64 / reads.len() as f64))
            .then_some(())?;
        let (table, kernel) = (
            table_phrase(widest.table),
            short_name(&subject.function.name),
        );
        let message = format!("a loop over {table} in `{kernel}` may fall off the sweep cliff");
        let label = format!(
            "the loop walks up to {} bytes, with little work between reads",
            grouped(widest.footprint)
        );
        let mut finding = subject.finding(
            (Rule::UniformSweep, Severity::Note),
            Some(widest.table),
            message,
            (widest.at, label),
        );
        (finding.addresses, finding.count) = (Some(1), reads.len());
        finding.notes.push("it is slow only if it walks much of the table, and cbank does not count its trips in machine code".to_owned());
        finding.fixes.push(source_fix(&table));
        Some(finding)
    };
    loops.into_iter().filter_map(report).collect()
}
