//! `uncaptured-upload`: a graph holds a launch, but not the upload that it was captured with.
//!
//! Changing a constant between a graph's launches is common and right. So this needs a sign that the new values
//! were for someone else: another launch has read them, or the old ones were uploaded during the capture.

use std::collections::VecDeque;
use std::rc::Rc;

use cbank_trace::{Access, Submitter, Upload};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const MOST_UPLOADS: usize = 8;
const SHARED: &str = "the later upload may be meant for the graph too";

#[derive(Default)]
pub(super) struct History {
    /// The latest uploads, each with its moment.
    uploads: VecDeque<(u64, Submitter, Upload)>,
    /// Whether a launch outside any graph has read the last of them.
    was_read_directly: bool,
}

impl History {
    pub fn upload(&mut self, access: &Access, upload: &Upload) {
        if self.uploads.len() == MOST_UPLOADS {
            self.uploads.pop_front();
        }
        self.uploads
            .push_back((access.moment, access.submitter, upload.clone()));
        self.was_read_directly = false;
    }

    pub fn read(&mut self, access: &Access, kernel: &Rc<str>, report: &mut dyn FnMut(Hit)) {
        self.was_read_directly |= !access.submitter.is_in_graph;
        let (Some(captured), Some((_, later_submitter, later))) =
            (access.captured, self.uploads.back())
        else {
            return;
        };
        let Some((moment, submitter, then)) = self.uploads.iter().rfind(|it| it.0 < captured.end)
        else {
            return;
        };
        let symbol = access.symbol;
        if symbol.is_arena
            || !(self.was_read_directly || captured.contains(moment))
            || !(later.is_from_host
                && then.bytes == later.bytes
                && then.agrees_with(later) == Some(false))
        {
            return;
        }
        let explain = || {
            Explanation {
            message: format!("a graph runs `{kernel}` with other values of `{}` than it was captured with", symbol.name),
            steps: vec![
                tally::uploads(*submitter, then, symbol) + ", which is not captured",
                tally::uploads(*later_submitter, later, symbol) + ", with other values",
                tally::launches(access.submitter, kernel),
            ],
            fixes: vec![
                "while capturing, always upload in the captured stream, even if the symbol already has the values".into(),
                format!("or {}", tally::stop_sharing(access)),
            ],
        }
        };
        report(Hit {
            rule: Rule::UncapturedUpload,
            symbol: &symbol.name,
            kernel,
            doubt: Some(SHARED),
            times: 1,
            explain: &explain,
        });
    }
}
