//! The sections and symbols of a cubin's constant banks.

use object::elf::STT_SECTION;

use super::elf::{Elf, Section};

pub(crate) const PARAM_BANK: u8 = 0;
pub(crate) const LITERAL_BANK: u8 = 2;
pub(crate) const USER_BANK: u8 = 3;

/// Where a cubin keeps one `__constant__` variable.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct BankSymbol<'a> {
    /// The mangled name.
    pub name: &'a str,
    /// Where it starts in bank 3.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// The indices of the symbols in bank 3, by offset.
pub(super) fn defined_symbols(elf: &Elf) -> Vec<usize> {
    let bank = elf.find_section(".nv.constant3");
    let mut defined: Vec<_> = (elf.symbols.iter().enumerate())
        .filter(|(_, it)| Some(it.section) == bank && it.kind != STT_SECTION && it.size > 0)
        .map(|(index, _)| index)
        .collect();
    defined.sort_by_key(|&index| elf.symbols[index].value);
    defined
}

/// The bank that a section fills, and whether it does so for one function only.
pub(super) fn bank_of(section: &Section) -> Option<(u8, bool)> {
    let suffix = section.name.strip_prefix(".nv.constant")?;
    let number = suffix.split('.').next()?;
    Some((number.parse().ok()?, number.len() < suffix.len()))
}
