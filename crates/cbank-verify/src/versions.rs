//! Counts the folded bodies and the other second versions that a mode made.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use cbank_opt::tuning::{Foldable, Source, Type, Value, foldable};
use cbank_opt::{PlannedFold, Step};

use crate::branches::{self, Test};
use crate::generate::{Family, Kernel};
use crate::mode::Mode;
use crate::rewrite::Rewrite;
use crate::{Campaign, Report};

/// So many seeds of [`Family::Versions`] are sure to get every kind of test.
const ENOUGH_SEEDS: usize = 150;

/// What one mode did with one module.
#[derive(Clone, Debug, Default)]
pub(crate) struct Versions {
    /// By their headings.
    folds: Vec<(&'static str, usize)>,
    /// Why a fold got no body.
    refusals: Vec<String>,
    tests: BTreeMap<Test, usize>,
}

impl Versions {
    /// Fails unless the text has a guard for each body of the plan.
    pub fn of(rewrite: &Rewrite) -> Result<Self> {
        let (plan, tests) = (
            &rewrite.optimized.plan,
            branches::count(&rewrite.optimized.ptx)?,
        );
        let refusals = plan.folds.iter().filter_map(|it| it.outcome.err());
        let refusals = refusals.map(|it| {
            it.to_string()
                .split(' ')
                .map(|it| if it.parse::<u64>().is_ok() { "N" } else { it })
                .collect::<Vec<_>>()
                .join(" ")
        });
        let mut versions = Self {
            folds: Vec::new(),
            refusals: refusals.collect(),
            tests,
        };
        if !rewrite.mode.folds() {
            return Ok(versions);
        }
        let bodies = Vec::from_iter(plan.folds.iter().filter(|it| it.outcome.is_ok()));
        let guards = versions
            .tests
            .get(&Test::FoldedValues)
            .copied()
            .unwrap_or(0);
        ensure!(
            guards >= bodies.len(),
            "the plan has {} folded bodies, and the PTX {guards} guards",
            bodies.len()
        );

        let (listed, kernels) = (foldable(&rewrite.batch.ptx)?, rewrite.batch.kernels);
        let (mut folded, mut misses) = (0, Vec::new());
        for kernel in kernels {
            let own = Vec::from_iter(bodies.iter().filter(|it| it.kernel == kernel.name));
            folded += usize::from(!own.is_empty());
            let nearest = |launch| {
                own.iter()
                    .map(|it| unlike(it, kernel, &listed[&kernel.name], launch))
                    .min()
            };
            misses.extend((0..kernel.family.launches()).map(nearest));
        }
        let effects = || bodies.iter().filter_map(|it| it.outcome.ok());
        let launches = |unlike| misses.iter().filter(|it| **it == Some(unlike)).count();
        let moved = plan
            .reads
            .iter()
            .filter(|it| it.fold.is_some() && it.placement != it.home);
        let is_of_fold = |step| {
            matches!(
                step,
                Step::FoldedUnrolling | Step::FoldedCallees | Step::FoldedBody
            )
        };
        versions.folds = vec![
            ("kernels", kernels.len()),
            ("folded", folded),
            ("bodies", bodies.len()),
            ("values", bodies.iter().map(|it| it.values.len()).sum()),
            ("launches", misses.len()),
            ("in a folded body", launches(0)),
            ("one value off", launches(1)),
            ("divisions", effects().map(|it| it.divisions as usize).sum()),
            ("branches", effects().map(|it| it.branches as usize).sum()),
            ("loops", effects().map(|it| it.loops as usize).sum()),
            ("callees", effects().map(|it| it.callees as usize).sum()),
            (
                "aligned accesses",
                effects().map(|it| it.aligned_accesses as usize).sum(),
            ),
            ("reads moved", moved.count()),
            (
                "rollbacks",
                plan.rollbacks
                    .iter()
                    .filter(|it| is_of_fold(it.step))
                    .count(),
            ),
        ];
        Ok(versions)
    }

    /// Adds each mode's figures, and the shortfalls of a run that missed what its family is for.
    pub fn report(campaign: &Campaign, results: &[(Mode, &Self)], report: &mut Report) {
        for &mode in &campaign.modes.chosen {
            let all = || mode.select(results);
            let tests = total(
                all()
                    .flat_map(|it| &it.tests)
                    .map(|(test, count)| (format!("{test:?}"), *count)),
            );
            let folds = total(
                all()
                    .flat_map(|it| &it.folds)
                    .map(|(what, count)| (what.to_string(), *count)),
            );
            let refusals = total(
                all()
                    .flat_map(|it| &it.refusals)
                    .map(|why| (why.clone(), 1)),
            );
            for (title, counts) in [("tests", &tests), ("folds", &folds)]
                .into_iter()
                .filter(|it| !it.1.is_empty())
            {
                let parts =
                    Vec::from_iter(counts.iter().map(|(what, count)| format!("{count} {what}")));
                report
                    .summary
                    .push(format!("{} {title}: {}", mode.name(), parts.join(", ")));
            }
            for (why, count) in refusals {
                report
                    .summary
                    .push(format!("{} left out {count} folds: {why}", mode.name()));
            }
            let figure = |name| folds.iter().find(|it| it.0 == name).map_or(0, |it| it.1);
            if mode.folds() && figure("in a folded body") == 0 {
                report.shortfalls.push(format!(
                    "{} ran no folded body, so these seeds do not test it",
                    mode.name()
                ));
            }
        }
        let has_modes = [Mode::Safe, Mode::Fast]
            .iter()
            .all(|it| campaign.modes.chosen.contains(it));
        if campaign.family == Family::Versions
            && has_modes
            && campaign.seeds.clone().count() >= ENOUGH_SEEDS
        {
            let is_missing = |test: &Test| !results.iter().any(|it| it.1.tests.contains_key(test));
            let missing = Test::OF_MOVES.into_iter().filter(is_missing);
            report
                .shortfalls
                .extend(missing.map(|it| format!("no rewrite has a test of {it:?}")));
        }
    }
}

/// How many of a body's values a launch lacks.
fn unlike(fold: &PlannedFold, kernel: &Kernel, listed: &[Foldable], launch: usize) -> usize {
    let has = |(source, value): &&(Source, Value)| {
        let ty = listed
            .iter()
            .find(|it| it.source == *source)
            .map_or(Type::Int32, |it| it.ty);
        let bits = kernel.bits_at(source, launch).filter(|&it| ty.can_fold(it));
        bits.map(|it| ty.value(it)) == Some(*value)
    };
    fold.values.len() - fold.values.iter().filter(has).count()
}

/// Adds up the counts of each name, and keeps the names in their order.
fn total(counts: impl Iterator<Item = (String, usize)>) -> Vec<(String, usize)> {
    let mut totals: Vec<(String, usize)> = Vec::new();
    for (name, count) in counts {
        match totals.iter_mut().find(|it| it.0 == name) {
            Some(total) => total.1 += count,
            None => totals.push((name, count)),
        }
    }
    totals
}
