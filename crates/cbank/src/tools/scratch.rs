//! The one folder that holds all of this process's temporary files, and goes however the process ends.

use std::ffi::c_int;
use std::io::{self, ErrorKind, Read};
use std::os::fd::IntoRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::{fs, thread};

use signal_hook::low_level;

use super::supervise;

static ROOT: Mutex<Option<PathBuf>> = Mutex::new(None);

/// The signal that this process is about to die of, or 0.
static FATAL_SIGNAL: AtomicI32 = AtomicI32::new(0);

/// While this lives, `tempfile` works in a folder of this process's own, in every crate.
pub struct Scratch;

impl Scratch {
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

/// Keeps the process alive while the result is, for work that has files elsewhere. If a fatal signal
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
pub fn die_of(signal: c_int) {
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
    for &signal in supervise::PASSED_ON.iter() {
        let handler = move || {
            if supervise::is_idle() && FATAL_SIGNAL.swap(signal, Ordering::SeqCst) == 0 {
                // SAFETY: the pipe is never closed, and the byte outlives the call.
                unsafe { libc::write(bell, b"!".as_ptr().cast(), 1) };
            }
        };
        // SAFETY: the handler uses only atomics and `write`, which are async-signal-safe.
        unsafe { low_level::register(signal, handler) }?;
    }
    Ok(())
}

/// Other threads and children may still be adding files, which they no longer can once it is gone.
fn remove(root: &Path) {
    const ATTEMPTS: usize = 100;
    (0..ATTEMPTS).find(|_| {
        !fs::remove_dir_all(root).is_err_and(|error| error.kind() == ErrorKind::DirectoryNotEmpty)
    });
}
