//! The dominator tree and the dominance frontiers, by iterating over reverse post-order.

use std::ops::Range;

use smallvec::SmallVec;

use super::graph::{Block, BlockId};

#[derive(Debug)]
pub(super) struct Dominators {
    pub parent: Vec<BlockId>,
    /// Each block's subtree, as positions in a pre-order walk of the tree.
    pub subtree: Vec<Range<usize>>,
}

impl Dominators {
    pub fn new(blocks: &[Block]) -> Self {
        let parent = immediate_dominators(blocks);
        let subtree = number_tree(&parent);
        Self { parent, subtree }
    }

    pub fn dominates(&self, dominator: BlockId, block: BlockId) -> bool {
        self.subtree[dominator].contains(&self.subtree[block].start)
    }

    /// For each block, the joins where its dominance ends.
    pub fn frontiers(&self, blocks: &[Block]) -> Vec<SmallVec<[BlockId; 2]>> {
        let mut frontiers = vec![SmallVec::new(); blocks.len()];
        for (join, block) in blocks.iter().enumerate() {
            for &predecessor in &block.predecessors {
                let mut at = predecessor;
                while at != self.parent[join] && frontiers[at].last() != Some(&join) {
                    frontiers[at].push(join);
                    at = self.parent[at];
                }
            }
        }
        frontiers
    }
}

fn immediate_dominators(blocks: &[Block]) -> Vec<BlockId> {
    const UNSET: BlockId = BlockId::MAX;
    let mut parent = vec![UNSET; blocks.len()];
    parent[0] = 0;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for (id, block) in blocks.iter().enumerate().skip(1) {
            let common_ancestor = |mut a: BlockId, mut b: BlockId| {
                while a != b {
                    (a, b) = (a.min(b), parent[a.max(b)]);
                }
                a
            };
            // Deepest first: a long chain of early exits then climbs the tree only once.
            let known = block.predecessors.iter().rev().copied();
            let known = known.filter(|&from| parent[from] != UNSET);
            let dominator = known.reduce(common_ancestor).unwrap_or(0);
            changed |= std::mem::replace(&mut parent[id], dominator) != dominator;
        }
    }
    parent
}

/// Pre-order ranges for a tree whose root is 0, and whose nodes come after their parents.
fn number_tree(parent: &[usize]) -> Vec<Range<usize>> {
    let mut size = vec![1; parent.len()];
    for node in (1..parent.len()).rev() {
        size[parent[node]] += size[node];
    }
    let mut ranges = vec![0..size[0]; parent.len()];
    let mut next_child = vec![1; parent.len()];
    for node in 1..parent.len() {
        let start = next_child[parent[node]];
        next_child[parent[node]] += size[node];
        next_child[node] = start + 1;
        ranges[node] = start..start + size[node];
    }
    ranges
}
