//! Which placements to use.

use std::fmt;
use std::str::FromStr;

use cbank_model::Placement;

use crate::error::{Error, ErrorKind};

/// Which placements to use. It parses from `safe`, `fast` or a placement's name.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Place {
    /// `constant` and `global` only. Every launch that worked still works.
    #[default]
    Safe,
    /// Also `shared` and `banked`. Assumes that no launch asks for dynamic shared memory that its
    /// kernel does not declare, and that no cooperative grid is sized by hand.
    Fast,
    /// This placement for every indexed read where it is legal, and `safe`'s choice for the others.
    Forced(Placement),
}

impl Place {
    /// Whether it lets a kernel make copies in shared memory.
    pub fn may_stage(self) -> bool {
        self == Self::Fast || matches!(self, Self::Forced(it) if it.is_staged())
    }
}

impl FromStr for Place {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let forced = Placement::ALL.iter().copied().map(Self::Forced);
        let mut all = [Self::Safe, Self::Fast].into_iter().chain(forced);
        let found = all.find(|place| text.trim().eq_ignore_ascii_case(&place.to_string()));
        let expected = "expected safe, fast, constant, global, shared or banked";
        found.ok_or_else(|| Error::new(ErrorKind::BadOption, None, expected))
    }
}

impl fmt::Display for Place {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.pad(match self {
            Self::Safe => "safe",
            Self::Fast => "fast",
            Self::Forced(placement) => placement.name(),
        })
    }
}
