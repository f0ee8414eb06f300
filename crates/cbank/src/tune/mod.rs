//! `cbank tune`: builds a program under each candidate placement, times its kernels, and keeps the fastest.

mod modules;
mod search;
mod shapes;
mod summary;
mod timing;
mod trials;
mod workbench;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};

use cbank_opt::tuning::KernelChoice;

use crate::output::Output;
use crate::plan_file::{self, Entry, FILE_NAME, PlanFile, PlanSetting};
use crate::terminal::{self, count};
use modules::Modules;
use search::Search;
use timing::Times;
use trials::{Choices, Laboratory, Rejection};
use workbench::{Commands, Interrupted, Workbench};

/// Measure each placement in your program, and keep the fastest in cbank.toml
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank tune --build \"make -B NVCC='cbank nvcc'\" --run './app input.bin'
  cbank tune --build 'cmake --build build --clean-first' --run build/app --check 'grep -q PASSED'

Each command is run by sh.")]
pub struct Arguments {
    #[command(flatten)]
    commands: Commands,

    /// The most builds to spend on candidates. The first, untouched one and the last come on top
    #[arg(long, value_name = "N", default_value_t = 16, value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,

    #[command(flatten)]
    plan: PlanSetting,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let path = arguments.plan.locate(Path::new("."));
    let path = std::path::absolute(path.unwrap_or(FILE_NAME.into()))?;
    // Whatever can fail does so before the wait.
    ensure!(
        path.parent().is_some_and(Path::is_dir),
        "cannot write {}: there is no such folder",
        path.display()
    );
    Output::new(&path).check_writable()?;
    Output::stdout().refuse_inputs([&path])?;
    let old = read_if_present(&path)?;
    let mut workbench = Workbench::new(&arguments.commands);
    let outcome = tune(&mut workbench, &old, &path, arguments.trials);
    if let (Err(error), true) = (&outcome, workbench.builds > 1) {
        // The trial in place may be one that failed its check, and make would call it up to date.
        let is_restored = !error.is::<Interrupted>() && workbench.build_as_usual();
        terminal::say(match is_restored {
            true => "built the program again as it was before tuning",
            false => "warning: the build in place is a trial, so build again before you use it",
        });
    }
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(()) => Ok(ExitCode::SUCCESS),
        Err(Ok(Interrupted(signal))) => {
            terminal::say(format_args!(
                "interrupted: {} was not changed",
                path.display()
            ));
            Ok(ExitCode::from(128 + signal as u8))
        }
        Err(Err(error)) => Err(error),
    }
}

/// Fails on a file that is not a plan, which must not be replaced.
fn read_if_present(path: &Path) -> Result<PlanFile> {
    match path.is_file() {
        true => PlanFile::read(path),
        false => Ok(PlanFile::default()),
    }
}

