//! The processes that read and rewrite a module. Each is cbank itself, started with a word that no user types.

mod compilers;
mod device_link;
mod flags;
mod gate;
mod parts;
mod rewrite;
mod run_time_link;
mod stand_in;

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, BufReader};
use std::path::Path;
use std::process::{Command, ExitCode};

use anyhow::Result;

use crate::job::{Job, Source};
use crate::verdict::{Obstacle, Verdict};
use crate::wire::Receive;

pub const JOB_FILE: &str = "job";
pub const VERDICT_FILE: &str = "verdict";
const ROLE: &str = "--as-rewriter";

/// The command that does the job in this folder, and keeps its temporary files there.
pub fn command(folder: &Path) -> io::Result<Command> {
    let mut command = Command::new(std::env::current_exe()?);
    command.arg(ROLE).arg(folder).env("TMPDIR", folder);
    // A profiler or `cbank watch` around cbank is meant for the program.
    for variable in [
        "CUDA_INJECTION64_PATH",
        cbank_hook::protocol::SOCKET_VARIABLE,
    ] {
        command.env_remove(variable);
    }
    Ok(command)
}

/// Does the work of a process that cbank started, if the command line is one's.
pub fn play_role(words: &[OsString]) -> Option<Result<ExitCode>> {
    match words {
        [_, role, folder] if role == ROLE => Some(work(folder.as_ref())),
        [_, role, assembler, flags @ ..] if role == stand_in::ROLE => {
            Some(stand_in::run(assembler, flags))
        }
        _ => None,
    }
}

fn work(folder: &Path) -> Result<ExitCode> {
    let mut file = BufReader::new(File::open(folder.join(JOB_FILE))?);
    let ((setup, load), image) = (file.json()?, file.counted()?);
    let units = file.list()?;
    let source = Source::read(&*file.counted()?).ok();
    let verdict = rewrite::image(&setup, &Job { load, image, units }, source.as_ref());
    let verdict = verdict.unwrap_or_else(|error| Verdict::from(Obstacle::of(error)));
    verdict.write(File::create(folder.join(VERDICT_FILE))?)?;
    Ok(ExitCode::SUCCESS)
}
