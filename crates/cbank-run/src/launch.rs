//! Gets the hook into every process of a command.

use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, mem, process};

use anyhow::{Context, Result, ensure};
use cbank_hook::protocol::{DEFAULT_TLS_BYTES, EXTRA_TLS_BYTES, TLS_TUNABLE};
use cbank_system::{Cache, CacheKey};

const LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/hook.so"));
/// Names the hook that is in `LD_AUDIT`, so that a `cbank run` within the command can take its place.
const OUTER_VARIABLE: &str = "CBANK_RUN_HOOK";

/// The hook, as a file that the dynamic linker can load.
pub struct Hook {
    path: PathBuf,
    _memory: Option<File>,
}

impl Hook {
    /// In the cache, the file also serves the processes that outlive cbank. Without one it is kept in memory,
    /// since another user could take the name of a temporary file after cbank has removed it.
    pub fn unpack(cache: Option<&Cache>) -> Result<Self> {
        ensure!(
            LIBRARY.starts_with(b"\x7fELF"),
            "modules can be rewritten as they are loaded only on x86-64 with glibc"
        );
        if let Some(path) = cache.and_then(|it| keep(it).ok()) {
            return Ok(Self {
                path,
                _memory: None,
            });
        }
        let file = in_memory().context("cannot unpack cbank's hook")?;
        Ok(Self {
            path: path_through_proc(&file),
            _memory: Some(file),
        })
    }

    pub fn attach(&self, command: &mut Command) {
        let mut auditors = other_auditors();
        if !auditors.is_empty() {
            auditors.push(":");
        }
        auditors.push(&self.path);
        let mut tunables = env::var_os("GLIBC_TUNABLES").unwrap_or_default();
        let text = tunables.to_string_lossy();
        let mut reserves = text
            .split(':')
            .filter_map(|it| it.strip_prefix(TLS_TUNABLE)?.parse().ok());
        let reserve = reserves.next_back().unwrap_or(DEFAULT_TLS_BYTES) + EXTRA_TLS_BYTES;
        let separator = if tunables.is_empty() { "" } else { ":" };
        tunables.push(format!("{separator}{TLS_TUNABLE}{reserve}"));
        command
            .env("LD_AUDIT", auditors)
            .env("GLIBC_TUNABLES", tunables);
        command.env(OUTER_VARIABLE, &self.path);
    }
}

/// `LD_AUDIT`, without the hook of a cbank that started this one.
fn other_auditors() -> OsString {
    let [all, outer] = ["LD_AUDIT", OUTER_VARIABLE].map(|it| env::var_os(it).unwrap_or_default());
    let others =
        env::split_paths(&all).filter(|it| it.as_os_str() != outer && *it != PathBuf::new());
    env::join_paths(others).unwrap_or(all)
}

/// A name for a file of this process, by which its user's other processes can open it.
pub fn path_through_proc(file: &File) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), file.as_raw_fd()).into()
}

fn keep(cache: &Cache) -> io::Result<PathBuf> {
    let folder = std::path::absolute(cache.folder("hook")?)?;
    // The linker splits `LD_AUDIT` at colons, and expands `$ORIGIN` and the like.
    if folder
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|it| b":$".contains(it))
        || forbids_code(&folder)?
    {
        return Err(io::ErrorKind::Unsupported.into());
    }
    let path = folder.join(CacheKey::new("hook").with(LIBRARY).name() + ".so");
    if !fs::read(&path).is_ok_and(|it| it == LIBRARY) {
        let mut file = tempfile::NamedTempFile::new_in(&folder)?;
        file.write_all(LIBRARY)?;
        file.persist(&path)?;
    }
    Ok(path)
}

/// Whether its file system is mounted with `noexec`.
fn forbids_code(folder: &Path) -> io::Result<bool> {
    let path = CString::new(folder.as_os_str().as_bytes())?;
    // SAFETY: zeros are a valid `statvfs`, and both pointers outlive the call.
    unsafe {
        let mut status: libc::statvfs = mem::zeroed();
        libc::statvfs(path.as_ptr(), &mut status);
        Ok(status.f_flag & libc::ST_NOEXEC != 0)
    }
}

fn in_memory() -> io::Result<File> {
    // SAFETY: the name ends in a NUL, and nothing else owns the new descriptor.
    let mut file = unsafe {
        match libc::memfd_create(c"cbank-hook".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(io::Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.write_all(LIBRARY)?;
    Ok(file)
}
