//! `stack-copy` in machine code.

use cbank_binary::short_name;
use cbank_sass::{StackCopy, Table};

use super::subject::{Subject, table_phrase};
use crate::finding::severity_of;
use crate::rules::stack_copy::{
    FIX_FOR_LITERALS, FIX_FOR_TABLE, FIX_FOR_WRITTEN, store_cycles, words,
};
use crate::{Finding, Rule, Severity};

pub(super) fn report(subject: &Subject, copy: &StackCopy) -> Option<Finding> {
    let fix = match copy.source {
        Some(Table::Parameter(_)) if copy.may_be_written => FIX_FOR_WRITTEN,
        Some(Table::Parameter(_)) => {
            "if the source makes this copy, use a const reference; otherwise declare the parameter `const __grid_constant__`"
        }
        // An array that starts from a table and then changes is working memory.
        _ if copy.may_be_written => return None,
        Some(_) => FIX_FOR_TABLE,
        None => FIX_FOR_LITERALS,
    };
    let cycles = store_cycles(subject.profile, copy.bytes);
    let severity = if copy.may_be_written {
        Severity::Note
    } else {
        severity_of(subject.profile, cycles)
    };
    let phrase = copy
        .source
        .map_or("a table of literals".to_owned(), table_phrase);
    let [message, label, cost] = words(
        &short_name(&subject.function.name),
        &phrase,
        copy.bytes,
        cycles,
    );
    let mut finding = subject.finding(
        (Rule::StackCopy, severity),
        copy.source,
        message,
        (copy.at, label),
    );
    finding.cycles = Some(cycles);
    finding.notes.push(cost);
    if copy.may_be_written {
        finding
            .notes
            .push("another store may change the copy, and then the kernel needs one".to_owned());
    }
    finding.fixes.push(fix.to_owned());
    Some(finding)
}
