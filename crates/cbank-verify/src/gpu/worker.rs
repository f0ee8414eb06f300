//! The parent's handle on one worker process.

use std::io::{BufRead, BufReader, Write};
use std::path::Path;
use std::process::{Child, ChildStdin, Command, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use serde::de::DeserializeOwned;

use super::protocol::{Reply, Request, WORKER_ARGUMENT};

const START_LIMIT: Duration = Duration::from_secs(60);
/// A generated kernel runs for milliseconds.
const KERNEL_LIMIT: Duration = Duration::from_secs(15);

pub(super) struct Worker {
    process: Child,
    requests: ChildStdin,
    replies: Receiver<String>,
    pub arch: u32,
}

impl Worker {
    pub fn start(program: &Path) -> Result<Self> {
        let mut process = Command::new(program)
            .arg(WORKER_ARGUMENT)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .with_context(|| format!("cannot start {}", program.display()))?;
        let requests = process.stdin.take().expect("it was piped");
        let lines = BufReader::new(process.stdout.take().expect("it was piped")).lines();
        // A pipe cannot be read with a time limit, but a channel can.
        let (sender, replies) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|line| sender.send(line))
        });
        let mut worker = Self {
            process,
            requests,
            replies,
            arch: 0,
        };
        worker.arch = worker.reply(START_LIMIT)?;
        Ok(worker)
    }

    /// After an error the worker is of no more use.
    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        writeln!(self.requests, "{}", serde_json::to_string(request)?)?;
        self.reply(KERNEL_LIMIT)
    }

    fn reply<T: DeserializeOwned>(&self, limit: Duration) -> Result<T> {
        let line = self
            .replies
            .recv_timeout(limit)
            .context("the GPU worker hung or died")?;
        serde_json::from_str::<Result<T, String>>(&line)?.map_err(|message| anyhow!(message))
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // These fail only if the process is already gone.
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
