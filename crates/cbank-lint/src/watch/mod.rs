//! The rules that judge a running program, one file for each, and what they share.

mod clobbered_upload;
mod constant_write;
mod coverage;
mod failed_upload;
mod folded_constant;
mod host_placeholder;
mod host_pointer;
mod judge;
mod process;
mod racing_upload;
mod replaced_upload;
mod short_upload;
mod speed;
mod stale_source;
mod summary;
mod tally;
mod uncaptured_upload;
mod unwritten_symbol;
mod upload_overrun;
mod wrong_element_type;

use cbank_trace::{Error, Event};

use crate::Report;
use judge::Judge;
use process::Process;
pub use summary::{Run, SymbolUse, Verdict};

/// Runs the rules that read a trace, with one event in memory at a time. `name` is what to call it.
///
/// A trace that is cut short or damaged is judged up to there, and [`Run::is_whole`] says so. It is
/// an error if the recorder attached to no process.
pub fn check_trace(
    name: &str,
    events: impl IntoIterator<Item = Result<Event, Error>>,
) -> Result<Report, Error> {
    let mut judge = Judge::default();
    let mut process: Option<Process> = None;
    let mut no_process = Error::NeverAttached;
    for event in events {
        match (event, &mut process) {
            (Ok(Event::Process { program, .. }), _) => {
                let ended = process.replace(Process::new(program));
                ended.into_iter().for_each(|it| it.finish(&mut judge));
            }
            (Ok(Event::Refused { cause }), current) => {
                let program = current.take().map_or(name.into(), |it| it.program);
                no_process = Error::Refused(cause);
                judge.add_missing_events(
                    &program,
                    no_process.to_string(),
                    "run it with no profiler, and with the driver's own version of CUPTI",
                );
            }
            (Ok(Event::Lost), current) => judge.add_missing_events(
                current.as_ref().map_or(name, |it| &it.program),
                "the recorder could not write all of a process's events".into(),
                "set TMPDIR to a folder with more room, or raise `ulimit -f`",
            ),
            (Ok(event), Some(current)) => current.advance(event, &mut judge.tally),
            (Ok(_), None) => {}
            (Err(error @ (Error::Cut(_) | Error::Damaged(_))), Some(_)) => {
                let reason = format!("{error}, and was judged up to there");
                judge.add_missing_events(name, reason, "copy or record it again");
            }
            (Err(error), _) => return Err(error),
        }
    }
    process.into_iter().for_each(|it| it.finish(&mut judge));
    match judge.run.processes {
        0 => Err(no_process),
        _ => Ok(judge.into_report()),
    }
}
