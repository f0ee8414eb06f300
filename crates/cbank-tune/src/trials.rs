//! Tries the next candidate of every kernel in one build, until none has another.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use cbank_binary::short_name;
use cbank_opt::tuning::Tuning;
use cbank_text::count;
use log::info;

use crate::fingerprint::{Fingerprint, Fingerprints};
use crate::search::{Candidate, Search};
use crate::shapes;
use crate::timing::Times;

/// By the kernel's C++ name.
pub type Choices = Tuning;

/// Why a build cannot be used.
pub struct Rejection(pub String);

/// Builds and times candidates. The tests put a model of costs in its place.
pub trait Laboratory {
    /// What each kernel would become, with no build.
    fn preview(&self, choices: &Choices) -> Result<Fingerprints>;
    fn try_out(&mut self, choices: &Choices, label: &str) -> Result<Result<Times, Rejection>>;
    /// Whether validation rolled back a move in the last build, so that the kernel differs from its preview.
    fn rolled_back_a_move(&self, kernel: &str) -> bool;
}

/// The candidates of one build, by the index of their search.
type Batch = BTreeMap<usize, (Candidate, Fingerprint)>;

/// Returns whether every candidate was tried.
pub fn run(
    searches: &mut [Search],
    before: &Times,
    laboratory: &mut impl Laboratory,
    most_builds: u32,
) -> Result<bool> {
    let mut untouched = laboratory.preview(&choices(searches, &Batch::new()))?;
    for search in searches.iter_mut() {
        search.is_new(untouched.remove(&search.kernel).unwrap_or_default());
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
        let same_launches = |times| match shapes::difference(before, &times) {
            Some(change) => Err(Rejection(change)),
            None => Ok(times),
        };
        let tried = laboratory.try_out(&choices(searches, &batch), &label)?;
        match tried.and_then(same_launches) {
            Ok(times) => {
                for (index, (candidate, code)) in batch {
                    let search = &mut searches[index];
                    if let Some(observed) = times.get(&search.kernel) {
                        search.record(candidate, &code, observed);
                    }
                    // This fingerprint's code was never timed. A forced placement may still reach it.
                    if laboratory.rolled_back_a_move(&search.kernel) {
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
    before: &Times,
    laboratory: &mut impl Laboratory,
) -> Result<Times> {
    loop {
        let times = match laboratory.try_out(&choices(searches, &Batch::new()), "the winners")? {
            Ok(times) => times,
            Err(Rejection(why)) => bail!("with each kernel's best choice together, {why}"),
        };
        let change = shapes::difference(before, &times);
        let any_stages = searches.iter().any(Search::stages);
        let fails = |search: &&mut Search| match change {
            // Staging is what changes occupancy, so those winners are rolled back first.
            Some(_) => search.stages() || !any_stages,
            None => {
                !(times.get(&search.kernel)).is_some_and(|it| it.timing.beats(&search.untouched))
            }
        };
        let rolled_back = searches.iter_mut().filter(fails).map(Search::roll_back);
        if rolled_back.filter(|&it| it).count() == 0 {
            return Ok(times);
        }
        change.inspect(|change| info!("rejected the winners: {change}"));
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
        for (index, candidate) in proposed {
            let code = codes.remove(&searches[index].kernel).unwrap_or_default();
            if searches[index].is_new(code.clone()) {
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
