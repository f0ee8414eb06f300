//! Runs the ptxas program.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use crate::assembler::assembly::{Assembler, Assembly, as_ascii};

/// The `ptxas` program as an [`Assembler`]. On Unix, a run stops if this process dies.
///
/// ```
/// let ptxas = cbank_opt::Ptxas::new("ptxas")
///     .target(["-arch=sm_80"])
///     .target(["-arch=sm_90", "-maxrregcount=64"]);
/// ```
#[derive(Debug, Clone)]
pub struct Ptxas {
    program: PathBuf,
    /// The flags of each run, and whether it is a forecast.
    targets: Vec<(Vec<OsString>, bool)>,
}

impl Ptxas {
    /// Takes the program's path, or a name to find on `PATH`. Add at least one target.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self {
            program: program.into(),
            targets: Vec::new(),
        }
    }

    /// Adds one run, with every flag of the real build except the input and the output.
    #[must_use]
    pub fn target(self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.with(flags, false)
    }

    /// Adds a run for a later GPU whose driver may compile the PTX; see [`Assembly::jit`]. It is left
    /// out if this ptxas cannot build the module for that GPU.
    #[must_use]
    pub fn jit_target(self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.with(flags, true)
    }

    fn with(mut self, flags: impl IntoIterator<Item = impl Into<OsString>>, is_jit: bool) -> Self {
        self.targets
            .push((flags.into_iter().map(Into::into).collect(), is_jit));
        self
    }
}

impl Assembler for Ptxas {
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        let describe = |error| format!("cannot run {}: {error}", self.program.display());
        let folder = tempfile::Builder::new()
            .prefix("cbank-")
            .tempdir()
            .map_err(describe)?;
        let (input, output) = (
            folder.path().join("in.ptx"),
            folder.path().join("out.cubin"),
        );
        fs::write(&input, as_ascii(ptx)).map_err(describe)?;
        let mut assemblies = Vec::new();
        for &(ref flags, is_jit) in &self.targets {
            let mut command = Command::new(&self.program);
            command.args(flags).args(["-v", "-lineinfo", "-o"]);
            let finished =
                cbank_system::capture(command.args([&output, &input])).map_err(describe)?;
            let log = String::from_utf8_lossy(&finished.stderr).into_owned();
            if finished.status.success() {
                let cubin = fs::read(&output).map_err(describe)?;
                assemblies.push(Assembly {
                    is_jit,
                    ..Assembly::new(cubin, log)
                });
            } else if !is_jit {
                return Err(format!("{log}ptxas ended with {}", finished.status));
            }
        }
        Ok(assemblies)
    }
}
