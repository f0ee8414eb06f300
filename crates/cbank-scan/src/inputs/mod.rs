//! Turns the paths that the user names into device code.

mod compile;
mod database;
mod input;
mod mapped;
mod refused_parameters;
mod source;
mod walk;
mod wheel;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Result, anyhow};
use cbank_system::Output;
use cbank_text::count;
use log::{error, info};
use rayon::prelude::*;

pub use compile::Purpose;
pub use input::Input;
pub(crate) use input::{Build, describe, origin};
use walk::{Step, Walk};

/// The arguments of a verb that reads device code.
#[derive(clap::Args)]
pub struct Inputs {
    /// Executables, .so, .a, .o, .whl, .fatbin, .cubin, .ptx and .cu files, folders of them, or a compile_commands.json
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Flags for nvcc, which compiles the .cu files. With -x cu, it compiles .cpp files too
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    nvcc_flags: Vec<OsString>,
}

/// What a verb made of each file that could be read.
pub struct Outcome<T> {
    /// In the order of the walk.
    pub files: Vec<T>,
    /// The files that could not be read, and why. Their errors have been logged.
    pub failures: Vec<(PathBuf, String)>,
}

impl Inputs {
    /// Gives each file's device code to `read`: the binaries one at a time, and then the sources side by side.
    /// A file that fails is reported, and does not stop the others. `progress` is told how many sources are
    /// done, and how many there are.
    pub fn read_each<T: Send>(
        &self,
        purpose: Purpose,
        progress: impl Fn(usize, usize) + Sync,
        read: impl Fn(&Input) -> Result<T> + Sync,
    ) -> Result<Outcome<T>> {
        Output::stdout().refuse_inputs(&self.paths)?;
        let mut walk = Walk::new(&read, &self.nvcc_flags);
        self.paths.iter().for_each(|path| walk.visit_argument(path));
        if walk.steps.is_empty() {
            let failure = |path: &PathBuf| {
                Step::Done(path.clone(), Err(anyhow!("no file with CUDA device code")))
            };
            walk.steps.extend(self.paths.iter().map(failure));
        }
        Output::stdout().refuse_inputs(&walk.accepted)?;

        let total = walk
            .steps
            .iter()
            .filter(|it| matches!(it, Step::Compile(_)))
            .count();
        let done = AtomicUsize::new(0);
        let results = walk
            .steps
            .into_par_iter()
            .with_max_len(1)
            .map(|step| match step {
                Step::Done(path, result) => (path, result.map(|it| vec![it])),
                Step::Compile(source) => {
                    progress(done.load(Ordering::Relaxed), total);
                    let result = source.read(purpose, &read);
                    progress(done.fetch_add(1, Ordering::Relaxed) + 1, total);
                    (source.path, result)
                }
            });
        let mut outcome = Outcome {
            files: Vec::new(),
            failures: Vec::new(),
        };
        for (path, result) in results.collect::<Vec<_>>() {
            match result {
                Ok(files) => outcome.files.extend(files),
                Err(error) => {
                    error!("{}: {error:#}", path.display());
                    outcome.failures.push((path, format!("{error:#}")));
                }
            }
        }
        if let Some(first) = walk.skipped.first() {
            let count = count(walk.skipped.len(), "file");
            info!(
                "skipped {count} with no CUDA device code, such as {}",
                first.display()
            );
        }
        Ok(outcome)
    }
}
