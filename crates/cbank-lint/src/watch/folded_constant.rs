//! `folded-constant`: an upload to a `const` symbol, whose initial value the compiler may have put in the code.
//!
//! It is judged when the process ends, since the runtime shows that a symbol is `const` only after its first upload.

use std::rc::Rc;

use cbank_trace::{Access, Contents, Submitter, Symbol, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const STILL_READ: &str = "some code may still load the symbol, and that does get the new values";
const MAY_BE_UNUSED: &str = "it is not known to be `const`, and may simply be unused";

/// The first upload that may have changed the initial value, and how many uploads came from then on.
#[derive(Default)]
pub(super) struct History(Option<(Submitter, Upload, usize)>);

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        match &mut self.0 {
            Some((.., times)) => *times += 1,
            None if repeats_initial_value(access.symbol, upload) => {}
            None => self.0 = Some((access.submitter, upload.clone(), 1)),
        }
    }

    /// Whether the symbol may have held anything but its initial value.
    pub fn has_changed(&self) -> bool {
        self.0.is_some()
    }

    pub fn finish(&self, symbol: &Symbol, report: &mut dyn FnMut(Hit)) {
        let Some((submitter, upload, times)) = &self.0 else {
            return;
        };
        let doubt = match (symbol.placeholder.is_const, symbol.may_be_read) {
            (Some(true), false) => None,
            (Some(true), true) => Some(STILL_READ),
            (None, false) if !symbol.all_zero && !symbol.is_within_reach => Some(MAY_BE_UNUSED),
            _ => return,
        };
        let name = &symbol.name;
        let explain = || Explanation {
            message: match symbol.may_be_read {
                false => format!("`{name}` gets new values, but no kernel of its module reads it"),
                true => format!(
                    "`{name}` gets new values, but is `const`, so some code may keep the old ones"
                ),
            },
            steps: vec![tally::uploads(*submitter, upload, symbol)],
            fixes: vec![format!(
                "drop `const` from `{name}`, which lets the compiler put its initial value in the code"
            )],
        };
        report(Hit {
            rule: Rule::FoldedConstant,
            symbol: name,
            kernel: &Rc::from(""),
            doubt,
            times: *times,
            explain: &explain,
        });
    }
}

fn repeats_initial_value(symbol: &Symbol, upload: &Upload) -> bool {
    const LARGEST_BYTES: u64 = 1 << 20;
    let (Some(initial), Some(contents)) = (&symbol.initial, &upload.contents) else {
        return false;
    };
    let byte = |at: u64| initial.get(at as usize).copied().unwrap_or(0);
    upload.bytes.end - upload.bytes.start <= LARGEST_BYTES
        && Contents::digest_of(&Vec::from_iter(upload.bytes.clone().map(byte))) == contents.digest
}
