//! The loads that index a constant bank with a register.

use crate::body::Body;
use crate::decode::{Operation, Register};
use crate::flow::{Flow, Loops};
use crate::tables::{PARAMETER_BANK, SYMBOL_BANK, Table};
use crate::value::{Cause, Culprit, Fact, Graph, Node, Shape, solve};

/// How far past a load the search for the uses of its value goes.
const USES_WITHIN: usize = 256;

/// A load whose address includes a register.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct IndexedRead<'a> {
    /// The instruction, counted from the start of its section.
    pub at: usize,
    /// What it reads.
    pub table: Table<'a>,
    /// Whether the fixed part of its address leaves no doubt about the table.
    pub is_table_certain: bool,
    /// The bytes that each lane reads.
    pub width: u32,
    /// The bytes of the table that it can reach.
    pub footprint: u64,
    /// The most distinct addresses in a warp: in the given block, or else in one whose width is a multiple of 32.
    pub addresses: u32,
    /// The same in a block of any shape, unless one was given.
    pub worst_addresses: u32,
    /// Where the address starts to vary, if it does in some block.
    pub culprit: Option<Culprit>,
    /// How many loops it is in.
    pub depth: u32,
    /// The innermost of them: a number that tells it from the others, and its size in instructions.
    pub innermost_loop: Option<(usize, usize)>,
    /// Whether its index is in a uniform register.
    pub is_uniform_load: bool,
    /// Whether the value goes only to shared memory, or to a register that the warp indexes with shuffles.
    pub is_only_staged: bool,
}

/// The loads that are worth following, with their index registers. Parameters cannot be swept, so a
/// uniform register matters only among the symbols.
pub(crate) fn indexed_loads(body: &Body) -> Vec<(usize, Register)> {
    let loads = (0..body.len()).filter(|&at| body.at(at).may_index_a_bank());
    let indexed = loads.filter_map(|at| Some((at, body.at(at).sources()[0].register()?)));
    let matters = |&(at, register): &(usize, Register)| {
        matches!(
            (body.bank_address(at), register),
            (Some((SYMBOL_BANK, _)), _) | (Some((PARAMETER_BANK, _)), Register::Lane(_))
        )
    };
    indexed.filter(matters).collect()
}

pub(crate) fn follow<'a>(
    body: &Body<'a>,
    flow: &Flow,
    loads: &[(usize, Register)],
    block: Option<[u32; 3]>,
) -> Vec<IndexedRead<'a>> {
    let mut graph = Graph::new(body, flow);
    let indices = Vec::from_iter(loads.iter().map(|&(at, register)| graph.read(at, register)));
    graph.complete();
    let likely = solve(&graph, block.map_or(Shape::Wide, Shape::Known));
    let reads_special = |node: &Node| matches!(*node, Node::Computed(at, _) if (33..=35).contains(&body.at(at).field(72, 8)) && body.at(at).operation() == Operation::ReadSpecial);
    let any = (block.is_none() && graph.nodes.iter().any(reads_special))
        .then(|| solve(&graph, Shape::Any));
    let loops = Loops::of(body, flow);

    let read = |(&(at, _), index): (&(usize, Register), usize)| {
        // No path defines the index of a load that cannot be reached.
        let likely = likely[index].filter(|it| it.as_constant().is_none())?;
        let worst = any.as_ref().and_then(|it| it[index]).unwrap_or(likely);
        let mut read = describe(body, at, likely, worst)?;
        read.depth = loops.depth(flow.block_of(at));
        read.innermost_loop = loops.around(flow.block_of(at));
        Some(read)
    };
    loads.iter().zip(indices).filter_map(read).collect()
}

fn describe<'a>(body: &Body<'a>, at: usize, likely: Fact, worst: Fact) -> Option<IndexedRead<'a>> {
    let (load, (bank, offset)) = (body.at(at), body.bank_address(at)?);
    let width = load.access_bytes();
    let step = width.max(1 << likely.known().trailing_ones().min(15));
    // The hardware adds 16 bits, so an offset that looks negative may be one past 32 KB.
    let base = i64::from(likely.addend) + i64::from(offset);
    let base = if base < -0x4000 { base & 0xffff } else { base };
    let tables = body.tables.in_bank(bank);
    let is_passed = likely.culprit.is_some_and(|it| it.cause == Cause::Call);
    let counted_back = body
        .tables
        .containing(bank, base)
        .filter(|_| likely.is_descending);
    let extent = (counted_back.or_else(|| body.tables.indexed_from(bank, base, step)))
        .filter(|_| tables.len() == 1 || base != 0 || !is_passed);
    let unknown = if bank == SYMBOL_BANK {
        Table::UnknownSymbol
    } else {
        Table::UnknownParameter
    };
    let reach = u64::from(!likely.known()) + u64::from(width);
    let footprint = reach.min(extent.map_or(cbank_binary::BANK_BYTES, |it| it.bytes));
    let addresses = |fact: Fact| {
        let step = u64::from(width).max(1 << fact.varying.trailing_zeros().min(15));
        let room = extent.map_or(u64::MAX, |it| it.bytes.div_ceil(step).max(1));
        u64::from(fact.values).min(room) as u32
    };
    Some(IndexedRead {
        at,
        table: extent.map_or(unknown, |it| it.table),
        is_table_certain: extent.is_some_and(|it| {
            tables.len() == 1
                || (it.start..it.start + i64::from(step)).contains(&base)
                || (bank == PARAMETER_BANK && it.start <= base)
        }),
        width,
        footprint,
        addresses: addresses(likely),
        worst_addresses: addresses(worst).max(addresses(likely)),
        culprit: likely.culprit.or(worst.culprit),
        depth: 0,
        innermost_loop: None,
        is_uniform_load: load.is_uniform(),
        is_only_staged: !likely.is_uniform() && is_only_staged(body, at),
    })
}

/// Looks at the uses of a load's first word, in the order of the code, until it is overwritten.
fn is_only_staged(body: &Body, load: usize) -> bool {
    let Some((value, _)) = body.at(load).result() else {
        return false;
    };
    let mut is_staged = false;
    for at in load + 1..body.len().min(load + USES_WITHIN) {
        let instruction = body.at(at);
        let [a, b, c] = instruction.sources().map(|it| it.register() == Some(value));
        match (instruction.operation(), [a, b, c]) {
            (_, [false, false, false]) => {}
            (Operation::StoreShared, [false, true, _]) | (Operation::Shuffle, [true, false, _]) => {
                is_staged = true
            }
            _ => return false,
        }
        if instruction.writes(value) && instruction.guard().is_none() {
            break;
        }
    }
    is_staged
}
