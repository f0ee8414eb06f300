//! `unwritten-symbol`: a launch reads a copy of a symbol that nothing wrote.
//!
//! It is judged when the process ends, since a copy elsewhere may be written after the launch.

use std::rc::Rc;

use cbank_trace::{Access, Kind, Submitter, Symbol, Upload};
use rustc_hash::FxHashMap;

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const NO_OTHER_COPY: &str = "no other copy was written either, so zero may be meant";
const WRITTEN_LATER: &str = "this copy is written later, so zero may be meant until then";
const POINTED_TO: &str = "the program holds this copy's address, so a kernel may have written it";
const HAS_INITIAL_VALUE: &str = "it has an initial value, which may be meant in this context";

/// The copies that have an upload.
#[derive(Default)]
pub(super) struct Written<'w> {
    /// The first of each name.
    by_name: FxHashMap<&'w str, (&'w Symbol, &'w History)>,
    /// The first of each name and image that got new values.
    changed: FxHashMap<(&'w str, u64), (&'w Symbol, &'w History)>,
    /// The same for each device, of those whose context has ended.
    lost: FxHashMap<(&'w str, u64, u32), (&'w Symbol, &'w History)>,
}

impl<'w> Written<'w> {
    pub fn add(&mut self, symbol: &'w Symbol, history: &'w History, has_changed: bool) {
        let (name, copy) = (&*symbol.name, (symbol, history));
        if history.is_written() {
            self.by_name.entry(name).or_insert(copy);
        }
        if has_changed {
            self.changed.entry((name, symbol.image)).or_insert(copy);
        }
        if has_changed && symbol.lost_at.is_some() {
            self.lost
                .entry((name, symbol.image, symbol.device))
                .or_insert(copy);
        }
    }
}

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
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        self.first_upload
            .get_or_insert_with(|| (access.submitter, upload.clone(), access.moment));
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>) {
        if self.first_upload.is_none() {
            match self.early_reads.iter_mut().find(|it| it.kernel == *kernel) {
                Some(read) => read.times += 1,
                None => self.early_reads.push(EarlyRead {
                    kernel: kernel.clone(),
                    submitter: access.submitter,
                    moment: access.moment,
                    times: 1,
                }),
            }
        }
    }

    /// For an all-zero symbol that is never written: the first kernel that read it, who launched that, and how
    /// many launches read it in all.
    pub fn first_reader<'h>(
        &'h self,
        symbol: &'h Symbol,
    ) -> Option<(&'h Symbol, &'h Rc<str>, Submitter, usize)> {
        let first = self
            .early_reads
            .first()
            .filter(|_| symbol.all_zero && !self.is_written())?;
        let launches = self.early_reads.iter().map(|it| it.times).sum();
        Some((symbol, &first.kernel, first.submitter, launches))
    }

    fn is_written(&self) -> bool {
        self.first_upload.is_some()
    }

    pub fn finish(&self, symbol: &Symbol, all: &Written, report: &mut dyn FnMut(Hit)) {
        let name = &*symbol.name;
        let lost = all.lost.get(&(name, symbol.image, symbol.device));
        let lost = lost.filter(|it| it.0.lost_at <= Some(symbol.index));
        let changed = all.changed.get(&(name, symbol.image));
        let written = match symbol.all_zero {
            true => lost.or(all.by_name.get(name)),
            false => lost.or(changed),
        };
        let written = written.copied();
        // Zero is what a constant has by mistake. Any other start is likely to be meant.
        let is_plain = symbol.all_zero && symbol.kind == Kind::Constant;
        let doubt = match written {
            _ if !is_plain && (self.is_written() || written.is_none()) => return,
            _ if self.is_written() => Some(WRITTEN_LATER),
            _ if symbol.is_pointed_to => Some(POINTED_TO),
            None => Some(NO_OTHER_COPY),
            Some(_) if !symbol.all_zero && lost.is_none() => Some(HAS_INITIAL_VALUE),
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
                symbol: &symbol.name,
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
        let is_lost = other.lost_at.is_some_and(|it| it <= symbol.index);
        if is_lost && (other.image, other.device) == (symbol.image, symbol.device) {
            steps.insert(
                1,
                "the device is reset, or the context is destroyed, and that copy with it".into(),
            );
            fix = "each context has its own copy, and a reset loses it: upload it again after `cudaDeviceReset`";
        } else if other.device != symbol.device {
            fix = "each device has its own copy: upload it once for each, after `cudaSetDevice`";
        } else if other.module != symbol.module {
            fix = "each source file or loaded module has its own copy: define it in one file, declare it `extern __constant__` and build with `-rdc=true`, or upload it to each";
        } else if other.index != symbol.index {
            fix = "each context has its own copy: upload it again in the new context";
        }
    }
    Explanation {
        message: format!(
            "`{}` reads `{}` as {}, since nothing has written its copy",
            read.kernel,
            symbol.name,
            if symbol.all_zero {
                "zeros"
            } else {
                "its initial value"
            }
        ),
        steps,
        fixes: vec![fix.into()],
    }
}
