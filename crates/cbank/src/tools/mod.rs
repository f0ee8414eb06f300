//! Every program that cbank starts.

mod capture;
mod dry_run;
mod targets;

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cbank_process::Reach;

pub use capture::{capture, disassemble};
pub use dry_run::{Steps, Unit, flag_value, has_flag};
pub use targets::Targets;

/// Finds one of the CUDA toolkit's programs on `PATH`, or else where a toolkit is usually named.
pub fn find(name: &str) -> Result<PathBuf> {
    let roots = ["CUDA_HOME", "CUDA_PATH"]
        .into_iter()
        .filter_map(std::env::var_os);
    let in_roots = roots.map(|root| Path::new(&root).join("bin").join(name));
    let mut candidates = std::iter::once(name.into()).chain(in_roots);
    let found = candidates.find_map(|candidate: PathBuf| which::which(candidate).ok());
    found.with_context(|| {
        format!("cannot find {name}: put the CUDA toolkit's bin folder on PATH, or set CUDA_HOME")
    })
}

/// Tells a process which nvcc it runs under.
const RUNNING_NVCC: &str = "CBANK_RUNNING_NVCC";

pub struct Nvcc(PathBuf);

impl Nvcc {
    pub fn find() -> Result<Self> {
        find("nvcc").map(Self)
    }

    pub fn at(path: impl Into<PathBuf>) -> Self {
        Self(path.into())
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.0);
        // nvcc names its files by process number, which containers can share, and leaves them on SIGTERM.
        command.env("TMPDIR", tempfile::env::temp_dir());
        command.env(RUNNING_NVCC, &self.0);
        command
    }

    /// The same, past the cache if this nvcc is a link to ccache, which knows nothing of cbank's settings.
    pub fn uncached_command(&self) -> Command {
        let mut command = self.command();
        command
            .env("CCACHE_DISABLE", "1")
            .env_remove("CCACHE_PREFIX");
        command
    }

    /// Whether this is a script that started cbank, after another cbank had started it as nvcc.
    pub fn leads_back_to_cbank(&self) -> bool {
        std::env::var_os(RUNNING_NVCC).is_some_and(|running| running == self.0)
    }

    /// Another program of the same toolkit.
    pub fn beside(&self, name: &str) -> PathBuf {
        let resolved = self.0.canonicalize().map(|nvcc| nvcc.with_file_name(name));
        resolved
            .ok()
            .filter(|path| path.exists())
            .unwrap_or_else(|| name.into())
    }

    pub fn check_source_path(source: &Path) -> Result<()> {
        ensure!(
            !source.to_string_lossy().contains(['$', '`', '"', '\\']),
            "nvcc passes paths through a shell, so this one cannot hold $, `, \" or \\"
        );
        Ok(())
    }

    /// nvcc's own diagnostics go to the terminal.
    pub fn compile_to_ptx(&self, source: &Path, flags: &[OsString]) -> Result<String> {
        Self::check_source_path(source).with_context(|| source.display().to_string())?;
        let folder = tempfile::tempdir()?;
        let output = folder.path().join("module.ptx");
        let mut command = self.command();
        command.args(flags).arg("-ptx").arg(source).arg("-o");
        let status = cbank_process::run(command.arg(&output), Reach::Descendants)?;
        ensure!(
            status.success(),
            "nvcc could not compile {}",
            source.display()
        );
        crate::files::read_ptx(&output)
    }

    /// The files that compiling a source reads: its headers, and what the flags name.
    pub fn inputs(&self, source: &Path, flags: &[OsString]) -> Result<Vec<PathBuf>> {
        Self::check_source_path(source).with_context(|| source.display().to_string())?;
        // The headers of a source that does not compile stay unknown, but then nothing is written.
        let rule = capture(self.command().args(flags).arg("-M").arg(source))?.stdout;
        // The rule has one header on each line, with `\ ` for a space.
        let headers = rule.split(|&it| it == b'\n').skip(1).map(|line| {
            let unescaped = Vec::from_iter(line.iter().copied().filter(|&it| it != b'\\'));
            OsStr::from_bytes(unescaped.trim_ascii()).into()
        });
        Ok(headers.chain(crate::output::paths_in(flags)).collect())
    }

    /// What nvcc would do with these arguments.
    pub fn dry_run(&self, arguments: &[OsString]) -> Result<Steps> {
        // Even a dry run appends to the file that `--time` names.
        let is_timing = |word: &OsString| word == "--time" || word == "-time";
        let is_dropped = |at: usize| {
            let joined = ["--time=", "-time="]
                .iter()
                .any(|it| arguments[at].as_encoded_bytes().starts_with(it.as_bytes()));
            joined || arguments[at.saturating_sub(1)..=at].iter().any(is_timing)
        };
        let arguments = (0..arguments.len())
            .filter(|&at| !is_dropped(at))
            .map(|at| &arguments[at]);
        let output = capture(self.uncached_command().arg("--dryrun").args(arguments))?;
        let listing = &output.stderr;
        ensure!(
            output.status.success(),
            "nvcc --dryrun failed: {}",
            String::from_utf8_lossy(listing).trim()
        );
        Ok(Steps::parse(listing))
    }
}
