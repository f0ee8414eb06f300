//! `bank-overflow`: the `__constant__` symbols of a module, or of a device link, pass 64 KB.

use std::cmp::Reverse;

use cbank_binary::{BANK_BYTES, Layout, Symbol, demangle, link_totals};
use cbank_text::grouped;

use crate::Bank;
use crate::{Finding, Rule, Severity};

const NOTE_FROM_PERCENT: u64 = 90;
const SYMBOLS_NAMED: usize = 5;

/// The symbols that share one bank.
struct Contents<'b> {
    used: u64,
    /// Largest first.
    symbols: Vec<(&'b Bank, &'b Symbol)>,
    is_link: bool,
}

pub(super) fn check(banks: &[&Bank], layouts: &[&Layout], reads: &[Finding]) -> Vec<Finding> {
    let totals = link_totals(layouts);
    let links = totals.iter().map(|total| Contents {
        used: total.used,
        symbols: total
            .ranked
            .iter()
            .map(|id| (banks[id.module], &layouts[id.module].symbols[id.symbol]))
            .collect(),
        is_link: true,
    });
    let is_in_link = |layout: &Layout| {
        layout.is_relocatable && totals.iter().any(|total| total.arch == layout.arch)
    };
    let modules = banks
        .iter()
        .filter(|bank| !is_in_link(&bank.layout))
        .map(|&bank| {
            let mut symbols: Vec<_> = bank
                .layout
                .symbols
                .iter()
                .map(|symbol| (bank, symbol))
                .collect();
            symbols.sort_by_key(|(_, symbol)| Reverse(symbol.size));
            Contents {
                used: bank.layout.used,
                symbols,
                is_link: false,
            }
        });
    let nearly_full = links
        .chain(modules)
        .filter(|it| it.used >= (BANK_BYTES * NOTE_FROM_PERCENT).div_ceil(100));
    nearly_full
        .filter_map(|contents| report(&contents, reads))
        .collect()
}

fn report(contents: &Contents, reads: &[Finding]) -> Option<Finding> {
    let &(bank, largest) = contents.symbols.first()?;
    let whose = if contents.is_link {
        "linked together, the objects'"
    } else {
        "the module's"
    };
    let usage = format!(
        "{whose} constants take {} of {} bytes",
        grouped(contents.used),
        grouped(BANK_BYTES)
    );
    let (severity, message) = match contents.used.checked_sub(BANK_BYTES) {
        Some(over @ 1..) => (
            Severity::Error,
            format!("{usage}, {} too many", grouped(over)),
        ),
        _ => (
            Severity::Note,
            format!(
                "{usage}, which leaves {}",
                grouped(BANK_BYTES - contents.used)
            ),
        ),
    };
    let mut finding = Finding::new(Rule::BankOverflow, severity, &bank.input, message);
    finding.table = Some(demangle(&largest.name).into_owned());
    finding.notes.extend(
        contents
            .symbols
            .iter()
            .take(SYMBOLS_NAMED)
            .map(|(bank, symbol)| {
                let file = if contents.is_link {
                    format!(" in {}", bank.input)
                } else {
                    String::new()
                };
                format!(
                    "`{}`{file} takes {} bytes",
                    demangle(&symbol.name),
                    grouped(symbol.size)
                )
            }),
    );
    finding.fixes.push("declare a large table `__device__` in place of `__constant__`: `cudaMemcpyToSymbol` still reaches it".to_owned());
    if severity == Severity::Error {
        finding.fixes.extend(spill_fix(contents, bank, reads));
    }
    Some(finding)
}

fn spill_fix(contents: &Contents, bank: &Bank, reads: &[Finding]) -> Option<String> {
    let planned = || bank.spilled.iter().map(String::as_str).collect();
    let how = "or build every unit with `cbank nvcc` and";
    match (
        bank.layout.is_relocatable,
        contents.is_link || bank.spilled.is_empty(),
    ) {
        (true, true) => Some(format!(
            "{how} {}",
            spill_setting(choose_spill(contents, reads))
        )),
        (true, false) => Some(format!("{how} {}", spill_setting(planned()))),
        // The optimizer found no table that can leave.
        (false, true) => None,
        (false, false) => Some(format!(
            "or build with `cbank nvcc`, which makes room by itself, as {} would",
            spill_setting(planned())
        )),
    }
}

/// Suggests what to spill from a device link, which the optimizer never sees as a whole. Tables that are slow
/// in the bank go first, and then the largest.
fn choose_spill<'b>(contents: &Contents<'b>, reads: &[Finding]) -> Vec<&'b str> {
    let is_slow = |symbol: &Symbol| {
        let name = demangle(&symbol.name);
        let mut slow = reads
            .iter()
            .filter(|it| it.addresses.is_some() && it.severity > Severity::Note);
        slow.any(|finding| finding.table.as_deref() == Some(&name))
    };
    let mut leaving: Vec<&Symbol> = contents.symbols.iter().map(|&(_, symbol)| symbol).collect();
    leaving.sort_by_cached_key(|symbol| (is_slow(symbol), symbol.size));
    // Start from an empty bank, and put back each table that still fits, the fast and small ones first.
    let sizes: u64 = leaving.iter().map(|symbol| symbol.size).sum();
    let mut room = BANK_BYTES.saturating_sub(contents.used.saturating_sub(sizes));
    leaving.retain(|symbol| {
        match room.checked_sub(symbol.size.next_multiple_of(WIDEST_ALIGNMENT)) {
            Some(left) => {
                room = left;
                false
            }
            None => true,
        }
    });
    leaving.iter().map(|symbol| symbol.name.as_str()).collect()
}

/// The linker pads between objects, to at most this for the built-in types.
const WIDEST_ALIGNMENT: u64 = 16;

/// A C++ name is used where it needs no quoting and has no comma, and otherwise the mangled one.
fn spill_setting(tables: Vec<&str>) -> String {
    let is_simple = |name: &str| {
        name.chars()
            .all(|c| c.is_alphanumeric() || c == '_' || c == ':')
    };
    let spell = |table: &str| {
        Some(demangle(table))
            .filter(|name| is_simple(name))
            .map_or(table.to_owned(), String::from)
    };
    let mut names: Vec<String> = tables.into_iter().map(spell).collect();
    names.sort();
    names.dedup();
    format!("CBANK_SPILL={}", names.join(","))
}
