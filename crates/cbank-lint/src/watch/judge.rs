//! The findings and gaps of a whole run.

use std::collections::BTreeMap;
use std::rc::Rc;

use cbank_trace::Times;

use super::speed;
use super::summary::Run;
use super::tally::Tally;
use crate::report::{Report, Unchecked};

/// What the processes so far have added up to.
#[derive(Default)]
pub(super) struct Judge {
    pub tally: Tally,
    pub run: Run,
    /// By program.
    pub times: BTreeMap<Rc<str>, Times>,
    report: Report,
}

impl Judge {
    /// Records something that could not be seen.
    pub fn add_gap(&mut self, program: &str, reason: String, fix: &'static str) {
        self.report.add_once(Unchecked {
            input: program.to_owned(),
            reason,
            fix: Some(fix),
        });
    }

    /// Records that events are missing.
    pub fn add_missing_events(&mut self, program: &str, reason: String, fix: &'static str) {
        self.run.is_whole = false;
        self.add_gap(program, reason, fix);
    }

    pub fn into_report(mut self) -> Report {
        self.report.add(self.tally.into_findings());
        for (program, times) in &self.times {
            self.report.add(speed::findings(program, times));
        }
        self.report.run = Some(self.run.merged());
        self.report
    }
}
