//! Runs a child in the foreground, and outlives it when both are told to stop.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, ExitStatus};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{LazyLock, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem, ptr, thread};

use anyhow::{Context, Result};
use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, siginfo_t};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

const STOPPING: [c_int; 4] = [SIGINT, SIGTERM, SIGHUP, SIGQUIT];

/// How a supervised child ended.
pub struct Ended {
    pub status: ExitStatus,
    /// The signal that asked cbank to stop meanwhile. The caller should start nothing more.
    pub interrupt: Option<c_int>,
}

impl Ended {
    /// The child's own status, unless it succeeded although cbank was interrupted.
    pub fn exit_code(&self) -> ExitCode {
        match self.interrupt {
            Some(signal) if self.status.success() => ExitCode::from(128 + signal as u8),
            _ => super::exit_code(self.status),
        }
    }
}

/// Runs a program, passes on the signals that cbank gets, and waits for it, so that the caller's
/// temporary files are dropped even after an interrupt. Between children, signals act as usual.
pub fn supervise(command: &mut Command) -> Result<Ended> {
    run(command, false, None).with_context(|| cannot_run(command))
}

/// The same for a program and all that it starts, away from the terminal. Past the limit they are killed.
pub fn supervise_group(command: &mut Command, limit: Option<Duration>) -> Result<Ended> {
    run(command.process_group(0), true, limit).with_context(|| cannot_run(command))
}

fn cannot_run(command: &Command) -> String {
    format!("cannot run {}", command.get_program().display())
}

fn run(command: &mut Command, is_group: bool, limit: Option<Duration>) -> io::Result<Ended> {
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(&*PASSED_ON)?;
    let busy = Busy::new();
    // A signal that came a moment ago would never reach the child.
    drop(super::postpone_signals());
    let mut child = command.spawn()?;
    let (id, handle) = (child.id() as libc::pid_t, signals.handle());
    // SAFETY: `kill` touches no memory.
    let send = |signal| unsafe { libc::kill(if is_group { -id } else { id }, signal) };
    let (running, ended) = mpsc::channel::<()>();
    let mut interrupt = None;
    let mut note = |signal| interrupt = interrupt.or(STOPPING.contains(&signal).then_some(signal));
    let status = thread::scope(|scope| {
        scope.spawn(|| {
            for signal in signals.forever() {
                note(signal.si_signo);
                if is_group || !is_from_the_keyboard(&signal) {
                    send(signal.si_signo);
                }
            }
        });
        if let Some(limit) = limit {
            let is_late = move || ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            scope.spawn(move || is_late().then(|| send(libc::SIGKILL)));
        }
        let status = child.wait();
        drop(running);
        handle.close();
        status
    })?;
    drop(busy);
    signals.pending().for_each(|signal| note(signal.si_signo));
    Ok(Ended { status, interrupt })
}

/// The terminal has sent such a signal to the child too, and a second often means "stop at once".
fn is_from_the_keyboard(signal: &siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL && signal.si_signo != SIGHUP
}

static IS_IDLE: AtomicBool = AtomicBool::new(true);

/// While no child runs, a signal ends cbank.
pub(super) fn is_idle() -> bool {
    IS_IDLE.load(Ordering::SeqCst)
}

/// A signal that cbank was started to ignore, as under `nohup`, stays ignored for the child too.
pub(super) static PASSED_ON: LazyLock<Vec<c_int>> = LazyLock::new(|| {
    let is_ignored = |signal| {
        // SAFETY: zeros are a valid `sigaction`, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    (STOPPING.into_iter().chain([SIGUSR1, SIGUSR2]))
        .filter(|&signal| !is_ignored(signal))
        .collect()
});

/// Counts one running child. Several threads may each have one.
struct Busy;

impl Busy {
    fn new() -> Self {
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
