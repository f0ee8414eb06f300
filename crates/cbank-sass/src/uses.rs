//! What a kernel does with its symbols and its parameters, for judging a run that has no PTX.

use std::collections::BTreeSet;

use cbank_binary::{Cubin, Error, Layout};

use crate::body::Body;
use crate::decode::{Jump, Operand, Operation, Register};
use crate::flow::Flow;
use crate::reads::{self, IndexedRead};
use crate::tables::{PARAMETER_BANK, SYMBOL_BANK, Symbols, Tables};
use crate::value::{Graph, Node, NodeId};

/// Some of what one kernel does. Atomics are not followed, and neither are functions of other sections.
#[non_exhaustive]
pub struct Uses<'a> {
    /// The offset in the symbols' bank, and the size, of each read at a fixed address.
    pub fixed: BTreeSet<(u32, u32)>,
    /// Its other reads.
    pub indexed: Vec<IndexedRead<'a>>,
    /// The offsets in the symbols' bank of the words that an address is computed from.
    pub followed: BTreeSet<u32>,
    /// The offsets in the parameters' bank of the words that a store's address is computed from.
    pub stored_through: BTreeSet<u32>,
    /// The same for a load's address.
    pub loaded_through: BTreeSet<u32>,
    /// Whether it has no branch, guard or selection, and keeps nothing in shared or local memory.
    pub is_straight: bool,
}

/// Gives `report` what the kernel of this name does. `layout` is as for [`analyse`](crate::analyse).
pub fn uses_of<T>(
    cubin: &Cubin,
    layout: &Layout,
    name: &str,
    report: impl FnOnce(Uses) -> T,
) -> Result<Option<T>, Error> {
    let all = cubin.code()?;
    let Some(code) = (all.iter()).find(|it| it.function.name == name && it.bytes.len() >= 16)
    else {
        return Ok(None);
    };
    let symbols = Symbols::of(layout);
    let tables = Tables::new(&symbols, layout.kernels.iter().find(|it| it.name == name));
    let body = Body::new(code, cubin.arch(), &tables);
    let flow = Flow::of(&body);
    let sources = |operations: &[Operation], bank| address_sources(&body, &flow, operations, bank);
    let fixed = (0..body.len()).flat_map(|at| {
        let is_load = body.at(at).operation() == Operation::LoadConstant;
        let bytes = if is_load {
            body.at(at).access_bytes()
        } else {
            4
        };
        fixed_offsets(&body, at, SYMBOL_BANK).map(move |offset| (offset, bytes))
    });
    Ok(Some(report(Uses {
        fixed: fixed.collect(),
        indexed: reads::follow(&body, &flow, &reads::indexed_loads(&body), None),
        followed: sources(&[Operation::Load, Operation::Store], SYMBOL_BANK),
        stored_through: sources(&[Operation::Store], PARAMETER_BANK),
        loaded_through: sources(&[Operation::Load], PARAMETER_BANK),
        is_straight: is_straight(&body),
    })))
}

fn is_straight(body: &Body) -> bool {
    let mut instructions = (0..body.len()).map(|at| body.at(at));
    let first_choice = instructions.find(|it| {
        let operation = it.operation();
        it.guard().is_some()
            || it.jump().is_some()
            || [
                Operation::Select,
                Operation::StoreShared,
                Operation::StoreLocal,
            ]
            .contains(&operation)
    });
    first_choice.is_some_and(|it| it.guard().is_none() && it.jump() == Some(Jump::Exit))
}

/// The fixed places in a bank that an instruction reads.
fn fixed_offsets(body: &Body, at: usize, wanted: u8) -> impl Iterator<Item = u32> + use<> {
    let sources = body.sources(at);
    let places = match body.bank_address(at) {
        Some(_) if sources[0].register().is_some() => [None; 3],
        Some((bank, offset)) => [Some((bank, offset as u32)), None, None],
        None => sources.map(|it| match it {
            Operand::Bank { bank, offset } => Some((bank, offset)),
            _ => None,
        }),
    };
    (places.into_iter().flatten())
        .filter_map(move |(bank, offset)| (bank == wanted).then_some(offset))
}

/// The words of a bank that reach the low half of these operations' addresses through moves and sums.
fn address_sources(body: &Body, flow: &Flow, operations: &[Operation], bank: u8) -> BTreeSet<u32> {
    let mut graph = Graph::new(body, flow);
    let accesses = (0..body.len()).filter(|&at| operations.contains(&body.at(at).operation()));
    let addresses = accesses.filter_map(|at| Some((at, body.at(at).sources()[0].register()?)));
    let mut pending: Vec<NodeId> = addresses.map(|(at, it)| graph.read(at, it)).collect();
    graph.complete();
    let (mut is_seen, mut offsets) = (vec![false; graph.nodes.len()], BTreeSet::new());
    while let Some(id) = pending.pop() {
        if std::mem::replace(&mut is_seen[id], true) {
            continue;
        }
        if let Node::Computed(at, register) = graph.nodes[id] {
            let instruction = body.at(at);
            let first = instruction.result().and_then(|it| register.word_of(it.0));
            let own = fixed_offsets(body, at, bank);
            match instruction.operation() {
                _ if matches!(register, Register::Predicate(_)) => continue,
                Operation::LoadConstant => {
                    offsets
                        .extend(own.map(|it| it.wrapping_add(4 * u32::from(first.unwrap_or(0)))));
                    continue;
                }
                Operation::Move
                | Operation::Select
                | Operation::Add
                | Operation::ShiftAdd
                | Operation::MultiplyAdd
                | Operation::ToUniform => offsets.extend(own),
                _ => continue,
            }
        }
        pending.extend(&graph.inputs[id]);
    }
    offsets
}
