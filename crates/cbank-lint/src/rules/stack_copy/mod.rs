//! `stack-copy`: every thread copies a parameter or a read-only table to its own stack.

mod copies;

use cbank_analysis::proof::Effect;
use cbank_binary::{demangle, short_name};
use cbank_opt::Plan;
use cbank_ptx::Module;
use cbank_text::grouped;

use crate::finding::Label;
use crate::subject::Subject;
use crate::{Finding, Rule, Severity, screen};
use copies::{Copy, Source};

pub(super) fn check(subject: &Subject, plan: &Plan) -> Vec<Finding> {
    let module = subject.module;
    let mut finder = copies::Finder::new(subject, plan);
    let mut findings = Vec::new();
    for (id, function) in module.functions.iter().enumerate() {
        if function
            .body
            .is_some_and(|body| screen::has_stack(body.of(module.source)))
        {
            let copies = finder.copies_in(id);
            findings.extend(
                copies
                    .iter()
                    .filter_map(|copy| report(subject, function.name, copy)),
            );
        }
    }
    findings
}

fn report(subject: &Subject, function: &str, copy: &Copy) -> Option<Finding> {
    let module = subject.module;
    let (table, phrase) = match copy.source {
        Source::Param(position) => (
            Some(format!("parameter {position}")),
            format!("parameter {position}"),
        ),
        // An array that starts from a table and then changes is working memory.
        _ if copy.usage != Effect::Read => return None,
        Source::Variable(id) => match demangle(module.variables[id as usize].name) {
            name if name.starts_with("__const") => (None, "a table of literals".to_owned()),
            name => (Some(name.to_string()), format!("`{name}`")),
        },
        Source::Literals => (None, "a table of literals".to_owned()),
    };
    // At best a warp stores a word for each lane as fast as it can load one.
    let cycles = copy.bytes.div_ceil(4) as f64 * subject.profile.global_uniform_cycles;
    let severity = if copy.usage == Effect::Written {
        Severity::Note
    } else {
        subject.severity_of(cycles)
    };
    let message = format!(
        "every thread of `{}` copies {phrase} to its stack",
        short_name(function)
    );
    let mut finding = Finding::new(Rule::StackCopy, severity, subject.input, message);
    finding.kernel = Some(demangle(function).into_owned());
    finding.table = table;
    finding.cycles = Some(cycles);

    // A function's first location is its header, where the parameter is declared.
    let header = copy.site.body.code.instructions[0]
        .location
        .filter(|_| matches!(copy.source, Source::Param(_)));
    let position = header
        .and_then(|it| subject.in_source(it))
        .unwrap_or_else(|| subject.position(copy.site));
    finding.labels.push(Label::new(
        position,
        format!("{} bytes are copied to local memory", grouped(copy.bytes)),
    ));
    finding.notes.push(format!(
        "the stores alone take each warp at least {} SM cycles",
        grouped(cycles.ceil() as u64)
    ));

    let by_pointer = "pass a pointer to the data in global memory";
    let (note, fix) = match (copy.source, copy.usage) {
        (Source::Param(_), Effect::Read) if has_grid_constant(module) => (
            "the copy is never written, and exists because the parameter's address is taken",
            "declare this parameter `const __grid_constant__`",
        ),
        (Source::Param(_), Effect::Read) => (
            "the copy is never written, but before sm_70 and CUDA 11.7 a parameter has no address of its own",
            by_pointer,
        ),
        (Source::Param(_), Effect::Escapes) => (
            "the copy's address goes where cbank cannot follow it, so it may be written",
            by_pointer,
        ),
        (Source::Param(_), Effect::Written) => (
            "the kernel writes to its copy, so it needs one",
            "if only a small part changes, keep that part in a variable of its own",
        ),
        (Source::Variable(_), _) if finding.table.is_some() => (
            "the copy is never written",
            "read the table itself, through a pointer or a reference",
        ),
        _ => (
            "the copy is never written",
            "declare the array `static const`, so that all threads share one",
        ),
    };
    finding.notes.extend([
        note.to_owned(),
        "`cbank nvcc` does not remove the copy".to_owned(),
    ]);
    finding.fixes.push(fix.to_owned());
    Some(finding)
}

fn has_grid_constant(module: &Module) -> bool {
    module.arch >= 70 && module.version >= (7, 7)
}
