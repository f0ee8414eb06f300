//! Reports a stack copy that the optimizer found, with the fix for its cause.

use cbank_analysis::Body;
use cbank_analysis::proof::{Hindrance, Slot};
use cbank_binary::{demangle, short_name};
use cbank_opt::{CopyReason, CopySource, StackCopy};
use cbank_text::grouped;

use crate::finding::Label;
use crate::subject::{Site, Subject};
use crate::{Finding, Rule, Severity};

const NEVER_WRITTEN: &str = "the copy is never written";
const BY_POINTER: &str = "pass a pointer to the data in global memory";

pub(super) fn report(
    subject: &Subject,
    body: &Body,
    slot: &Slot,
    copy: &StackCopy,
) -> Option<Finding> {
    let may_change = matches!(slot.contents, Err(Hindrance::Written | Hindrance::Escapes));
    let (table, phrase) = match &copy.source {
        _ if copy.reason == CopyReason::InRegisters => return None,
        CopySource::Parameter(position) => (
            Some(format!("parameter {position}")),
            format!("parameter {position}"),
        ),
        // An array that starts from a table and then changes is working memory.
        _ if may_change => return None,
        CopySource::Variable(name) => {
            (Some(demangle(name).into()), format!("`{}`", demangle(name)))
        }
        _ => (None, "a table of literals".to_owned()),
    };
    let cycles = subject.store_cycles(copy.bytes);
    let severity = match copy.reason {
        CopyReason::Written => Severity::Note,
        _ => subject.severity_of(cycles),
    };
    let message = format!(
        "every thread of `{}` copies {phrase} to its stack",
        short_name(&copy.function)
    );
    let mut finding = Finding::new(Rule::StackCopy, severity, subject.input, message);
    (finding.table, finding.cycles) = (table, Some(cycles));

    // A function's first location is its header, where the parameter is declared.
    let header = body.code.instructions[0]
        .location
        .filter(|_| matches!(copy.source, CopySource::Parameter(_)));
    let first_store = Site {
        body,
        id: slot.fill?.first_store,
    };
    let position = header
        .and_then(|it| subject.in_source(it))
        .unwrap_or_else(|| subject.position(first_store));
    let label = format!("{} bytes are copied to local memory", grouped(copy.bytes));
    finding.labels.push(Label::new(position, label));

    let cycles = grouped(cycles.ceil() as u64);
    let (cause, fix) = advice(subject, slot, copy);
    finding.notes = vec![
        format!("the stores alone take each warp at least {cycles} SM cycles"),
        cause.to_owned(),
    ];
    finding.fixes.push(fix.to_owned());
    match copy.is_removed {
        true => finding
            .fixes
            .push("or build with `cbank nvcc`, which removes the copy".to_owned()),
        false => finding.notes.push(format!(
            "`cbank nvcc` does not remove the copy: {}",
            copy.reason
        )),
    }
    Some(finding)
}

/// Why there is a copy, and what to change.
fn advice(subject: &Subject, slot: &Slot, copy: &StackCopy) -> (&'static str, &'static str) {
    let is_parameter = matches!(copy.source, CopySource::Parameter(_));
    let has_grid_constant = subject.module.arch >= 70 && subject.module.version >= (7, 7);
    match slot.contents {
        Err(Hindrance::PassedByValue) => (
            "the copy is the argument of a function that was not inlined",
            match is_parameter {
                true if has_grid_constant => {
                    "pass it on by const reference, with the kernel's parameter a `const __grid_constant__`"
                }
                true => BY_POINTER,
                false => "pass it by const reference",
            },
        ),
        _ if copy.source == CopySource::Literals => (
            NEVER_WRITTEN,
            "declare the array `static const`, so that all threads share one",
        ),
        _ if !is_parameter => (
            NEVER_WRITTEN,
            "read the table itself, through a pointer or a reference",
        ),
        Err(Hindrance::Written) => (
            "the kernel writes to its copy, so it needs one",
            "if only a small part changes, keep that part in a variable of its own",
        ),
        Err(Hindrance::Escapes) => (
            "the copy's address goes where cbank cannot follow it, so it may be written",
            BY_POINTER,
        ),
        // The compiler indexes a parameter in place, and copies it only for its address.
        Ok(_) if !copy.is_passed_on => (
            "the source itself copies the parameter, and never writes to the copy",
            "use the parameter through a const reference",
        ),
        _ if !has_grid_constant => (
            "the copy is never written, but before sm_70 and CUDA 11.7 a parameter has no address of its own",
            BY_POINTER,
        ),
        // PTX does not show who made such a copy.
        _ => (
            "the copy is never written, and its address is taken",
            "if the source makes this copy, use a const reference; otherwise declare the parameter `const __grid_constant__`",
        ),
    }
}
