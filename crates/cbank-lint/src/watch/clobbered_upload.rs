//! `clobbered-upload`: a caller uploads and then launches, and another's upload comes between.
//!
//! It goes by the order of the calls, so it holds even where the GPU runs all of them in order. A
//! trace cannot show what a caller meant, so only the patterns that are hardly ever meant are warnings.

use std::rc::Rc;

use cbank_trace::{Access, Origin, Stream, Upload};

use super::tally::{self, Hit, Story};
use crate::Rule;

/// Beyond this many, a symbol's oldest claim is forgotten.
const MOST_CLAIMS: usize = 256;

const UNKNOWN_BYTES: &str = "the uploads' bytes could not be compared, and may be the same";
const UPDATE: &str = "the second upload may be meant for every caller";

/// The uploads that their callers may still count on, oldest first.
#[derive(Default)]
pub(super) struct History(Vec<Claim>);

struct Claim {
    origin: Origin,
    upload: Upload,
    /// Whether any launch read the symbol while this was in place.
    was_read: bool,
    replacement: Option<Replacement>,
}

struct Replacement {
    origin: Origin,
    upload: Upload,
    surely_differs: bool,
    /// Whether its caller has since launched, as one with values of its own does.
    was_used: bool,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        let origin = access.origin;
        // A caller that uploads in several parts keeps them all until it launches.
        self.0.retain(|claim| {
            let is_over =
                claim.was_read || claim.replacement.is_some() || claim.upload.overlaps(upload);
            !(is_over && is_same_caller(claim.origin, origin))
        });
        for claim in self.0.iter_mut().filter(|it| it.upload.overlaps(upload)) {
            let agrees = claim.upload.agrees_with(upload);
            if agrees != Some(true) {
                claim.replacement = Some(Replacement {
                    origin,
                    upload: upload.clone(),
                    surely_differs: agrees.is_some(),
                    was_used: false,
                });
            } else {
                // It may have put back what another overwrote.
                let (own, new) = (&claim.upload.bytes, &upload.bytes);
                claim.replacement.take_if(|it| {
                    let lost = &it.upload.bytes;
                    new.start <= lost.start.max(own.start) && lost.end.min(own.end) <= new.end
                });
            }
        }
        if self.0.len() == MOST_CLAIMS {
            self.0.remove(0);
        }
        let upload = upload.clone();
        self.0.push(Claim {
            origin,
            upload,
            was_read: false,
            replacement: None,
        });
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let launcher = access.origin;
        // A pool of threads hands a stream from one to the next.
        let goes_by_stream = !is_default(launcher.stream)
            && !self.0.iter().any(|it| it.origin.thread == launcher.thread);
        let own = self.0.iter().rev().filter(|claim| match goes_by_stream {
            true => claim.origin.stream == launcher.stream,
            false => claim.origin.thread == launcher.thread,
        });
        let clobbered = own.filter_map(|claim| {
            let replacement = claim.replacement.as_ref()?;
            let is_whole = claim.upload.bytes == (0..access.symbol.size);
            // A part that has been read and then gets another owner is a slot being reused.
            (is_anothers(claim.origin, replacement.origin, launcher)
                && (is_whole || !claim.was_read))
                .then(|| (claim, replacement, doubt(claim, replacement, launcher)))
        });
        if let Some((claim, replacement, doubt)) = clobbered.min_by_key(|it| it.2.is_some()) {
            let (symbol, tell) = (access.symbol, &|| story(access, kernel, claim, replacement));
            report(Hit {
                rule: Rule::ClobberedUpload,
                symbol,
                kernel,
                doubt,
                times: 1,
                tell,
            });
        }
        for claim in &mut self.0 {
            match &mut claim.replacement {
                None => claim.was_read = true,
                Some(it) => {
                    it.was_used |=
                        is_same_caller(it.origin, launcher) || is_threads_own(it.origin, launcher)
                }
            }
        }
    }
}

fn is_default(stream: Stream) -> bool {
    !matches!(stream, Stream::Created(_))
}

fn is_same_caller(first: Origin, second: Origin) -> bool {
    first.thread == second.thread && first.stream == second.stream
}

/// What a thread uploads in a default stream, as `cudaMemcpyToSymbol` does, is for all its streams.
fn is_threads_own(upload: Origin, launcher: Origin) -> bool {
    upload.thread == launcher.thread && is_default(upload.stream)
}

/// Whether the second upload is further from the launch than the first, in its thread or its stream.
fn is_anothers(first: Origin, second: Origin, launcher: Origin) -> bool {
    let shares = |upload: Origin| {
        (
            upload.thread == launcher.thread,
            upload.stream == launcher.stream,
        )
    };
    let (first, second) = (shares(first), shares(second));
    first != second && first.0 >= second.0 && first.1 >= second.1
}

fn doubt(claim: &Claim, replacement: &Replacement, launcher: Origin) -> Option<&'static str> {
    // Within one thread, only the streams that it created stand for callers.
    let is_one_caller = replacement.origin.thread == launcher.thread
        && (is_default(claim.origin.stream) || is_default(replacement.origin.stream));
    let may_be_update = is_one_caller || claim.was_read && !replacement.was_used;
    (may_be_update.then_some(UPDATE)).or((!replacement.surely_differs).then_some(UNKNOWN_BYTES))
}

fn story(access: &Access, kernel: &str, claim: &Claim, replacement: &Replacement) -> Story {
    let symbol = access.symbol;
    let (caller, hold) = match replacement.origin.thread == access.origin.thread {
        true => ("stream", "or enqueue each launch right after its upload"),
        false => (
            "thread",
            "or hold one lock from each upload until its launch is enqueued",
        ),
    };
    let values = if replacement.surely_differs {
        ", with other values"
    } else {
        ""
    };
    Story {
        message: format!(
            "`{kernel}` reads another {caller}'s upload to `{}`",
            symbol.name
        ),
        steps: vec![
            tally::uploads(claim.origin, &claim.upload, symbol),
            tally::uploads(replacement.origin, &replacement.upload, symbol) + values,
            tally::launches(access.origin, kernel),
        ],
        fixes: vec![
            tally::stop_sharing(access),
            format!("{hold}, and order the next upload after that launch"),
        ],
    }
}
