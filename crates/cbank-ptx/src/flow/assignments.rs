//! Where each register is assigned.

use std::cell::OnceCell;

use smallvec::SmallVec;

use super::graph::BlockId;
use crate::Code;

#[derive(Debug)]
pub(super) struct Assignments {
    /// For each register, the reachable instructions that write it, in rising order.
    pub writers: Vec<SmallVec<[u32; 2]>>,
    /// For each register, where its value changes, in the dominator tree's pre-order.
    pub sites: Vec<OnceCell<Box<[Site]>>>,
    pub frontiers: OnceCell<Vec<SmallVec<[BlockId; 2]>>>,
}

#[derive(Debug)]
pub(super) struct Site {
    pub block: BlockId,
    pub merges: bool,
    /// The nearest other site that dominates this one.
    pub parent: Option<usize>,
}

impl Assignments {
    pub fn new(code: &Code, block_of: &[Option<u32>]) -> Self {
        let mut writers = vec![SmallVec::new(); code.register_count()];
        for (id, instruction) in code.instructions.iter().enumerate() {
            if block_of[id].is_some() {
                for register in instruction.written() {
                    writers[register.index()].push(id as u32);
                }
            }
        }
        Self {
            sites: writers.iter().map(|_| OnceCell::new()).collect(),
            writers,
            frontiers: OnceCell::new(),
        }
    }
}
