//! What the caller can choose.

pub(crate) mod block;
pub(crate) mod fold;
pub(crate) mod place;
pub(crate) mod tuning;

use std::str::FromStr;

use crate::error::{Error, ErrorKind};
use crate::options::block::Block;
use crate::options::place::Place;
use crate::options::tuning::{KernelChoice, Tuning, kernel_names};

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
    /// Whether the output goes only to the assembler that validates it, and never to a driver's compiler.
    /// A folded kernel then gets a register limit only if it needs one. ptxas makes slower code under a limit.
    pub only_assembled: bool,
    /// What reads cost on the GPU that will run the code. The default is what was measured on Hopper.
    pub profile: Option<Profile>,
    /// Choices for single kernels.
    pub tuning: Tuning,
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
    /// The profile in force.
    pub fn costs(&self) -> &cbank_model::Profile {
        self.profile
            .as_ref()
            .map_or(cbank_model::Profile::hopper(), |profile| &profile.0)
    }

    /// A forced placement is an experiment, and overrides the tuning.
    pub(crate) fn choice_for(&self, kernel: &str) -> Option<&KernelChoice> {
        if self.tuning.is_empty() || matches!(self.place, Place::Forced(_)) {
            return None;
        }
        (kernel_names(kernel).iter()).find_map(|name| self.tuning.get(name))
    }

    /// Only staging changes a read of a `__device__` table, so by default nothing looks for one.
    pub(crate) fn concern_device_tables(&self, module: &cbank_ptx::Module) -> bool {
        let mut kernels = module.functions.iter().filter(|it| it.is_kernel);
        self.place.may_stage() || kernels.any(|it| self.choice_for(it.name).is_some())
    }

    pub(crate) fn is_relocatable(&self, module: &cbank_ptx::Module) -> bool {
        self.relocatable || module.needs_linking()
    }

    /// Whether a table may have left the bank in a unit that this one is linked with.
    pub(crate) fn spills_elsewhere(&self, module: &cbank_ptx::Module) -> bool {
        !self.spill.is_empty() && self.is_relocatable(module)
    }
}
