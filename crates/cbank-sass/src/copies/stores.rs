//! Every word that a function stores to its frame, and where that word comes from.

use crate::decode::{Operand, Operation};
use crate::value::{Graph, Node, NodeId, STACK_POINTER};

/// How many moves and joins may lie between a word's load and its store.
const MOST_MOVES: usize = 16;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Origin {
    Bank(u8, i64),
    /// A load from this index plus an offset, as in a loop that copies.
    Indexed(u8, NodeId, i64),
    Literal(u32),
    Other,
}

pub(super) struct Stored {
    pub at: usize,
    /// Its offset in the frame. It is absent if a register decides it.
    pub place: Option<i64>,
    pub bytes: u64,
    pub origin: Origin,
}

/// The callees that ptxas appended share the function's frame, so their stores count too.
pub(super) fn all(graph: &mut Graph) -> Vec<Stored> {
    let (body, mut stored) = (graph.body, Vec::new());
    for at in (0..body.len()).filter(|&at| body.at(at).operation() == Operation::StoreLocal) {
        let (store, [address, data, _]) = (body.at(at), body.at(at).sources());
        stored.extend((0..store.access_bytes().div_ceil(4) as u8).map(|word| {
            Stored {
                at,
                place: (address == STACK_POINTER)
                    .then(|| i64::from(store.stack_offset()) + 4 * i64::from(word)),
                bytes: store.access_bytes().min(4).into(),
                origin: origin(graph, at, data.word(word)),
            }
        }));
    }
    stored
}

fn origin(graph: &mut Graph, mut at: usize, mut operand: Operand) -> Origin {
    let (body, flow) = (graph.body, graph.flow);
    for _ in 0..MOST_MOVES {
        let register = match operand {
            Operand::Register(register) => register,
            Operand::Immediate(number) => return Origin::Literal(number),
            Operand::Bank { bank, offset } => {
                return body
                    .literal_at(bank, offset)
                    .map_or(Origin::Bank(bank, offset.into()), Origin::Literal);
            }
        };
        let id = graph.read(at, register);
        at = match graph.nodes[id] {
            Node::Computed(at, _) => at,
            Node::Merged(block, _) if flow.predecessors[block].len() == 1 => {
                at = flow.instructions(flow.predecessors[block][0]).end - 1;
                continue;
            }
            _ => break,
        };
        let (instruction, [a, b, c]) = (body.at(at), body.sources(at));
        let word = instruction
            .result()
            .and_then(|it| register.word_of(it.0))
            .unwrap_or(0);
        operand = match (instruction.operation(), body.bank_address(at)) {
            (_, Some((bank, offset))) => {
                let offset = i64::from(offset) + 4 * i64::from(word);
                return a.register().map_or(Origin::Bank(bank, offset), |index| {
                    Origin::Indexed(bank, graph.read(at, index), offset)
                });
            }
            (Operation::Move, _) => b.word(word),
            // The compiler also moves with `0 * 0 + c`.
            (Operation::MultiplyAdd | Operation::HalfMultiplyAdd, _)
                if [a, b] == [Operand::ZERO; 2] =>
            {
                c.word(word)
            }
            _ => break,
        };
    }
    Origin::Other
}
