//! Tells whether a build changed how the program launches its kernels.
//!
//! A program may size a grid with the occupancy API. A kernel that takes more shared memory then
//! changes that grid, which may be another kernel's, and with it the order of a floating-point sum.

use cbank_binary::short_name;

use crate::timing::{Launches, Times};

/// Whether all the untouched runs launched each kernel in the same shapes, so that a change would show.
pub fn are_repeatable(untouched: &Times) -> bool {
    (untouched.values()).all(|it| have_same_shapes(&it.runs, &it.runs[0]))
}

fn have_same_shapes(runs: &[Launches], as_run: &Launches) -> bool {
    runs.iter().all(|run| run.keys().eq(as_run.keys()))
}

/// Describes the first difference, in anything that did not already vary between the untouched runs.
/// For example, a program that runs for a fixed time keeps its shapes but not its number of launches.
pub fn difference(untouched: &Times, candidate: &Times) -> Option<String> {
    let absent = [Launches::new()];
    untouched.keys().chain(candidate.keys()).find_map(|kernel| {
        let [old, new] =
            [untouched, candidate].map(|it| it.get(kernel).map_or(&absent[..], |it| &it.runs));
        let changed = match old.iter().all(|run| *run == old[0]) {
            true => new.iter().find(|run| **run != old[0]),
            false if have_same_shapes(old, &old[0]) => {
                new.iter().find(|run| !run.keys().eq(old[0].keys()))
            }
            false => None,
        }?;
        let (before, after) = (describe(&old[0], changed), describe(changed, &old[0]));
        Some(format!(
            "the launches of {} changed from {before} to {after}",
            short_name(kernel)
        ))
    })
}

/// A shape whose count in `run` is not the one in `other`, such as `3 of <<<264, 512, 0>>>`.
fn describe(run: &Launches, other: &Launches) -> String {
    let mut own = run
        .iter()
        .filter(|(shape, count)| other.get(shape) != Some(count));
    own.next().map_or("none".to_owned(), |(shape, count)| {
        format!("{count} of {shape}")
    })
}
