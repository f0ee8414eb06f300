//! The compiler's constants of relocatable functions, which the linker gathers into each kernel's bank 2.

use std::cmp::Reverse;

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Layout, Linkable};

/// The linker keeps one copy of a literal that several functions hold. The widest is a `double`.
const LITERAL_BYTES: usize = 8;

/// What one kernel's bank 2 will hold once it is linked.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct LiteralTotal<'a> {
    /// An index into the modules that were given.
    pub module: usize,
    /// The kernel's mangled name.
    pub kernel: &'a str,
    /// The bytes of its distinct literals. It can exceed [`BANK_BYTES`](super::BANK_BYTES).
    pub bytes: u64,
    /// The functions that it can run and that have literals, those with the most first.
    pub ranked: Vec<&'a Linkable>,
}

/// A total for each relocatable kernel whose callees add to its bank 2.
pub fn literal_totals<'a>(modules: &[&'a Layout]) -> Vec<LiteralTotal<'a>> {
    let (mut own, mut any) = (FxHashMap::default(), FxHashMap::default());
    let functions = || {
        let numbered = modules.iter().copied().enumerate();
        numbered.flat_map(|(module, layout)| layout.linkables.iter().map(move |it| (module, it)))
    };
    for (module, function) in functions() {
        own.insert((module, &function.name), (module, function));
        any.insert((modules[module].arch, &function.name), (module, function));
    }
    let total = |(module, kernel): (usize, &'a Linkable)| {
        let mut reached = vec![(module, kernel)];
        let mut seen = FxHashSet::from_iter([&kernel.name]);
        let mut next = 0;
        while let Some(&(home, function)) = reached.get(next) {
            next += 1;
            let callees = function.callees.iter().filter(|&name| seen.insert(name));
            reached.extend(callees.filter_map(|name| {
                (own.get(&(home, name))).or_else(|| any.get(&(modules[home].arch, name)))
            }));
        }
        let mut ranked = Vec::from_iter(reached.into_iter().map(|it| it.1));
        ranked.retain(|it| !it.compiler_constants.is_empty());
        ranked.sort_by_key(|it| (Reverse(it.compiler_constants.len()), &it.name));
        let literals = ranked
            .iter()
            .flat_map(|it| it.compiler_constants.chunks(LITERAL_BYTES));
        let bytes = FxHashSet::from_iter(literals)
            .iter()
            .map(|it| it.len() as u64)
            .sum();
        ranked
            .iter()
            .any(|it| !it.is_kernel)
            .then_some(LiteralTotal {
                module,
                kernel: &kernel.name,
                bytes,
                ranked,
            })
    };
    functions()
        .filter(|it| it.1.is_kernel)
        .filter_map(total)
        .collect()
}
