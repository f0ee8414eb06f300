//! `upload-overrun`: a copy or a memset to a symbol's address ends outside it.

use std::rc::Rc;

use cbank_text::count;
use cbank_trace::{Submitter, Symbol};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const MOST_NAMED: usize = 3;

pub(super) fn report(
    symbol: &Symbol,
    submitter: Submitter,
    (offset, size): (u64, u64),
    neighbours: &[&Symbol],
    report: &mut dyn FnMut(Hit),
) {
    let explain = || {
        let (name, bytes) = (&symbol.name, |number: u64| count(number as usize, "byte"));
        let names = neighbours
            .iter()
            .take(MOST_NAMED)
            .map(|it| format!("`{}`", it.name));
        let into = match neighbours {
            [] => String::new(),
            _ => format!(" into {}", Vec::from_iter(names).join(", ")),
        };
        Explanation {
            message: format!("a copy of {} runs past the end of `{name}` ({}){into}", bytes(size), bytes(symbol.size)),
            steps: vec![format!(
                "thread {} writes {} from offset {offset} of `{name}` {}, and the driver accepts it",
                submitter.thread,
                bytes(size),
                tally::place(submitter)
            )],
            fixes: vec!["check the size, the offset and the element type against the symbol's size, which `cudaGetSymbolSize` and `cuModuleGetGlobal` give".into()],
        }
    };
    report(Hit {
        rule: Rule::UploadOverrun,
        symbol: &symbol.name,
        kernel: &Rc::from(""),
        doubt: None,
        times: 1,
        explain: &explain,
    });
}
