//! Gets each trial into a program with no build, by rewriting its modules as it loads them.

use std::ffi::OsString;
use std::process::{Command, Stdio};

use anyhow::{Result, ensure};
use cbank_compile::Settings;
use cbank_compile::launcher::trial::{Trial, TrialModule};
use cbank_run::Session;
use clap::{Args, FromArgMatches};
use tempfile::TempDir;

use crate::trials::Rejection;

pub struct Loader {
    session: Session,
    words: Vec<OsString>,
    /// The present trial's. A later run may load a module that the first did not.
    folder: Option<TempDir>,
    /// How many modules the first run gave.
    module_count: usize,
}

impl Loader {
    /// It takes the settings from the environment, as a build would.
    pub fn start(words: &[OsString]) -> Result<Self> {
        let parser = Settings::augment_args(clap::Command::new("cbank"));
        // Each trial brings its own plan.
        let matches = parser.try_get_matches_from(["cbank", "--plan=none"])?;
        let settings = Settings::from_arg_matches(&matches)?;
        Ok(Self {
            session: Session::start(Session::prepare(&settings, words)?)?,
            words: words.into(),
            folder: None,
            module_count: 0,
        })
    }

    /// Rewrites the modules that are known so far for the trial in this folder.
    pub fn follow(&mut self, folder: TempDir) {
        self.session.follow(&Trial(folder.path().into()));
        self.folder = Some(folder);
    }

    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.words[0]);
        command.args(&self.words[1..]).stdin(Stdio::null());
        self.session.attach(&mut command);
        command
    }

    /// The modules that were rewritten for the trial. The first trial says which others are out of reach.
    pub fn compiled(&mut self, trial: &Trial) -> Result<Result<Vec<TrialModule>, Rejection>> {
        let compiled = trial.compiled()?;
        if self.module_count == 0 {
            self.session.explain_obstacles();
            ensure!(
                !compiled.is_empty(),
                "the command loaded no module that cbank can rewrite"
            );
            self.module_count = compiled.len();
        }
        Ok(match compiled.len() < self.module_count {
            true => Err(Rejection("a module could not be rewritten".into())),
            false => Ok(compiled),
        })
    }
}
