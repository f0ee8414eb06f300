//! The result of running nvcc or ptxas.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

/// What one run of a tool made.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Product {
    /// There is none if the tool rejected its input.
    pub output: Option<Vec<u8>>,
    pub log: String,
}

impl Product {
    pub fn into_output(self) -> Result<Vec<u8>> {
        self.output.context(self.log)
    }
}
