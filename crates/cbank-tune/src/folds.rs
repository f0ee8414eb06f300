//! Proposes what to fold into a kernel, from the values that its launches had.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use cbank_opt::tuning::{Benefit, Fold, Source, Value};

/// Each body makes the kernel larger, and puts one more guard before the later ones.
const MOST_BODIES: usize = 8;
/// The share of a kernel's time that its bodies have to serve together.
const LEAST_COVERAGE: f64 = 0.6;
/// The share that one body has to serve.
const LEAST_SHARE: f64 = 0.03;

/// A set of values, and the time that the launches with it took.
pub type Sample = (Fold, f64);

/// Each proposal is a list of bodies.
#[derive(Debug, Default)]
pub struct Proposals {
    /// A later one has to beat an earlier one, so the one that fits the most other inputs comes first.
    pub first: Vec<Vec<Fold>>,
    /// Less code, for when none of those gains or they cost too many registers.
    pub modest: Vec<Vec<Fold>>,
}

pub fn propose(samples: &[Sample], benefits: &BTreeMap<Source, Benefit>) -> Proposals {
    let only = |bodies: &[Fold], least: Option<Benefit>, aligns: bool| {
        let mut kept: Vec<Fold> = Vec::new();
        for mut body in bodies.iter().cloned() {
            body.retain(|source, value| match value {
                Value::Aligned => aligns,
                _ => least.is_some_and(|it| benefits[source] >= it),
            });
            if !body.is_empty() && !kept.contains(&body) {
                kept.push(body);
            }
        }
        // A body that asks for less must not take the launches of one that asks for more.
        kept.sort_by_key(|it| Reverse(it.len()));
        kept
    };
    let bodies = bodies(samples, benefits);
    let single = Vec::from_iter(common(bodies.iter()));
    let [divisors, steering, all] =
        [Benefit::Division, Benefit::Branch, Benefit::Arithmetic].map(Some);
    let mut proposals = Proposals {
        first: vec![
            only(&bodies, steering, false),
            only(&bodies, all, false),
            only(&single, None, true),
            only(&bodies, steering, true),
            only(&bodies, all, true),
        ],
        modest: vec![only(&bodies, divisors, false), only(&single, all, false)],
    };
    let mut seen = BTreeSet::from([Vec::new()]);
    proposals.first.retain(|it| seen.insert(it.clone()));
    proposals.modest.retain(|it| seen.insert(it.clone()));
    proposals
}

/// Splits the launches by as many valuable sources as a few bodies can cover. A body gets every value
/// that its launches share.
fn bodies(samples: &[Sample], benefits: &BTreeMap<Source, Benefit>) -> Vec<Fold> {
    let total: f64 = samples.iter().map(|it| it.1).sum();
    let variety = |source| BTreeSet::from_iter(samples.iter().map(|it| it.0.get(source))).len();
    let mut sources = Vec::from_iter(benefits.keys());
    sources.retain(|it| benefits[*it] > Benefit::Arithmetic && variety(*it) > 1);
    sources.sort_by_cached_key(|it| (Reverse(benefits[*it]), variety(*it)));
    let mut keys = Vec::new();
    for source in sources {
        keys.push(source);
        let groups = largest_groups(samples, &keys, total);
        if groups.iter().map(|it| weight(it)).sum::<f64>() < LEAST_COVERAGE * total {
            keys.pop();
        }
    }
    let groups = largest_groups(samples, &keys, total).into_iter();
    (groups.filter_map(|group| common(group.iter().map(|it| &it.0)))).collect()
}

/// The samples that agree in these sources, the most time-consuming group first.
fn largest_groups<'s>(samples: &'s [Sample], keys: &[&Source], total: f64) -> Vec<Vec<&'s Sample>> {
    let mut groups: BTreeMap<Vec<Option<&Value>>, Vec<&Sample>> = BTreeMap::new();
    for sample in samples {
        let key = keys.iter().map(|it| sample.0.get(it));
        groups.entry(key.collect()).or_default().push(sample);
    }
    let mut groups = Vec::from_iter(groups.into_values());
    groups.retain(|it| weight(it) >= LEAST_SHARE * total);
    groups.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
    groups.truncate(MOST_BODIES);
    groups
}

fn weight(group: &[&Sample]) -> f64 {
    group.iter().map(|it| it.1).sum()
}

fn common<'f>(mut folds: impl Iterator<Item = &'f Fold>) -> Option<Fold> {
    let mut shared = folds.next()?.clone();
    for fold in folds {
        shared.retain(|source, value| fold.get(source) == Some(value));
    }
    Some(shared)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The launches' values of a divisor `d`, a loop's bound `n` and a factor `x`, with their times.
    fn proposed(launches: &[([i64; 3], f64)]) -> [Vec<String>; 2] {
        let sources = ["d", "n", "x"].map(|it| it.parse::<Source>().unwrap());
        let benefits = [Benefit::Division, Benefit::LoopBound, Benefit::Arithmetic];
        let sample = |&(values, time): &([i64; 3], f64)| {
            let values = values.map(Value::from);
            (sources.iter().cloned().zip(values).collect(), time)
        };
        let samples = Vec::from_iter(launches.iter().map(sample));
        let proposals = propose(&samples, &sources.iter().cloned().zip(benefits).collect());
        let body = |fold: &Fold| String::from_iter(fold.iter().map(|(a, b)| format!("{a}{b}")));
        let list = |bodies: &Vec<Fold>| Vec::from_iter(bodies.iter().map(body)).join(" ");
        [proposals.first, proposals.modest].map(|it| it.iter().map(list).collect())
    }

    #[test]
    fn the_valuable_values_are_tried_before_all_of_them() {
        assert_eq!(
            proposed(&[([3, 4, 5], 1.0)]),
            [&["d3n4", "d3n4x5"][..], &["d3"]]
        );
    }

    #[test]
    fn a_few_sets_get_a_body_each_and_a_rare_one_gets_none() {
        let launches = [([3, 4, 5], 30.0), ([7, 4, 6], 69.0), ([9, 9, 9], 1.0)];
        assert_eq!(
            proposed(&launches),
            [["d7n4 d3n4", "d7n4x6 d3n4x5"], ["d7 d3", "n4"]]
        );
    }

    #[test]
    fn alignment_is_tried_alone_and_with_each_set_of_values() {
        let sources = ["n", "p", "x"].map(|it| it.parse::<Source>().unwrap());
        let values = [Value::from(4), Value::Aligned, Value::from(5)];
        let benefits = [Benefit::LoopBound, Benefit::Arithmetic, Benefit::Arithmetic];
        let sample = (sources.iter().cloned().zip(values).collect(), 1.0);
        let proposals = propose(&[sample], &sources.into_iter().zip(benefits).collect());
        let names = |bodies: &Vec<Fold>| String::from_iter(bodies[0].keys().map(Source::to_string));
        let first = Vec::from_iter(proposals.first.iter().map(names));
        assert_eq!(first, ["n", "nx", "p", "np", "npx"]);
    }

    #[test]
    fn a_value_with_many_settings_is_left_to_the_bank() {
        let launches = Vec::from_iter((0..20).map(|step| ([step, 4, step % 2], 1.0)));
        assert_eq!(proposed(&launches), [&["n4"][..], &[]]);
        let launches = Vec::from_iter((0..20).map(|step| ([step; 3], 1.0)));
        assert_eq!(proposed(&launches), [&[] as &[&str]; 2]);
    }
}
