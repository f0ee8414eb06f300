//! Records what a running CUDA program does with constant memory, and works out in what order.
//!
//! A [`Recording`] injects a thin recorder into a command and its child processes. What that writes
//! is a trace: a stream of [`Event`]s, which a [`Reader`] reads on any machine. A [`Timeline`] turns
//! one process's events into [`Access`]es, each of which knows what CUDA orders before it. The
//! rules that judge them are in `cbank-lint`.
//!
//! ```no_run
//! use cbank_trace::{Mode, Observation, Recording};
//!
//! let mut command = std::process::Command::new("./app");
//! let recording = Recording::attach(&mut command, Mode::Tuning)?;
//! command.status()?;
//! recording.observe(|observation| {
//!     if let Observation::Ran { run, .. } = observation {
//!         println!("{}: {} ns", run.name, run.nanoseconds);
//!     }
//! })?;
//! # Ok::<(), cbank_trace::Error>(())
//! ```
//!
//! Only the trace's format is stable. The types are for cbank's own crates, and may change in any release.
//!
//! No trace makes a reader panic. Names come from the trace as they are, so escape them before they
//! reach a terminal.

mod access;
mod clock;
mod code;
mod coverage;
mod cupti;
mod error;
mod file;
mod graph;
mod incident;
mod observation;
mod order;
mod placeholders;
mod recording;
mod runner;
mod sources;
mod symbols;
mod timeline;
mod times;

pub use access::{Access, Action, Submitter, Upload};
pub use cbank_inject::event::{
    Arguments, Blind, Contents, Event, FailedCall, Given, HostBytes, KernelRun, LEGACY_STREAM,
    Node, PER_THREAD_STREAM, Rows, Target, Wait, Work,
};
pub use clock::Stamp;
pub use code::{Declaration, Image, Kind, Read};
pub use coverage::Coverage;
pub use error::Error;
pub use file::{Reader, write};
pub use incident::{Incident, Staleness};
pub use observation::{Byte, Constants, Gaps, Observation};
pub use order::Stream;
pub use placeholders::Placeholder;
pub use recording::{Mode, Recording};
pub use symbols::Symbol;
pub use timeline::Timeline;
pub use times::{TimedKernel, Times};
