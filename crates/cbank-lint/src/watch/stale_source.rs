//! `stale-source`: an upload reads its source when it runs, and by then that holds other bytes.

use std::rc::Rc;

use cbank_trace::{Staleness, Submitter, Symbol};

use super::tally::{self, Explanation, Hit};
use crate::Rule;

const POSSIBLE_WAIT: &str =
    "a call that frees memory comes between them, and may have waited for the copy";
const UPDATE: &str =
    "a program may refill a graph's source on purpose, to give each launch new values";

pub(super) fn report(
    symbol: &Symbol,
    submitter: Submitter,
    staleness: Staleness,
    report: &mut dyn FnMut(Hit),
) {
    let explain = || {
        let (name, thread, place) = (&symbol.name, submitter.thread, tally::place(submitter));
        let of_graph = |what: &str, captured: &str| {
            Explanation {
            message: format!("the source of a graph's upload to `{name}` {what}"),
            steps: vec![
                format!("{captured}, and the graph keeps the source's address and not its bytes"),
                format!("thread {thread} uploads to `{name}` {place}, from that address"),
            ],
            fixes: vec!["give each captured upload a buffer of its own, and keep it unchanged for as long as the graph is used".into()],
        }
        };
        match staleness {
            Staleness::ChangedSinceCapture => of_graph("has changed since it was captured", "the upload is captured"),
            Staleness::Gone => of_graph("has been freed", "the upload is captured"),
            Staleness::SharedInCapture => of_graph("was refilled during the capture", "several uploads of different bytes are captured from one buffer"),
            Staleness::Refilled | Staleness::RefilledAfterPossibleWait => Explanation {
                message: format!("the pinned source of an upload to `{name}` is changed before the copy has run"),
                steps: vec![
                    format!("thread {thread} enqueues an upload to `{name}` {place}, which reads its source only when it runs"),
                    "the host changes that source, and has not waited for the copy".into(),
                ],
                fixes: vec!["give each upload a buffer of its own, or wait for an event after the copy before refilling it".into()],
            },
        }
    };
    report(Hit {
        rule: Rule::StaleSource,
        symbol: &symbol.name,
        kernel: &Rc::from(""),
        doubt: match staleness {
            Staleness::RefilledAfterPossibleWait => Some(POSSIBLE_WAIT),
            Staleness::ChangedSinceCapture => Some(UPDATE),
            Staleness::Refilled | Staleness::SharedInCapture | Staleness::Gone => None,
        },
        times: 1,
        explain: &explain,
    });
}
