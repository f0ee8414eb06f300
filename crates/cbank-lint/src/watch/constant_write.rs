//! `constant-write`: a kernel is handed a constant's address, and stores through it.

use std::rc::Rc;

use cbank_trace::{Submitter, Symbol};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const LATER_LAUNCHES: &str = "this kernel does not read the symbol as a constant, and launches that are ordered after it get the new values in practice";

pub(super) fn report(
    symbol: &Symbol,
    submitter: Submitter,
    (kernel, parameter): (&Rc<str>, u32),
    reads_it: bool,
    report: &mut dyn FnMut(Hit),
) {
    let name = &symbol.name;
    let explain = || {
        let mut steps = vec![format!(
            "{}, with the address of `{name}` in parameter {parameter}",
            tally::launches(submitter, kernel)
        )];
        steps.extend(reads_it.then(|| {
            format!(
                "it also reads `{name}` through the constant cache, which its stores do not update"
            )
        }));
        Explanation {
            message: format!("`{kernel}` stores to the constant `{name}`"),
            steps,
            fixes: vec![format!(
                "declare `{name}` `__device__`, or have the kernel fill a buffer and copy that to the symbol"
            )],
        }
    };
    report(Hit {
        rule: Rule::ConstantWrite,
        symbol: name,
        kernel,
        doubt: (!reads_it).then_some(LATER_LAUNCHES),
        times: 1,
        explain: &explain,
    });
}
