//! Runs a child, passes signals on to it, and waits for it even when both are told to stop.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt, parent_id};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result};
use libc::{SIGHUP, SIGKILL, siginfo_t};
use signal_hook::iterator::SignalsInfo;
use signal_hook::iterator::exfiltrator::WithRawSiginfo;

use crate::group::Group;
use crate::relay::{self, Witness};
use crate::scratch::{Busy, PASSED_ON, STOPPING, die_of, postpone_signals};

/// Which processes get cbank's signals, and stop if cbank is killed.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// The child alone. It stays in cbank's process group, so it can read the terminal.
    Child,
    /// The same, for the user's own program. It gets each signal once, also one that means nothing to cbank.
    Program,
    /// The child and all that it starts, in a process group of their own.
    Descendants,
}

/// How a supervised child ended.
pub struct Ended {
    /// The child's status.
    pub status: ExitStatus,
    /// The signal that asked cbank to stop meanwhile. The caller should start nothing more.
    pub interrupt: Option<c_int>,
}

impl Ended {
    /// The child's own status, unless it succeeded although cbank was interrupted.
    pub fn exit_code(&self) -> ExitCode {
        match self.interrupt {
            Some(signal) if self.status.success() => ExitCode::from(128 + signal as u8),
            _ => exit_code(self.status),
        }
    }
}

/// Ends this process by the signal that ended a program, so that its parent sees what the program's would
/// have. Returns the program's exit code if there was no signal.
pub fn end_like(status: ExitStatus) -> ExitCode {
    if let Some(signal) = status.signal() {
        // SAFETY: the call touches no memory. A core file of cbank's would replace the program's.
        unsafe { libc::prctl(libc::PR_SET_DUMPABLE, 0 as libc::c_ulong) };
        die_of(signal);
    }
    exit_code(status)
}

/// A program's status as cbank's own, with a signal reported as a shell would.
pub fn exit_code(status: ExitStatus) -> ExitCode {
    let code = status.code().or(status.signal().map(|signal| 128 + signal));
    ExitCode::from(code.unwrap_or(1) as u8)
}

/// Runs a program. A signal that stops cbank goes to the program first, and then ends cbank.
pub fn run(command: &mut Command, reach: Reach) -> Result<ExitStatus> {
    let ended = supervise(command, reach, None)?;
    ended.interrupt.inspect(|&signal| die_of(signal));
    Ok(ended.status)
}

/// Runs a program, passes on the signals that cbank gets, and waits for it, so that the caller can
/// clean up after an interrupt. The program is killed if it runs past the limit.
pub fn supervise(command: &mut Command, reach: Reach, limit: Option<Duration>) -> Result<Ended> {
    let ended = try_supervise(command, reach, limit);
    ended.with_context(|| format!("cannot run {}", command.get_program().display()))
}

fn try_supervise(
    command: &mut Command,
    reach: Reach,
    limit: Option<Duration>,
) -> io::Result<Ended> {
    let mut signals = SignalsInfo::<WithRawSiginfo>::new(&*PASSED_ON)?;
    if reach == Reach::Program {
        relay::others().try_for_each(|it| signals.add_signal(it))?;
        relay::pass_on_dispositions(command);
    }
    let busy = Busy::new();
    // A signal that came a moment ago would never reach the child.
    drop(postpone_signals());
    let mut group = (reach == Reach::Descendants).then(|| Group::around(command));
    let leader = group.as_ref().and_then(|it| it.watchdog.as_ref());
    let leader = leader.map(|it| it.id() as libc::pid_t);
    prepare(command, leader.is_some());
    let mut child = command.spawn()?;
    // Started any earlier, it could see a signal that the program never got.
    let mut witness = (reach == Reach::Program).then(Witness::start);
    let (target, handle) = (
        leader.map_or(child.id() as libc::pid_t, |it| -it),
        signals.handle(),
    );
    // SAFETY: `kill` touches no memory.
    let send = |signal| unsafe { libc::kill(target, signal) };
    let (running, ended) = mpsc::channel::<()>();
    let mut interrupt = None;
    let mut note = |signal| interrupt = interrupt.or(STOPPING.contains(&signal).then_some(signal));
    let status = thread::scope(|scope| {
        scope.spawn(|| {
            if reach == Reach::Program {
                // The program inherits cbank's mask, and may wait for a signal that it blocks.
                relay::mask_all(libc::SIG_UNBLOCK);
            }
            for signal in signals.forever() {
                note(signal.si_signo);
                // SAFETY: neither call touches memory.
                let is_in_group = || unsafe { libc::getpgid(target) == libc::getpgrp() };
                let has_it = witness
                    .as_mut()
                    .is_some_and(|it| it.got(signal.si_signo) && is_in_group());
                if leader.is_some() || !(has_it || is_from_the_keyboard(&signal)) {
                    send(signal.si_signo);
                }
            }
        });
        if let Some(limit) = limit {
            let is_late = move || ended.recv_timeout(limit) == Err(RecvTimeoutError::Timeout);
            scope.spawn(move || is_late().then(|| send(SIGKILL)));
        }
        let status = child.wait();
        drop(running);
        handle.close();
        status
    })?;
    drop(busy);
    signals.pending().for_each(|signal| note(signal.si_signo));
    if let (Some(group), Some(_)) = (&mut group, interrupt) {
        // Closes the watchdog's pipe, so that it stops the members that outlived the child.
        group.watchdog = None;
    }
    Ok(Ended { status, interrupt })
}

fn prepare(command: &mut Command, has_own_group: bool) {
    let parent = process::id();
    let before_exec = move || {
        // SAFETY: neither call touches memory.
        unsafe {
            if has_own_group {
                // After `stty tostop`, a background group would be suspended when it prints.
                libc::signal(libc::SIGTTOU, libc::SIG_IGN);
            } else {
                libc::prctl(libc::PR_SET_PDEATHSIG, SIGKILL as libc::c_ulong);
            }
        }
        match parent_id() == parent {
            true => Ok(()),
            false => Err(io::Error::from_raw_os_error(libc::ESRCH)),
        }
    };
    // SAFETY: the closure makes only system calls, and neither allocates nor locks.
    unsafe { command.pre_exec(before_exec) };
}

/// The terminal has sent such a signal to the child too, and a second often means "stop at once".
fn is_from_the_keyboard(signal: &siginfo_t) -> bool {
    signal.si_code == libc::SI_KERNEL && signal.si_signo != SIGHUP
}
