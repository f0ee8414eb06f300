//! What a function keeps on its stack, and whether that is only a copy of something that never changes.
//!
//! nvcc gives a function one frame, and each array or struct a slot in it. An index is taken to stay
//! within its own slot, since neither C++ nor ptxas promises what lies beside that.

mod bytes;
mod contents;
mod slots;
mod trace;

pub use contents::{Contents, Fill, Source};
pub use slots::{Slot, SlotLoad, slots};
pub use trace::{Hindrance, Trace, trace_arguments};
