//! `cbank ccache nvcc`: has ccache compile through cbank, and tells it what else the result depends on.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::process::parent_id;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::{env, fs};

use anyhow::{Result, ensure};
use cbank_system::{Reach, exit_code};

use crate::plan_file::Provenance;
use crate::settings::Settings;
use crate::toolkit::Nvcc;
use crate::toolkit::dry_run::Unit;
use crate::toolkit::programs::{capture, find};

/// ccache splits its prefix at spaces, so it gets a bare name to find on `PATH`.
const LINK_TO_CBANK: &str = "cbank-behind-ccache";

/// Whether this process is the prefix that `cbank ccache` gave ccache.
pub fn is_behind_ccache() -> bool {
    let name = env::args_os().next().unwrap_or_default();
    Path::new(&name).ends_with(LINK_TO_CBANK)
}

/// Whether the user put ccache before cbank, where it knows nothing of the settings.
pub fn is_in_front() -> bool {
    let parent = PathBuf::from(format!("/proc/{}", parent_id()));
    let by_name = fs::read_to_string(parent.join("comm")).is_ok_and(|it| it.trim_end() == "ccache");
    // A link to ccache that is named like a compiler has that name in `comm`.
    let by_file = fs::read_link(parent.join("exe")).is_ok_and(|it| it.ends_with("ccache"));
    (by_name || by_file) && !is_behind_ccache()
}

/// `words` are ccache, nvcc and the arguments.
pub fn run(words: &[OsString], settings: &Settings) -> Result<ExitCode> {
    let (ccache, mut words) = (&words[0], words[1..].to_vec());
    if words[0] == "nvcc" {
        words[0] = find("nvcc")?.into();
    }
    let folder = tempfile::tempdir()?;
    let (link, key) = (folder.path().join(LINK_TO_CBANK), folder.path().join("key"));
    std::os::unix::fs::symlink(env::current_exe()?, &link)?;
    fs::write(&key, dependencies(&words, settings)?)?;

    let appended = |list: OsString, paths: &[&Path]| {
        let own = (!list.is_empty()).then(|| env::split_paths(&list));
        env::join_paths(
            own.into_iter()
                .flatten()
                .chain(paths.iter().map(PathBuf::from)),
        )
    };
    let path = appended(env::var_os("PATH").unwrap_or_default(), &[folder.path()])?;
    let hashed = appended(configured_extra_files(ccache)?, &[&link, &key])?;
    let mut command = Command::new(ccache);
    command.args(words).env("PATH", path);
    command
        .env("CCACHE_PREFIX", LINK_TO_CBANK)
        .env("CCACHE_EXTRAFILES", hashed);
    // ccache runs nvcc's preprocessor by itself.
    command.env("TMPDIR", tempfile::env::temp_dir());
    cbank_system::run(&mut command, Reach::Descendants).map(exit_code)
}

/// Everything that affects what cbank makes, as text. The log level counts because ccache replays standard error.
fn dependencies(words: &[OsString], settings: &Settings) -> Result<String> {
    // nvcc knows which files are sources, also those in an options file.
    let units = Nvcc::at(&words[0])
        .dry_run(&words[1..])
        .unwrap_or_default()
        .units;
    let plan = |unit: &Unit| {
        let source = Path::new(&unit.source);
        let text = fs::read(settings.plan.locate(source)?).ok();
        // The plan's folder decides which of its entries apply.
        let file = settings.plan.open(source).unwrap_or_default();
        Some((text, file.entries_for(Provenance::Source(source), "")))
    };
    let plans = Vec::from_iter(units.iter().map(plan));
    let (options, log) = (settings.options()?, log::max_level());
    Ok(format!("{options:?}\n{log:?}\n{plans:?}"))
}

/// What ccache.conf lists, which `CCACHE_EXTRAFILES` would otherwise override.
fn configured_extra_files(ccache: &OsString) -> Result<OsString> {
    let output = capture(Command::new(ccache).args(["--get-config", "extra_files_to_hash"]))?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(OsString::from_vec(output.stdout.trim_ascii_end().to_vec()))
}
