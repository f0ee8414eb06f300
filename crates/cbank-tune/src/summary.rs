//! What tuning found: each kernel's times, what was folded, how the results were checked, and what to do next.

use std::collections::BTreeMap;

use cbank_binary::short_name;
use cbank_compile::launcher::trial::BuiltKernel;
use cbank_text::table::columns;
use cbank_text::{count, grouped, plain};

use crate::measurement::Measurement;
use crate::results::{Results, are_repeatable};
use crate::search::Search;
use crate::timing::Timing;

pub struct Summary<'s> {
    pub before: &'s Measurement,
    pub after: &'s Measurement,
    pub searches: &'s [Search],
    /// Each kernel of the last build, by its C++ name.
    pub built: &'s BTreeMap<String, BuiltKernel>,
    pub has_check: bool,
}

/// A kernel's launches, and the nanoseconds of each with nvcc, the default build and the tuned one.
struct Row<'s> {
    kernel: &'s str,
    launches: usize,
    times: [Option<f64>; 3],
}

impl Summary<'_> {
    pub fn text(&self) -> String {
        let rows = self.rows();
        let folds = rows.iter().flat_map(|it| self.built.get(it.kernel));
        let folds = folds.flat_map(|it| &it.folds);
        let folds = String::from_iter(folds.map(|it| format!("{}\n", plain(it))));
        let parts = [self.table(&rows), folds, format!("{}\n", self.checking())];
        Vec::from_iter(parts.into_iter().filter(|it| !it.is_empty())).join("\n")
    }

    /// The most time-consuming first.
    fn rows(&self) -> Vec<Row<'_>> {
        let searches = BTreeMap::from_iter(self.searches.iter().map(|it| (&it.kernel, it)));
        let mut rows = Vec::from_iter(self.before.times.iter().filter_map(|(kernel, old)| {
            let new = &self.after.times.get(kernel)?.timing;
            // A kernel with nothing to vary has nvcc's code in every build.
            let default =
                (searches.get(kernel)).map_or(Some(&old.timing), |it| it.default.as_ref());
            Some(Row {
                kernel,
                launches: old.count,
                times: [Some(&old.timing), default, Some(new)].map(|it| Some(it?.nanoseconds())),
            })
        }));
        let total = |row: &Row| row.times[0].unwrap_or(0.0) * row.launches as f64;
        rows.sort_by(|a, b| total(b).total_cmp(&total(a)));
        rows
    }

    fn table(&self, rows: &[Row]) -> String {
        let line = |launches: usize, times: [Option<f64>; 3], words: [String; 3]| {
            let gain = times[0].zip(times[2]).map(|(old, new)| factor(old, new));
            let numbers = times.map(|it| it.map(duration)).into_iter().chain([gain]);
            let numbers = numbers.map(|it| it.unwrap_or("-".to_owned()));
            Vec::from_iter(
                [grouped(launches as u64)]
                    .into_iter()
                    .chain(numbers)
                    .chain(words),
            )
        };
        let headings = "launches,nvcc,default,tuned,gain,kernel,indexed reads,folded";
        let mut lines = vec![Vec::from_iter(headings.split(',').map(String::from))];
        for row in rows {
            let [reads, folded] = match self.built.get(row.kernel) {
                None => ["not compiled by this build".to_owned(), String::new()],
                Some(built) => [
                    built.placements.clone().unwrap_or("none".to_owned()),
                    match built.folds.len() {
                        0 => "nothing".to_owned(),
                        sets => format!("{} of values", count(sets, "set")),
                    },
                ],
            };
            let words = [short_name(row.kernel), reads, folded];
            lines.push(line(row.launches, row.times, words));
        }
        if rows.len() > 1 {
            let total = |build: usize| {
                let own = |row: &Row| Some(row.times[build]? * row.launches as f64);
                rows.iter().map(own).sum()
            };
            let launches = rows.iter().map(|it| it.launches).sum();
            let words = ["all launches together", "", ""].map(String::from);
            lines.push(line(launches, [0, 1, 2].map(total), words));
        }
        columns(&lines, ..5)
    }

    fn checking(&self) -> String {
        let runs = &self.before.results;
        let same = Results::repeated(runs).count();
        let all = runs.iter().map(Results::count).max().unwrap_or(0);
        let (compared, is_all) = match (same, all) {
            (_, 0) => ("No copy from the GPU was seen".to_owned(), false),
            _ if are_repeatable(runs) => {
                let results = count(all as usize, "result");
                (
                    format!("The same bytes as with nvcc were copied back, in {results}"),
                    true,
                )
            }
            _ => {
                let (same, all) = (grouped(same), grouped(all));
                let compared = format!(
                    "What is copied back differs between untouched runs, so only {same} of {all} results were compared"
                );
                (compared, false)
            }
        };
        match (self.has_check, is_all) {
            (true, _) => format!("{compared}. --check passed."),
            (false, true) => format!("{compared}."),
            (false, false) => format!("{compared}. Give --check a command that tests the output."),
        }
    }
}

/// For the plan file.
pub fn gain(before: &Timing, after: &Timing) -> String {
    let (old, new) = (before.nanoseconds(), after.nanoseconds());
    format!(
        "{} a launch with nvcc, {} with this, {}",
        duration(old),
        duration(new),
        factor(old, new)
    )
}

fn factor(old: f64, new: f64) -> String {
    format!("{:.2}x", old / new)
}

fn duration(nanoseconds: f64) -> String {
    match nanoseconds {
        ..1e6 => format!("{:.2} us", nanoseconds / 1e3),
        _ => format!("{:.3} ms", nanoseconds / 1e6),
    }
}
