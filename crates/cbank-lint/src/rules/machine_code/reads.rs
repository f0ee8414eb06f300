//! `divergent-read` in machine code.

use std::collections::BTreeMap;

use cbank_binary::short_name;
use cbank_model::{Access, Placement};
use cbank_sass::{Cause, IndexedRead, Table};

use super::subject::{Subject, table_phrase};
use crate::finding::severity_of;
use crate::rules::divergent_read::{Kind, source_fix};
use crate::rules::reads::cost_note;
use crate::{Finding, Rule, Severity};

/// Trip counts are guessed, and a guess for each of many nested loops would swamp everything else.
const DEEPEST_COSTED_LOOP: u32 = 3;

pub(super) fn check(subject: &Subject, reads: &[IndexedRead]) -> Vec<Finding> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for read in reads.iter().filter(|it| it.worst_addresses > 1) {
        groups
            .entry((read.table, subject.position(read.at)))
            .or_default()
            .push(read);
    }
    groups
        .into_values()
        .filter_map(|reads| report(subject, reads))
        .collect()
}

fn kind_of(read: &IndexedRead) -> Kind {
    match read.culprit.map(|it| it.cause) {
        _ if read.addresses == 1 => Kind::OnlyInOddBlocks,
        Some(Cause::Thread(_) | Cause::Lane) if read.is_only_staged && read.depth <= 1 => {
            Kind::OneTimeCopy
        }
        Some(cause) if cause.is_traced() => Kind::Serialized,
        _ => Kind::Untraced,
    }
}

fn report(subject: &Subject, mut reads: Vec<&IndexedRead>) -> Option<Finding> {
    let kind = reads.iter().map(|it| kind_of(it)).max()?;
    reads.retain(|it| kind_of(it) == kind);
    let profile = subject.profile;
    let runs = |read: &IndexedRead| {
        profile
            .caution
            .assumed_trip_count
            .powi(read.depth.min(DEEPEST_COSTED_LOOP) as i32)
    };
    let cycles = |read: &IndexedRead| {
        let access = Access {
            addresses: read.addresses,
            width: read.width,
            footprint: read.footprint,
        };
        runs(read) * profile.read_cycles(Placement::Constant, access)
    };
    reads.sort_by(|a, b| cycles(b).total_cmp(&cycles(a)));
    let (costliest, total) = (reads[0], reads.iter().map(|it| cycles(it)).sum());
    let likely = reads.iter().map(|it| it.addresses).max()?;
    let worst = reads.iter().map(|it| it.worst_addresses).max()?;

    let table = table_phrase(costliest.table);
    let (message, label) = kind.words(&table, &short_name(&subject.function.name), likely, worst);
    let severity = if kind == Kind::Serialized {
        severity_of(profile, total)
    } else {
        Severity::Note
    };
    let mut finding = subject.finding(
        (Rule::DivergentRead, severity),
        Some(costliest.table),
        message,
        (costliest.at, label),
    );
    finding.count = reads.len();
    finding.addresses = Some(if likely > 1 { likely } else { worst });
    if let Some(culprit) = costliest.culprit {
        let (text, word) = culprit_words(culprit.cause);
        subject.remark(&mut finding, culprit.at, text, &word);
    }
    if matches!(kind, Kind::Serialized | Kind::OneTimeCopy) {
        finding.cycles = Some(total);
        let is_guess = reads.iter().any(|it| it.depth > 0);
        finding.notes.push(cost_note(
            total,
            reads.iter().map(|it| runs(it)).sum(),
            reads.len(),
            is_guess,
        ));
    }
    if finding.table.is_some() && !reads.iter().any(|it| it.is_table_certain) {
        finding.notes.push(
            "the address does not start at a table's start, so it may be in a neighbouring table"
                .to_owned(),
        );
    }
    let is_parameter = matches!(
        costliest.table,
        Table::Parameter(_) | Table::UnknownParameter
    );
    let fix = source_fix(is_parameter, finding.table.as_ref().map(|_| table.as_str()));
    kind.advise(&mut finding, fix, likely, worst);
    Some(finding)
}

/// A remark, and the word in the source that it is about.
fn culprit_words(cause: Cause) -> (String, String) {
    let origin = match cause {
        Cause::Thread(axis) => format!("threadIdx.{}", ["x", "y", "z"][axis]),
        Cause::Lane => "laneid".to_owned(),
        Cause::LoadedData => "loaded data".to_owned(),
        Cause::Branch => "a branch".to_owned(),
        Cause::Paths => "paths that lanes can take differently".to_owned(),
        Cause::Stack => "the stack".to_owned(),
        Cause::Call => "a function that was not inlined".to_owned(),
        Cause::Unknown => "code that cbank cannot follow".to_owned(),
    };
    let verb = if cause.is_traced() {
        "starts to vary here,"
    } else {
        "comes"
    };
    (format!("the index {verb} from {origin}"), origin)
}
