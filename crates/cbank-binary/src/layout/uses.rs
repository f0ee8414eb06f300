//! Follows calls, to turn what each function mentions into what each kernel reads.

use rustc_hash::FxHashSet;

use super::{Kernel, Tracing};

/// What one function's own code mentions.
#[derive(Default, Clone)]
pub(crate) struct Uses {
    pub symbols: FxHashSet<usize>,
    pub callees: FxHashSet<usize>,
    /// Whether it can reach symbols that are not listed.
    pub is_open: bool,
}

/// Sets the reads of a kernel whose code is `functions[root]`.
pub(crate) fn trace(kernel: &mut Kernel, root: usize, functions: &[Uses], symbol_count: usize) {
    let mut seen = FxHashSet::from_iter([root]);
    let mut pending = vec![root];
    let mut is_open = false;
    while let Some(function) = pending.pop() {
        let uses = &functions[function];
        kernel.reads.extend(&uses.symbols);
        is_open |= uses.is_open;
        pending.extend(uses.callees.iter().filter(|&&callee| seen.insert(callee)));
    }
    kernel.reads.sort_unstable();
    kernel.reads.dedup();
    if is_open && kernel.reads.len() < symbol_count {
        kernel.tracing = Tracing::Incomplete;
    }
}
