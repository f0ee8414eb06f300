//! The whole job: measure the untouched build, try the candidates, confirm the winners, write the plan.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use cbank_compile::launcher::trial::BuiltKernel;
use cbank_compile::plan_file::{self, NewEntry, PlanFile};
use cbank_opt::tuning::KernelChoice;
use cbank_system::Output;
use cbank_text::count;
use log::{info, warn};

use crate::fingerprint::Fingerprints;
use crate::measurement::Measurement;
use crate::modules::Modules;
use crate::search::Search;
use crate::summary::{self, Summary};
use crate::trials::{self, Choices, Laboratory, Promise, Rejection};
use crate::values::Probes;
use crate::workbench::{Commands, Interrupted, Workbench};
use crate::{results, shapes};

/// The result of tuning, once the plan is written.
pub struct Tuned {
    /// Each kernel's times, what was folded, and how the results were checked, as text.
    pub summary: String,
    /// Whether a plan was written. None is needed if the default build is the best.
    pub has_plan: bool,
    /// Whether any kernel has a fold.
    pub has_folds: bool,
    /// Whether every compilation of the build will find the plan by itself.
    pub is_found: bool,
}

/// Tunes a program, and writes the plan to this absolute path. Returns `None` if there is nothing to tune.
pub fn tune(commands: &Commands, path: &Path, most_trials: u32) -> Result<Option<Tuned>> {
    // A mistake in the path or the old plan should show before the builds.
    ensure!(
        path.parent().is_some_and(Path::is_dir),
        "cannot write {}: there is no such folder",
        path.display()
    );
    Output::new(path).check_writable()?;
    let old = read_if_present(path)?;
    let mut workbench = Workbench::new(commands)?;
    let outcome = search(&mut workbench, &old, path, most_trials);
    if let (Err(error), true) = (&outcome, workbench.builds > 1 && commands.has_build()) {
        // The trial in place may be one that failed its check, and make would call it up to date.
        match !error.is::<Interrupted>() && workbench.build_as_usual() {
            true => info!("built the program again as it was before tuning"),
            false => warn!("the build in place is a trial, so build again before you use it"),
        }
    }
    outcome
}

/// Fails on a file that is not a plan, which must not be replaced.
fn read_if_present(path: &Path) -> Result<PlanFile> {
    match path.is_file() {
        true => PlanFile::read(path),
        false => Ok(PlanFile::default()),
    }
}

fn search(
    workbench: &mut Workbench,
    old: &PlanFile,
    path: &Path,
    most_trials: u32,
) -> Result<Option<Tuned>> {
    info!("build 1: untouched");
    let refuse = |Rejection(why)| anyhow::anyhow!("before cbank changed anything, {why}");
    let modules = Modules::new(workbench.build(None)?.map_err(refuse)?);
    let probes = modules.probes();
    let before = workbench.measure(&probes, &|_| true)?.map_err(refuse)?;
    let mut searches = modules.searches(&before, &probes)?;
    if let Some(cause) = &before.gaps.calls_unseen {
        warn!(
            "nothing is folded and no result is compared, since only times could be recorded: {cause}"
        );
    }
    if searches.is_empty() {
        let is_any_known = before.times.keys().any(|kernel| modules.has_kernel(kernel));
        ensure!(
            is_any_known || workbench.has_build(),
            "no kernel that ran is in a module that cbank can rewrite"
        );
        ensure!(
            is_any_known,
            "none of the {} that ran was compiled by --build: does --run start the program that it builds?",
            count(before.times.len(), "kernel"),
        );
        return Ok(None);
    }

    let unknown_launches = match (
        before.gaps.has_lost_events,
        shapes::are_repeatable(&before.times),
    ) {
        (true, _) => {
            Some("some launches were not recorded, as when a process is killed or calls _exit")
        }
        (_, false) => Some("the shapes of the launches differ from run to run"),
        _ => None,
    };
    if let Some(cause) = unknown_launches {
        warn!("{cause}, so nothing is staged");
        searches.iter_mut().for_each(Search::keep_occupancy);
    }

    if !results::are_repeatable(&before.results) {
        let varies = "two untouched runs copied back different results, as timers or atomic sums of floats do";
        match workbench.has_check() {
            true => info!("{varies}, so --check judges those"),
            false => warn!("{varies}, and there is no --check to judge those"),
        }
    }

    let mut tuner = Tuner {
        untouched: before.clone(),
        built: BTreeMap::new(),
        plan_in_place: None,
        workbench,
        modules: &modules,
        old_text: &old.text,
        path,
        folder: path.with_file_name(".").canonicalize()?,
    };
    if !trials::run(&mut searches, &before, &mut tuner, most_trials)? {
        info!("some candidates were not tried: --trials {most_trials} ran out");
    }
    if tuner.workbench.builds == 1 {
        info!("no read can be moved and no value folded: `cbank optimize` says why");
    } else if tuner.workbench.has_build()
        && searches.iter().any(|it| it.tried_a_placement)
        && !searches.iter().any(|it| it.saw_a_difference)
    {
        warn!(
            "no candidate was any faster or slower: does --run start the program that --build makes?"
        );
    }
    let after = trials::confirm(&mut searches, &before, &mut tuner)?;

    let entry = |search: &Search| NewEntry {
        measured: after
            .times
            .get(&search.kernel)
            .map(|it| summary::gain(&search.untouched, &it.timing)),
        ..tuner.entry(&search.kernel, search.choice(search.best()))
    };
    let entries: Vec<NewEntry> = searches.iter().map(entry).collect();
    entries
        .iter()
        .for_each(|entry| warn_if_replaced(old, entry));
    // The user may have edited the file during the builds.
    let text = plan_file::updated(&read_if_present(path)?.text, &entries)?;
    let has_plan = path.exists() || entries.iter().any(NewEntry::chooses_anything);
    if has_plan {
        Output::new(path).write(text.as_bytes())?;
    }
    let summary = Summary {
        before: &tuner.untouched,
        after: &after,
        searches: &searches,
        built: &tuner.built,
        has_check: tuner.workbench.has_check(),
    };
    Ok(Some(Tuned {
        summary: summary.text(),
        has_plan,
        has_folds: entries.iter().any(|it| !it.choice.folds.is_empty()),
        is_found: modules.would_find(path),
    }))
}

