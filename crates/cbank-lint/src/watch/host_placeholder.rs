//! `host-placeholder`: host code uses the variable that only stands for a symbol.

use std::cell::OnceCell;
use std::rc::Rc;

use cbank_trace::{Access, Contents, Submitter, Symbol, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const READS_HOST_MEMORY: &str =
    "this GPU can read pageable host memory, and the placeholder has values";
const MEMBER: &str = "it is in a member of a structure, which the kernel may never use";
const UPLOADED: &str =
    "the symbol has an upload of other bytes, so the host may keep values of its own there";
const HAS_INITIAL_VALUE: &str =
    "the symbol has an initial value, which the host may only have repeated for itself";
const POINTED_TO: &str = "the program holds the symbol's address, so a kernel may have written it";

#[derive(Default)]
pub(super) struct History {
    /// The latest upload's hash, if it is known and is of the whole symbol.
    uploaded: Option<Option<u64>>,
    /// The placeholder's hash when that upload was made.
    host_then: Option<u64>,
    initial: OnceCell<Option<u64>>,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        let whole = upload
            .contents
            .as_ref()
            .filter(|_| upload.bytes == (0..access.symbol.size));
        self.uploaded = Some(whole.map(|it| it.digest));
        self.host_then = access.symbol.placeholder.digest;
    }

    pub fn read(&self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let (symbol, name) = (access.symbol, &access.symbol.name);
        // The placeholder is only sampled, so a hash from before the latest upload may be out of date.
        let Some(digest) = symbol
            .placeholder
            .digest
            .filter(|&it| Some(it) != self.host_then)
        else {
            return;
        };
        let doubt = match self.uploaded {
            Some(Some(uploaded)) if uploaded != digest => Some(UPLOADED),
            Some(_) => return,
            None if symbol.is_pointed_to => Some(POINTED_TO),
            None if symbol.all_zero => None,
            None => match *self.initial.get_or_init(|| initial_digest(symbol)) {
                Some(initial) if initial == digest => return,
                Some(_) => None,
                None => Some(HAS_INITIAL_VALUE),
            },
        };
        let explain = || Explanation {
            message: format!(
                "the host wrote its placeholder for `{name}`, and never uploaded those values"
            ),
            steps: vec![
                format!(
                    "host code assigns to `{name}` or copies to it, which changes only the host's memory"
                ),
                format!(
                    "{}, which reads the device's copy",
                    tally::launches(access.submitter, kernel)
                ),
            ],
            fixes: vec![format!(
                "fill a host array, and upload it with `cudaMemcpyToSymbol({name}, ...)`"
            )],
        };
        report(Hit {
            rule: Rule::HostPlaceholder,
            symbol: name,
            kernel,
            doubt,
            times: 1,
            explain: &explain,
        });
    }
}

/// The hash of a symbol's bytes at the start.
fn initial_digest(symbol: &Symbol) -> Option<u64> {
    const LARGEST_BYTES: u64 = 1 << 20;
    let mut bytes = symbol
        .initial
        .as_ref()
        .filter(|_| symbol.size <= LARGEST_BYTES)?
        .to_vec();
    bytes.resize(symbol.size as usize, 0);
    Some(Contents::digest_of(&bytes))
}

/// A kernel got the placeholder's address.
pub(super) fn given(
    symbol: &Symbol,
    submitter: Submitter,
    (kernel, parameter): (&Rc<str>, u32),
    may_be_unused: bool,
    report: &mut dyn FnMut(Hit),
) {
    let (name, placeholder) = (&symbol.name, symbol.placeholder);
    let has_values = placeholder.is_const == Some(true) || placeholder.digest.is_some();
    let explain = || Explanation {
        message: format!("parameter {parameter} of `{kernel}` is the host's address of `{name}`"),
        steps: vec![format!(
            "{}, and passes what `{name}` means in host code: a placeholder that no upload changes",
            tally::launches(submitter, kernel)
        )],
        fixes: vec![format!(
            "name `{name}` in the kernel, or pass the address that `cudaGetSymbolAddress` gives"
        )],
    };
    report(Hit {
        rule: Rule::HostPlaceholder,
        symbol: name,
        kernel,
        doubt: (symbol.reads_host_memory && has_values)
            .then_some(READS_HOST_MEMORY)
            .or(may_be_unused.then_some(MEMBER)),
        times: 1,
        explain: &explain,
    });
}
