//! What the caller can choose.

use std::fmt;
use std::str::FromStr;

use crate::{Error, ErrorKind, Placement};

/// How to optimize. Start from `Options::default()` and set the fields that you need.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Options {
    /// Which placements to use.
    pub place: Place,
    /// The block shape that kernels without `.reqntid` are launched with. A wrong one costs only speed.
    pub block: Option<Block>,
    /// `__constant__` symbols to move to global memory, by their PTX or their C++ name.
    /// A name that the module does not declare is ignored, so every unit can be given the same list.
    pub spill: Vec<String>,
    /// Whether the module will be linked with others (`-rdc`). Symbols that those can see then leave
    /// the bank only when `spill` names them. PTX that can only be relocatable counts as such anyway.
    pub relocatable: bool,
    /// What reads cost on the GPU that will run the code. The default is what was measured on Hopper.
    pub profile: Option<Profile>,
    /// Choices for single kernels. This is for cbank's own crates.
    #[doc(hidden)]
    pub tuning: crate::tuning::Tuning,
}

/// What reads cost on one kind of GPU. It parses from the JSON that `cbank bench` writes.
#[derive(Debug, Clone)]
pub struct Profile(cbank_model::Profile);

impl FromStr for Profile {
    type Err = Error;

    fn from_str(json: &str) -> Result<Self, Error> {
        let profile = cbank_model::Profile::from_json(json).map(Self);
        profile.map_err(|cause| Error::new(ErrorKind::BadOption, None, cause))
    }
}

impl Options {
    /// The profile in force. This is for cbank's own crates.
    #[doc(hidden)]
    pub fn costs(&self) -> &cbank_model::Profile {
        self.profile
            .as_ref()
            .map_or(cbank_model::Profile::hopper(), |profile| &profile.0)
    }

    pub(crate) fn is_relocatable(&self, module: &cbank_ptx::Module) -> bool {
        self.relocatable || module.needs_linking()
    }

    /// Whether a table may have left the bank in a unit that this one is linked with.
    pub(crate) fn spills_elsewhere(&self, module: &cbank_ptx::Module) -> bool {
        !self.spill.is_empty() && self.is_relocatable(module)
    }
}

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

/// A block's shape. It parses from `X`, `X,Y` or `X,Y,Z`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Block([u32; 3]);

impl Block {
    pub(crate) const MOST_THREADS: u32 = 1024;

    /// Fails unless the block has from 1 to 1,024 threads.
    pub fn new(x: u32, y: u32, z: u32) -> Result<Self, Error> {
        match x.saturating_mul(y).saturating_mul(z) {
            1..=Self::MOST_THREADS => Ok(Self([x, y, z])),
            _ => {
                let message = "a block has from 1 to 1024 threads";
                Err(Error::new(ErrorKind::BadOption, None, message))
            }
        }
    }

    /// The threads in x, y and z. This is for cbank's own crates.
    #[doc(hidden)]
    pub fn extents(self) -> [u32; 3] {
        self.0
    }

    pub(crate) fn threads(self) -> u32 {
        self.0.iter().product()
    }
}

impl FromStr for Block {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let extents = text.split([',', 'x']).map(|extent| extent.trim().parse());
        match extents.collect::<Result<Vec<u32>, _>>().as_deref() {
            Ok(&[x]) => Self::new(x, 1, 1),
            Ok(&[x, y]) => Self::new(x, y, 1),
            Ok(&[x, y, z]) => Self::new(x, y, z),
            _ => {
                let message = "expected X, X,Y or X,Y,Z, such as 256 or 16,16";
                Err(Error::new(ErrorKind::BadOption, None, message))
            }
        }
    }
}
