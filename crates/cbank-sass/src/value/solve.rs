//! Finds a fact for each value of a graph, by starting from nothing and widening until none changes.

use std::collections::VecDeque;

use smallvec::SmallVec;

use super::fact::{Cause, Culprit, Fact, LANES};
use super::graph::{Graph, Node, NodeId};
use super::special::Shape;
use super::transfer;
use crate::decode::Operand;

/// A merge that changes more often than this is in a loop.
const CHANGES_BEFORE_WIDENING: u8 = 3;

/// One fact for each node. It is absent for a value that no path defines.
pub(crate) fn solve(graph: &Graph, shape: Shape) -> Vec<Option<Fact>> {
    let count = graph.nodes.len();
    let mut users = vec![SmallVec::<[NodeId; 2]>::new(); count];
    for (user, inputs) in graph.inputs.iter().enumerate() {
        inputs.iter().for_each(|&input| users[input].push(user));
    }
    let (mut facts, mut changes) = (vec![None::<Fact>; count], vec![0u8; count]);
    // The walk found a value's inputs after the value, so this order has most of them ready.
    let (mut pending, mut is_pending) = (VecDeque::from_iter((0..count).rev()), vec![true; count]);
    while let Some(id) = pending.pop_front() {
        is_pending[id] = false;
        let Some(mut fact) = evaluate(graph, shape, id, &facts) else {
            continue;
        };
        if let Some(before) = facts[id] {
            fact = before.either(fact);
            if fact == before {
                continue;
            }
            changes[id] = changes[id].saturating_add(1);
            if changes[id] > CHANGES_BEFORE_WIDENING
                && graph.inputs[id].len() > 1
                && !matches!(graph.nodes[id], Node::Computed(..))
            {
                fact = fact.widened_from(before);
            }
        }
        facts[id] = Some(fact);
        pending.extend(
            users[id]
                .iter()
                .filter(|&&it| !std::mem::replace(&mut is_pending[it], true)),
        );
    }
    facts
}

fn evaluate(graph: &Graph, shape: Shape, id: NodeId, facts: &[Option<Fact>]) -> Option<Fact> {
    let mut inputs = graph.inputs[id].iter().map(|&it| facts[it]);
    match graph.nodes[id] {
        Node::Computed(at, register) => {
            let [a, b, c] =
                transfer::operands(graph.body, at, register).map(|operand| match operand {
                    Operand::Register(_) => inputs.next().flatten(),
                    Operand::Immediate(number) => Some(Fact::constant(number)),
                    Operand::Bank { bank, offset } => {
                        Some(transfer::bank_word(graph.body, shape, bank, offset))
                    }
                });
            let predicates = Fact::computed_from(inputs.flatten());
            Some(transfer::result(
                graph.body,
                shape,
                (at, register),
                [a?, b?, c?],
                predicates,
            ))
        }
        Node::Guarded(..) => match (inputs.next()?, inputs.next()?) {
            (Some(new), Some(old)) => {
                Some(old.chosen_by(new, inputs.next().flatten().unwrap_or(Fact::UNIFORM)))
            }
            (new, old) => new.or(old),
        },
        Node::Merged(..) | Node::Returned(..) => inputs.flatten().reduce(Fact::either),
        Node::Rejoined { at, has_loop, .. } => {
            let fact = inputs.next()??;
            let splits =
                SmallVec::<[_; 4]>::from_iter(inputs.flatten().filter_map(|it| it.culprit));
            let Some(surest) = splits.iter().max() else {
                return Some(fact);
            };
            let paths = if has_loop {
                LANES
            } else {
                splits.len() as u32 + 1
            };
            Some(fact.mixed(
                fact.values * paths,
                Culprit {
                    cause: surest.cause.min(if fact.depends_on_path {
                        Cause::Branch
                    } else {
                        Cause::Paths
                    }),
                    at,
                },
            ))
        }
        // The slot may hold different variables at different times, so only a uniform answer is sure.
        Node::Reloaded(_) if graph.inputs[id].is_empty() => Some(Fact::varying(Cause::Stack, 0)),
        Node::Reloaded(_) => {
            let stored = inputs.flatten().reduce(Fact::either)?;
            let is_sure = graph.inputs[id].len() == 1;
            let culprit = stored.culprit.map(|it| {
                if is_sure {
                    it
                } else {
                    Culprit {
                        cause: it.cause.min(Cause::Stack),
                        ..it
                    }
                }
            });
            Some(Fact { culprit, ..stored })
        }
        Node::Foreign(at) => Some(Fact::varying(Cause::Call, at)),
        Node::Abandoned(at) => Some(Fact::varying(Cause::Unknown, at)),
    }
}
