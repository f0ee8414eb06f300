//! What is likely. A wrong estimate may cost speed, but never a result.

mod uniformity;

pub use uniformity::{ExecutionCount, Pattern, Summary, Uniformity};
