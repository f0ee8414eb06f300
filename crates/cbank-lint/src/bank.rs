//! A bank as the rules see it.

use cbank_binary::Layout;

/// One module's `__constant__` bank.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Bank {
    /// The file that holds the module.
    pub input: String,
    /// What is in the bank.
    pub layout: Layout,
    pub(crate) spilled: Vec<String>,
}

impl Bank {
    /// `spilled` names the tables in the [`Plan::spilled`](cbank_opt::Plan::spilled) of the module's PTX, if it has any.
    pub fn new(input: &str, layout: Layout, spilled: impl IntoIterator<Item = String>) -> Self {
        Self {
            input: input.to_owned(),
            layout,
            spilled: spilled.into_iter().collect(),
        }
    }
}
