//! `clobbered-upload`: a caller uploads and then launches, and another caller uploads in between.
//!
//! It goes by the order of the calls, so it holds even where the GPU runs all of them in order. A
//! caller is a thread or a stream. A trace cannot show its intent, so only the patterns that are hardly
//! ever intended are warnings.

use std::rc::Rc;

use cbank_trace::{Access, Stream, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

/// Beyond this many, a symbol's oldest claim or suspect is forgotten.
const MOST_CLAIMS: usize = 256;

const UNKNOWN_BYTES: &str = "the uploads' bytes could not be compared, and may be the same";
const UPDATE: &str = "the second upload may be meant for every caller";

#[derive(Default)]
pub(super) struct History {
    /// The uploads that their callers may still count on, oldest first.
    claims: Vec<Claim>,
    /// Clobbers that become warnings if the second upload's caller launches. Until then, the first upload may
    /// have held default values that a loader thread replaced on purpose.
    suspects: Vec<Clobber>,
}

struct Claim {
    submitter: Submitter,
    upload: Upload,
    /// Whether any launch read the symbol while this was in place.
    was_read: bool,
    replacement: Option<Replacement>,
}

#[derive(Clone)]
struct Replacement {
    submitter: Submitter,
    upload: Upload,
    surely_differs: bool,
    /// Whether its caller has launched since it first replaced the claim. That suggests that it uploaded the
    /// values for its own use.
    was_used: bool,
}

/// Launches that read a replacement instead of their caller's upload.
struct Clobber {
    submitter: Submitter,
    upload: Upload,
    replacement: Replacement,
    launcher: Submitter,
    kernel: Rc<str>,
    times: usize,
}

/// The worst comes first.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Grade {
    Warning,
    Suspect,
    Note(&'static str),
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        // Callers share an arena on purpose, and the arena makes sure that each launch gets its own tables.
        if access.symbol.is_arena {
            return;
        }
        let submitter = access.submitter;
        // A caller that uploads in several parts keeps them all until it launches.
        self.claims.retain(|claim| {
            let is_over =
                claim.was_read || claim.replacement.is_some() || claim.upload.overlaps(upload);
            !(is_over && is_same_caller(claim.submitter, submitter))
        });
        for claim in self
            .claims
            .iter_mut()
            .filter(|it| it.upload.overlaps(upload))
        {
            let agrees = claim.upload.agrees_with(upload);
            if agrees != Some(true) {
                let earlier = claim.replacement.as_ref();
                let was_used = earlier.is_some_and(|it| it.was_used && it.submitter == submitter);
                claim.replacement = Some(Replacement {
                    submitter,
                    upload: upload.clone(),
                    surely_differs: agrees.is_some(),
                    was_used,
                });
            } else {
                // This upload may have restored the bytes that another caller overwrote.
                let (own, new) = (&claim.upload.bytes, &upload.bytes);
                claim.replacement.take_if(|it| {
                    let lost = &it.upload.bytes;
                    new.start <= lost.start.max(own.start) && lost.end.min(own.end) <= new.end
                });
            }
        }
        if self.claims.len() == MOST_CLAIMS {
            self.claims.remove(0);
        }
        let upload = upload.clone();
        self.claims.push(Claim {
            submitter,
            upload,
            was_read: false,
            replacement: None,
        });
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        let launcher = access.submitter;
        // A thread pool may upload on one thread and launch on another, in the same stream.
        let goes_by_stream = !is_default(launcher.stream)
            && !self
                .claims
                .iter()
                .any(|it| it.submitter.thread == launcher.thread);
        let own = self
            .claims
            .iter()
            .rev()
            .filter(|claim| match goes_by_stream {
                true => claim.submitter.stream == launcher.stream,
                false => claim.submitter.thread == launcher.thread,
            });
        let clobbered = own.filter_map(|claim| {
            let replacement = claim.replacement.as_ref()?;
            let is_whole = claim.upload.bytes == (0..access.symbol.size);
            // If a partial upload was read before another caller overwrote it, that is only a slot being reused.
            (is_another_callers(claim.submitter, replacement.submitter, launcher)
                && (is_whole || !claim.was_read))
                .then(|| (claim, replacement, grade(claim, replacement, launcher)))
        });
        let worst = clobbered.min_by_key(|it| it.2);
        let worst = worst.map(|(claim, replacement, grade)| {
            let clobber = Clobber {
                submitter: claim.submitter,
                upload: claim.upload.clone(),
                replacement: replacement.clone(),
                launcher,
                kernel: kernel.clone(),
                times: 1,
            };
            (clobber, grade)
        });
        let is_proved = |it: &mut Clobber| it.replacement.is_for(launcher, it.submitter);
        for clobber in self.suspects.extract_if(.., is_proved) {
            clobber.report(access, Grade::Warning, report);
        }
        if let Some((clobber, grade)) = worst {
            clobber.report(access, grade, report);
            if grade == Grade::Suspect {
                self.suspect(clobber);
            }
        }
        for claim in &mut self.claims {
            match &mut claim.replacement {
                None => claim.was_read = true,
                Some(it) => it.was_used |= it.is_for(launcher, claim.submitter),
            }
        }
    }

    fn suspect(&mut self, new: Clobber) {
        let is_repeat = |it: &&mut Clobber| {
            it.kernel == new.kernel && it.replacement.submitter == new.replacement.submitter
        };
        if let Some(first) = self.suspects.iter_mut().find(is_repeat) {
            first.times += 1;
            return;
        }
        if self.suspects.len() == MOST_CLAIMS {
            self.suspects.remove(0);
        }
        self.suspects.push(new);
    }
}

