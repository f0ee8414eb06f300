//! The process's file of events.
//!
//! It is mapped into memory and shared, so an event costs no system call, and the kernel keeps every
//! one however the process dies. The header's length moves only once a record is whole.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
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

unsafe extern "C" {
    fn mmap(
        at: *mut c_void,
        size: u64,
        access: c_int,
        kind: c_int,
        file: c_int,
        offset: u64,
    ) -> *mut u8;
    fn munmap(at: *mut u8, size: u64) -> c_int;
    safe fn posix_fallocate(file: c_int, offset: u64, size: u64) -> c_int;
    safe fn getrlimit(resource: c_int, soft_and_hard: &mut [u64; 2]) -> c_int;
    safe fn pthread_atfork(
        before: Option<extern "C" fn()>,
        in_parent: Option<extern "C" fn()>,
        in_child: Option<extern "C" fn()>,
    ) -> c_int;
}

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
    pthread_atfork(None, None, Some(in_child));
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
                unsafe { munmap(self.window as *mut u8, WINDOW_BYTES) };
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
    const READ_AND_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    const FILE_SIZE: c_int = 1;
    // Growing past `ulimit -f` would kill it too, with SIGXFSZ.
    let mut limits = [u64::MAX; 2];
    getrlimit(FILE_SIZE, &mut limits);
    if offset + WINDOW_BYTES > limits[0] {
        return Err(io::ErrorKind::FileTooLarge.into());
    }
    let file = File::options().read(true).write(true).open(path)?;
    let descriptor = file.as_raw_fd();
    loop {
        match posix_fallocate(descriptor, offset, WINDOW_BYTES) {
            0 => break,
            code => match io::Error::from_raw_os_error(code) {
                error if error.kind() == io::ErrorKind::Interrupted => {}
                error => return Err(error),
            },
        }
    }
    let anywhere = std::ptr::null_mut();
    // SAFETY: a new mapping at an address of the kernel's choice disturbs no other.
    match unsafe {
        mmap(
            anywhere,
            WINDOW_BYTES,
            READ_AND_WRITE,
            SHARED,
            descriptor,
            offset,
        )
    } as usize
    {
        usize::MAX => Err(io::Error::last_os_error()),
        address => Ok(address),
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
