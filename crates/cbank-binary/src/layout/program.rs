//! What shows only when the modules of one program are taken together.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashSet;

use super::{Layout, Symbol};
use crate::{Arch, demangle};

/// One symbol of one module.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct SymbolId {
    /// An index into the modules that were given.
    pub module: usize,
    /// An index into that module's [`Layout::symbols`].
    pub symbol: usize,
}

/// The one bank that relocatable modules will share once they are linked.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct LinkTotal {
    /// The architecture that is linked.
    pub arch: Arch,
    /// The bytes of bank 3. The linker may add padding between modules, and drop unused tables.
    pub used: u64,
    /// The symbols, largest first. An exported name counts once.
    pub ranked: Vec<SymbolId>,
}

/// Separate variables that go by one name, as a `static __constant__` in a header does.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Copies {
    /// The demangled name.
    pub name: String,
    /// Each copy, for the newest of the architectures that have the most.
    pub symbols: Vec<SymbolId>,
}

/// A total for each architecture in which more than one relocatable module defines constants.
pub fn link_totals(modules: &[&Layout]) -> Vec<LinkTotal> {
    let mut totals = Vec::new();
    for (arch, mut members) in by_arch(modules) {
        members.retain(|&index| modules[index].is_relocatable);
        if members.len() < 2 {
            continue;
        }
        let mut ranked = distinct_symbols(modules, &members);
        ranked.sort_by_key(|&id| Reverse(symbol(modules, id).size));
        let sizes: u64 = ranked.iter().map(|&id| symbol(modules, id).size).sum();
        let padding: u64 = members.iter().map(|&index| padding(modules[index])).sum();
        totals.push(LinkTotal {
            arch,
            used: sizes + padding,
            ranked,
        });
    }
    totals
}

/// Every name that stands for more than one variable on some architecture, in order of name.
pub fn copies(modules: &[&Layout]) -> Vec<Copies> {
    let mut most: BTreeMap<_, Vec<SymbolId>> = BTreeMap::new();
    for members in by_arch(modules).values() {
        let mut by_name: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for id in distinct_symbols(modules, members) {
            by_name
                .entry(demangle(&symbol(modules, id).name))
                .or_default()
                .push(id);
        }
        for (name, symbols) in by_name {
            if symbols.len() >= most.get(&name).map_or(2, Vec::len) {
                most.insert(name, symbols);
            }
        }
    }
    let named = most.into_iter().map(|(name, symbols)| Copies {
        name: name.into(),
        symbols,
    });
    named.collect()
}

/// The indices of the modules that define constants, for each architecture.
fn by_arch(modules: &[&Layout]) -> BTreeMap<Arch, Vec<usize>> {
    let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for (index, layout) in modules.iter().enumerate() {
        if !layout.symbols.is_empty() {
            groups.entry(layout.arch).or_default().push(index);
        }
    }
    groups
}

/// The symbols that remain once the linker has merged the exported ones.
fn distinct_symbols(modules: &[&Layout], members: &[usize]) -> Vec<SymbolId> {
    let mut exported = FxHashSet::default();
    let mut distinct = Vec::new();
    for &module in members {
        for (index, symbol) in modules[module].symbols.iter().enumerate() {
            let can_merge = modules[module].is_relocatable && symbol.is_exported;
            if !can_merge || exported.insert(&symbol.name) {
                distinct.push(SymbolId {
                    module,
                    symbol: index,
                });
            }
        }
    }
    distinct
}

fn padding(layout: &Layout) -> u64 {
    layout
        .used
        .saturating_sub(layout.symbols.iter().map(|symbol| symbol.size).sum())
}

fn symbol<'a>(modules: &[&'a Layout], id: SymbolId) -> &'a Symbol {
    &modules[id.module].symbols[id.symbol]
}
