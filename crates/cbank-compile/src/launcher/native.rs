//! Lets ptxas assemble different PTX from the PTX that is embedded for later GPUs.
//!
//! One PTX cannot always keep nvcc's occupancy on every architecture, since a register limit applies
//! to all of them. The moves are then rolled back in the embedded PTX, but the machine code can keep them.
//! So cbank also stands in for ptxas, through a link in the job's folder, which is first on `PATH`.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::ErrorKind;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use anyhow::{Context, Result};

/// Makes ptxas read `native` wherever it is given `embedded`.
pub fn substitute(folder: &Path, embedded: &str, native: &str) -> Result<()> {
    let pair = tempfile::Builder::new()
        .prefix("native-")
        .tempdir_in(folder)?
        .keep();
    fs::write(pair.join("native.ptx"), native)?;
    fs::write(pair.join("embedded.ptx"), embedded)?;
    match std::os::unix::fs::symlink(std::env::current_exe()?, folder.join("ptxas")) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error.into()),
        _ => Ok(()),
    }
}

/// The job's folder, if this process was started as its `ptxas`.
pub fn job_folder(words: &[OsString]) -> Option<PathBuf> {
    (Path::new(words.first()?).file_name()? == "ptxas").then_some(())?;
    std::env::var_os("CICC_PATH").map(PathBuf::from)
}

/// Becomes the real ptxas. It returns only if that fails.
pub fn run(folder: &Path, words: &[OsString]) -> Result<ExitCode> {
    let ptxas = real_ptxas(folder).context("cannot run ptxas")?;
    let words = (words.iter()).map(|word| native_for(folder, word).unwrap_or_else(|| word.into()));
    Err(Command::new(ptxas).args(words).exec()).context("cannot run ptxas")
}

/// The toolkit's own, which nvcc's profile put on `PATH`.
pub fn real_ptxas(folder: &Path) -> Result<PathBuf> {
    let mut all = which::which_all("ptxas")?;
    all.find(|it| it.parent() != Some(folder))
        .context("there is no ptxas on PATH")
}

fn native_for(folder: &Path, word: &OsStr) -> Option<PathBuf> {
    let path = Some(Path::new(word)).filter(|it| it.extension() == Some("ptx".as_ref()))?;
    let given = fs::read(path).ok()?;
    let mut pairs = fs::read_dir(folder).ok()?.flatten().map(|it| it.path());
    let pair =
        pairs.find(|pair| fs::read(pair.join("embedded.ptx")).is_ok_and(|it| it == given))?;
    Some(pair.join("native.ptx"))
}
