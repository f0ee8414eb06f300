//! A process group that ends with this process, even if that is killed by SIGKILL.
//!
//! `PR_SET_PDEATHSIG` would reach only the direct child, and nvcc does its work in grandchildren. So the
//! group's leader is a shell that reads from a pipe, and stops the group when the kernel closes the pipe.

use std::io;
use std::process::{Child, Command, Output, Stdio};

/// SIGTERM comes first, so that a build tool can remove a half-written file.
#[cfg(unix)]
const WATCHDOG: &str =
    "trap '' HUP INT QUIT TERM USR1 USR2 ALRM; read line; kill -TERM 0; sleep 1; kill -KILL 0";

/// Dropping it leaves the group's members running, as a server that a build started should.
pub(crate) struct Group {
    /// Absent on a system with no shell. The command then runs as an ordinary child.
    pub watchdog: Option<Child>,
}

impl Group {
    /// Makes the command start in a new group.
    #[cfg(unix)]
    pub fn around(command: &mut Command) -> Self {
        use std::os::unix::process::CommandExt;

        let mut shell = Command::new("/bin/sh");
        shell.args(["-c", WATCHDOG]).process_group(0);
        shell.stdout(Stdio::null()).stderr(Stdio::null());
        let watchdog = shell.stdin(Stdio::piped()).spawn().ok();
        if let Some(watchdog) = &watchdog {
            command.process_group(watchdog.id() as i32);
        }
        Self { watchdog }
    }

    #[cfg(not(unix))]
    pub fn around(_: &mut Command) -> Self {
        Self { watchdog: None }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(watchdog) = &mut self.watchdog {
            _ = watchdog.kill().and_then(|()| watchdog.wait());
        }
    }
}

/// [`Command::output`], for a program that has to stop, with all that it starts, if this process dies.
pub fn capture(command: &mut Command) -> io::Result<Output> {
    let _group = Group::around(command);
    command.stdin(Stdio::null()).output()
}
