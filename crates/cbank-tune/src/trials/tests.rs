use cbank_opt::tuning::{Fold, KernelChoice, Launch};
use cbank_opt::{Place, Placement};

use super::*;
use crate::folds::Proposals;
use crate::search::Slot;
use crate::shapes;
use crate::timing::{Launches, Observed, Shape, Times, Timing};

/// Kernels that read each of their tables once per lane, at a cost that the test gives.
struct Model<Cost> {
    /// From the kernel's number, the table's and the placement. `None` makes the run fail.
    cost: Cost,
    tables: usize,
    builds: u32,
    /// The grid of a kernel that is not tuned, from the build's number and each kernel's placements.
    grid: fn(u32, &[Vec<Placement>]) -> u32,
}

/// The default, like `safe`, puts every table in global memory.
fn placements(choice: &KernelChoice, tables: usize) -> Vec<Placement> {
    let placement = |table: &cbank_opt::tuning::TableChoice| match table.per_lane.unwrap() {
        Place::Forced(placement) => placement,
        _ => Placement::Global,
    };
    let mut all = Vec::from_iter(choice.tables.values().map(placement));
    all.resize(tables, Placement::Global);
    all
}

fn measured(times: Times) -> Measurement {
    Measurement {
        times,
        ..Measurement::default()
    }
}

fn observed(nanoseconds: f64) -> Observed {
    Observed {
        timing: Timing::new(vec![nanoseconds]),
        count: 1,
        launches: Vec::new(),
        runs: vec![Launches::new()],
    }
}

/// A kernel's runs, each as its grid and its number of launches.
fn launched(runs: &[(u32, usize)]) -> Times {
    let shape = |grid| Shape {
        grid: [grid, 1, 1],
        block: [256, 1, 1],
        dynamic_shared: 0,
        cluster: [1; 3],
    };
    let runs = runs
        .iter()
        .map(|&(grid, count)| [(shape(grid), count)].into());
    let runs = runs.collect();
    [(
        "bystander".to_owned(),
        Observed {
            runs,
            ..observed(1.0)
        },
    )]
    .into()
}

impl<Cost: Fn(usize, usize, Placement) -> Option<f64>> Laboratory for Model<Cost> {
    fn preview(&self, choices: &Choices) -> Result<Fingerprints> {
        let code = |choice| Fingerprint {
            reads: placements(choice, self.tables)
                .into_iter()
                .map(|it| (it, false))
                .collect(),
            ..Fingerprint::default()
        };
        Ok(choices
            .iter()
            .map(|(name, choice)| (name.clone(), code(choice)))
            .collect())
    }

    fn time_untouched_again(&mut self) -> Result<Result<Measurement, Rejection>> {
        Ok(Ok(Measurement::default()))
    }

    fn built(&self, _: &str) -> BuiltKernel {
        BuiltKernel::default()
    }

    fn try_out(
        &mut self,
        choices: &Choices,
        _: &str,
        _: Promise,
    ) -> Result<Result<Measurement, Rejection>> {
        self.builds += 1;
        let time = |(name, choice): (&String, _)| {
            let reads = placements(choice, self.tables).into_iter().enumerate();
            let costs = reads.map(|(table, it)| (self.cost)(name.parse().unwrap(), table, it));
            Some((name.clone(), observed(costs.sum::<Option<f64>>()?)))
        };
        let times: Option<Times> = choices.iter().map(time).collect();
        let grid = (self.grid)(
            self.builds,
            &Vec::from_iter(choices.values().map(|it| placements(it, self.tables))),
        );
        let times = times.map(|it| it.into_iter().chain(launched(&[(grid, 1)])).collect());
        Ok(times
            .map(measured)
            .ok_or(Rejection("the run failed".to_owned())))
    }
}

/// Returns each kernel's placements, the builds that it took, and whether it tried everything.
fn tune(
    size: (usize, usize),
    most_builds: u32,
    cost: impl Fn(usize, usize, Placement) -> Option<f64>,
) -> (Vec<Vec<Placement>>, u32, bool) {
    tune_beside(size, most_builds, cost, |_, _| 1)
}

