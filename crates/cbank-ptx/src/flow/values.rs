//! Which assignment of a register each use sees: static single assignment, built on demand.
//!
//! Compilers assign most registers once, and those need no work. Phis are placed only for a register
//! that is asked about and has no single assignment that dominates the use.

use rustc_hash::FxHashSet;

use super::assignments::Site;
use super::{BlockId, Flow};
use crate::{InstructionId, Register};

/// What a register holds at some point.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Value {
    /// What it held on entry: nothing, unless it is a parameter in a register.
    Initial(Register),
    /// What it holds after this instruction. Under a guard, or if the instruction is not
    /// [known](crate::Instruction::is_known), that may be what it held before.
    Assigned(InstructionId, Register),
    /// What it held in whichever predecessor of this block ran: a phi.
    Merged(BlockId, Register),
}

impl Flow {
    /// What a register holds just before an instruction runs.
    pub fn value_before(&self, instruction: InstructionId, register: Register) -> Value {
        match self.block_of(instruction) {
            Some(block) => self.value_in(block, instruction, register),
            None => Value::Initial(register),
        }
    }

    /// What a register holds when control leaves a block.
    pub fn value_after(&self, block: BlockId, register: Register) -> Value {
        self.value_in(block, self.instructions(block).end, register)
    }

    /// The block in which a value comes to be.
    pub fn home(&self, value: Value) -> BlockId {
        match value {
            Value::Initial(_) => 0,
            Value::Assigned(instruction, _) => self.block_of(instruction).unwrap_or(0),
            Value::Merged(block, _) => block,
        }
    }

    fn value_in(&self, block: BlockId, before: InstructionId, register: Register) -> Value {
        if let Some(value) = self.last_write(block, before, register) {
            return value;
        }
        if let [only] = self.assignments.writers[register.index()][..] {
            let value = Value::Assigned(only as usize, register);
            let home = self.home(value);
            if home != block && self.dominates(home, block) {
                return value;
            }
        }
        let sites = self.assignments.sites[register.index()].get_or_init(|| self.sites(register));
        let position = |block: BlockId| self.dominators.subtree[block].start;
        let following = sites.partition_point(|site| position(site.block) <= position(block));
        let mut candidate = following.checked_sub(1);
        while let Some(site) = candidate.map(|index| &sites[index]) {
            if self.dominates(site.block, block) {
                let end = self.instructions(site.block).end;
                let written = self.last_write(site.block, end, register);
                let merged = site.merges.then_some(Value::Merged(site.block, register));
                if let Some(value) = written.filter(|_| site.block != block).or(merged) {
                    return value;
                }
            }
            candidate = site.parent;
        }
        Value::Initial(register)
    }

    fn last_write(&self, block: BlockId, before: usize, register: Register) -> Option<Value> {
        let writers = &self.assignments.writers[register.index()];
        let following = writers.partition_point(|&writer| (writer as usize) < before);
        let writer = writers[following.checked_sub(1)?] as usize;
        (writer >= self.instructions(block).start).then_some(Value::Assigned(writer, register))
    }

    fn sites(&self, register: Register) -> Box<[Site]> {
        let frontiers = &self.assignments.frontiers;
        let frontiers = frontiers.get_or_init(|| self.dominators.frontiers(&self.blocks));
        let writers = self.assignments.writers[register.index()].iter();
        let mut blocks: Vec<BlockId> = writers
            .filter_map(|&writer| self.block_of(writer as usize))
            .collect();
        blocks.dedup();

        let mut merges = FxHashSet::default();
        let mut next = 0;
        while let Some(&block) = blocks.get(next) {
            blocks.extend(frontiers[block].iter().filter(|&&join| merges.insert(join)));
            next += 1;
        }
        blocks.sort_unstable_by_key(|&block| self.dominators.subtree[block].start);
        blocks.dedup();

        let mut ancestors: Vec<usize> = Vec::new();
        let site = |(index, &block): (usize, &BlockId)| {
            while ancestors
                .pop_if(|&mut above| !self.dominates(blocks[above], block))
                .is_some()
            {}
            let parent = ancestors.last().copied();
            ancestors.push(index);
            Site {
                block,
                merges: merges.contains(&block),
                parent,
            }
        };
        blocks.iter().enumerate().map(site).collect()
    }
}
