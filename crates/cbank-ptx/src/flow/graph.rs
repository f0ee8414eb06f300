//! Basic blocks and their edges.

use std::ops::Range;

use smallvec::SmallVec;

use crate::{Code, Instruction, InstructionId};

/// A block's index. Blocks are numbered in reverse post-order, so only a loop's back edge leads to a lower one.
pub type BlockId = usize;

#[derive(Debug, Default)]
pub(super) struct Block {
    pub instructions: Range<InstructionId>,
    pub successors: SmallVec<[BlockId; 2]>,
    pub predecessors: SmallVec<[BlockId; 2]>,
}

/// Whether control cannot go on to the next instruction, if this one runs.
fn always_leaves(instruction: &Instruction) -> bool {
    let name = instruction.opcode.name();
    matches!(name, "bra" | "brx" | "ret" | "exit" | "trap") && instruction.is_known()
}

/// The reachable blocks, in reverse post-order.
pub(super) fn build(code: &Code) -> Vec<Block> {
    let mut blocks = blocks_in_text_order(code);
    let order = reverse_post_order(&blocks);
    let mut renumbered = vec![0; blocks.len()];
    for (new, &old) in order.iter().enumerate() {
        renumbered[old] = new;
    }
    let take = |&old: &BlockId| std::mem::take(&mut blocks[old]);
    let mut blocks: Vec<Block> = order.iter().map(take).collect();
    for from in 0..blocks.len() {
        for edge in 0..blocks[from].successors.len() {
            let to = renumbered[blocks[from].successors[edge]];
            blocks[from].successors[edge] = to;
            blocks[to].predecessors.push(from);
        }
    }
    blocks
}

/// An empty entry, the blocks of the text, and an empty block for running off the end.
fn blocks_in_text_order(code: &Code) -> Vec<Block> {
    let count = code.instructions.len();
    let mut starts = vec![0, count];
    for (id, instruction) in code.instructions.iter().enumerate() {
        if always_leaves(instruction) || (!instruction.is_known() && !code.targets(id).is_empty()) {
            starts.push(id + 1);
            starts.extend(code.targets(id));
        }
    }
    starts.sort_unstable();
    starts.dedup();

    let block_at = |start: &InstructionId| starts.partition_point(|other| other <= start);
    let mut blocks = vec![Block::default()];
    blocks[0].successors.push(1);
    // Which block last got an edge to each block, so that a jump table adds each edge once.
    let mut latest_source = vec![0; starts.len() + 1];
    for range in starts.windows(2) {
        let (last, from) = (range[1] - 1, blocks.len());
        let instruction = &code.instructions[last];
        let falls_through = !always_leaves(instruction) || instruction.guard.is_some();
        let successors = code.targets(last).iter().map(block_at);
        let successors = successors
            .chain(falls_through.then_some(from + 1))
            .filter(|&to| std::mem::replace(&mut latest_source[to], from) != from);
        blocks.push(Block {
            instructions: range[0]..range[1],
            successors: successors.collect(),
            predecessors: SmallVec::new(),
        });
    }
    blocks.push(Block {
        instructions: count..count,
        ..Block::default()
    });
    blocks
}

fn reverse_post_order(blocks: &[Block]) -> Vec<BlockId> {
    let mut order = Vec::with_capacity(blocks.len());
    let mut seen = vec![false; blocks.len()];
    let mut path = vec![(0, blocks[0].successors.iter())];
    while let Some((block, edges)) = path.last_mut() {
        match edges.find(|&&next| !seen[next]) {
            Some(&next) => {
                seen[next] = true;
                path.push((next, blocks[next].successors.iter()));
            }
            None => {
                order.push(*block);
                path.pop();
            }
        }
    }
    order.reverse();
    order
}
