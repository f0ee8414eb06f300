//! `failed-upload`: a call that was to write a symbol returned an error.
//!
//! It is judged when the process ends, since the launches that follow decide how much it matters.

use std::rc::Rc;

use cbank_text::count;
use cbank_trace::{Access, Action, FailedCall, Kind, Submitter, Symbol};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const MOST_FAILURES: usize = 256;

const RETRIED: &str = "a later upload succeeded before any launch read the symbol, so the program may handle the error";
const UNREAD: &str = "no launch read the symbol afterwards, so the program may handle the error";
const STATE: &str =
    "the uses of this `__device__` variable are not followed, and the program may handle the error";

/// The runtime and the driver give these the same numbers.
const INVALID_VALUE: u32 = 1;
const INVALID_SYMBOL: u32 = 13;
const INVALID_DIRECTION: u32 = 21;
const NO_KERNEL_IMAGE: u32 = 209;
const UNSUPPORTED_PTX: u32 = 222;
const INVALID_HANDLE: u32 = 400;
const WHILE_CAPTURING: std::ops::RangeInclusive<u32> = 900..=908;

#[derive(Default)]
pub(super) struct Failures(Vec<Failure>);

struct Failure {
    call: FailedCall,
    naming: Naming,
    /// The symbol that was meant, if that can be told.
    name: Option<Rc<str>>,
    times: usize,
    /// The first launch that read the symbol before an upload to it succeeded, and how many did.
    reader: Option<(Rc<str>, Submitter)>,
    launches: usize,
    is_repaired: bool,
}

/// What the call was given as the symbol.
#[derive(Clone, Copy, PartialEq)]
enum Naming {
    Variable,
    Text,
    Pointer,
    Unknown,
}

impl Failures {
    pub fn add(&mut self, call: FailedCall, named: Option<Rc<str>>, behind: Option<Rc<str>>) {
        // After a kernel's fault, and while the process ends, every call fails.
        if matches!(call.error, 4 | 214 | 700..=799 | 999) {
            return;
        }
        let is_repeat = |it: &&mut Failure| {
            let own = &it.call;
            (&own.name, own.error, &own.target, &own.behind)
                == (&call.name, call.error, &call.target, &call.behind)
        };
        if let Some(first) = self.0.iter_mut().find(is_repeat) {
            (first.times, first.is_repaired) = (first.times + 1, false);
            return;
        }
        let text =
            (call.target.text.as_ref()).or(call.behind.as_ref().and_then(|it| it.text.as_ref()));
        let (naming, name) = match (named, behind, text) {
            (Some(name), ..) if call.error != INVALID_SYMBOL => (Naming::Variable, Some(name)),
            (_, Some(name), _) => (Naming::Pointer, Some(name)),
            (_, _, Some(text)) if call.error == INVALID_SYMBOL => {
                (Naming::Text, Some(text.as_str().into()))
            }
            (name @ Some(_), ..) => (Naming::Variable, name),
            _ => (Naming::Unknown, None),
        };
        if self.0.len() < MOST_FAILURES {
            self.0.push(Failure {
                call,
                naming,
                name,
                times: 1,
                reader: None,
                launches: 0,
                is_repaired: false,
            });
        }
    }

    pub fn follow(&mut self, access: &Access) {
        let is_open =
            |it: &&mut Failure| !it.is_repaired && it.name.as_ref() == Some(&access.symbol.name);
        for failure in self.0.iter_mut().filter(is_open) {
            match access.action {
                Action::Read(kernel) => {
                    (failure.reader).get_or_insert_with(|| (kernel.clone(), access.submitter));
                    failure.launches += 1;
                }
                _ => failure.is_repaired = true,
            }
        }
    }

