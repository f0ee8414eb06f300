//! Tells, with no build, which candidates would make the same code.

use std::collections::BTreeMap;
use std::fmt;

use cbank_compile::report;
use cbank_opt::Placement;
use cbank_opt::tuning::Fold;
use cbank_text::{count, grouped};

/// Two candidates with the same fingerprint make the same code.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    /// Each indexed read's placement, and whether it is a suspected sweep, which moves if ptxas confirms it.
    pub reads: Vec<(Placement, bool)>,
    pub shared_bytes: u64,
    pub registers: Option<u32>,
    pub removed_copies: usize,
    /// Those that get a body.
    pub folds: Vec<Fold>,
    /// Whether those may unroll a loop that was kept rolled.
    pub releases_loops: bool,
}

/// By the kernel's C++ name.
pub type Fingerprints = BTreeMap<String, Fingerprint>;

impl fmt::Display for Fingerprint {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let is_default = self.reads.iter().any(|it| it.1) && self.shared_bytes == 0;
        let mut parts = Vec::new();
        if is_default || (self.reads.is_empty() && self.folds.is_empty()) {
            parts.push("the default".to_owned());
        } else if !self.reads.is_empty() {
            let placements = report::placements(self.reads.iter().map(|it| it.0));
            parts.push(match self.shared_bytes {
                0 => placements,
                bytes => format!("{placements} in {} B", grouped(bytes)),
            });
        }
        parts.extend(self.registers.map(|it| format!("{it} registers")));
        let values = |fold: &Fold| count(fold.len(), "value");
        match &self.folds[..] {
            [] => {}
            [fold] => parts.push(format!("{} folded", values(fold))),
            all => parts.push(format!("{} sets of {} folded", all.len(), values(&all[0]))),
        }
        parts.extend(self.releases_loops.then(|| "more unrolling".to_owned()));
        formatter.write_str(&parts.join(" and "))
    }
}