/// A plan has one entry for each kernel name, so a new entry may replace another program's.
fn warn_if_replaced(old: &PlanFile, entry: &NewEntry) {
    let sources = old.sources_of(&entry.kernel).iter();
    let left = sources.filter(|source| !entry.sources.iter().any(|it| Path::new(it) == *source));
    for source in left.filter(|source| old.path.with_file_name(source).exists()) {
        warn!(
            "`{}` of {} is no longer in the plan; give each program a --plan of its own",
            entry.kernel,
            source.display()
        );
    }
}

struct Tuner<'t, 'c> {
    workbench: &'t mut Workbench<'c>,
    modules: &'t Modules,
    /// Each kernel has the faster of its times.
    untouched: Measurement,
    /// What became of each kernel in the last build.
    built: BTreeMap<String, BuiltKernel>,
    /// The plan that the last build followed, if that build succeeded and changed any code.
    plan_in_place: Option<String>,
    /// The old plan file. Its entries for kernels that did not run apply in every trial, as they will afterwards.
    old_text: &'t str,
    path: &'t Path,
    folder: PathBuf,
}

impl Tuner<'_, '_> {
    fn entry(&self, kernel: &str, choice: KernelChoice) -> NewEntry {
        self.modules.entry(kernel, choice, &self.folder)
    }
}

impl Laboratory for Tuner<'_, '_> {
    fn preview(&self, choices: &Choices) -> Result<Fingerprints> {
        self.modules.fingerprints(choices)
    }

    fn time_untouched_again(&mut self) -> Result<Result<Measurement, Rejection>> {
        info!("build {}: untouched again", self.workbench.builds + 1);
        self.plan_in_place = None;
        let again = match self.workbench.build(None)? {
            Ok(_) => self.workbench.measure(&Probes::new(), &|_| true)?,
            Err(rejection) => Err(rejection),
        };
        for (kernel, new) in again.iter().flat_map(|it| &it.times) {
            if let Some(old) = self.untouched.times.get_mut(kernel)
                && new.timing.nanoseconds() < old.timing.nanoseconds()
            {
                old.timing.clone_from(&new.timing);
            }
        }
        Ok(again.map(|_| self.untouched.clone()))
    }

    fn built(&self, kernel: &str) -> BuiltKernel {
        self.built.get(kernel).cloned().unwrap_or_default()
    }

    fn try_out(
        &mut self,
        choices: &Choices,
        label: &str,
        is_promising: Promise,
    ) -> Result<Result<Measurement, Rejection>> {
        let entry = |(kernel, choice): (&String, &_)| self.entry(kernel, Clone::clone(choice));
        let entries: Vec<NewEntry> = choices.iter().map(entry).collect();
        let plan = plan_file::updated(self.old_text, &entries)?;
        if self.plan_in_place.as_ref() == Some(&plan) {
            info!("build {} again: {label}", self.workbench.builds);
            return self.workbench.measure(&Probes::new(), is_promising);
        }
        info!("build {}: {label}", self.workbench.builds + 1);
        self.plan_in_place = None;
        let compiled = match self.workbench.build(Some((self.path, &plan)))? {
            Ok(compiled) => compiled,
            Err(rejection) => return Ok(Err(rejection)),
        };
        self.modules.ensure_recompiled(choices, &compiled)?;
        let is_changed = compiled.iter().any(|it| it.is_changed);
        self.built = compiled.into_iter().flat_map(|it| it.kernels).collect();
        if !is_changed {
            return Ok(Ok(self.untouched.clone()));
        }
        self.plan_in_place = Some(plan);
        self.workbench.measure(&Probes::new(), is_promising)
    }
}
