//! Records what a running CUDA program does with constant memory, and works out in what order.

mod cupti;
mod error;
mod event;
mod file;
mod handover;
mod recording;
mod wire;

pub use error::Error;
pub use event::{
    Blind, Contents, Event, KernelRun, LEGACY_STREAM, Node, PER_THREAD_STREAM, Wait, Work,
};
pub use file::{Reader, write};
pub use recording::{Mode, Recording, Timings};