    /// A local variable has no name in the trace. If just one symbol that was read and never written has room for
    /// the upload, or just one has its exact size, that was probably meant. Each of those comes with its first reader.
    pub fn guess_names(
        &mut self,
        unwritten: &[(&Symbol, &Rc<str>, Submitter, usize)],
        is_symbol: impl Fn(&str) -> bool,
    ) {
        for index in 0..self.0.len() {
            let failure = &self.0[index];
            if failure.call.error != INVALID_SYMBOL
                || failure.name.as_deref().is_some_and(&is_symbol)
            {
                continue;
            }
            let end = failure.call.offset.saturating_add(failure.call.size);
            let is_free = |symbol: &Symbol| {
                self.0
                    .iter()
                    .all(|it| it.name.as_ref() != Some(&symbol.name))
            };
            let mut fitting = Vec::from_iter(
                unwritten
                    .iter()
                    .filter(|it| it.0.size >= end && is_free(it.0)),
            );
            if fitting.len() > 1 {
                fitting.retain(|it| it.0.size == end);
            }
            let failure = &mut self.0[index];
            // What lies at a local variable's address can look like a name or a pointer by chance.
            if failure.call.target.variable.is_none()
                && (failure.naming != Naming::Text || fitting.len() == 1)
            {
                (failure.naming, failure.name) = (Naming::Unknown, None);
            }
            if let (&[&(symbol, kernel, submitter, launches)], Naming::Unknown) =
                (&fitting[..], failure.naming)
            {
                (failure.name, failure.launches) = (Some(symbol.name.clone()), launches);
                failure.reader = Some((kernel.clone(), submitter));
            }
        }
    }

    pub fn finish<'s>(
        &self,
        symbol_named: impl Fn(&str) -> Option<&'s Symbol>,
        report: &mut dyn FnMut(Hit),
    ) {
        let nothing = Rc::from("");
        for failure in &self.0 {
            let symbol = failure.name.as_deref().and_then(&symbol_named);
            if symbol.is_none() && !failure.takes_symbol() {
                continue;
            }
            let is_misuse = failure.call.size > 0
                && matches!(
                    failure.call.error,
                    INVALID_SYMBOL | INVALID_DIRECTION | NO_KERNEL_IMAGE | UNSUPPORTED_PTX
                );
            report(Hit {
                rule: Rule::FailedUpload,
                symbol: failure.name.as_ref().unwrap_or(&nothing),
                kernel: failure.reader.as_ref().map_or(&nothing, |it| &it.0),
                doubt: match failure.reader {
                    Some(_) => None,
                    None if failure.is_repaired => Some(RETRIED),
                    None if is_misuse => None,
                    None if symbol.is_some_and(|it| it.kind == Kind::State) => Some(STATE),
                    None => Some(UNREAD),
                },
                times: failure.times,
                explain: &|| failure.explanation(symbol),
            });
        }
    }
}

impl Failure {
    fn takes_symbol(&self) -> bool {
        self.call.name.contains("Symbol")
    }

    fn explanation(&self, symbol: Option<&Symbol>) -> Explanation {
        let FailedCall {
            name: call,
            size,
            thread,
            ..
        } = &self.call;
        let target = match (&self.name, self.naming) {
            (Some(name), Naming::Unknown) => format!(", probably to `{name}`,"),
            (Some(name), _) => format!(" to `{name}`"),
            (None, _) => String::new(),
        };
        let message = match size {
            0 => format!("`{call}`{} failed", target.replace(" to ", " for ")),
            _ => format!(
                "an upload of {}{target} failed",
                count(*size as usize, "byte")
            ),
        };
        let (cause, fix) = self.cause(symbol);
        let mut steps = vec![format!(
            "thread {thread} calls `{call}`, which returns {}: {cause}",
            self.error()
        )];
        steps.extend(self.reader.iter().map(|(kernel, submitter)| {
            let launch = tally::launches(*submitter, kernel);
            match self.launches {
                1 => format!("{launch}, which reads the old values"),
                all => format!(
                    "{launch}, the first of {} that read the old values",
                    count(all, "launch")
                ),
            }
        }));
        Explanation {
            message,
            steps,
            fixes: vec![fix, "check what each CUDA call returns".into()],
        }
    }