/// The same beside a kernel whose grid is 1 in the untouched build.
fn tune_beside(
    (kernels, tables): (usize, usize),
    most_builds: u32,
    cost: impl Fn(usize, usize, Placement) -> Option<f64>,
    grid: fn(u32, &[Vec<Placement>]) -> u32,
) -> (Vec<Vec<Placement>>, u32, bool) {
    let slot = |table: usize| Slot {
        table: table.to_string(),
        is_per_lane: true,
    };
    let search = |kernel: usize| {
        let costs = (0..tables).map(|table| cost(kernel, table, Placement::Constant).unwrap());
        Search::new(
            &kernel.to_string(),
            (0..tables).map(slot).collect(),
            Proposals::default(),
            &observed(costs.sum()),
        )
    };
    let mut searches: Vec<Search> = (0..kernels).map(search).collect();
    let mut model = Model {
        cost,
        tables,
        builds: 0,
        grid,
    };
    let before = measured(launched(&[(1, 1)]));
    let is_finished = run(&mut searches, &before, &mut model, most_builds).unwrap();
    let builds = model.builds;
    confirm(&mut searches, &before, &mut model).unwrap();
    let best = searches
        .iter()
        .map(|it| placements(&it.choice(it.best()), tables));
    (best.collect(), builds, is_finished)
}

fn favourite(kernel: usize, table: usize) -> Placement {
    Placement::ALL[(kernel + 3 * table) % 4]
}

fn cost(kernel: usize, table: usize, placement: Placement) -> Option<f64> {
    Some(if placement == favourite(kernel, table) {
        1.0
    } else {
        2.0
    })
}

#[test]
fn each_table_gets_its_best_in_builds_that_do_not_grow_with_the_kernels() {
    let (best, builds, is_finished) = tune((200, 2), 16, cost);
    for (kernel, best) in best.iter().enumerate() {
        assert_eq!(best, &[favourite(kernel, 0), favourite(kernel, 1)]);
    }
    assert!(is_finished);
    assert_eq!(builds, tune((4, 2), 16, cost).1);
    assert_eq!(tune((200, 1), 16, cost).1, 3);
}

#[test]
fn the_untouched_code_wins_a_difference_within_the_noise() {
    let slightly_faster = |_, _, it| {
        Some(if it == Placement::Constant {
            100.0
        } else {
            99.5
        })
    };
    assert_eq!(tune((1, 1), 16, slightly_faster).0, [[Placement::Constant]]);
}

#[test]
fn a_failing_candidate_costs_only_its_own_kernel() {
    let (best, ..) = tune((4, 1), 16, |kernel, _, placement| match placement {
        Placement::Banked => (kernel != 2).then_some(1.0),
        Placement::Shared => Some(2.0),
        _ => Some(3.0),
    });
    use Placement::{Banked, Shared};
    assert_eq!(best, [[Banked], [Banked], [Shared], [Banked]]);
}

#[test]
fn it_says_when_the_builds_ran_out() {
    assert!(matches!(tune((1, 1), 2, cost), (_, 2, false)));
    assert!(matches!(tune((1, 1), 3, cost), (_, 3, true)));
}

#[test]
fn a_candidate_that_lost_launches_does_not_win_and_one_that_was_rolled_back_hides_no_other() {
    let slot = Slot {
        table: "t".to_owned(),
        is_per_lane: true,
    };
    let mut search = Search::new(
        "k",
        vec![slot],
        Proposals::default(),
        &Observed {
            count: 10,
            ..observed(9.0)
        },
    );
    let (untouched, candidate, code) = (
        search.best(),
        search.propose().unwrap(),
        Fingerprint::default(),
    );
    assert!(search.is_new(&candidate, &code));
    search.record(
        candidate.clone(),
        &code,
        &Observed {
            count: 9,
            ..observed(1.0)
        },
    );
    assert_eq!(search.best(), untouched);
    search.forget(&code);
    assert!(search.is_new(&candidate, &code));
}

