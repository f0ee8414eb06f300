//! Tries the next candidate of every kernel in one build, until none has another.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use cbank_binary::short_name;
use cbank_compile::launcher::trial::BuiltKernel;
use cbank_opt::tuning::Tuning;
use cbank_text::count;
use log::{debug, info, warn};

use crate::fingerprint::{Fingerprint, Fingerprints};
use crate::measurement::Measurement;
use crate::search::{Candidate, Search};
use crate::summary;
use crate::timing::Times;

/// By the kernel's C++ name.
pub type Choices = Tuning;

/// Why a build cannot be used.
pub struct Rejection(pub String);

/// Tells from the times of a build's first run whether it could win.
pub type Promise<'p> = &'p dyn Fn(&Times) -> bool;

/// Builds and times candidates. The tests put a model of costs in its place.
pub trait Laboratory {
    /// What each kernel would become, with no build.
    fn preview(&self, choices: &Choices) -> Result<Fingerprints>;
    /// There is only one run if that is not promising.
    fn try_out(
        &mut self,
        choices: &Choices,
        label: &str,
        is_promising: Promise,
    ) -> Result<Result<Measurement, Rejection>>;
    /// Each kernel keeps the faster of its two times, since a disturbance only slows.
    fn time_untouched_again(&mut self) -> Result<Result<Measurement, Rejection>>;
    /// What a kernel became in the last build. It differs from its preview where validation rolled back.
    fn built(&self, kernel: &str) -> BuiltKernel;
}

/// The candidates of one build, by the index of their search.
type Batch = BTreeMap<usize, (Candidate, Fingerprint)>;

/// Returns whether every candidate was tried.
pub fn run(
    searches: &mut [Search],
    before: &Measurement,
    laboratory: &mut impl Laboratory,
    most_builds: u32,
) -> Result<bool> {
    let mut untouched = laboratory.preview(&choices(searches, &Batch::new()))?;
    for search in searches.iter_mut() {
        search.start(untouched.remove(&search.kernel).unwrap_or_default());
    }
    let mut halves: Vec<Batch> = Vec::new();
    for _ in 0..most_builds {
        let mut batch = match halves.pop() {
            Some(half) => half,
            None => next_batch(searches, laboratory)?,
        };
        if batch.is_empty() {
            return Ok(true);
        }
        let label = label(searches, &batch);
        let behaves_alike = |after| match before.difference(&after) {
            Some(change) => Err(Rejection(change)),
            None => Ok(after.times),
        };
        let is_promising = |times: &Times| {
            batch.iter().any(|(&index, (candidate, _))| {
                let search = &searches[index];
                (times.get(&search.kernel))
                    .is_none_or(|it| search.is_promising(candidate, &it.timing))
            })
        };
        let tried = laboratory.try_out(&choices(searches, &batch), &label, &is_promising)?;
        match tried.and_then(behaves_alike) {
            Ok(times) => {
                for (index, (candidate, code)) in batch {
                    let search = &mut searches[index];
                    let built = laboratory.built(&search.kernel);
                    built.refusals.iter().for_each(|it| info!("{it}"));
                    built.folds.iter().for_each(|it| debug!("{it}"));
                    // A fold that was not built must not win by noise.
                    let was_built = code.folds.is_empty() || !built.folds.is_empty();
                    if let Some(observed) = times.get(&search.kernel).filter(|_| was_built) {
                        let gain = summary::gain(&search.untouched, &observed.timing);
                        debug!("{} with {code}: {gain}", short_name(&search.kernel));
                        search.record(candidate, &code, observed);
                    }
                    // This fingerprint's code was never timed. A forced placement may still reach it.
                    if built.rolled_back_a_move {
                        search.forget(&code);
                    }
                }
            }
            Err(Rejection(why)) if batch.len() == 1 => {
                info!("rejected {label}: {why}");
            }
            Err(Rejection(why)) => {
                info!("{why}, so each half of these gets a build of its own");
                let middle = *batch
                    .keys()
                    .nth(batch.len() / 2)
                    .expect("there are several");
                halves.extend([batch.split_off(&middle), batch]);
            }
        }
    }
    Ok(halves.is_empty() && next_batch(searches, laboratory)?.is_empty())
}

