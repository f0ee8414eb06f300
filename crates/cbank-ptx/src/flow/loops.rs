//! Natural loops and how they nest.

use super::dominators::Dominators;
use super::graph::{Block, BlockId};
use crate::{Code, Error, MAX_NESTING};

/// A loop's index. A loop comes before the loops around it.
pub type LoopId = usize;

/// A cycle that is entered only through its header.
#[derive(Debug)]
pub struct Loop {
    /// The block that starts every iteration.
    pub header: BlockId,
    /// The loop around it.
    pub parent: Option<LoopId>,
    /// Its blocks in rising order, with those of the loops inside it.
    pub blocks: Vec<BlockId>,
}

#[derive(Debug)]
pub(super) struct Loops {
    pub all: Vec<Loop>,
    pub innermost: Vec<Option<LoopId>>,
    pub irreducible: bool,
}

impl Loops {
    pub fn new(code: &Code, blocks: &[Block], dominators: &Dominators) -> Result<Self, Error> {
        let mut loops = Loops {
            all: Vec::new(),
            innermost: vec![None; blocks.len()],
            irreducible: false,
        };
        let mut depths = vec![0; blocks.len()];
        let mut visited_for = vec![0; blocks.len()];
        for (header, block) in blocks.iter().enumerate().rev() {
            let mut pending = Vec::new();
            for &from in block.predecessors.iter().filter(|&&from| from >= header) {
                match dominators.dominates(header, from) {
                    true => pending.push(from),
                    false => loops.irreducible = true,
                }
            }
            if pending.is_empty() {
                continue;
            }
            let mut members = vec![header];
            visited_for[header] = header;
            while let Some(member) = pending.pop() {
                if std::mem::replace(&mut visited_for[member], header) != header {
                    members.push(member);
                    pending.extend(&blocks[member].predecessors);
                }
            }
            for &member in &members {
                depths[member] += 1;
                if depths[member] > MAX_NESTING {
                    let line = code.instructions[block.instructions.start].line;
                    let message = format!("loops nest deeper than the limit of {MAX_NESTING}");
                    return Err(Error::new(line, message));
                }
            }
            loops.add(header, members);
        }
        Ok(loops)
    }

    fn add(&mut self, header: BlockId, mut blocks: Vec<BlockId>) {
        let id = self.all.len();
        blocks.sort_unstable();
        for &block in &blocks {
            match self.innermost[block] {
                None => self.innermost[block] = Some(id),
                Some(inner) => _ = self.all[inner].parent.get_or_insert(id),
            }
        }
        self.all.push(Loop {
            header,
            parent: None,
            blocks,
        });
    }
}

impl Loop {
    /// Whether a block is in this loop, or in one inside it.
    pub fn contains(&self, block: BlockId) -> bool {
        self.blocks.binary_search(&block).is_ok()
    }
}