fn tune(workbench: &mut Workbench, old: &PlanFile, path: &Path, most_trials: u32) -> Result<()> {
    terminal::say("build 1: untouched");
    let refuse = |Rejection(why)| anyhow::anyhow!("before cbank changed anything, {why}");
    let modules = Modules::new(workbench.build(None)?.map_err(refuse)?);
    let before = workbench.measure()?.map_err(refuse)?;
    let mut searches = modules.searches(&before)?;
    if searches.is_empty() {
        ensure!(
            before.keys().any(|kernel| modules.has_kernel(kernel)),
            "none of the {} that ran was compiled by --build: does --run start the program that it builds?",
            count(before.len(), "kernel"),
        );
        return Ok(terminal::print(
            "No kernel that ran reads constants by index, so there is nothing to tune.\n",
        )?);
    }

    let unknown_launches = match (workbench.saw_every_launch, shapes::are_repeatable(&before)) {
        (false, _) => {
            Some("some launches were not recorded, as when a process is killed or calls _exit")
        }
        (_, false) => Some("the shapes of the launches differ from run to run"),
        _ => None,
    };
    if let Some(cause) = unknown_launches {
        terminal::say(format_args!("warning: {cause}, so nothing is staged"));
        searches.iter_mut().for_each(Search::forbid_staging);
    }

    let mut tuner = Tuner {
        workbench,
        modules: &modules,
        old_text: &old.text,
        path,
        folder: path.with_file_name(".").canonicalize()?,
    };
    if !trials::run(&mut searches, &before, &mut tuner, most_trials)? {
        terminal::say(format_args!(
            "some candidates were not tried: --trials {most_trials} ran out"
        ));
    }
    if tuner.workbench.builds == 1 {
        terminal::say("no read can be moved: `cbank optimize` says why");
    } else if !searches.iter().any(|it| it.saw_a_difference) {
        terminal::say(
            "warning: no candidate was any faster or slower: does --run start the program that --build makes?",
        );
    }
    let after = trials::confirm(&mut searches, &before, &mut tuner)?;

    let entry = |search: &Search| Entry {
        measured: after
            .get(&search.kernel)
            .map(|it| summary::gain(&search.untouched, &it.timing)),
        ..tuner.entry(&search.kernel, search.choice(search.best()))
    };
    let entries: Vec<Entry> = searches.iter().map(entry).collect();
    entries
        .iter()
        .for_each(|entry| warn_if_taken_over(old, entry));
    // The user may have edited the file during the builds.
    let text = plan_file::updated(&read_if_present(path)?.text, &entries)?;
    Output::new(path).write(text.as_bytes())?;
    terminal::print(&summary::table(
        &before,
        &after,
        &modules,
        &tuner.workbench.placements,
    ))?;
    terminal::say(format_args!(
        "wrote {}, and left its build in place",
        path.display()
    ));
    if !modules.would_find(path) {
        terminal::say(format_args!(
            "warning: later builds will not find it by themselves, so set CBANK_PLAN={}",
            path.display()
        ));
    }
    Ok(())
}

/// A plan has one entry for each name.
fn warn_if_taken_over(old: &PlanFile, entry: &Entry) {
    let sources = old.sources_of(&entry.kernel).iter();
    let left = sources.filter(|source| !entry.sources.iter().any(|it| Path::new(it) == *source));
    for source in left.filter(|source| old.path.with_file_name(source).exists()) {
        terminal::say(format_args!(
            "warning: `{}` of {} is no longer in the plan; give each program a --plan of its own",
            entry.kernel,
            source.display(),
        ));
    }
}

struct Tuner<'t, 'c> {
    workbench: &'t mut Workbench<'c>,
    modules: &'t Modules,
    /// Its entries for kernels that did not run hold in every trial, as they will afterwards.
    old_text: &'t str,
    path: &'t Path,
    folder: PathBuf,
}

impl Tuner<'_, '_> {
    fn entry(&self, kernel: &str, choice: KernelChoice) -> Entry {
        self.modules.entry(kernel, choice, &self.folder)
    }
}

impl Laboratory for Tuner<'_, '_> {
    fn preview(&self, choices: &Choices) -> Result<modules::Fingerprints> {
        self.modules.fingerprints(choices)
    }

    fn withdrew_a_move(&self, kernel: &str) -> bool {
        self.workbench.withdrawn.contains(kernel)
    }

    fn try_out(&mut self, choices: &Choices, label: &str) -> Result<Result<Times, Rejection>> {
        terminal::say(format_args!("build {}: {label}", self.workbench.builds + 1));
        let entry = |(kernel, choice): (&String, &_)| self.entry(kernel, Clone::clone(choice));
        let entries: Vec<Entry> = choices.iter().map(entry).collect();
        let plan = plan_file::updated(self.old_text, &entries)?;
        match self.workbench.build(Some((self.path, &plan)))? {
            Ok(compiled) => self.modules.ensure_recompiled(choices, &compiled)?,
            Err(rejection) => return Ok(Err(rejection)),
        }
        self.workbench.measure()
    }
}