/// Builds the winners together and times them again, until every one that is left is confirmed.
pub fn confirm(
    searches: &mut [Search],
    before: &Measurement,
    laboratory: &mut impl Laboratory,
) -> Result<Measurement> {
    if searches.iter().any(Search::is_close_call) {
        let again = match laboratory.time_untouched_again()? {
            Ok(again) => again,
            Err(Rejection(why)) => bail!("with nothing changed, {why}"),
        };
        for search in searches.iter_mut() {
            if let Some(observed) = again.times.get(&search.kernel) {
                search.retime(&observed.timing);
            }
        }
    }
    loop {
        let after = match laboratory.try_out(
            &choices(searches, &Batch::new()),
            "the winners",
            &|_| true,
        )? {
            Ok(after) => after,
            Err(Rejection(why)) => bail!("with each kernel's best choice together, {why}"),
        };
        let change = before.difference(&after);
        let any_changes = searches.iter().any(Search::changes_occupancy);
        let gives_way = |search: &mut Search| match change {
            // A launch follows from occupancy, so the winners that change that are rolled back first.
            Some(_) => (search.changes_occupancy() || !any_changes) && search.roll_back(),
            None => search.steps_back(after.times.get(&search.kernel).map(|it| &it.timing)),
        };
        let given_way = searches.iter_mut().map(gives_way).filter(|&it| it).count();
        match (given_way, change) {
            (0, None) => return Ok(after),
            (0, Some(change)) => {
                warn!("even with no read moved and nothing folded, {change}");
                return Ok(after);
            }
            (_, Some(change)) => info!("rejected the winners: {change}"),
            (_, None) => info!(
                "the gain of {} did not show again",
                count(given_way, "kernel")
            ),
        }
    }
}

/// For each kernel, its next candidate that makes new code.
fn next_batch(searches: &mut [Search], laboratory: &impl Laboratory) -> Result<Batch> {
    let mut batch = Batch::new();
    loop {
        let waiting = searches
            .iter_mut()
            .enumerate()
            .filter(|it| !batch.contains_key(&it.0));
        let proposed: Vec<_> = waiting
            .filter_map(|(index, it)| Some((index, it.propose()?)))
            .collect();
        if proposed.is_empty() {
            return Ok(batch);
        }
        let choice = |(index, candidate): &(usize, Candidate)| {
            let search = &searches[*index];
            (search.kernel.clone(), search.choice(candidate.clone()))
        };
        let mut codes = laboratory.preview(&proposed.iter().map(choice).collect())?;
        for (index, mut candidate) in proposed {
            let code = codes.remove(&searches[index].kernel).unwrap_or_default();
            candidate.trim(&code);
            if searches[index].is_new(&candidate, &code) {
                batch.insert(index, (candidate, code));
            }
        }
    }
}

/// The kernels that are not in the batch keep their best.
fn choices(searches: &[Search], batch: &Batch) -> Choices {
    let choice = |(index, search): (usize, &Search)| {
        let candidate = batch
            .get(&index)
            .map_or_else(|| search.best(), |it| it.0.clone());
        (search.kernel.clone(), search.choice(candidate))
    };
    searches.iter().enumerate().map(choice).collect()
}

fn label(searches: &[Search], batch: &Batch) -> String {
    match Vec::from_iter(batch)[..] {
        [(&index, (_, code))] => format!("{} with {code}", short_name(&searches[index].kernel)),
        _ => format!("new candidates for {}", count(batch.len(), "kernel")),
    }
}

#[cfg(test)]
mod tests;