impl Replacement {
    /// Whether a launch comes from this upload's caller and not from the `replaced` one. It compares the thread
    /// or the stream, whichever differs between the two.
    fn is_for(&self, launcher: Submitter, replaced: Submitter) -> bool {
        let Submitter { thread, stream, .. } = self.submitter;
        if thread == launcher.thread {
            return thread != replaced.thread || stream == launcher.stream || is_default(stream);
        }
        // A pool of threads may have handed its stream on.
        let is_own_stream = stream != replaced.stream && !is_default(stream);
        is_own_stream && stream == launcher.stream && launcher.thread != replaced.thread
    }
}

fn is_default(stream: Stream) -> bool {
    !matches!(stream, Stream::Created(_))
}

fn is_same_caller(first: Submitter, second: Submitter) -> bool {
    first.thread == second.thread && first.stream == second.stream
}

/// Whether the second upload is another caller's: the first shares its thread or stream with the launch where
/// the second does not, and never the other way round.
fn is_another_callers(first: Submitter, second: Submitter, launcher: Submitter) -> bool {
    let shares = |upload: Submitter| {
        (
            upload.thread == launcher.thread,
            upload.stream == launcher.stream,
        )
    };
    let (first, second) = (shares(first), shares(second));
    first != second && first.0 >= second.0 && first.1 >= second.1
}

fn grade(claim: &Claim, replacement: &Replacement, launcher: Submitter) -> Grade {
    // Within one thread, only the streams that it created stand for callers.
    let is_one_caller = replacement.submitter.thread == launcher.thread
        && (is_default(claim.submitter.stream) || is_default(replacement.submitter.stream));
    if is_one_caller || claim.was_read && !replacement.was_used {
        Grade::Note(UPDATE)
    } else if !replacement.surely_differs {
        Grade::Note(UNKNOWN_BYTES)
    } else if replacement.was_used {
        Grade::Warning
    } else {
        Grade::Suspect
    }
}

impl Clobber {
    fn report(&self, access: &Access, grade: Grade, report: &mut dyn FnMut(Hit)) {
        report(Hit {
            rule: Rule::ClobberedUpload,
            symbol: &access.symbol.name,
            kernel: &self.kernel,
            doubt: match grade {
                Grade::Warning => None,
                Grade::Suspect => Some(UPDATE),
                Grade::Note(doubt) => Some(doubt),
            },
            times: self.times,
            explain: &|| self.explanation(access),
        });
    }

    fn explanation(&self, access: &Access) -> Explanation {
        let (symbol, kernel, replacement) = (access.symbol, &self.kernel, &self.replacement);
        let (caller, hold) = match replacement.submitter.thread == self.launcher.thread {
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
        Explanation {
            message: format!(
                "`{kernel}` reads another {caller}'s upload to `{}`",
                symbol.name
            ),
            steps: vec![
                tally::uploads(self.submitter, &self.upload, symbol),
                tally::uploads(replacement.submitter, &replacement.upload, symbol) + values,
                tally::launches(self.launcher, kernel),
            ],
            fixes: vec![
                tally::stop_sharing(access),
                format!("{hold}, and order the next upload after that launch"),
            ],
        }
    }
}
