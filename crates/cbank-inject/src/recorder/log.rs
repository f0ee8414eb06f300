//! The process's file of events.
//!
//! It is mapped into memory and shared, so an event costs no system call, and the kernel keeps every
//! one however the process dies. The header's length moves only once a record is whole.

use std::cell::Cell;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use crate::event::Event;
use crate::handover::{HEADER_BYTES, INCOMPLETE};
use crate::wire::encode_record;

/// How much of the file is mapped at a time.
const WINDOW_BYTES: u64 = 1 << 20;

static LOG: Mutex<Option<(Log, Vec<u8>)>> = Mutex::new(None);
static IS_FORKED: AtomicBool = AtomicBool::new(false);

pub fn open(folder: &Path) -> io::Result<()> {
    extern "C" fn in_child() {
        IS_FORKED.store(true, Ordering::Relaxed);
    }
    // The time orders the files, and tells apart two programs that had one process id.
    let time = SystemTime::now().duration_since(UNIX_EPOCH);
    let time = time.unwrap_or_default().as_nanos();
    let log = Log::create(folder.join(format!("{time:024}-{}", std::process::id())))?;
    *lock(&LOG) = Some((log, Vec::new()));
    // SAFETY: the handler only stores to an atomic, which the child of a fork may do.
    unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    Ok(())
}

/// Runs what was called from outside, unless it could wait for ever on one of the recorder's locks.
///
/// A fork cannot use CUDA, and another thread may have held a lock as it was made. A signal handler
/// that calls `exit` unloads the modules from within whatever its thread was doing.
pub fn enter(body: impl FnOnce()) {
    thread_local!(static IS_INSIDE: Cell<bool> = const { Cell::new(false) });
    if !IS_FORKED.load(Ordering::Relaxed) && !IS_INSIDE.replace(true) {
        body();
        IS_INSIDE.set(false);
    }
}

pub fn write(event: &Event) {
    let mut open = lock(&LOG);
    if let Some((log, record)) = &mut *open {
        encode_record(event, record);
        if log.append(record).is_err() {
            // Going on after a hole could make ordered work look unordered.
            log.flags.store(INCOMPLETE, Ordering::Release);
            *open = None;
        }
    }
}

/// Says whether events would be missing if the process ended now.
pub fn set_incomplete(is_incomplete: bool) {
    if let Some((log, _)) = &*lock(&LOG) {
        let flags = if is_incomplete { INCOMPLETE } else { 0 };
        log.flags.store(flags, Ordering::Release);
    }
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Log {
    /// No descriptor stays open, since a program may close them all and reuse the numbers.
    path: PathBuf,
    length: &'static AtomicU64,
    flags: &'static AtomicU64,
    /// The address of the window that holds `end`.
    window: usize,
    end: u64,
}

impl Log {
    fn create(path: PathBuf) -> io::Result<Self> {
        File::create_new(&path)?;
        // SAFETY: this mapping is page-aligned and never removed, and only these two touch its words.
        let [length, flags] = unsafe { &*(map_window(&path, 0)? as *const [AtomicU64; 2]) };
        Ok(Self {
            window: map_window(&path, 0)?,
            path,
            length,
            flags,
            end: HEADER_BYTES,
        })
    }

    fn append(&mut self, mut record: &[u8]) -> io::Result<()> {
        while !record.is_empty() {
            let used = self.end % WINDOW_BYTES;
            let (part, rest) = record.split_at(record.len().min((WINDOW_BYTES - used) as usize));
            let target = (self.window + used as usize) as *mut u8;
            // SAFETY: the part ends within the window, which nothing else writes.
            unsafe { target.copy_from_nonoverlapping(part.as_ptr(), part.len()) };
            self.end += part.len() as u64;
            record = rest;
            if self.end.is_multiple_of(WINDOW_BYTES) {
                let next = map_window(&self.path, self.end)?;
                // SAFETY: it is a whole mapping, whose only pointer is being replaced.
                unsafe { libc::munmap(self.window as _, WINDOW_BYTES as usize) };
                self.window = next;
            }
        }
        self.length
            .store(self.end - HEADER_BYTES, Ordering::Release);
        Ok(())
    }
}

/// Reserves the blocks first, because a full disk would otherwise kill the program with SIGBUS.
fn map_window(path: &Path, offset: u64) -> io::Result<usize> {
    // Growing past `ulimit -f` would kill it too, with SIGXFSZ.
    let mut limit = libc::rlimit {
        rlim_cur: u64::MAX,
        rlim_max: u64::MAX,
    };
    // SAFETY: it writes only to `limit`.
    unsafe { libc::getrlimit(libc::RLIMIT_FSIZE, &mut limit) };
    if offset + WINDOW_BYTES > limit.rlim_cur {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = File::options().read(true).write(true).open(path)?;
    let descriptor = file.as_raw_fd();
    loop {
        // SAFETY: the descriptor is open, and no memory is passed.
        match unsafe { libc::posix_fallocate(descriptor, offset as _, WINDOW_BYTES as _) } {
            0 => break,
            code => match io::Error::from_raw_os_error(code) {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    let (anywhere, size) = (std::ptr::null_mut(), WINDOW_BYTES as usize);
    let access = libc::PROT_READ | libc::PROT_WRITE;
    // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
    match unsafe {
        libc::mmap(
            anywhere,
            size,
            access,
            libc::MAP_SHARED,
            descriptor,
            offset as _,
        )
    } {
        libc::MAP_FAILED => Err(io::Error::last_os_error()),
        address => Ok(address as usize),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn whole_records_are_in_the_file_with_no_flush_and_across_windows() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("events");
        let mut log = Log::create(path.clone()).unwrap();
        let mut expected = Vec::new();
        let to_the_edge = (WINDOW_BYTES - HEADER_BYTES) as usize - 5;
        for (byte, length) in [(1, 5), (2, to_the_edge), (3, 3 << 20), (4, 7)] {
            log.append(&vec![byte; length]).unwrap();
            expected.extend(vec![byte; length]);
            let file = std::fs::read(&path).unwrap();
            assert_eq!(file[..8], (expected.len() as u64).to_ne_bytes());
            assert!(file[HEADER_BYTES as usize..].starts_with(&expected));
        }
    }
}
