//! A bank as the rules see it.

use cbank_binary::Layout;

/// One module's `__constant__` bank.
#[derive(Debug, Clone)]
pub struct Bank {
    /// The file that holds the module.
    pub input: String,
    /// What is in the bank.
    pub layout: Layout,
    /// The tables that the optimizer would spill from the module, if it has PTX.
    pub spilled: Vec<String>,
}
