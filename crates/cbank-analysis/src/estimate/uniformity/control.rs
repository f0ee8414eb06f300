//! Control dependence: the branches that decide by which edge a lane arrives.
//!
//! Each block of a region is labelled with where its lanes must end up. A block whose successors carry
//! different labels decides something, and becomes a label itself. This is finer than post-dominance:
//! a branch to an early return decides nothing about a later merge, since one side never gets there.

use cbank_ptx::{BlockId, Code, Flow, Loop};
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Label {
    /// An edge that is being told apart from the others.
    Goal(usize),
    DecidedIn(BlockId),
}

/// The blocks whose branch decides from which predecessor a lane enters `join`.
///
/// Lanes that run a loop's header together are in the same iteration, so its entries are only told
/// apart from each other, and so are its back edges.
pub(super) fn merge_deciders(flow: &Flow, join: BlockId) -> Vec<BlockId> {
    let predecessors = flow.predecessors(join);
    let (entries, back_edges) =
        predecessors.split_at(predecessors.partition_point(|&it| it < join));
    let mut found = Vec::new();
    for (sources, top) in [
        (entries, flow.immediate_dominator(join)),
        (back_edges, join),
    ] {
        if sources.len() < 2 {
            continue;
        }
        let mut region: FxHashSet<BlockId> = sources.iter().copied().collect();
        let mut pending = sources.to_vec();
        while let Some(block) = pending.pop() {
            if block != top {
                pending.extend(
                    flow.predecessors(block)
                        .iter()
                        .filter(|&&it| region.insert(it)),
                );
            }
        }
        let mut region: Vec<BlockId> = region.into_iter().collect();
        region.sort_unstable();
        found.extend(deciders(flow, &region, |from, to| {
            (to == join).then_some(from)
        }));
    }
    found
}

/// The blocks whose branch decides whether a lane leaves the loop or repeats.
pub(super) fn exit_deciders(code: &Code, flow: &Flow, the_loop: &Loop) -> Vec<BlockId> {
    // A lane that only returns takes no value out with it.
    let only_returns = |block: BlockId| match &code.instructions[flow.instructions(block)] {
        [only] => only.guard.is_none() && matches!(only.opcode.name(), "ret" | "exit" | "trap"),
        _ => false,
    };
    deciders(flow, &the_loop.blocks, |_, to| {
        let leaves = !the_loop.contains(to) && !only_returns(to);
        (leaves || to == the_loop.header).then_some(usize::from(leaves))
    })
}

/// `region` is in rising order, and `goal` numbers the edges that end a path.
fn deciders(
    flow: &Flow,
    region: &[BlockId],
    goal: impl Fn(BlockId, BlockId) -> Option<usize>,
) -> Vec<BlockId> {
    let mut labels: FxHashMap<BlockId, Label> = FxHashMap::default();
    let mut found = Vec::new();
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in region.iter().rev() {
            if labels.get(&block) == Some(&Label::DecidedIn(block)) {
                continue;
            }
            let label_of = |&to: &BlockId| {
                let goal = goal(block, to).map(Label::Goal);
                goal.or_else(|| labels.get(&to).copied())
            };
            let mut ahead = flow.successors(block).iter().filter_map(label_of);
            let Some(mut label) = ahead.next() else {
                continue;
            };
            if ahead.any(|other| other != label) {
                label = Label::DecidedIn(block);
                found.push(block);
            }
            changed |= labels.insert(block, label) != Some(label);
        }
    }
    found
}
