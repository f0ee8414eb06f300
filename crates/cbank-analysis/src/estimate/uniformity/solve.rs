//! Finds the facts of a slice's nodes, by starting optimistic and weakening them until all hold.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use smallvec::SmallVec;

use super::bounds::Bounds;
use super::calls::Slot;
use super::fact::Fact;
use super::slice::{Condition, Kind, NodeId, Slice};
use super::special::Launch;
use super::transfer;
use crate::program::FunctionId;

/// The facts of a function's arguments, or of its return values.
pub(super) type Passed = Vec<(Slot, Fact)>;

/// Widening: after this many changes a loop-carried value loses first its range, then its high bits, then all
/// that is known of it.
const WIDENING_AFTER: [u8; 3] = [2, 4, 40];

pub(super) struct Solver<'s, 'a> {
    pub slice: &'s Slice<'a>,
    pub function: FunctionId,
    pub launch: &'s Launch,
    pub arguments: &'s Passed,
    /// `None` where no value arrives.
    pub facts: Vec<Option<Fact>>,
}

impl Solver<'_, '_> {
    /// `call` gives what a call returns for these arguments.
    pub fn run(&mut self, mut call: impl FnMut(usize, Passed, Slot) -> Fact) {
        let nodes = &self.slice.nodes;
        self.facts = vec![None; nodes.len()];
        let entry = |id: NodeId| Reverse((nodes[id].position, Reverse(id)));
        let mut pending: BinaryHeap<_> = (0..nodes.len()).map(entry).collect();
        let mut queued = vec![true; nodes.len()];
        let mut changes = vec![0u8; nodes.len()];
        while let Some(Reverse((_, Reverse(id)))) = pending.pop() {
            queued[id] = false;
            let Some(mut fact) = self.evaluate(id, &mut call) else {
                continue;
            };
            if let (Kind::Merge { in_cycle: true, .. }, Some(old)) =
                (&nodes[id].kind, &self.facts[id])
            {
                fact = widen(old, &fact, changes[id]);
            }
            let fact = Some(fact.or_blamed_on((self.function, nodes[id].position.1)));
            if self.facts[id] != fact {
                self.facts[id] = fact;
                changes[id] = changes[id].saturating_add(1);
                let users = nodes[id].users.iter().copied();
                pending.extend(
                    users
                        .filter(|&it| !std::mem::replace(&mut queued[it], true))
                        .map(entry),
                );
            }
        }
    }

    /// A node's fact, where a value that is never assigned counts as anything.
    pub fn fact(&self, id: NodeId) -> Fact {
        self.facts[id]
            .clone()
            .unwrap_or_else(|| Fact::varying(Bounds::ANY))
    }

    pub fn passed(&self, pieces: &[(Slot, NodeId)]) -> Passed {
        pieces
            .iter()
            .map(|&(slot, node)| (slot, self.fact(node)))
            .collect()
    }

    fn evaluate(
        &self,
        id: NodeId,
        call: &mut impl FnMut(usize, Passed, Slot) -> Fact,
    ) -> Option<Fact> {
        let node = &self.slice.nodes[id];
        let known = |node: &NodeId| self.facts[*node].as_ref();
        let inputs: SmallVec<[&Fact; 4]> = match node.kind {
            Kind::Merge { .. } => node.inputs.iter().filter_map(known).collect(),
            _ => node
                .inputs
                .iter()
                .map(|it| self.operand(*it))
                .collect::<Option<_>>()?,
        };
        Some(match &node.kind {
            Kind::Undefined => return None,
            Kind::Known(fact) => fact.clone(),
            Kind::Special(name) => self.launch.special_register(name),
            Kind::Operation(operation) => transfer::result(*operation, &inputs),
            Kind::Merge { conditions, .. } => self.decided(conditions, |conditions| {
                transfer::merge(&inputs, conditions)
            })?,
            Kind::LoopExit { conditions } => self.decided(conditions, |conditions| {
                Some(transfer::loop_exit(inputs[0], conditions))
            })?,
            Kind::Final => transfer::final_value(&inputs),
            Kind::Argument(slot) => read_slot(self.arguments, *slot),
            Kind::Returned { call: index, slot } => {
                call(*index, self.passed(&self.slice.arguments[index]), *slot)
            }
        })
    }

    /// An operand's fact, or `None` while it is still to come. Compilers do pass on registers that
    /// were never assigned, such as a struct's padding.
    fn operand(&self, id: NodeId) -> Option<&Fact> {
        match self.slice.nodes[id].kind {
            Kind::Undefined => Some(&self.launch.anything),
            _ => self.facts[id].as_ref(),
        }
    }

    /// Calls `choose` with the divergent conditions. The first of them is the culprit, unless an input has one.
    fn decided(
        &self,
        conditions: &[Condition],
        choose: impl FnOnce(&[&Fact]) -> Option<Fact>,
    ) -> Option<Fact> {
        let varying = conditions.iter().filter_map(|&(node, at)| {
            Some((self.operand(node).filter(|fact| !fact.is_uniform())?, at))
        });
        let (facts, users): (SmallVec<[&Fact; 4]>, SmallVec<[usize; 4]>) = varying.unzip();
        let chosen = choose(&facts)?;
        Some(match users.first() {
            Some(&at) => chosen.or_blamed_on((self.function, at)),
            None => chosen,
        })
    }
}

/// Joins a loop-carried value's old and new facts, and widens the result after a few changes so that the solver
/// terminates.
fn widen(old: &Fact, new: &Fact, changes: u8) -> Fact {
    let mut fact = old.join(new);
    if changes >= WIDENING_AFTER[2] {
        fact = Fact::varying(Bounds::ANY);
    } else if fact.bounds != old.bounds && changes >= WIDENING_AFTER[1] {
        fact.bounds = fact.bounds.only_alignment();
    } else if fact.bounds != old.bounds && changes >= WIDENING_AFTER[0] {
        fact.bounds = fact.bounds.without_range();
    }
    (fact.table, fact.culprit) = (old.table.or(new.table), old.culprit.or(new.culprit));
    fact
}

/// What a load of `slot` gets from the pieces that were stored.
pub(super) fn read_slot(passed: &Passed, slot: Slot) -> Fact {
    let stores = passed.iter().filter(|(stored, _)| stored.overlaps(slot));
    let stores: SmallVec<[&(Slot, Fact); 2]> = stores.collect();
    let facts = || stores.iter().map(|(_, fact)| fact);
    let fact = match stores[..] {
        [] => return Fact::varying(Bounds::ANY),
        // A narrow load extends by a sign that is not seen here.
        [(stored, fact)] if *stored == slot && slot.bytes >= 4 => return fact.clone(),
        [_] => Fact::function_of(facts(), Bounds::ANY),
        // The lanes may each have passed a different store.
        _ => Fact::varying(Bounds::ANY),
    };
    fact.blamed_on(facts())
}
