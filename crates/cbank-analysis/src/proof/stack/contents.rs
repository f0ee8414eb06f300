//! What each byte of a stack slot holds when it is read.
//!
//! A byte that nothing has written may be taken for anything. So if all the stores agree on each
//! byte, their order does not matter. Only a slot that holds different things in turn, as when two
//! inlined calls share it, needs an analysis of the control flow.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cbank_ptx::{InstructionId, Space};

use super::bytes::{Byte, stored_by};
use super::trace::Hindrance;
use crate::program::{Body, Object};
use crate::proof::range::{Iterations, Ranges};

/// The most bytes times blocks for which a frame is followed through the control flow.
const MOST_WORK: usize = 1 << 24;
const MOST_IMAGES: usize = 32;

/// Where a stack copy comes from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    /// A kernel's parameter, or a variable that does not change while the kernel runs.
    Object(Object),
    Literals,
}

/// What most of a slot is filled from, whatever else happens to it.
#[derive(Debug, Clone, Copy)]
pub struct Fill {
    pub source: Source,
    pub bytes: u64,
    pub first_store: InstructionId,
    pub is_all_zero: bool,
}

/// What a slot holds whenever it is read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Contents {
    /// Each read finds one of these images of the whole slot.
    Literals(Vec<Vec<u8>>),
    /// The byte at each offset in the frame is the object's byte at that offset plus `distance`.
    Copy { object: Object, distance: i64 },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Cell {
    Undefined,
    Literal(u8),
    Copy(Object, i64),
    Varies,
}

impl Cell {
    fn join(self, other: Self) -> Self {
        match (self, other) {
            (Self::Undefined, cell) | (cell, Self::Undefined) => cell,
            _ if self == other => self,
            _ => Self::Varies,
        }
    }
}

/// What one store does, over all its executions.
pub(super) struct Write {
    pub at: InstructionId,
    /// Offsets in the slot.
    bytes: Range<usize>,
    /// It repeats, if the store is in a loop.
    pattern: Vec<Cell>,
    /// Whether each execution writes all those bytes.
    is_strong: bool,
}

impl Write {
    /// `slot` is the slot's bytes in its frame. Nothing is known of a store at a run-time index.
    pub fn of(ranges: &mut Ranges, at: InstructionId, slot: &Range<i64>) -> Option<Self> {
        let body = ranges.view.body;
        let (stored, walk) = (stored_by(ranges.view, at), Walk::of(ranges, at, 0)?);
        let width = stored.len() as i64;
        let (low, high) = (walk.first.min(walk.last), walk.first.max(walk.last) + width);
        if low < slot.start || high > slot.end {
            return None;
        }
        let cell = |(index, byte): (i64, Byte)| match byte {
            Byte::Undefined => Cell::Undefined,
            Byte::Literal(byte) => Cell::Literal(byte),
            Byte::Loaded(load, offset) => match read_only_source(ranges, load) {
                Some((object, from)) if from.is_in_step_with(&walk) => {
                    Cell::Copy(object, from.first + offset - (walk.first + index))
                }
                _ => Cell::Varies,
            },
            Byte::Computed => Cell::Varies,
        };
        let mut pattern: Vec<Cell> = (0..).zip(stored).map(cell).collect();
        // A loop that leaves gaps has other stores to fill them.
        let stride = walk.step.map_or(width, |it| it.1.abs().min(high - low));
        (stride >= width).then_some(())?;
        pattern.resize(stride as usize, Cell::Undefined);
        Some(Self {
            at,
            bytes: (low - slot.start) as usize..(high - slot.start) as usize,
            pattern,
            is_strong: walk.step.is_none() && body.code.instructions[at].guard.is_none(),
        })
    }

    fn cells(&self) -> impl Iterator<Item = (usize, Cell)> {
        self.bytes.clone().zip(self.pattern.iter().copied().cycle())
    }

    fn apply(&self, image: &mut [Cell], is_strong: bool) {
        for (at, cell) in self.cells() {
            image[at] = if is_strong {
                cell
            } else {
                image[at].join(cell)
            };
        }
    }

    pub fn is_computed(&self) -> bool {
        self.pattern.contains(&Cell::Varies)
    }
}

/// The offsets of an access that is at a fixed place, or that steps through a loop of known length.
struct Walk {
    first: i64,
    last: i64,
    /// The loop, and the stride.
    step: Option<(usize, i64)>,
}

impl Walk {
    fn of(ranges: &mut Ranges, at: InstructionId, operand: usize) -> Option<Self> {
        let body = ranges.view.body;
        let address = &body.code.instructions[at].operands[operand];
        if let Some(offset) = ranges.constant(at, address).map(i64::from) {
            return Some(Self {
                first: offset,
                last: offset,
                step: None,
            });
        }
        let the_loop = body.flow.loops_around(body.flow.block_of(at)?).next()?;
        let base = cbank_ptx::Operand::Plain(address.terms().next()?);
        let stride = ranges
            .inductions
            .recurrence(the_loop, (at, &base), 32)?
            .step;
        let mut offset =
            |iterations| i32::try_from(ranges.offsets(at, address, iterations).as_point()?).ok();
        let (first, last) = (
            offset(Iterations::FirstOf(the_loop))?,
            offset(Iterations::LastOf(the_loop))?,
        );
        (stride != 0).then_some(Self {
            first: first.into(),
            last: last.into(),
            step: Some((the_loop, stride)),
        })
    }

    fn is_in_step_with(&self, other: &Self) -> bool {
        self.step == other.step
    }
}

