//! What is likely. A wrong estimate may cost speed, but never a result.

mod coherence;
mod uniformity;

pub use coherence::{is_plainly_uniform, is_quantized};
pub use uniformity::{ExecutionCount, Pattern, Summary, Uniformity};
