//! The ptxas commands that validate one PTX module: those of the build, and those that stand in for the driver
//! of a later GPU.

use std::ffi::OsString;
use std::ops::Range;
use std::path::PathBuf;

use cbank_binary::Arch;
use serde::{Deserialize, Serialize};

use super::runs::PtxasRuns;

/// One architecture for each generation and size of SM.
const FAMILIES: [u32; 7] = [70, 75, 80, 86, 90, 100, 120];

#[derive(Debug, Serialize, Deserialize)]
pub struct Targets {
    /// The PTX's own architecture, such as `90` or `90a`.
    name: String,
    /// The flags that a driver compiles the PTX with.
    pub driver_flags: Vec<OsString>,
    /// The flags of each ptxas run in the build.
    pub built: Vec<Vec<OsString>>,
    /// The later architectures whose driver will compile this PTX, since the build has no cubin for them.
    later: Vec<u32>,
}

impl Targets {
    /// For PTX that stands alone, which any later GPU may compile. `arch` is `sm_90` or `compute_90`.
    pub fn new(arch: &str, driver_flags: Vec<OsString>) -> Self {
        let name = arch.rsplit('_').next().unwrap_or(arch);
        // An `a` or `f` target runs nowhere else.
        let is_later = |family: &u32| name.parse().is_ok_and(|own: u32| *family > own);
        Self {
            later: FAMILIES.into_iter().filter(is_later).collect(),
            name: name.to_owned(),
            driver_flags,
            built: Vec::new(),
        }
    }

    pub fn arch(&self) -> u32 {
        Arch::from_name(&self.name).map_or(0, |arch| arch.number)
    }

    /// Whether later GPUs can run it, which is not so for an `a` or `f` target.
    pub fn is_portable(&self) -> bool {
        !self.name.ends_with(char::is_alphabetic)
    }

    /// The architectures of the cubins that the build makes of it.
    pub fn built_archs(&self) -> impl Iterator<Item = u32> {
        let flags = self.built.iter().flatten();
        let archs =
            flags.filter_map(|flag| Arch::from_name(flag.to_str()?.strip_prefix("-arch=")?));
        archs.map(|arch| arch.number)
    }

    /// Leaves out the GPUs that another PTX or one of these cubins will serve.
    pub fn serve_only(&mut self, archs: Range<u32>, cubins: &[u32]) {
        let has_cubin = |arch: u32| {
            cubins
                .iter()
                .any(|&cubin| cubin / 10 == arch / 10 && cubin <= arch)
        };
        self.later
            .retain(|arch| archs.contains(arch) && !has_cubin(*arch));
    }

    pub fn assembler(&self, program: impl Into<PathBuf>) -> PtxasRuns {
        let mut ptxas = self.of_the_build(program);
        if self.built.is_empty() {
            ptxas = ptxas.with(self.at_run_time(&self.name), false);
        }
        self.add_later(ptxas)
    }

    /// Only the build's own ptxas commands. It is `None` if there are none.
    pub fn for_machine_code(&self, program: impl Into<PathBuf>) -> Option<PtxasRuns> {
        (!self.built.is_empty()).then(|| self.of_the_build(program))
    }

    pub fn has_later_gpus(&self) -> bool {
        !self.later.is_empty()
    }

    /// Adds to another assembler the commands that predict what a driver makes of this PTX.
    pub fn add_as_forecasts(&self, ptxas: PtxasRuns) -> PtxasRuns {
        self.add_later(ptxas.with(self.at_run_time(&self.name), true))
    }

    fn of_the_build(&self, program: impl Into<PathBuf>) -> PtxasRuns {
        let built = self.built.iter().cloned();
        built.fold(PtxasRuns::new(program), |it, flags| it.with(flags, false))
    }

    fn add_later(&self, ptxas: PtxasRuns) -> PtxasRuns {
        let later = self.later.iter().map(|arch| self.at_run_time(arch));
        later.fold(ptxas, |it, flags| it.with(flags, true))
    }

    fn at_run_time(&self, arch: impl std::fmt::Display) -> Vec<OsString> {
        [&[format!("-arch=sm_{arch}").into()], &self.driver_flags[..]].concat()
    }
}
