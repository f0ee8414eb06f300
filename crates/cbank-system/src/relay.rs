//! What it takes for a program to get the signals that it would get if cbank were not its parent.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::{fs, mem, ptr};

use libc::{SIG_DFL, SIG_IGN, SIGCHLD, SIGPIPE};

use crate::scratch::is_ignored;

static WAS_SIGPIPE_IGNORED: AtomicBool = AtomicBool::new(false);

/// Rust's runtime ignores SIGPIPE before `main`, and gives each child the default. systemd ignores it for a service.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = {
    extern "C" fn note() {
        WAS_SIGPIPE_IGNORED.store(is_ignored(SIGPIPE), Relaxed);
    }
    note
};

/// The signals that mean nothing to cbank, and may to a program.
pub(crate) fn others() -> impl Iterator<Item = c_int> {
    use libc::{SIGABRT, SIGCONT, SIGIO, SIGPROF, SIGPWR, SIGURG, SIGVTALRM, SIGWINCH};
    let named = [
        SIGABRT, SIGCONT, SIGIO, SIGPROF, SIGPWR, SIGURG, SIGVTALRM, SIGWINCH,
    ];
    let all = named.into_iter().chain(libc::SIGRTMIN()..=libc::SIGRTMAX());
    all.filter(|&it| !is_ignored(it))
}

/// Has the program ignore what cbank was started to ignore. cbank itself needs SIGCHLD, to learn a child's status.
pub(crate) fn pass_on_dispositions(command: &mut Command) {
    let ignored = [
        (SIGCHLD, is_ignored(SIGCHLD)),
        (SIGPIPE, WAS_SIGPIPE_IGNORED.load(Relaxed)),
    ];
    // SAFETY: no handler is installed, and the closure makes only system calls.
    unsafe {
        libc::signal(SIGCHLD, SIG_DFL);
        command.pre_exec(move || {
            for (signal, _) in ignored.into_iter().filter(|it| it.1) {
                libc::signal(signal, SIG_IGN);
            }
            Ok(())
        });
    }
}

/// Blocks or unblocks every signal for this thread.
pub(crate) fn mask_all(how: c_int) {
    // SAFETY: zeros are a valid set, which outlives both calls.
    unsafe {
        let mut all = mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(how, &all, ptr::null_mut());
    }
}

/// An idle member of cbank's process group, in which signals stay pending. Nothing else tells a signal to the
/// whole group, which the program has had too, from one to cbank alone.
pub(crate) struct Witness {
    /// It ends when its input closes, so it does not outlive cbank.
    process: Option<Child>,
    /// The signals that it got and cbank has not asked about, one bit each.
    pending: u64,
}

impl Witness {
    pub fn start() -> Self {
        let mut cat = Command::new("/bin/cat");
        cat.stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        let block = || {
            mask_all(libc::SIG_BLOCK);
            Ok(())
        };
        // SAFETY: the closure makes only a system call.
        let process = unsafe { cat.pre_exec(block) }.spawn().ok();
        Self {
            process,
            pending: 0,
        }
    }

    /// Whether this signal, which cbank has just got, went to its group.
    pub fn got(&mut self, signal: c_int) -> bool {
        let read = |process: &Child| {
            let status = fs::read_to_string(format!("/proc/{}/status", process.id())).ok()?;
            let mask = status.lines().find_map(|it| it.strip_prefix("ShdPnd:"))?;
            u64::from_str_radix(mask.trim(), 16).ok()
        };
        if let Some(new @ 1..) = self.process.as_ref().and_then(read) {
            // Only a new process has none pending.
            let all = self.pending | new;
            *self = Self::start();
            self.pending = all;
        }
        let bit = 1 << (signal - 1);
        let has_got = self.pending & bit != 0;
        self.pending &= !bit;
        has_got
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        if let Some(process) = &mut self.process {
            _ = process.kill().and_then(|()| process.wait());
        }
    }
}