/// Banked is the fastest, except that kernel 1 prefers global.
fn staging_pays(kernel: usize, _: usize, placement: Placement) -> Option<f64> {
    Some(match (placement, kernel) {
        (Placement::Banked, 0) | (Placement::Global, 1) => 1.0,
        (Placement::Constant, _) => 9.0,
        (Placement::Shared, _) => 2.0,
        _ => 3.0,
    })
}

#[test]
fn a_candidate_that_changes_another_kernels_grid_is_rejected() {
    use Placement::{Banked, Global, Shared};
    assert_eq!(tune((2, 1), 16, staging_pays).0, [[Banked], [Global]]);
    let from_occupancy = |_, all: &[Vec<Placement>]| 1 + u32::from(all[0] == [Banked]);
    let (best, ..) = tune_beside((2, 1), 16, staging_pays, from_occupancy);
    assert_eq!(best, [[Shared], [Global]]);
}

#[test]
fn winners_that_change_a_grid_only_in_the_last_build_are_rolled_back() {
    use Placement::{Banked, Constant, Global};
    let staged = |build, all: &[Vec<Placement>]| 1 + u32::from(build > 3 && all[0] == [Banked]);
    assert_eq!(
        tune_beside((2, 1), 3, staging_pays, staged).0,
        [[Constant], [Global]]
    );
    let always = |build, _: &[Vec<Placement>]| 1 + u32::from(build > 3);
    assert_eq!(
        tune_beside((2, 1), 3, staging_pays, always).0,
        [[Constant], [Constant]]
    );
}

#[test]
fn launches_are_compared_in_all_that_the_untouched_runs_agree_on() {
    let differs = |old, new| shapes::difference(&launched(old), &launched(new)).is_some();
    assert!(!differs(&[(4, 2), (4, 2)], &[(4, 2), (4, 2)]));
    assert!(differs(&[(4, 2), (4, 2)], &[(4, 2), (4, 3)]));
    assert!(!differs(&[(4, 2), (4, 3)], &[(4, 9), (4, 8)]));
    assert!(differs(&[(4, 2), (4, 3)], &[(4, 2), (5, 2)]));
    assert!(!differs(&[(4, 2), (5, 2)], &[(6, 2), (7, 2)]));
    assert!(!shapes::are_repeatable(&launched(&[(4, 2), (5, 2)])));
    assert_eq!(
        shapes::difference(&Times::new(), &launched(&[(4, 2)])).unwrap(),
        "the launches of bystander changed from none to 2 of <<<4, 256, 0>>>"
    );
    assert!(shapes::difference(&launched(&[(4, 2)]), &Times::new()).is_some());
}

#[test]
fn another_cluster_size_is_another_launch() {
    let mut clustered = launched(&[(4, 2)]);
    for run in clustered.values_mut().flat_map(|it| &mut it.runs) {
        let (shape, count) = run.pop_first().unwrap();
        let cluster = [2, 1, 1];
        run.insert(Shape { cluster, ..shape }, count);
    }
    let change = shapes::difference(&launched(&[(4, 2)]), &clustered).unwrap();
    assert!(change.ends_with("to 2 of <<<4, 256, 0>>> in clusters of 2"));
}

/// One kernel with one table, and three proposals that fold the values 1, 2 and, modestly, 3.
struct Folding {
    /// From the round (1 for the winners), the placement and the folded value, or 0. nvcc's code takes 100.
    cost: fn(u32, Placement, usize) -> f64,
    tried: Vec<usize>,
    /// The values of the builds that were given more than one run.
    promising: Vec<usize>,
    /// What more unrolling multiplies a cost by, if the kernel has a rolled loop.
    unrolling: Option<f64>,
    /// The value that validation rolls back, and the one that gives a wrong result.
    refused: Option<usize>,
    wrong: Option<usize>,
}

fn fold_of(value: usize) -> Vec<Fold> {
    vec![[("param0".parse().unwrap(), (value as i64).into())].into()]
}

