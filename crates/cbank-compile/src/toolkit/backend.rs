//! How the real build will assemble a module, so that a rewrite can be validated in the same way.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use cbank_binary::Arch;
use cbank_ptx::{Linkage, Module, Space};

use super::dry_run::Unit;
use super::nvcc::Nvcc;
use super::programs::find;
use super::runs::PtxasRuns;
use super::targets::Targets;

/// What becomes of a module after cbank.
#[derive(Default)]
pub struct Backend {
    /// Whether it will be linked with other units (`-rdc`).
    pub relocatable: bool,
    /// Whether the validator's ptxas is the only compiler that will see the rewrite.
    pub only_assembled: bool,
    /// What compiles the rewrite, to validate it.
    pub validator: Validator,
}

/// A compiler of PTX.
#[derive(Default)]
pub enum Validator {
    /// ptxas, with the build's flags.
    Ptxas(PtxasRuns),
    /// The CUDA driver's compiler, if this machine has one.
    Driver,
    /// None, for a plan that is only reported.
    #[default]
    None,
}

impl Backend {
    pub(crate) fn of_unit(unit: &Unit, ptxas: impl Into<PathBuf>) -> Self {
        Self {
            relocatable: unit.relocatable,
            only_assembled: false,
            validator: Validator::Ptxas(unit.targets.assembler(ptxas)),
        }
    }

    /// Validates only for the architectures that get machine code. It is `None` if there are none.
    pub(crate) fn of_machine_code(unit: &Unit, ptxas: impl Into<PathBuf>) -> Option<Self> {
        Some(Self {
            relocatable: unit.relocatable,
            only_assembled: false,
            validator: Validator::Ptxas(unit.targets.for_machine_code(ptxas)?),
        })
    }

    /// One for each virtual architecture that nvcc compiles a source for, in nvcc's order. It
    /// validates for later GPUs too, if asked.
    pub fn of_source(
        nvcc: &Nvcc,
        source: &Path,
        flags: &[OsString],
        for_later_gpus: bool,
    ) -> Result<Vec<(Option<Arch>, Self)>> {
        let steps = nvcc.dry_run(&[flags, &["-c".into(), source.into()]].concat())?;
        let backend = |unit: &Unit| {
            let arch = Arch::from_name(&unit.arch.to_string_lossy());
            let native =
                Self::of_machine_code(unit, nvcc.beside("ptxas")).filter(|_| !for_later_gpus);
            (
                arch,
                native.unwrap_or_else(|| Self::of_unit(unit, nvcc.beside("ptxas"))),
            )
        };
        Ok(steps.units.iter().map(backend).collect())
    }

    /// For PTX whose build is not known. It uses the toolkit's ptxas if there is one.
    pub fn of_ptx(ptx: &str, relocatable: bool) -> Self {
        let ptxas = find("ptxas").ok().and_then(|program| {
            // The optimizer will report why it cannot be read.
            let module = Module::parse(ptx).ok()?;
            let whole = Targets::new(module.target, Vec::new());
            let separate = Targets::new(module.target, vec!["--compile-only".into()]);
            Some(match () {
                () if !relocatable && !module.needs_linking() => whole.assembler(program),
                () if relocatable || has_imports(&module) => separate.assembler(program),
                // clang exports every function, so this may be a whole program or relocatable. It is validated
                // as both.
                () => separate.add_as_forecasts(whole.assembler(program)),
            })
        });
        Self {
            relocatable,
            only_assembled: false,
            validator: ptxas.map_or(Validator::Driver, Validator::Ptxas),
        }
    }
}

/// Whether it uses anything that neither it nor the driver defines.
fn has_imports(module: &Module) -> bool {
    let is_in_driver = |name| matches!(name, "vprintf" | "malloc" | "free" | "__assertfail");
    module
        .variables
        .iter()
        .any(|it| it.linkage == Linkage::Extern && it.space != Space::Shared)
        || module
            .functions
            .iter()
            .any(|it| it.body.is_none() && !is_in_driver(it.name))
}