/// The object that a load reads, if that cannot change while the kernel runs and the load stays inside it.
fn read_only_source(ranges: &mut Ranges, load: InstructionId) -> Option<(Object, Walk)> {
    let (view, instruction) = (ranges.view, &ranges.view.body.code.instructions[load]);
    let object = ranges
        .origins
        .of_operand(load, instruction.operands.get(1)?)
        .sole_object()?;
    let declaration = view.program.declaration(object);
    let is_read_only = match object {
        Object::Param(..) => view.program.function(view.function).is_kernel,
        // The compiler keeps a long initialiser in a variable of its own.
        Object::Variable(_) => {
            declaration.space == Space::Const
                || (declaration.space == Space::Global
                    && (instruction.opcode.has("nc") || declaration.name.starts_with("__const_$")))
        }
        Object::Local(..) => false,
    };
    let walk = Walk::of(ranges, load, 1).filter(|_| is_read_only)?;
    let end = walk.first.max(walk.last) + i64::from(instruction.opcode.access_bytes()?);
    (walk.first.min(walk.last) >= 0 && end as u64 <= declaration.size?).then_some((object, walk))
}

/// The source that fills the most bytes. One object beats any number of literals beside it.
pub(super) fn main_fill(writes: &[Write], size: usize) -> Option<Fill> {
    let mut fills: BTreeMap<Source, (Fill, Vec<bool>)> = BTreeMap::new();
    for write in writes {
        for (at, cell) in write.cells() {
            let source = match cell {
                Cell::Literal(_) => Source::Literals,
                Cell::Copy(object, _) => Source::Object(object),
                _ => continue,
            };
            let new = || {
                (
                    Fill {
                        source,
                        bytes: 0,
                        first_store: write.at,
                        is_all_zero: true,
                    },
                    vec![false; size],
                )
            };
            let (fill, seen) = fills.entry(source).or_insert_with(new);
            fill.bytes += u64::from(!std::mem::replace(&mut seen[at], true));
            fill.is_all_zero &= cell == Cell::Literal(0);
        }
    }
    fills.into_values().map(|it| it.0).max_by_key(|it| it.bytes)
}

/// What these reads find, each given as its instruction and the offsets in the slot that it may read.
/// Also returns the image that each of them finds.
pub(super) fn resolve(
    (body, frame_bytes): (&Body, usize),
    (writes, size): (&[Write], usize),
    reads: &[(InstructionId, Range<usize>)],
) -> Result<(Contents, Vec<usize>), Hindrance> {
    let mut all = vec![Cell::Undefined; size];
    writes.iter().for_each(|write| write.apply(&mut all, false));
    let (mut images, mut found) = (vec![all], vec![0; reads.len()]);
    if images[0].contains(&Cell::Varies) {
        images.clear();
        let work = frame_bytes
            .saturating_mul(body.flow.block_count())
            .max(size.saturating_mul(reads.len()));
        (work <= MOST_WORK)
            .then_some(())
            .ok_or(Hindrance::Written)?;
        let seen = in_flow_order(body, (writes, size), reads).ok_or(Hindrance::Written)?;
        for (((_, bytes), seen), found) in reads.iter().zip(seen).zip(&mut found) {
            let cells = || bytes.clone().map(|at| (at, seen[at]));
            let fits =
                |image: &Vec<Cell>| cells().all(|(at, cell)| image[at].join(cell) != Cell::Varies);
            *found = images.iter().position(fits).unwrap_or(images.len());
            (*found < MOST_IMAGES)
                .then_some(())
                .ok_or(Hindrance::Written)?;
            images.resize(images.len().max(*found + 1), vec![Cell::Undefined; size]);
            cells().for_each(|(at, cell)| images[*found][at] = images[*found][at].join(cell));
        }
    }
    let literal = |cell: &Cell| match *cell {
        Cell::Undefined => Some(0),
        Cell::Literal(byte) => Some(byte),
        _ => None,
    };
    let literals = images
        .iter()
        .map(|it| it.iter().map(literal).collect())
        .collect();
    let contents = match (
        literals,
        images
            .iter()
            .flatten()
            .copied()
            .fold(Cell::Undefined, Cell::join),
    ) {
        (Some(images), _) => Contents::Literals(images),
        (None, Cell::Copy(object, distance)) => Contents::Copy { object, distance },
        _ => return Err(Hindrance::Written),
    };
    Ok((contents, found))
}

/// The slot just before each read, by a forward data-flow analysis.
fn in_flow_order(
    body: &Body,
    (writes, size): (&[Write], usize),
    reads: &[(InstructionId, Range<usize>)],
) -> Option<Vec<Rc<[Cell]>>> {
    let flow = &body.flow;
    let advance = |mut image: Rc<[Cell]>, instructions: Range<InstructionId>| {
        let first = writes.partition_point(|it| it.at < instructions.start);
        for write in writes[first..]
            .iter()
            .take_while(|it| it.at < instructions.end)
        {
            write.apply(Rc::make_mut(&mut image), write.is_strong);
        }
        image
    };
    let mut on_entry: Vec<Rc<[Cell]>> =
        vec![vec![Cell::Undefined; size].into(); flow.block_count()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for block in 0..flow.block_count() {
            let on_exit = advance(on_entry[block].clone(), flow.instructions(block));
            for &next in flow.successors(block) {
                let joined: Rc<[Cell]> = on_entry[next]
                    .iter()
                    .zip(&*on_exit)
                    .map(|(a, &b)| a.join(b))
                    .collect();
                changed |= next <= block && joined != on_entry[next];
                on_entry[next] = joined;
            }
        }
    }
    let before = |&(at, _): &(InstructionId, _)| {
        let block = flow.block_of(at)?;
        Some(advance(
            on_entry[block].clone(),
            flow.instructions(block).start..at,
        ))
    };
    reads.iter().map(before).collect()
}
