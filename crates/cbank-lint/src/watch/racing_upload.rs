//! `racing-upload`: an upload and a launch that reads the symbol, with no order between them.
//!
//! A symbol is judged whole, since CUDA leaves it undefined to change any of it while a grid reads it.
//!
//! An upload can be forgotten once a later upload is ordered after it, and likewise a read: whatever races
//! with the first races with the second too. So the lists grow only with the number of concurrent accesses.

use std::collections::BTreeMap;
use std::rc::Rc;

use cbank_trace::{Access, Stamp, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

/// How many superseded accesses to keep anyway, because they could give a finding a higher severity.
const SPARE: usize = 32;

const SAME_BYTES: &str =
    "it writes the bytes that are already there, which is undefined but unlikely to do harm";
const STAGED: &str = "a synchronous copy from pageable memory may return before its bytes arrive, though it seldom does";
const SIGNALLED: &str = "a host function, a flag in memory or a call that frees memory comes between them, and may order them";

/// What one symbol's later accesses may race with.
#[derive(Default)]
pub(super) struct History {
    uploads: Vec<PastUpload>,
    reads: Vec<PastRead>,
    /// The uploads that nothing has overwritten, by offset.
    held: BTreeMap<u64, Upload>,
    /// How many uploads may have changed the bytes.
    version: u64,
}

struct PastUpload {
    upload: Upload,
    submitter: Submitter,
    stamp: Stamp,
    /// The first of the uploads of these same bytes that it stands for.
    first: Stamp,
    version: u64,
    is_change: bool,
}

struct PastRead {
    kernel: Rc<str>,
    submitter: Submitter,
    stamp: Stamp,
    version: u64,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload, report: &mut dyn FnMut(Hit)) {
        let is_change = self.hold(upload);
        self.version += u64::from(is_change);
        self.reads.retain(|it| !access.has_seen_end_of(it.stamp));
        let doubt = |read: &PastRead| {
            let is_same = (read.version == self.version).then_some(SAME_BYTES);
            is_same.or(access.may_follow(read.stamp).then_some(SIGNALLED))
        };
        // For each kernel, the latest launch of the highest severity.
        let mut racing = Vec::from_iter(
            self.reads
                .iter()
                .rev()
                .filter(|it| !access.follows(it.stamp)),
        );
        racing.sort_by_key(|read| (&read.kernel, doubt(read).is_some()));
        racing.dedup_by_key(|read| &read.kernel);
        for read in racing {
            let steps = || {
                let second = tally::uploads(access.submitter, upload, access.symbol);
                vec![
                    tally::launches(read.submitter, &read.kernel),
                    second + ", which does not wait for that launch",
                ]
            };
            race(access, &read.kernel, doubt(read), &steps, report);
        }
        self.remember(access, upload, is_change);
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let racing = self
            .uploads
            .iter()
            .rev()
            .filter(|it| !access.follows(it.stamp));
        let graded = racing.map(|past| (past, self.doubt(access, past)));
        if let Some((past, doubt)) = graded.min_by_key(|(_, doubt)| doubt.is_some()) {
            let steps = || {
                let second = tally::launches(access.submitter, kernel);
                vec![
                    tally::uploads(past.submitter, &past.upload, access.symbol),
                    second + ", which does not wait for that upload",
                ]
            };
            race(access, kernel, doubt, &steps, report);
        }
        let is_crowded = self.reads.len() > SPARE;
        self.reads.retain(|it| {
            let is_alike = it.kernel == *kernel && (it.version == self.version || is_crowded);
            !(is_alike && access.follows(it.stamp) || access.has_seen_end_of(it.stamp))
        });
        self.reads.push(PastRead {
            kernel: kernel.clone(),
            submitter: access.submitter,
            stamp: access.stamp,
            version: self.version,
        });
    }

    fn doubt(&self, launch: &Access, racing: &PastUpload) -> Option<&'static str> {
        let is_twin = |it: &PastUpload| {
            it.version == racing.version && it.upload.bytes == racing.upload.bytes
        };
        let has_arrived = |it: &PastUpload| launch.follows(it.first) || launch.may_follow(it.first);
        if launch.may_follow(racing.stamp) {
            return Some(if racing.upload.is_staged {
                STAGED
            } else {
                SIGNALLED
            });
        }
        let is_same =
            !racing.is_change || self.uploads.iter().any(|it| is_twin(it) && has_arrived(it));
        is_same.then_some(SAME_BYTES)
    }

    /// Puts an upload in place, and says whether it may have changed the bytes.
    fn hold(&mut self, upload: &Upload) -> bool {
        let mut is_change = true;
        while let Some((&start, old)) = self.held.range(..upload.bytes.end).next_back()
            && old.overlaps(upload)
        {
            is_change &= !(old.bytes == upload.bytes && old.agrees_with(upload) == Some(true));
            self.held.remove(&start);
        }
        self.held.insert(upload.bytes.start, upload.clone());
        is_change
    }

    fn remember(&mut self, access: &Access, upload: &Upload, is_change: bool) {
        let (mut first, is_crowded) = (access.stamp, self.uploads.len() > SPARE);
        self.uploads.retain(|old| {
            let is_twin =
                !old.is_change && old.version == self.version && old.upload.bytes == upload.bytes;
            let is_followed = access.follows(old.stamp);
            if is_twin && is_followed {
                first = old.first;
            }
            !(is_followed && (is_change || is_twin || is_crowded && !old.is_change))
        });
        self.uploads.push(PastUpload {
            upload: upload.clone(),
            submitter: access.submitter,
            stamp: access.stamp,
            first,
            version: self.version,
            is_change,
        });
    }
}

fn race(
    access: &Access,
    kernel: &Rc<str>,
    doubt: Option<&'static str>,
    steps: &dyn Fn() -> Vec<String>,
    report: &mut dyn FnMut(Hit),
) {
    let symbol = access.symbol;
    let explain = || {
        Explanation {
        message: format!("an upload to `{}` is not ordered against `{kernel}`, which reads it", symbol.name),
        steps: steps(),
        fixes: vec![
            "put both in one stream, or record an event after the first and make the second wait for it".into(),
            format!("or {}", tally::stop_sharing(access)),
        ],
    }
    };
    report(Hit {
        rule: Rule::RacingUpload,
        symbol: &symbol.name,
        kernel,
        doubt,
        times: 1,
        explain: &explain,
    });
}
