//! The `__device__` variables that a cubin defines.

use object::elf::STT_SECTION;
use rustc_hash::FxHashMap;

use super::Cubin;
use crate::Error;

const MANAGED: u8 = 0x04;

/// One variable in global memory. Managed ones are left out.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Global<'a> {
    /// The mangled name.
    pub name: &'a str,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it starts as zeros.
    pub all_zero: bool,
    /// The offsets in bank 4 at which the loader puts its address.
    pub slots: Vec<u64>,
    /// Whether the loader also puts that in an instruction or in another variable.
    pub is_named_elsewhere: bool,
}

impl Cubin<'_> {
    /// Its `__device__` variables, with the compiler's own.
    pub fn globals(&self) -> Result<Vec<Global<'_>>, Error> {
        let elf = &self.elf;
        let [zeroed, initialised, bank] =
            [".nv.global", ".nv.global.init", ".nv.constant4"].map(|it| elf.find_section(it));
        let (mut mentions, mut addresses) = (FxHashMap::<usize, Vec<_>>::default(), Vec::new());
        for (patched, relocation) in elf.relocations()? {
            let name = elf.sections.get(patched).map_or("", |it| &it.name);
            if !name.contains("debug") {
                let slot = (Some(patched) == bank).then_some(relocation.offset);
                mentions.entry(relocation.symbol).or_default().push(slot);
            }
            addresses.extend((Some(patched) == initialised).then_some(relocation.offset));
        }
        addresses.sort_unstable();
        let globals = elf.symbols.iter().enumerate().filter(|(_, it)| {
            [zeroed, initialised].contains(&Some(it.section))
                && (it.kind != STT_SECTION && it.size > 0 && it.flags & MANAGED == 0)
        });
        let globals = globals.map(|(index, symbol)| {
            let (start, size) = (symbol.value, symbol.size);
            let starts_as_zeros = || {
                let bytes = crate::bytes::slice_at(elf.sections[symbol.section].data, start, size);
                let next_address = addresses.get(addresses.partition_point(|&at| at < start));
                bytes.is_some_and(|it| it.iter().all(|&byte| byte == 0))
                    && next_address.is_none_or(|&at| at - start >= size)
            };
            let mentions = mentions.remove(&index).unwrap_or_default();
            Global {
                name: &symbol.name,
                size,
                all_zero: Some(symbol.section) == zeroed || starts_as_zeros(),
                is_named_elsewhere: mentions.contains(&None),
                slots: mentions.into_iter().flatten().collect(),
            }
        });
        Ok(globals.collect())
    }
}
