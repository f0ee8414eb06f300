//! `unwritten-symbol`: a launch reads an all-zero symbol that nothing wrote.
//!
//! It is judged when the process ends, since a copy elsewhere may be written after the launch.

use std::rc::Rc;

use cbank_trace::{Access, Submitter, Symbol, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const NO_OTHER_COPY: &str = "no other copy was written either, so zero may be meant";
const WRITTEN_LATER: &str = "this copy is written later, so zero may be meant until then";
const POINTED_TO: &str = "the program holds this copy's address, so a kernel may have written it";

#[derive(Default)]
pub(super) struct History {
    first_upload: Option<(Submitter, Upload, u64)>,
    early_reads: Vec<EarlyRead>,
}

/// One kernel's launches before any upload.
struct EarlyRead {
    kernel: Rc<str>,
    submitter: Submitter,
    moment: u64,
    times: usize,
}

impl History {
    /// `moment` counts the process's accesses.
    pub fn upload(&mut self, access: &Access, upload: &Upload, moment: u64) {
        self.first_upload
            .get_or_insert_with(|| (access.submitter, upload.clone(), moment));
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, moment: u64) {
        if access.symbol.all_zero && self.first_upload.is_none() {
            match self.early_reads.iter_mut().find(|it| it.kernel == *kernel) {
                Some(read) => read.times += 1,
                None => self.early_reads.push(EarlyRead {
                    kernel: kernel.clone(),
                    submitter: access.submitter,
                    moment,
                    times: 1,
                }),
            }
        }
    }

    pub fn is_written(&self) -> bool {
        self.first_upload.is_some()
    }

    /// `written` is a copy of the same name that has an upload, if there is one.
    pub fn finish(
        &self,
        symbol: &Symbol,
        written: Option<(&Symbol, &Self)>,
        report: &mut dyn FnMut(Hit),
    ) {
        let doubt = match written {
            _ if self.is_written() => Some(WRITTEN_LATER),
            _ if symbol.is_pointed_to => Some(POINTED_TO),
            None => Some(NO_OTHER_COPY),
            Some(_) => None,
        };
        let written = if self.is_written() {
            Some((symbol, self))
        } else {
            written
        };
        for read in &self.early_reads {
            let (kernel, times, explain) = (&read.kernel, read.times, &|| {
                explanation(symbol, read, written)
            });
            report(Hit {
                rule: Rule::UnwrittenSymbol,
                symbol,
                kernel,
                doubt,
                times,
                explain,
            });
        }
    }
}

fn explanation(
    symbol: &Symbol,
    read: &EarlyRead,
    written: Option<(&Symbol, &History)>,
) -> Explanation {
    let copy = |it: &Symbol| format!("the copy of module {} on device {}", it.module, it.device);
    let launch = tally::launches(read.submitter, &read.kernel);
    let mut steps = vec![format!("{launch}, which reads {}", copy(symbol))];
    let mut fix = "upload it before this launch, unless zero is meant";
    if let Some((
        other,
        History {
            first_upload: Some((submitter, upload, moment)),
            ..
        },
    )) = written
    {
        let step = format!(
            "{}, which fills {}",
            tally::uploads(*submitter, upload, other),
            copy(other)
        );
        steps.insert(usize::from(*moment > read.moment), step);
        if other.device != symbol.device {
            fix = "each device has its own copy: upload it once for each, after `cudaSetDevice`";
        } else if other.module != symbol.module {
            fix = "each source file or loaded module has its own copy: define it in one file, declare it `extern __constant__` and build with `-rdc=true`, or upload it to each";
        } else if other.index != symbol.index {
            fix = "each context has its own copy, and a reset loses it: upload it again in the new context";
        }
    }
    Explanation {
        message: format!(
            "`{}` reads `{}` as zeros, since nothing has written its copy",
            read.kernel, symbol.name
        ),
        steps,
        fixes: vec![fix.into()],
    }
}
