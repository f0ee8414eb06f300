//! Tells, with no build, which candidates would make the same code.

use std::collections::BTreeMap;
use std::fmt;

use cbank_compile::report;
use cbank_opt::Placement;
use cbank_text::grouped;

/// Two candidates with the same fingerprint make the same code.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    /// Each indexed read's placement, and whether it is a suspected sweep, which moves if ptxas confirms it.
    pub reads: Vec<(Placement, bool)>,
    pub shared_bytes: u64,
}

/// By the kernel's C++ name.
pub type Fingerprints = BTreeMap<String, Fingerprint>;

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if self.reads.iter().any(|it| it.1) && self.shared_bytes == 0 {
            return formatter.write_str("the default");
        }
        formatter.write_str(&report::placements(self.reads.iter().map(|it| it.0)))?;
        match self.shared_bytes {
            0 => Ok(()),
            bytes => write!(formatter, " in {} B", grouped(bytes)),
        }
    }
}