    fn error(&self) -> String {
        let code = self.call.error;
        let name = match code {
            INVALID_VALUE if !self.call.name.starts_with("cuda") => "CUDA_ERROR_INVALID_VALUE",
            _ if !self.call.name.starts_with("cuda") => return format!("error {code}"),
            INVALID_VALUE => "cudaErrorInvalidValue",
            INVALID_SYMBOL => "cudaErrorInvalidSymbol",
            INVALID_DIRECTION => "cudaErrorInvalidMemcpyDirection",
            NO_KERNEL_IMAGE => "cudaErrorNoKernelImageForDevice",
            UNSUPPORTED_PTX => "cudaErrorUnsupportedPtxVersion",
            INVALID_HANDLE => "cudaErrorInvalidResourceHandle",
            900 => "cudaErrorStreamCaptureUnsupported",
            901 => "cudaErrorStreamCaptureInvalidated",
            906 => "cudaErrorStreamCaptureImplicit",
            _ => return format!("error {code}"),
        };
        format!("{name} ({code})")
    }

    fn cause(&self, symbol: Option<&Symbol>) -> (String, String) {
        let FailedCall {
            error,
            offset,
            size,
            ..
        } = self.call;
        let name = self.name.as_deref().unwrap_or("symbol");
        let itself = format!(
            "pass the variable itself: `{}`",
            match self.call.size {
                0 => format!("{}(&address, {name})", self.call.name),
                _ => format!("{}({name}, ...)", self.call.name),
            }
        );
        let too_small = symbol.filter(|it| offset.saturating_add(size) > it.size);
        let (cause, fix) = match (error, self.naming, too_small) {
            (INVALID_SYMBOL, Naming::Text, _) => (
                "the symbol is named by a string, which CUDA no longer accepts",
                &*itself,
            ),
            (INVALID_SYMBOL, Naming::Pointer, _) => (
                "it was given a pointer to the symbol, as `&` makes, and not the symbol",
                &*itself,
            ),
            (INVALID_SYMBOL, Naming::Variable, _) if symbol.is_some() => (
                "it was given an element or a member of the symbol, or a host variable of its name",
                "pass the whole symbol, and give the place in it as the offset in bytes",
            ),
            (INVALID_SYMBOL, ..) => (
                "it was given a host variable that is no symbol, such as a local one of the same name, a function's parameter or the source",
                "pass the `__constant__` variable itself as the first argument, and rename a local variable that hides it",
            ),
            (INVALID_VALUE, _, Some(symbol)) => {
                let from = if offset == 0 {
                    String::new()
                } else {
                    format!(" from offset {offset}")
                };
                let (size, room) = (
                    count(size as usize, "byte"),
                    count(symbol.size as usize, "byte"),
                );
                return (
                    format!("{size}{from} do not fit in `{name}`, which has {room}"),
                    "check the size against `sizeof` the symbol, or make the symbol larger".into(),
                );
            }
            (INVALID_VALUE, ..) if !self.takes_symbol() && self.call.target.variable.is_some() => (
                "its destination is the host's placeholder for the symbol, and not its address on the device",
                "use `cudaMemcpyToSymbol`, or the address that `cudaGetSymbolAddress` gives",
            ),
            (INVALID_DIRECTION, ..) => (
                "its kind does not copy to the device",
                "use `cudaMemcpyHostToDevice` or `cudaMemcpyDefault`",
            ),
            (NO_KERNEL_IMAGE | UNSUPPORTED_PTX, ..) => (
                "the program has no code that this GPU and its driver can run",
                "build for this GPU, as `-arch=native` does",
            ),
            (INVALID_HANDLE, ..) => (
                "its stream is destroyed, or is another device's",
                "use a live stream of the current device",
            ),
            _ if WHILE_CAPTURING.contains(&error) => (
                "a stream is being captured, and this call cannot be",
                "use `cudaMemcpyToSymbolAsync` in the captured stream, or upload before the capture",
            ),
            _ => (
                "one of its arguments was refused",
                "check its source, size, offset and kind",
            ),
        };
        (cause.into(), fix.into())
    }
}
