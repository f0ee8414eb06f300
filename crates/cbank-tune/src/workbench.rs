//! Runs the user's three commands.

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

use crate::loader::Loader;
use crate::measurement::{Measurement, Recorded};
use crate::trials::{Promise, Rejection};
use crate::values::Probes;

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
    #[arg(long, value_name = "COMMAND", required_unless_present = "command")]
    build: Option<OsString>,

    /// The command that runs the program on typical input, with every kind of launch that it ever makes
    #[arg(long, value_name = "COMMAND", required_unless_present = "command")]
    run: Option<OsString>,

    /// A command that fails if a run's result is wrong. It gets the run's standard output as its input. What a run copies back from the GPU is compared in any case
    #[arg(long, value_name = "COMMAND")]
    check: Option<OsString>,

    /// How often to run each build
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,

    /// In place of --build and --run: the program and its arguments. Its kernels are rewritten as it loads them
    #[arg(last = true, conflicts_with_all = ["build", "run"])]
    command: Vec<OsString>,
}

impl Commands {
    /// Whether the program is built for each trial, and not rewritten as it runs.
    pub fn has_build(&self) -> bool {
        self.build.is_some()
    }
}

/// cbank was told to stop by this signal.
#[derive(Debug, thiserror::Error)]
#[error("interrupted by signal {0}")]
pub struct Interrupted(pub c_int);

pub struct Workbench<'c> {
    commands: &'c Commands,
    pub builds: u32,
    /// How long a run may take, once the first has ended.
    limit: Option<Duration>,
    /// What stands in for the build, if there is none.
    loader: Option<Loader>,
}

impl<'c> Workbench<'c> {
    pub fn new(commands: &'c Commands) -> Result<Self> {
        let loader = (!commands.has_build()).then(|| Loader::start(&commands.command));
        Ok(Self {
            commands,
            builds: 0,
            limit: None,
            loader: loader.transpose()?,
        })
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
        if let Some(loader) = &mut self.loader {
            loader.follow(folder);
            // Only a run shows which modules the program has.
            if self.builds == 1
                && let Err(rejection) = execute("the run", &mut loader.command(), None)?
            {
                return Ok(Err(rejection));
            }
            return loader.compiled(&trial);
        }
        let mut command = shell(self.commands.build.as_deref().unwrap_or_default());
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
        Ok(Ok(compiled))
    }

    /// Builds with no trial, as the user would. Returns whether that worked.
    pub fn build_as_usual(&self) -> bool {
        let build = |line: &OsStr| execute("the build", &mut shell(line), None);
        matches!(self.commands.build.as_deref().map(build), Some(Ok(Ok(_))))
    }

    pub fn has_build(&self) -> bool {
        self.commands.has_build()
    }

    pub fn has_check(&self) -> bool {
        self.commands.check.is_some()
    }

    /// Runs and checks the present build, and notes the values that the probes find.
    pub fn measure(
        &mut self,
        probes: &Probes,
        is_promising: Promise,
    ) -> Result<Result<Measurement, Rejection>> {
        // Only a second run of the untouched build shows what varies by itself.
        let least = if self.builds == 1 { 2 } else { 1 };
        let mut runs = Vec::new();
        for _ in 0..self.commands.runs.max(least) {
            let mut command = match &self.loader {
                Some(loader) => loader.command(),
                None => shell(self.commands.run.as_deref().unwrap_or_default()),
            };
            let start = Instant::now();
            let recording = Recording::attach(&mut command, Mode::Tuning)?;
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
            runs.push(Recorded::read(&recording, probes)?);
            if let [first] = &runs[..]
                && !is_promising(&first.times())
            {
                break;
            }
        }
        Ok(Ok(Measurement::of(runs, probes)))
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
