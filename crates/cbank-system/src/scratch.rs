//! The one folder that holds all of this process's temporary files, and is removed also on a fatal signal.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicI32, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use std::{fs, mem, ptr, thread};

use libc::{SIGALRM, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
use signal_hook::low_level;

pub(crate) const STOPPING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

static ROOT: Mutex<Option<PathBuf>> = Mutex::new(None);

/// The signal that this process is about to die of, or 0.
static FATAL_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// While this lives, `tempfile` works in a folder of this process's own, in every crate.
pub struct Scratch;

impl Scratch {
    /// Also installs the signal handlers, so call it once, at the start of `main`.
    pub fn open() -> io::Result<Self> {
        catch_fatal_signals()?;
        let mut root = postpone_signals();
        // Most verbs need no temporary file. One that does will report why it cannot have it.
        if let Ok(folder) = tempfile::TempDir::with_prefix("cbank-") {
            _ = tempfile::env::override_temp_dir(folder.path());
            *root = Some(folder.keep());
        }
        Ok(Self)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        postpone_signals().take().inspect(|root| remove(root));
    }
}

/// Delays a fatal signal until the guard is dropped, for work on files outside the folder. If a fatal signal
/// has come already, the process ends here instead.
pub fn postpone_signals() -> MutexGuard<'static, Option<PathBuf>> {
    let root = ROOT.lock().unwrap_or_else(PoisonError::into_inner);
    let signal = FATAL_SIGNAL.load(Ordering::SeqCst);
    if signal != 0 {
        root.as_deref().inspect(|root| remove(root));
        // A shell or make stops only if its child died of the signal itself.
        _ = low_level::emulate_default_handler(signal);
        low_level::exit(128 + signal);
    }
    root
}

/// Ends the process as this signal would have, but leaves no file.
pub(crate) fn die_of(signal: c_int) {
    FATAL_SIGNAL.store(signal, Ordering::SeqCst);
    drop(postpone_signals());
}

/// A handler may not remove files, so it wakes a thread that does.
fn catch_fatal_signals() -> io::Result<()> {
    let (mut alarm, bell) = io::pipe()?;
    let bell = bell.into_raw_fd();
    thread::Builder::new().spawn(move || {
        alarm
            .read_exact(&mut [0])
            .map(|()| drop(postpone_signals()))
    })?;
    for &signal in PASSED_ON.iter() {
        let handler = move || {
            if IS_IDLE.load(Ordering::SeqCst) && FATAL_SIGNAL.swap(signal, Ordering::SeqCst) == 0 {
                // SAFETY: the pipe is never closed, and the byte outlives the call.
                unsafe { libc::write(bell, b"!".as_ptr().cast(), 1) };
            }
        };
        // SAFETY: the handler uses only atomics and `write`, which are async-signal-safe.
        unsafe { low_level::register(signal, handler) }?;
    }
    Ok(())
}

/// Retries, because other threads and child processes may add files until the folder is gone.
fn remove(root: &Path) {
    const ATTEMPTS: usize = 100;
    (0..ATTEMPTS).find(|_| {
        !fs::remove_dir_all(root).is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty)
    });
}

/// While no child runs, a signal ends cbank.
static IS_IDLE: AtomicBool = AtomicBool::new(true);

/// A signal that cbank was started to ignore, as under `nohup`, stays ignored for the child too.
pub(crate) static PASSED_ON: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    (STOPPING.into_iter().chain([SIGUSR1, SIGUSR2, SIGALRM]))
        .filter(|&signal| !is_ignored(signal))
        .collect()
});

pub(crate) fn is_ignored(signal: c_int) -> bool {
    // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut action);
        action.sa_sigaction == libc::SIG_IGN
    }
}

/// Counts one running child. Several threads may each have one.
pub(crate) struct Busy;

impl Busy {
    pub fn new() -> Self {
        Self::count(1);
        Self
    }

    fn count(change: isize) {
        static CHILDREN: Mutex<isize> = Mutex::new(0);
        let mut children = CHILDREN.lock().unwrap_or_else(PoisonError::into_inner);
        *children += change;
        IS_IDLE.store(*children == 0, Ordering::SeqCst);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        Self::count(-1);
    }
}