fn state(choice: &KernelChoice) -> (Placement, usize) {
    let value = (1..=3).find(|&it| choice.folds == fold_of(it));
    (placements(choice, 1)[0], value.unwrap_or(0))
}

fn with_result(nanoseconds: f64, digest: u64) -> Measurement {
    let mut measurement = measured([("k".to_owned(), observed(nanoseconds))].into());
    measurement.results.push(Default::default());
    measurement.results[0].add(4, digest);
    measurement
}

impl Laboratory for Folding {
    fn preview(&self, choices: &Choices) -> Result<Fingerprints> {
        let code = Fingerprint {
            reads: vec![(state(&choices["k"]).0, false)],
            folds: choices["k"].folds.clone(),
            releases_loops: choices["k"].unroll && self.unrolling.is_some(),
            ..Fingerprint::default()
        };
        Ok([("k".to_owned(), code)].into())
    }

    fn time_untouched_again(&mut self) -> Result<Result<Measurement, Rejection>> {
        Ok(Ok(with_result((self.cost)(1, Placement::Constant, 0), 0)))
    }

    fn built(&self, _: &str) -> BuiltKernel {
        let is_built = self.tried.last() != self.refused.as_ref();
        BuiltKernel {
            folds: vec![String::new(); is_built.into()],
            ..BuiltKernel::default()
        }
    }

    fn try_out(
        &mut self,
        choices: &Choices,
        label: &str,
        is_promising: Promise,
    ) -> Result<Result<Measurement, Rejection>> {
        let (placement, value) = state(&choices["k"]);
        self.tried.push(value);
        let round = u32::from(label == "the winners");
        let digest = u64::from(self.wrong == Some(value));
        let factor = self
            .unrolling
            .filter(|_| choices["k"].unroll)
            .unwrap_or(1.0);
        let measurement = with_result(factor * (self.cost)(round, placement, value), digest);
        self.promising
            .extend(is_promising(&measurement.times).then_some(value));
        Ok(Ok(measurement))
    }
}

impl Folding {
    fn new(cost: fn(u32, Placement, usize) -> f64) -> Self {
        Self {
            cost,
            tried: Vec::new(),
            promising: Vec::new(),
            unrolling: None,
            refused: None,
            wrong: None,
        }
    }

    fn tune(&mut self) -> (Placement, usize) {
        state(&self.choice())
    }

    fn choice(&mut self) -> KernelChoice {
        let slot = Slot {
            table: "t".to_owned(),
            is_per_lane: true,
        };
        let proposals = Proposals {
            first: vec![fold_of(1), fold_of(2)],
            modest: vec![fold_of(3)],
        };
        let mut searches = [Search::new("k", vec![slot], proposals, &observed(100.0))];
        let before = with_result(100.0, 0);
        assert!(run(&mut searches, &before, self, 16).unwrap());
        confirm(&mut searches, &before, self).unwrap();
        searches[0].choice(searches[0].best())
    }
}

#[test]
fn a_fold_is_kept_only_for_a_gain_and_the_modest_one_is_tried_only_without_one() {
    let mut gains = Folding::new(|_, _, value| [100.0, 50.0, 49.9, 10.0][value]);
    assert_eq!(gains.tune(), (Placement::Constant, 1));
    assert!(!gains.tried.contains(&3));
    let modest = |_, _, value| [100.0, 110.0, 99.5, 90.0][value];
    assert_eq!(Folding::new(modest).tune().1, 3);
    let none = |_, _, value| [100.0, 110.0, 99.5, 100.0][value];
    assert_eq!(Folding::new(none).tune(), (Placement::Constant, 0));
}

#[test]
fn a_build_that_starts_no_faster_than_the_best_gets_no_more_runs() {
    let mut folding = Folding::new(|_, _, value| [100.0, 50.0, 60.0, 10.0][value]);
    folding.tune();
    assert!(folding.tried.contains(&2) && !folding.promising.contains(&2));
    // The default is reported, so it gets all its runs whatever it takes.
    assert_eq!(folding.promising, [0, 1, 1]);
}

