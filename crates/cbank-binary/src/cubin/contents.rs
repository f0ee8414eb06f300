//! Looks up what a cubin's constant banks hold, by place and by name.

use rustc_hash::FxHashMap;

use super::banks::bank_of;
use super::{Cubin, functions};
use crate::Error;

pub(crate) struct Contents<'a> {
    cubin: &'a Cubin<'a>,
    /// By bank, and by function for a bank that is not the whole module's.
    sections: FxHashMap<(u8, Option<usize>), usize>,
    /// The bank and offset of each symbol, including the compiler's own.
    places: FxHashMap<&'a str, (u8, u64)>,
    /// The symbol whose address the loader writes, by section and offset.
    addresses: FxHashMap<(usize, u64), &'a str>,
}

impl<'a> Contents<'a> {
    pub fn of(cubin: &'a Cubin<'a>) -> Result<Self, Error> {
        let elf = &cubin.elf;
        let sections = elf
            .sections
            .iter()
            .enumerate()
            .filter_map(|(index, section)| {
                let (bank, _) = bank_of(section)?;
                Some((
                    (bank, functions::in_section(&cubin.functions, section.owner)),
                    index,
                ))
            });
        let places = elf.symbols.iter().filter_map(|symbol| {
            let (bank, _) = bank_of(elf.sections.get(symbol.section)?)?;
            Some((&*symbol.name, (bank, symbol.value)))
        });
        let addresses = elf
            .relocations()?
            .into_iter()
            .filter_map(|(patched, relocation)| {
                Some((
                    (patched, relocation.offset),
                    &*elf.symbols.get(relocation.symbol)?.name,
                ))
            });
        Ok(Self {
            cubin,
            sections: sections.collect(),
            places: places.collect(),
            addresses: addresses.collect(),
        })
    }

    pub fn locate(&self, symbol: &str) -> Option<(u8, u64)> {
        self.places.get(symbol).copied()
    }

    /// The section that a function sees in a bank.
    pub fn section(&self, bank: u8, function: usize) -> Option<usize> {
        let own = self.sections.get(&(bank, Some(function)));
        own.or_else(|| self.sections.get(&(bank, None))).copied()
    }

    pub fn data(&self, section: usize) -> &[u8] {
        self.cubin.elf.sections[section].data
    }

    pub fn address_at(&self, section: usize, offset: u64) -> Option<&str> {
        self.addresses.get(&(section, offset)).copied()
    }
}
