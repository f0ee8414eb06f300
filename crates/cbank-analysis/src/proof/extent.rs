//! What is proved of the bytes that one load reads.
//!
//! The bank serves reads that C++ calls undefined: an address wraps at 32 bits, a read past a table
//! gives its neighbour or zero, and a vector needs less alignment than its size. Other memory does
//! none of that, so a load that is not proved to be inside its table and aligned needs a guard.

use std::ops::Range;

use cbank_ptx::{Operand, Space};

use super::interval::{IntegerType, Interval};
use super::origin::Origin;
use super::range::{Iterations, Ranges};
use super::view::View;
use crate::load::Load;

#[derive(Debug, Clone)]
pub struct Extent {
    /// The bytes of its table that it can read, if it has one table.
    pub bytes: Range<u64>,
    /// Whether it reads nothing else.
    pub is_inside: bool,
    /// The bytes of each load that serves it outside the bank. That is less than its width for a
    /// vector that its table is not aligned for.
    pub piece: u32,
    /// Whether each piece is aligned to its size.
    pub is_aligned: bool,
    /// The offsets at which it can start, if its loops are certain to take it outside the table.
    pub overrun: Option<Interval>,
}

impl Extent {
    pub fn of(load: &Load, origin: &Origin, ranges: &mut Ranges) -> Self {
        let View {
            program, function, ..
        } = ranges.view;
        let mut extent = Self {
            bytes: 0..0,
            is_inside: false,
            piece: load.width,
            is_aligned: load.width == 1,
            overrun: None,
        };
        let table = origin.sole_object().map(|it| program.declaration(it));
        let Some(table) = table.filter(|it| it.space == load.space) else {
            return extent;
        };
        let instruction = program.instruction((function, load.instruction));
        let element = match instruction.operands[0] {
            Operand::List(_) => instruction.opcode.types().next().map(|it| it.1),
            _ => None,
        };
        let mut position = |piece: u32| ranges.inductions.low_bits.position(load, piece.into());
        let is_off =
            table.align < load.width.into() || position(load.width).is_some_and(|it| it > 0);
        let smallest = element.filter(|_| is_off).unwrap_or(load.width);
        let halves = std::iter::successors(Some(load.width), |it| Some(it / 2));
        let mut pieces = halves.take_while(|&it| it >= smallest);
        let aligned = pieces.find(|&it| table.align >= it.into() && position(it) == Some(0));
        (extent.piece, extent.is_aligned) = (aligned.unwrap_or(smallest), aligned.is_some());

        let Some(size) = table.size else {
            return extent;
        };
        let address = &instruction.operands[1];
        let valid = Interval::up_to(i128::from(size) - i128::from(load.width));
        let offsets = ranges.offsets(load.instruction, address, Iterations::All);
        extent.is_inside = offsets.intersection(valid) == Some(offsets);
        let in_bank = |offsets: Interval| offsets.read_as(IntegerType::signed(32));
        extent.bytes = match in_bank(offsets).intersection(valid) {
            Some(it) => it.low as u64..it.high as u64 + u64::from(load.width),
            None => 0..size,
        };
        let mut misses = |iterations| {
            let offsets = in_bank(ranges.offsets(load.instruction, address, iterations));
            offsets.intersection(valid).is_none()
        };
        // Only a bank wraps an address around.
        let is_in_bank = load.space != Space::Global;
        if is_in_bank
            && !extent.is_inside
            && (misses(Iterations::Last) || misses(Iterations::First))
        {
            extent.overrun = Some(in_bank(offsets));
        }
        extent
    }

    pub fn needs_guard(&self) -> bool {
        !self.is_inside || !self.is_aligned
    }
}
