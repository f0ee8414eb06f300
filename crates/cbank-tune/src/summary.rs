//! Before and after, for each kernel.

use std::collections::BTreeMap;

use cbank_binary::short_name;
use cbank_text::grouped;
use cbank_text::table::columns;

use crate::modules::Modules;
use crate::timing::{Times, Timing};

/// `placements` says what became of each kernel's reads.
pub fn table(
    before: &Times,
    after: &Times,
    modules: &Modules,
    placements: &BTreeMap<String, String>,
) -> String {
    let mut kernels = Vec::from_iter(
        before
            .iter()
            .filter_map(|(name, old)| Some((name, old, after.get(name)?))),
    );
    let total = |timing: &Timing, count: usize| timing.nanoseconds() * count as f64;
    kernels.sort_by(|a, b| total(&b.1.timing, b.1.count).total_cmp(&total(&a.1.timing, a.1.count)));

    let mut rows = vec![
        [
            "launches",
            "nvcc",
            "tuned",
            "gain",
            "kernel",
            "indexed reads",
        ]
        .map(String::from),
    ];
    let mut add = |count: usize, old: f64, new: f64, name: String, reads: &str| {
        rows.push([
            grouped(count as u64),
            duration(old),
            duration(new),
            factor(old, new),
            name,
            reads.to_owned(),
        ]);
    };
    let (mut launches, mut old_total, mut new_total) = (0, 0.0, 0.0);
    for &(name, old, new) in &kernels {
        let otherwise = if modules.has_kernel(name) {
            "none"
        } else {
            "not compiled by this build"
        };
        let reads = placements.get(name).map_or(otherwise, String::as_str);
        add(
            old.count,
            old.timing.nanoseconds(),
            new.timing.nanoseconds(),
            short_name(name),
            reads,
        );
        launches += old.count;
        old_total += total(&old.timing, old.count);
        new_total += total(&new.timing, old.count);
    }
    if kernels.len() > 1 {
        add(
            launches,
            old_total,
            new_total,
            "all launches together".to_owned(),
            "",
        );
    }
    columns(&rows, ..4)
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
