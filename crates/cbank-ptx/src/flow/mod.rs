//! Control flow and data flow within one function.

mod assignments;
mod dominators;
mod graph;
mod loops;
mod values;

use std::ops::Range;

use crate::{Code, Error, InstructionId};
use assignments::Assignments;
use dominators::Dominators;
use graph::Block;
pub use graph::BlockId;
use loops::Loops;
pub use loops::{Loop, LoopId};
pub use values::Value;

/// The control-flow graph of one function. Code that cannot be reached is in no block.
///
/// Block 0 is an empty entry that nothing branches to.
#[derive(Debug)]
pub struct Flow {
    blocks: Vec<Block>,
    block_of: Vec<Option<u32>>,
    dominators: Dominators,
    loops: Loops,
    assignments: Assignments,
}

impl Flow {
    /// Builds the graph. Fails only if loops nest past [`MAX_NESTING`](crate::MAX_NESTING).
    pub fn new(code: &Code) -> Result<Self, Error> {
        let blocks = graph::build(code);
        let mut block_of = vec![None; code.instructions.len()];
        for (id, block) in blocks.iter().enumerate() {
            block_of[block.instructions.clone()].fill(Some(id as u32));
        }
        let dominators = Dominators::new(&blocks);
        Ok(Self {
            loops: Loops::new(code, &blocks, &dominators)?,
            assignments: Assignments::new(code, &block_of),
            blocks,
            block_of,
            dominators,
        })
    }

    /// How many blocks there are.
    pub fn block_count(&self) -> usize {
        self.blocks.len()
    }

    /// The block that holds an instruction, unless it can never run.
    pub fn block_of(&self, instruction: InstructionId) -> Option<BlockId> {
        self.block_of[instruction].map(|block| block as usize)
    }

    /// A block's instructions.
    pub fn instructions(&self, block: BlockId) -> Range<InstructionId> {
        self.blocks[block].instructions.clone()
    }

    /// Where control goes next, each block once. After a guarded `bra`, its target comes first.
    pub fn successors(&self, block: BlockId) -> &[BlockId] {
        &self.blocks[block].successors
    }

    /// Where control comes from, each block once, in rising order.
    pub fn predecessors(&self, block: BlockId) -> &[BlockId] {
        &self.blocks[block].predecessors
    }

    /// The nearest other block that every path to this one passes. The entry's is itself.
    pub fn immediate_dominator(&self, block: BlockId) -> BlockId {
        self.dominators.parent[block]
    }

    /// Whether every path to `block` passes `dominator`.
    pub fn dominates(&self, dominator: BlockId, block: BlockId) -> bool {
        self.dominators.dominates(dominator, block)
    }

    /// Every loop.
    pub fn loops(&self) -> &[Loop] {
        &self.loops.all
    }

    /// The loops around a block, innermost first.
    pub fn loops_around(&self, block: BlockId) -> impl Iterator<Item = LoopId> {
        std::iter::successors(self.loops.innermost[block], |&id| self.loops.all[id].parent)
    }

    /// Whether some cycle has two entries, and so is not among the loops.
    pub fn is_irreducible(&self) -> bool {
        self.loops.irreducible
    }
}
