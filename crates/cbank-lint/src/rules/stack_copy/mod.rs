//! `stack-copy`: constant data puts something on every thread's stack.

mod arrays;
mod copies;

use cbank_analysis::proof::{Ranges, Stores, View, slots};
use cbank_binary::{Cubin, demangle};
use cbank_opt::Plan;
use rustc_hash::FxHashMap;

use crate::subject::Subject;
use crate::{Finding, Rule};

pub(super) fn check(subject: &Subject, plan: &Plan) -> Vec<Finding> {
    let program = &subject.program;
    let copies = FxHashMap::from_iter(plan.copies.iter().map(|it| (it.line, it)));
    let (mut stores, mut findings) = (Stores::new(program), Vec::new());
    for (id, body) in program
        .bodies()
        .filter(|it| program.function(it.0).has_stack_data)
    {
        let mut ranges = Ranges::new(View::of_memory(program, id));
        for slot in slots(&mut ranges, &mut stores) {
            let line = slot
                .fill
                .map(|it| body.code.instructions[it.first_store].line);
            let copy = line.and_then(|it| copies.get(&it));
            let finding = (copy.and_then(|it| copies::report(subject, body, &slot, it)))
                .or_else(|| arrays::report(subject, &mut ranges, &slot));
            findings.extend(finding.map(|finding| Finding {
                kernel: Some(demangle(program.function(id).name).into_owned()),
                ..finding
            }));
        }
    }
    findings
}

/// Drops the `stack-copy` findings that a module's machine code refutes, because ptxas kept the data
/// in registers. `cubins` are what that module was compiled to.
pub fn confirm_stack_copies(findings: &mut Vec<Finding>, cubins: &[Cubin]) {
    let mut frames = FxHashMap::default();
    for function in cubins.iter().flat_map(|it| it.functions()) {
        let largest = frames.entry(demangle(&function.name)).or_insert(0);
        *largest = function.stack_bytes.max(*largest);
    }
    let frame = |finding: &Finding| frames.get(finding.kernel.as_deref()?).copied();
    findings.retain(|it| it.rule != Rule::StackCopy || frame(it) != Some(0));
}
