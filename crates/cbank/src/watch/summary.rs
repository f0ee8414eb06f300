//! The table that ends the report: each symbol's uploads and launches, and whether they were safe.

use cbank_lint::{Run, SymbolUse, Verdict};
use cbank_text::{count, grouped, table};

const MOST_ROWS: usize = 20;

pub fn render(run: &Run) -> String {
    let watched = format!(
        "\nWatched {} in {}",
        count(run.launches as usize, "launch"),
        count(run.processes as usize, "process")
    );
    let Some(first) = run.symbols.first() else {
        return format!("{watched}, and saw no use of a `__constant__`.\n");
    };
    let has_several_programs = run.symbols.iter().any(|it| it.program != first.program);
    let headings = [
        "uploads",
        "launches",
        "threads",
        "streams",
        "symbol",
        "in this run",
    ];
    let rows = run.symbols.iter().take(MOST_ROWS).map(|symbol| {
        let numbers = [
            symbol.uploads,
            symbol.launches,
            symbol.threads,
            symbol.streams,
        ];
        let [uploads, launches, threads, streams] = numbers.map(grouped);
        [
            uploads,
            launches,
            threads,
            streams,
            name(symbol, run, has_several_programs),
            verdict(symbol),
        ]
    });
    let mut text = format!("{watched}:\n{}", table::headed("", headings, 4, rows));
    if run.symbols.len() > MOST_ROWS {
        let more = count(run.symbols.len() - MOST_ROWS, "more symbol");
        text += &format!("`--format json` lists {more}.\n");
    }
    text
}

/// Says which copy it is only where there are several.
fn name(symbol: &SymbolUse, run: &Run, has_several_programs: bool) -> String {
    let copies =
        || (run.symbols.iter()).filter(|it| it.name == symbol.name && it.program == symbol.program);
    let mut name = symbol.name.clone();
    if has_several_programs {
        name += &format!(" in {}", symbol.program);
    }
    if copies().any(|it| it.module != symbol.module) {
        name += &format!(", module {}", symbol.module);
    }
    if copies().any(|it| it.device != symbol.device) {
        name += &format!(", device {}", symbol.device);
    }
    name
}

fn verdict(symbol: &SymbolUse) -> String {
    let rule = symbol.rule.unwrap_or_default();
    match symbol.verdict {
        Verdict::Safe if symbol.launches == 0 => "never read".into(),
        Verdict::Safe => "safe".into(),
        Verdict::Unsafe => format!("NOT SAFE: {rule}"),
        Verdict::Doubtful => format!("doubtful: {rule}"),
        _ => "no finding as far as could be seen".into(),
    }
}
