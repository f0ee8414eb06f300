//! GPU architectures, by the names that nvcc gives them.

use std::fmt;

/// A target architecture, such as `sm_90a`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub struct Arch {
    /// 90 for `sm_90a`.
    pub number: u32,
    /// `a` for code tied to one architecture, and `f` for code tied to its family.
    pub suffix: Option<char>,
}

impl Arch {
    /// Reads `sm_90a`, `compute_90` or `90`.
    pub fn from_name(name: &str) -> Option<Self> {
        let mut prefixes = ["sm_", "compute_", ""].into_iter();
        let name = prefixes.find_map(|prefix| name.strip_prefix(prefix))?;
        let digits = name.strip_suffix(['a', 'f']).unwrap_or(name);
        let suffix = name[digits.len()..].chars().next();
        Some(Self {
            number: digits.parse().ok()?,
            suffix,
        })
    }
}

impl fmt::Display for Arch {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let suffix = String::from_iter(self.suffix);
        formatter.pad(&format!("sm_{}{suffix}", self.number))
    }
}
