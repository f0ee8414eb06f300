//! Bounds a short loop's trip count by running its exit tests, one iteration after another.
//!
//! That serves any counter, such as one that halves, and one that starts at the thread's index.

use cbank_ptx::{BlockId, InstructionId, Loop, LoopId, Operand, Term, Value};
use rustc_hash::FxHashMap;

use super::fact::Fact;
use super::solver::Constants;
use super::transfer::{self, Facts};

/// How many instructions may lie between an exit test and the counters that it depends on.
const LONGEST_CHAIN: u32 = 48;

impl Constants<'_, '_> {
    /// How often a loop's header runs at most, if that is no more than `most`.
    pub fn trip_count(&self, id: LoopId, most: u32) -> Option<u32> {
        self.run(id, most).map(|it| it.0)
    }

    /// The same, if the test that ends it cannot do so any earlier.
    pub fn exact_trip_count(&self, id: LoopId, most: u32) -> Option<u32> {
        self.run(id, most).filter(|it| it.1).map(|it| it.0)
    }

    fn run(&self, id: LoopId, most: u32) -> Option<(u32, bool)> {
        let (flow, the_loop) = (&self.body.flow, &self.body.flow.loops()[id]);
        let from = flow.predecessors(the_loop.header);
        let (entries, &[latch]) = from.split_at(from.partition_point(|&it| it < the_loop.header))
        else {
            return None;
        };
        // Each is a branch that every iteration passes, and the truth of its predicate that ends the loop.
        let exit = |&block: &BlockId| {
            let at = flow.instructions(block).last()?;
            let instruction = &self.body.code.instructions[at];
            let guard = instruction
                .guard
                .filter(|_| instruction.opcode.name() == "bra")?;
            let leaving = flow
                .successors(block)
                .iter()
                .position(|&it| !the_loop.contains(it))?;
            let predicate = flow.value_before(at, guard.predicate);
            (flow.dominates(block, latch)).then_some((predicate, (leaving == 0) != guard.negated))
        };
        let exits = Vec::from_iter(the_loop.blocks.iter().filter_map(exit));
        let mut run = Run {
            constants: self,
            the_loop,
            entries,
            latch,
            facts: FxHashMap::default(),
        };
        let (count, test) = (1..=most).find_map(|count| {
            let ends =
                |&&(it, ends): &&(Value, bool)| run.value(it, count - 1, 0).truth() == Some(ends);
            Some((count, exits.iter().find(ends)?.0))
        })?;
        Some((
            count,
            (0..count).all(|it| run.value(test, it, 0).truth().is_some()),
        ))
    }
}

struct Run<'r, 'b, 'a> {
    constants: &'r Constants<'b, 'a>,
    the_loop: &'r Loop,
    entries: &'r [BlockId],
    latch: BlockId,
    facts: FxHashMap<(Value, u32), Fact>,
}

impl Run<'_, '_, '_> {
    fn value(&mut self, value: Value, iteration: u32, depth: u32) -> Fact {
        let (constants, header) = (self.constants, self.the_loop.header);
        let (flow, always) = (&constants.body.flow, constants.stored(value));
        if depth > LONGEST_CHAIN || !self.the_loop.contains(flow.home(value)) {
            return always;
        }
        if let Some(&fact) = self.facts.get(&(value, iteration)) {
            return fact;
        }
        let fact = match (value, iteration.checked_sub(1)) {
            (Value::Merged(block, register), None) if block == header => {
                let inputs = self
                    .entries
                    .iter()
                    .map(|&it| constants.on_edge((it, header), register));
                inputs.reduce(Fact::join)
            }
            (Value::Merged(block, register), Some(previous)) if block == header => {
                Some(self.value(flow.value_after(self.latch, register), previous, depth + 1))
            }
            (Value::Assigned(at, _), _) => self.result(at, iteration, depth + 1),
            _ => None,
        };
        let fact = fact.unwrap_or(always).read_as(constants.type_of(value));
        self.facts.insert((value, iteration), fact);
        fact
    }

    fn result(&mut self, at: InstructionId, iteration: u32, depth: u32) -> Option<Fact> {
        let (constants, body) = (self.constants, self.constants.body);
        let instruction = &body.code.instructions[at];
        let is_plain = instruction.is_known() && instruction.guard.is_none();
        let [Operand::Plain(_)] = instruction.destinations() else {
            return None;
        };
        let mut sources = Facts::new();
        for (index, operand) in (1..).zip(instruction.sources()).filter(|_| is_plain) {
            for term in operand.terms() {
                let fact = match term {
                    Term::Register(it) => {
                        self.value(body.flow.value_before(at, it), iteration, depth)
                    }
                    _ => constants.term_fact(at, index, term),
                };
                sources.push(transfer::in_operand(operand, fact));
            }
        }
        is_plain.then(|| Some(transfer::results(instruction, &sources, constants.inputs)?[0]))?
    }
}
