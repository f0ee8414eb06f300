//! How values cross a call: through `.param` variables, stored on one side and loaded on the other.

use cbank_ptx::{Instruction, InstructionId, Operand, Space, Symbol, Term};

use crate::program::Body;

/// A piece of an argument or of a return value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) struct Slot {
    /// Which argument, or which return value.
    pub index: usize,
    pub offset: i64,
    pub bytes: u32,
}

impl Slot {
    pub fn overlaps(self, other: Self) -> bool {
        let gap = i128::from(other.offset) - i128::from(self.offset);
        self.index == other.index && gap < self.bytes.into() && -gap < other.bytes.into()
    }
}

/// The variable that an `ld.param` or `st.param` names, and each element with its offset and size.
pub(super) fn param_access<'a>(
    instruction: &Instruction<'a>,
) -> Option<(Symbol, impl Iterator<Item = (Term<'a>, i64, u32)>)> {
    let (data, address) = match (instruction.opcode.name(), &instruction.operands[..]) {
        ("ld", [data, address]) | ("st", [address, data]) => (data, address),
        _ => return None,
    };
    let &Operand::Address(Term::Symbol(symbol), start) = address else {
        return None;
    };
    let is_param = instruction.opcode.space() == Some(Space::Param);
    let (_, bytes) = instruction.opcode.types().next().filter(|_| is_param)?;
    let offset = move |element: usize| start.wrapping_add(element as i64 * i64::from(bytes));
    let elements = data.terms().enumerate();
    Some((
        symbol,
        elements.map(move |(at, term)| (term, offset(at), bytes)),
    ))
}

/// The stores among `instructions` to the variables that `index_of` numbers.
pub(super) fn stores<'a>(
    body: &Body<'a>,
    instructions: impl Iterator<Item = InstructionId>,
    index_of: impl Fn(Symbol) -> Option<usize>,
) -> Vec<(Slot, InstructionId, Term<'a>)> {
    let mut found = Vec::new();
    for id in instructions.filter(|&id| body.code.instructions[id].opcode.name() == "st") {
        if let Some((symbol, elements)) = param_access(&body.code.instructions[id])
            && let Some(index) = index_of(symbol)
        {
            found.extend(elements.map(|(term, offset, bytes)| {
                (
                    Slot {
                        index,
                        offset,
                        bytes,
                    },
                    id,
                    term,
                )
            }));
        }
    }
    found
}

/// What is stored into a call's arguments, between it and the call before it in its block.
pub(super) fn arguments<'a>(body: &Body<'a>, call: usize) -> Vec<(Slot, InstructionId, Term<'a>)> {
    let at = body.calls[call].0;
    let block_start = body
        .flow
        .block_of(at)
        .map_or(at, |it| body.flow.instructions(it).start);
    let previous = call.checked_sub(1).map_or(0, |before| body.calls[before].0);
    let passed = body.code.instructions[at]
        .call()
        .map_or(&[][..], |it| it.arguments);
    let index_of = |symbol| passed.iter().position(|&term| term == Term::Symbol(symbol));
    stores(body, block_start.max(previous)..at, index_of)
}

/// The call in the same block whose result a load of `symbol` reads, and which result that is.
pub(super) fn producer(body: &Body, load: InstructionId, symbol: Symbol) -> Option<(usize, usize)> {
    let call = body
        .calls
        .partition_point(|&(at, _)| at < load)
        .checked_sub(1)?;
    let at = body.calls[call].0;
    let results = body.code.instructions[at].call()?.results;
    let index = results
        .iter()
        .position(|&term| term == Term::Symbol(symbol))?;
    (body.flow.block_of(at) == body.flow.block_of(load)).then_some((call, index))
}
