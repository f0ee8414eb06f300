//! Where ptxas puts a PTX module's `.const` variables in bank 3.
//!
//! NVIDIA does not document this. The rules were found by experiment, and the tests compare them
//! with the real ptxas. They are the same for every architecture:
//!
//! - Every variable takes room, whether or not it is initialised or used.
//! - In a whole program, variables with linkage (`.visible`, `.weak`, `.extern`) come first, in the
//!   order of their first declarations. The rest follow in the order of the text, including those
//!   that are declared inside functions.
//! - In a relocatable module, `.extern` variables take no room. The others are sorted by falling
//!   alignment, and then by rising size.

use std::cmp::Reverse;

use cbank_ptx::{Linkage, Module, Space, Symbol, Variable};

use crate::names::STATIC_PREFIX;

/// The offsets that ptxas gives a module's constants. It also works for a bank that overflows.
#[derive(Debug, Clone)]
pub struct BankLayout {
    /// Indexed as `Module::variables` is.
    offsets: Vec<Option<u64>>,
    bytes: u64,
}

impl BankLayout {
    /// The bank that is left when only the variables for which `stays` is true remain in it.
    ///
    /// `stays` gets the index in `module.variables` of each defining declaration. Constants that
    /// are declared inside functions always stay. The module counts as a whole program, unless it
    /// has an undefined `.extern` constant or one that `nvcc -rdc` named.
    pub fn of(module: &Module, stays: impl Fn(u32) -> bool) -> Self {
        Self::of_build(module, must_be_linked(module), stays)
    }

    /// The same as [`of`](Self::of), for a caller that knows whether ptxas will get `-c`.
    /// The linker can move the variables of a relocatable module again.
    pub fn of_build(module: &Module, relocatable: bool, stays: impl Fn(u32) -> bool) -> Self {
        let mut offsets = vec![None; module.variables.len()];
        let mut bytes = 0;
        for slot in slots(module, relocatable, stays) {
            bytes = slot.end();
            if let Some(index) = slot.index {
                offsets[index as usize] = Some(slot.offset);
            }
        }
        for (index, variable) in module.variables.iter().enumerate() {
            if let Some(Symbol::Variable(defining)) = module.lookup(variable.name) {
                offsets[index] = offsets[defining as usize];
            }
        }
        Self { offsets, bytes }
    }

    /// Where a variable starts, if it is in the bank. Every declaration of a name gives the same.
    pub fn offset(&self, variable: u32) -> Option<u64> {
        *self.offsets.get(variable as usize)?
    }

    /// Where the last variable ends. It saturates, and can exceed [`BANK_BYTES`](crate::BANK_BYTES).
    pub fn bytes(&self) -> u64 {
        self.bytes
    }
}

/// One variable's place in the bank.
#[derive(Clone, Copy)]
pub(crate) struct Slot<'m, 'a> {
    pub variable: &'m Variable<'a>,
    /// Its index in `Module::variables`, unless a function declares it.
    pub index: Option<u32>,
    pub offset: u64,
}

impl Slot<'_, '_> {
    pub fn end(&self) -> u64 {
        self.offset.saturating_add(self.variable.size.unwrap_or(0))
    }
}

pub(crate) fn must_be_linked(module: &Module) -> bool {
    constants(module)
        .any(|(_, it)| it.linkage == Linkage::Extern || it.name.starts_with(STATIC_PREFIX))
}

/// The variables in the bank, by rising offset.
pub(crate) fn slots<'m, 'a>(
    module: &'m Module<'a>,
    relocatable: bool,
    stays: impl Fn(u32) -> bool,
) -> Vec<Slot<'m, 'a>> {
    let mut seen = vec![false; module.variables.len()];
    let at_module_scope = constants(module)
        .filter(|&(index, _)| !std::mem::replace(&mut seen[index as usize], true) && stays(index))
        .map(|(index, variable)| (Some(index), variable));
    let in_functions = (module.functions.iter()).flat_map(|function| &function.constants);
    let mut slots: Vec<_> = (at_module_scope.chain(in_functions.map(|it| (None, it))))
        .filter(|(_, variable)| !relocatable || variable.linkage != Linkage::Extern)
        .map(|(index, variable)| Slot {
            variable,
            index,
            offset: 0,
        })
        .collect();
    slots.sort_by_key(|slot| {
        (slot.variable.linkage == Linkage::Internal).then_some(slot.variable.space_span.start)
    });
    if relocatable {
        slots = in_order_of_ties(slots);
        slots.sort_by_key(|slot| (Reverse(slot.variable.align), slot.variable.size));
    }
    let mut end = 0u64;
    for slot in &mut slots {
        slot.offset = (end.checked_next_multiple_of(slot.variable.align)).unwrap_or(u64::MAX);
        end = slot.end();
    }
    slots
}

/// For each declaration of a constant at module scope, the declaration that defines its name.
fn constants<'m, 'a>(module: &'m Module<'a>) -> impl Iterator<Item = (u32, &'m Variable<'a>)> {
    let declared = (module.variables.iter()).filter(|it| it.space == Space::Const);
    declared.filter_map(|it| match module.lookup(it.name)? {
        Symbol::Variable(index) => Some((index, &module.variables[index as usize])),
        _ => None,
    })
}

/// The order that a relocatable module gives variables of one size and alignment: they are dealt
/// alternately onto two stacks, and each stack is then dealt in the same way.
fn in_order_of_ties<T: Copy>(items: Vec<T>) -> Vec<T> {
    if items.len() < 2 {
        return items;
    }
    let stack = |first: usize| items[first..].iter().step_by(2).rev().copied().collect();
    [in_order_of_ties(stack(0)), in_order_of_ties(stack(1))].concat()
}
