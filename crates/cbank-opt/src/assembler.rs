//! How the optimizer asks ptxas what it makes of a module.

use std::ffi::OsString;
use std::fs;
use std::path::PathBuf;
use std::process::Command;

/// Turns PTX into machine code, exactly as the real build will.
pub trait Assembler {
    /// Assembles for every architecture that the PTX will feed, always in the same order.
    ///
    /// Pass ptxas `-v` and `-lineinfo` as well: neither changes the code, and the checks read both.
    /// The error is ptxas's own message.
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String>;
}

/// What one run of ptxas made.
#[derive(Debug, Clone)]
pub struct Assembly {
    pub(crate) cubin: Vec<u8>,
    pub(crate) log: String,
}

impl Assembly {
    /// Takes the cubin, and what `-v` printed.
    pub fn new(cubin: Vec<u8>, log: String) -> Self {
        Self { cubin, log }
    }
}

/// The `ptxas` program as an [`Assembler`].
///
/// ```
/// let ptxas = cbank_opt::Ptxas::new("ptxas")
///     .target(["-arch=sm_80"])
///     .target(["-arch=sm_90", "-maxrregcount=64"]);
/// ```
#[derive(Debug, Clone)]
pub struct Ptxas {
    program: PathBuf,
    targets: Vec<Vec<OsString>>,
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
    pub fn target(mut self, flags: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.targets
            .push(flags.into_iter().map(Into::into).collect());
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
        // ptxas refuses a byte-order mark, and any other such character even in a comment.
        let ascii = ptx.replace(|c: char| !c.is_ascii() || c == '\0', " ");
        fs::write(&input, ascii).map_err(describe)?;
        let run = |flags: &Vec<OsString>| {
            let mut command = Command::new(&self.program);
            command.args(flags).args(["-v", "-lineinfo", "-o"]);
            let finished = command.args([&output, &input]).output().map_err(describe)?;
            let log = String::from_utf8_lossy(&finished.stderr).into_owned();
            match finished.status.success() {
                true => Ok(Assembly::new(fs::read(&output).map_err(describe)?, log)),
                false => Err(format!("{log}ptxas ended with {}", finished.status)),
            }
        };
        self.targets.iter().map(run).collect()
    }
}
