//! What a kernel does with its symbols and its parameters, for judging a run that has no PTX.

use std::collections::{BTreeMap, BTreeSet};

use cbank_binary::{Cubin, Error, Layout};

use crate::body::Body;
use crate::decode::{Instruction, Jump, Operand, Operation, Register};
use crate::flow::Flow;
use crate::reads::{self, IndexedRead};
use crate::tables::{PARAMETER_BANK, SYMBOL_BANK, Symbols, Tables};
use crate::value::{Graph, Node, NodeId};

/// Where the loader puts the addresses of `__device__` variables.
const ADDRESS_BANK: u8 = 4;
/// Earlier GPUs take addresses from uniform registers too, which are not followed.
const FIRST_WITH_LANE_ADDRESSES: u32 = 80;

/// Picks the register in an instruction's address.
type Access = fn(Instruction) -> Option<Register>;
const LOAD: Access = |it| {
    it.sources()[0]
        .register()
        .filter(|_| it.operation() == Operation::Load)
};
const STORE: Access = Instruction::written_address;

/// Some of what one kernel does. Functions of other sections are not followed.
#[non_exhaustive]
pub struct Uses<'a> {
    /// The offset in the symbols' bank, and the size, of each read at a fixed address.
    pub fixed: BTreeSet<(u32, u32)>,
    /// Its other reads.
    pub indexed: Vec<IndexedRead<'a>>,
    /// The offsets in the symbols' bank of the words that an address is computed from.
    pub followed: BTreeSet<u32>,
    /// The offsets in the parameters' bank of the words that a store's or an atomic's address is computed from.
    pub stored_through: BTreeSet<u32>,
    /// The same for a load's address.
    pub loaded_through: BTreeSet<u32>,
    /// Whether it has no branch, guard or selection but for returning before it stores anything, and keeps nothing in shared or local memory.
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
    let sources = |access, bank| address_sources(&body, &flow, access, bank);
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
        followed: sources(|it| LOAD(it).or(STORE(it)), SYMBOL_BANK),
        stored_through: sources(STORE, PARAMETER_BANK),
        loaded_through: sources(LOAD, PARAMETER_BANK),
        is_straight: is_straight(&body),
    })))
}

/// What a function does with the address of a `__device__` variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AddressUse {
    /// It loads from there, and was not seen to do more.
    Reads,
    /// It stores there, or polls it.
    Changes,
    /// It could not be followed.
    Unknown,
}

/// For each function, what it does with each address that it takes from these offsets in bank 4.
pub fn addresses_used(
    cubin: &Cubin,
    layout: &Layout,
    slots: &BTreeSet<u32>,
) -> Result<Vec<BTreeMap<u32, AddressUse>>, Error> {
    let symbols = Symbols::of(layout);
    let tables = Tables::new(&symbols, None);
    let of_function = |code| {
        let body = Body::new(code, cubin.arch(), &tables);
        let taken = (0..body.len()).flat_map(|at| fixed_offsets(&body, at, ADDRESS_BANK));
        let taken = taken.filter(|it| slots.contains(it));
        let mut uses = BTreeMap::from_iter(taken.map(|it| (it, AddressUse::Unknown)));
        if !uses.is_empty() && cubin.arch() >= FIRST_WITH_LANE_ADDRESSES {
            let flow = Flow::of(&body);
            let changes: Access = |it| STORE(it).or(LOAD(it).filter(|_| it.is_strong()));
            for (access, found) in [(LOAD, AddressUse::Reads), (changes, AddressUse::Changes)] {
                for slot in address_sources(&body, &flow, access, ADDRESS_BANK) {
                    uses.entry(slot).and_modify(|it| *it = found);
                }
            }
        }
        uses
    };
    Ok(cubin.code()?.iter().map(of_function).collect())
}

fn is_straight(body: &Body) -> bool {
    let mut has_stored = false;
    let mut instructions = (0..body.len()).map(|at| body.at(at)).filter(|it| {
        has_stored |= STORE(*it).is_some();
        has_stored || it.guard().is_none() || it.jump() != Some(Jump::Exit)
    });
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

/// The words of a bank that reach the low half of some accesses' addresses through moves and sums.
fn address_sources(body: &Body, flow: &Flow, access: Access, bank: u8) -> BTreeSet<u32> {
    let mut graph = Graph::new(body, flow);
    let addresses = (0..body.len()).filter_map(|at| Some((at, access(body.at(at))?)));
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
