//! Names the symbol or parameter that a place in a bank belongs to.

use cbank_binary::{BANK_BYTES, Kernel, Layout};
use rustc_hash::FxHashMap;

pub(crate) const PARAMETER_BANK: u8 = 0;
pub(crate) const LITERAL_BANK: u8 = 2;
pub(crate) const SYMBOL_BANK: u8 = 3;

/// What a load reads.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Table<'a> {
    /// A `__constant__` symbol, by its mangled name.
    Symbol(&'a str),
    /// The kernel's parameter at this position.
    Parameter(usize),
    /// Some symbol. The address comes from data, or from the function's caller.
    UnknownSymbol,
    /// Some parameter.
    UnknownParameter,
}

/// A table, and where it lies in its bank.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Extent<'a> {
    pub table: Table<'a>,
    pub start: i64,
    pub bytes: u64,
}

impl Extent<'_> {
    pub fn end(&self) -> i64 {
        self.start + self.bytes as i64
    }
}

/// A module's symbols, by offset. One that another object defines gets a bank's worth of room past the end.
pub(crate) struct Symbols<'a> {
    extents: Vec<Extent<'a>>,
    offsets: FxHashMap<&'a str, u32>,
}

impl<'a> Symbols<'a> {
    pub fn of(layout: &'a Layout) -> Self {
        let defined = layout
            .symbols
            .iter()
            .map(|it| (it.name.as_str(), it.offset, it.size));
        let past = layout.used.div_ceil(BANK_BYTES) + 1;
        let declared = (layout.externs.iter().zip(past..))
            .map(|(name, number)| (name.as_str(), number * BANK_BYTES, BANK_BYTES));
        let all = defined.chain(declared);
        Self {
            offsets: all
                .clone()
                .map(|(name, start, _)| (name, start as u32))
                .collect(),
            extents: all
                .map(|(name, start, bytes)| Extent {
                    table: Table::Symbol(name),
                    start: start as i64,
                    bytes,
                })
                .collect(),
        }
    }
}

/// The tables that one function can read.
pub(crate) struct Tables<'a> {
    symbols: &'a Symbols<'a>,
    parameters: Vec<Extent<'a>>,
}

impl<'a> Tables<'a> {
    pub fn new(symbols: &'a Symbols<'a>, kernel: Option<&Kernel>) -> Self {
        let parameters = kernel.into_iter().flat_map(|kernel| {
            kernel
                .params
                .iter()
                .enumerate()
                .map(|(position, it)| Extent {
                    table: Table::Parameter(position),
                    start: (kernel.param_base + it.offset) as i64,
                    bytes: it.size,
                })
        });
        Self {
            symbols,
            parameters: parameters.collect(),
        }
    }

    pub fn offset_of(&self, symbol: &str) -> Option<u32> {
        self.symbols.offsets.get(symbol).copied()
    }

    pub fn in_bank(&self, bank: u8) -> &[Extent<'a>] {
        match bank {
            PARAMETER_BANK => &self.parameters,
            SYMBOL_BANK => &self.symbols.extents,
            _ => &[],
        }
    }

    pub fn containing(&self, bank: u8, offset: i64) -> Option<Extent<'a>> {
        self.ending_from(bank, offset + 1)
            .next()
            .filter(|it| it.start <= offset)
    }

    /// The table that an address of `base` plus a multiple of `step` is most likely in. The compiler
    /// folds the `- 1` of `table[i - 1]` into the base, so a table must have room for a second element.
    pub fn indexed_from(&self, bank: u8, base: i64, step: u32) -> Option<Extent<'a>> {
        let step = i64::from(step);
        let has_room = |it: &Extent| {
            // The last few elements of a long symbol are an unlikely place for an index to start.
            let slack = if bank == SYMBOL_BANK {
                (it.bytes as i64 / 16).clamp(step, 8 * step)
            } else {
                step
            };
            it.bytes as i64 > step && base + slack < it.end()
        };
        let roomy = self.ending_from(bank, base + step + 1).find(has_room);
        roomy.or_else(|| self.containing(bank, base))
    }

    fn ending_from(&self, bank: u8, end: i64) -> impl Iterator<Item = Extent<'a>> {
        let all = self.in_bank(bank);
        all[all.partition_point(|it| it.end() < end)..]
            .iter()
            .copied()
    }
}