#[test]
fn more_unrolling_is_kept_only_for_a_gain_even_where_the_fold_alone_has_none() {
    for (unrolling, gains_alone, expected) in [
        (Some(0.8), true, (2, true)),
        (Some(0.8), false, (1, true)),
        (Some(1.2), true, (2, false)),
        (Some(1.2), false, (0, false)),
        (None, true, (2, false)),
    ] {
        let mut folding = Folding::new(match gains_alone {
            true => |_, _, value| [100.0, 90.0, 50.0, 100.0][value],
            false => |_, _, _| 100.0,
        });
        folding.unrolling = unrolling;
        let choice = folding.choice();
        assert_eq!((state(&choice).1, choice.unroll), expected);
    }
}

#[test]
fn a_gpu_that_gets_faster_during_the_tuning_makes_no_winner() {
    let warmed_up = |_, _, value| [90.0, 92.0, 92.0, 92.0][value];
    assert_eq!(Folding::new(warmed_up).tune().1, 0);
    let beats_only_stale_times = |round, placement, value| match (round, placement, value) {
        (_, Placement::Banked, 1) => 90.0,
        (_, Placement::Banked, _) => 95.0,
        (1, ..) => 85.0,
        _ => 100.0,
    };
    assert_eq!(
        Folding::new(beats_only_stale_times).tune(),
        (Placement::Constant, 0)
    );
    let also_gains = |_, _, value| [90.0, 85.0, 92.0, 92.0][value];
    assert_eq!(Folding::new(also_gains).tune().1, 1);
}

#[test]
fn a_fold_with_a_wrong_result_or_with_no_body_does_not_win() {
    let cost = |_, _, value| [100.0, 50.0, 70.0, 90.0][value];
    for (refused, wrong) in [(Some(1), None), (None, Some(1))] {
        let mut folding = Folding {
            refused,
            wrong,
            ..Folding::new(cost)
        };
        assert_eq!(folding.tune().1, 2);
    }
}

#[test]
fn folded_values_may_change_the_best_placement() {
    let cost = |_, placement, value| match (placement, value) {
        (Placement::Constant, 1) => 10.0,
        (Placement::Global, 1) => 20.0,
        (Placement::Global, _) => 50.0,
        _ => 100.0,
    };
    assert_eq!(Folding::new(cost).tune(), (Placement::Constant, 1));
}

#[test]
fn a_gain_that_does_not_show_again_gives_way_to_the_runner_up_and_not_below_the_default() {
    let fold_was_luck = |round, placement, value| match (round, placement, value) {
        (0, Placement::Banked, 1) => 10.0,
        (_, Placement::Banked, _) => 20.0,
        (_, Placement::Global, _) => 50.0,
        _ => 100.0,
    };
    assert_eq!(Folding::new(fold_was_luck).tune(), (Placement::Banked, 0));
    let staging_was_luck = |round, placement, _| match (round, placement) {
        (0, Placement::Banked) => 20.0,
        (0, Placement::Global) => 50.0,
        _ => 100.0,
    };
    assert_eq!(
        Folding::new(staging_was_luck).tune(),
        (Placement::Global, 0)
    );
}

#[test]
fn more_registers_are_tried_only_where_the_launches_allow_and_feel_them() {
    for (block, is_cooperative, expected) in [
        ("256", false, &[40, 64][..]),
        ("1024", false, &[64]),
        ("256", true, &[]),
    ] {
        let mut observed = observed(100.0);
        observed.launches.push(Launch {
            block: block.parse().unwrap(),
            dynamic_shared: 0,
            is_cooperative,
        });
        let slot = Slot {
            table: "t".to_owned(),
            is_per_lane: true,
        };
        let mut search = Search::new("k", vec![slot], Proposals::default(), &observed);
        let mut tried = Vec::new();
        while let Some(candidate) = search.propose() {
            tried.extend(search.choice(candidate).registers);
        }
        assert_eq!(tried, expected, "{block}");
    }
}
