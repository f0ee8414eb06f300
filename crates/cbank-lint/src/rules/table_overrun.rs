//! `table-overrun`: a read is proved to leave its table.

use cbank_binary::short_name;
use cbank_opt::{Plan, PlannedRead};
use cbank_text::grouped;

use super::reads::{By, Group, groups};
use crate::subject::Subject;
use crate::{Finding, Rule, Severity};

pub(super) fn concerns(read: &PlannedRead) -> bool {
    read.overrun.is_some()
}

pub(super) fn check(subject: &Subject, plan: &Plan) -> Vec<Finding> {
    let groups = groups(subject, plan, concerns, By::SourceLine);
    groups.iter().filter_map(report).collect()
}

fn report(group: &Group) -> Option<Finding> {
    let overruns = || group.reads.iter().filter_map(|it| it.plan.overrun.as_ref());
    let size = overruns().next()?.table_bytes;
    let lowest = overruns().map(|it| *it.offsets.start()).min()?;
    let highest = overruns()
        .map(|it| it.offsets.end() + i64::from(it.width) - 1)
        .max()?;
    let (side, label) = match u64::try_from(highest) {
        Ok(last) if last >= size => (
            "past the end",
            format!("it can read up to byte {}", grouped(last)),
        ),
        _ => (
            "before the start",
            format!("it can read from byte -{}", grouped(lowest.unsigned_abs())),
        ),
    };
    let (table, kernel) = (group.table_phrase(), short_name(&group.costliest().kernel));
    let message = format!("`{kernel}` reads {side} of {table}");
    let label = format!("{label}, and the table has {} bytes", grouped(size));
    let mut finding = group.finding(Rule::TableOverrun, Severity::Warning, message, label);
    finding.cycles = None;
    finding.notes.push(
        "in constant memory such a read gives another table's bytes or zeros, and in other memory it may fault".to_owned(),
    );
    finding
        .fixes
        .push("keep the index inside the table, or make the table larger".to_owned());
    Some(finding)
}
