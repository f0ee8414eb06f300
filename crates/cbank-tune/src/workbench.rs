//! Runs the user's three commands.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{OsStr, OsString, c_int};
use std::fs::File;
use std::io::{Read, Seek};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use cbank_compile::launcher::trial::{self, Trial, TrialModule};
use cbank_compile::report::VERBATIM;
use cbank_system::Reach;
use cbank_trace::{Mode, Recording};
use log::info;

use crate::timing::{Times, times};
use crate::trials::Rejection;

/// A run that takes this many times as long as the first, plus the margin, is taken to hang. For example,
/// a kernel that waits for all its blocks hangs when fewer of them are resident.
const TIMEOUT_FACTOR: u32 = 20;
const TIMEOUT_MARGIN: Duration = Duration::from_secs(30);

/// How much of a failed command's output is shown.
const LAST_LINES: usize = 12;

/// The user's commands, each of which is run by `sh`.
#[derive(clap::Args)]
pub struct Commands {
    /// The command that rebuilds the program through `cbank nvcc`. It must recompile even if no file has changed
    #[arg(long, value_name = "COMMAND")]
    build: OsString,

    /// The command that runs the program on typical input, with every kind of launch that it ever makes
    #[arg(long, value_name = "COMMAND")]
    run: OsString,

    /// A command that fails if a run's result is wrong. It gets the run's standard output as its input
    #[arg(long, value_name = "COMMAND")]
    check: Option<OsString>,

    /// How often to run each build
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
}

/// cbank was told to stop by this signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub struct Interrupted(pub c_int);

pub struct Workbench<'c> {
    commands: &'c Commands,
    pub builds: u32,
    /// What became of each kernel's reads in the last build.
    pub placements: BTreeMap<String, String>,
    /// The kernels in which that build rolled a move back.
    pub rolled_back: BTreeSet<String>,
    /// Whether every launch of the untouched build was recorded.
    pub saw_every_launch: bool,
    /// How long a run may take, once the first has ended.
    limit: Option<Duration>,
}

impl<'c> Workbench<'c> {
    pub fn new(commands: &'c Commands) -> Self {
        Self {
            commands,
            builds: 0,
            placements: BTreeMap::new(),
            rolled_back: BTreeSet::new(),
            saw_every_launch: true,
            limit: None,
        }
    }

    /// Builds under this plan file, or untouched. Returns what was compiled.
    pub fn build(
        &mut self,
        plan: Option<(&Path, &str)>,
    ) -> Result<Result<Vec<TrialModule>, Rejection>> {
        self.builds += 1;
        let folder = tempfile::Builder::new().prefix("cbank-").tempdir()?;
        let trial = Trial(folder.path().into());
        plan.map(|(path, text)| trial.set_plan(path, text))
            .transpose()?;
        let mut command = shell(&self.commands.build);
        command.env(trial::VARIABLE, folder.path());
        if let Err(rejection) = execute("the build", &mut command, None)? {
            return Ok(Err(rejection));
        }
        let compiled = trial.compiled()?;
        ensure!(
            !compiled.is_empty() || self.builds > 1,
            "{}",
            match trial.was_launched() {
                true => format!(
                    "the build ran `cbank nvcc`, but compiled no PTX with it. {RECOMPILE}, and do not use -dlto"
                ),
                false =>
                    format!("the build did not run `cbank nvcc`. {GO_THROUGH_CBANK}. {RECOMPILE}"),
            }
        );
        self.placements = compiled
            .iter()
            .flat_map(|it| it.placements.clone())
            .collect();
        self.rolled_back = compiled
            .iter()
            .flat_map(|it| it.rolled_back.clone())
            .collect();
        Ok(Ok(compiled))
    }

    /// Builds with no trial, as the user would. Returns whether that worked.
    pub fn build_as_usual(&self) -> bool {
        let built = execute("the build", &mut shell(&self.commands.build), None);
        matches!(built, Ok(Ok(_)))
    }

    /// Runs and checks the present build.
    pub fn measure(&mut self) -> Result<Result<Times, Rejection>> {
        let mut runs = Vec::new();
        for _ in 0..self.commands.runs {
            let (mut command, start) = (shell(&self.commands.run), Instant::now());
            let recording = Recording::attach(&mut command, Mode::Timing)?;
            let output = match execute("the run", &mut command, self.limit)? {
                Ok(output) => output,
                Err(rejection) => return Ok(Err(rejection)),
            };
            self.limit = self
                .limit
                .or(Some(TIMEOUT_MARGIN + start.elapsed() * TIMEOUT_FACTOR));
            if let Some(check) = &self.commands.check
                && let Err(rejection) = execute("the check", shell(check).stdin(output), None)?
            {
                return Ok(Err(rejection));
            }
            let timings = recording.timings()?;
            self.saw_every_launch &= timings.is_complete || self.builds > 1;
            runs.push(timings.runs.into_iter().collect());
        }
        Ok(Ok(times(runs)))
    }
}

const GO_THROUGH_CBANK: &str =
    "Give make NVCC='cbank nvcc', or CMake -DCMAKE_CUDA_COMPILER_LAUNCHER=cbank";
pub const RECOMPILE: &str = "Make it recompile each time, with `make -B` or `cmake --build --clean-first`, and CCACHE_DISABLE=1 under ccache";

fn shell(line: &OsStr) -> Command {
    let mut command = Command::new("sh");
    command.arg("-c").arg(line).stdin(Stdio::null());
    command
}

/// Returns the command's standard output, if it succeeds.
fn execute(
    what: &str,
    command: &mut Command,
    limit: Option<Duration>,
) -> Result<Result<File, Rejection>> {
    let [mut output, mut errors] = [tempfile::tempfile()?, tempfile::tempfile()?];
    command
        .stdout(output.try_clone()?)
        .stderr(errors.try_clone()?);
    let start = Instant::now();
    let ended = cbank_system::supervise(command, Reach::Descendants, limit)?;
    if let Some(signal) = ended.interrupt {
        anyhow::bail!(Interrupted(signal));
    }
    output.rewind()?;
    errors.rewind()?;
    if ended.status.success() {
        return Ok(Ok(output));
    }
    for mut file in [output, errors] {
        let mut bytes = Vec::new();
        file.read_to_end(&mut bytes)?;
        let text = String::from_utf8_lossy(&bytes);
        for line in text
            .lines()
            .skip(text.lines().count().saturating_sub(LAST_LINES))
        {
            info!(target: VERBATIM, "  | {line}");
        }
    }
    Ok(Err(Rejection(
        match limit.filter(|&it| start.elapsed() >= it) {
            Some(limit) => format!("{what} did not end in {} s", limit.as_secs()),
            None => format!("{what} failed ({})", ended.status),
        },
    )))
}
