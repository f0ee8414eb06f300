//! The part of a bank that a guarded load may read through another path.

use cbank_analysis::proof::{Origin, Root};
use cbank_analysis::{Object, Program};
use cbank_binary::BankLayout;
use cbank_ptx::{Space, Symbol};

use crate::access::kernel::Access;

/// The bytes from the start of one table to the end of another, which may be the same.
///
/// Everything between two tables of a bank exists, so any choice is safe. A poor one only sends
/// more reads back to the bank.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Window {
    pub first: Object,
    pub last: Object,
}

pub(crate) struct Windows<'p, 'a> {
    program: &'p Program<'p, 'a>,
    layout: BankLayout,
    /// All of the bank, unless a linker decides what is in it.
    whole_bank: Option<Window>,
}

impl<'p, 'a> Windows<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, is_relocatable: bool) -> Self {
        let module = program.module;
        let mut windows = Self {
            program,
            layout: BankLayout::of_build(module, is_relocatable, |_| true),
            whole_bank: None,
        };
        if !is_relocatable {
            let defined = module
                .variables
                .iter()
                .filter_map(|it| module.lookup(it.name));
            let variables = defined.filter(|it| matches!(it, Symbol::Variable(_)));
            let tables = variables.filter_map(|it| program.table(0, it));
            windows.whole_bank = windows.around(tables.filter(|&it| !program.is_device_table(it)));
        }
        windows
    }

    /// Where a table starts in this module's bank.
    pub fn offset(&self, table: Object) -> Option<u64> {
        match table {
            Object::Variable(index) => self.layout.offset(index),
            _ => None,
        }
    }

    pub fn of(&self, read: &Access) -> Option<Window> {
        let space = read.load.space;
        let in_space = |table: &Object| self.program.declaration(*table).space == space;
        let own = || self.around(read.tables.iter().copied().filter(in_space));
        match &read.origin {
            // What lies between two device tables is not known.
            origin if space == Space::Global => (origin.sole_object()).map(|it| Window {
                first: it,
                last: it,
            }),
            Origin::Pointer(roots) if !roots.contains(&Root::Converted) => own(),
            _ if space == Space::Const => self.whole_bank.or_else(own),
            _ => None,
        }
    }

    /// A table that a body declares may be out of scope where the window is worked out.
    fn around(&self, tables: impl Iterator<Item = Object>) -> Option<Window> {
        let has_size =
            |table: &Object| matches!(self.program.declaration(*table).size, Some(1..=0x10000));
        let tables = tables.filter(|it| !matches!(it, Object::Local(..)) && has_size(it));
        let tables: Vec<_> = tables.map(|table| (self.offset(table), table)).collect();
        let (first, last) = (tables.iter().min()?.1, tables.iter().max()?.1);
        Some(Window { first, last })
    }
}
