//! `replaced-upload`: a caller overwrites its own upload before any launch has read it.

use std::rc::Rc;

use cbank_trace::{Access, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const DEFAULTS: &str = "the first upload may only set default values";

#[derive(Default)]
pub(super) struct History {
    /// The latest upload, until a launch reads the symbol.
    unread: Option<(Submitter, Upload)>,
    /// The first upload that was lost since the last launch, the one that replaced it, and how many were lost.
    lost: Option<(Submitter, [Upload; 2], usize)>,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        let Some((submitter, old)) = self.unread.replace((access.submitter, upload.clone())) else {
            return;
        };
        let only_clears = old
            .contents
            .iter()
            .all(|it| it.start.iter().all(|&byte| byte == 0));
        let is_covered = upload.bytes.start <= old.bytes.start && old.bytes.end <= upload.bytes.end;
        if submitter == access.submitter
            && (old.is_from_host && upload.is_from_host && is_covered && !only_clears)
            && old.agrees_with(upload) == Some(false)
        {
            self.lost
                .get_or_insert((submitter, [old, upload.clone()], 0))
                .2 += 1;
        }
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        self.unread = None;
        if self.lost.is_none() {
            return;
        }
        let symbol = access.symbol;
        // A launch may have read it unseen.
        let is_hidden = symbol.is_within_reach
            || access
                .coverage
                .untraced
                .iter()
                .any(|it| it.0 == symbol.module);
        let lost = self.lost.take().filter(|_| !symbol.is_arena && !is_hidden);
        let Some((submitter, [first, second], times)) = lost else {
            return;
        };
        let explain = || Explanation {
            message: format!(
                "an upload to `{}` is replaced before any launch reads it",
                symbol.name
            ),
            steps: vec![
                tally::uploads(submitter, &first, symbol),
                tally::uploads(submitter, &second, symbol) + ", with other values",
                tally::launches(access.submitter, kernel),
            ],
            fixes: vec![
                "launch after each upload, or give each its own offset in the symbol".into(),
            ],
        };
        report(Hit {
            rule: Rule::ReplacedUpload,
            symbol: &symbol.name,
            kernel,
            doubt: Some(DEFAULTS),
            times,
            explain: &explain,
        });
    }
}
