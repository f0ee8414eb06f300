//! Choices for single kernels and tables, as `cbank tune` makes them and a plan file holds them.

pub use crate::options::tuning::{
    KernelChoice, Launch, TableChoice, Tuning, kernel_names, table_label,
};
pub use crate::pipeline::preview;
