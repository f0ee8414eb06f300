//! A cubin's ELF tables: sections, symbols and relocations.

use std::borrow::Cow;

use object::LittleEndian as LE;
use object::elf::{self, FileHeader64, SectionHeader64};
use object::read::elf::{FileHeader, SectionHeader, SectionTable, Sym, SymbolTable};

use crate::Error;

pub(super) fn corrupt(cause: impl std::fmt::Display) -> Error {
    Error::corrupt("cubin", cause)
}

pub(super) struct Section<'a> {
    pub name: Cow<'a, str>,
    /// Empty for a section that takes no room in the file.
    pub data: &'a [u8],
    pub size: u64,
    /// The section that this one describes or belongs to, for the kinds that have one.
    pub owner: usize,
    header: &'a SectionHeader64<LE>,
}

pub(super) struct Symbol<'a> {
    pub name: Cow<'a, str>,
    /// Zero for a symbol that another object defines.
    pub section: usize,
    pub value: u64,
    pub size: u64,
    pub kind: u8,
    pub binding: u8,
    /// The `st_other` byte, where CUDA marks kernels and memory spaces.
    pub flags: u8,
}

pub(super) struct Relocation {
    pub offset: u64,
    pub symbol: usize,
    /// Absent when the addend is kept in the relocated field.
    pub addend: Option<i64>,
}

pub(super) struct Elf<'a> {
    bytes: &'a [u8],
    header: &'a FileHeader64<LE>,
    pub sections: Vec<Section<'a>>,
    pub symbols: Vec<Symbol<'a>>,
}

impl<'a> Elf<'a> {
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        if !bytes.starts_with(&elf::ELFMAG) {
            return Err(Error::NotCuda("a cubin is an ELF file, and this is not"));
        }
        let header = FileHeader64::<LE>::parse(bytes).map_err(corrupt)?;
        if header.e_machine(LE) != elf::EM_CUDA {
            return Err(Error::NotCuda("this ELF file is not for a GPU"));
        }
        let sections = header.sections(LE, bytes).map_err(corrupt)?;
        let symbols = sections.symbols(LE, bytes, elf::SHT_SYMTAB);
        let mut budget = Budget(bytes.len() * MOST_REUSE);
        Ok(Self {
            bytes,
            header,
            symbols: read_symbols(&symbols.map_err(corrupt)?, &mut budget)?,
            sections: read_sections(&sections, bytes, &mut budget)?,
        })
    }

    /// ABI 8 moved the fields of `e_flags`, and stopped keeping the CUDA version in `e_version`.
    fn has_old_abi(&self) -> bool {
        self.header.e_ident().abi_version < 8
    }

    pub fn arch(&self) -> u32 {
        let shift = if self.has_old_abi() { 0 } else { 8 };
        (self.header.e_flags(LE) >> shift) & 0xff
    }

    pub fn has_arch_specific_flag(&self) -> bool {
        self.has_old_abi() && self.header.e_flags(LE) & 0x800 != 0
    }

    pub fn is_from_cuda_12_1_or_later(&self) -> bool {
        !self.has_old_abi() || self.header.e_version(LE) >= 121
    }

    pub fn is_relocatable(&self) -> bool {
        self.header.e_type(LE) == elf::ET_REL
    }

    pub fn find_section(&self, name: &str) -> Option<usize> {
        self.sections
            .iter()
            .position(|section| section.name == name)
    }

    /// Every relocation, with the index of the section that it patches.
    pub fn relocations(&self) -> Result<Vec<(usize, Relocation)>, Error> {
        let mut all = Vec::new();
        for section in &self.sections {
            let entry = |offset, symbol: u32, addend| {
                let symbol = symbol as usize;
                let relocation = Relocation {
                    offset,
                    symbol,
                    addend,
                };
                (section.owner, relocation)
            };
            if let Some((entries, _)) = section.header.rel(LE, self.bytes).map_err(corrupt)? {
                let entries = entries.iter();
                all.extend(entries.map(|rel| entry(rel.r_offset.get(LE), rel.r_sym(LE), None)));
            }
            if let Some((entries, _)) = section.header.rela(LE, self.bytes).map_err(corrupt)? {
                all.extend(entries.iter().map(|rela| {
                    let addend = Some(rela.r_addend.get(LE));
                    entry(rela.r_offset.get(LE), rela.r_sym(LE, false), addend)
                }));
            }
        }
        Ok(all)
    }
}

/// The section kinds that stand for `SHT_NOBITS` in a relocatable cubin: global, local, shared
/// and reserved shared memory.
const UNINITIALISED: [u32; 4] = [0x7000_0007, 0x7000_0009, 0x7000_000a, 0x7000_0015];

/// How many times over the tables may refer to the file's bytes. sm_100 and later have two views
/// of some sections, and names share their endings.
const MOST_REUSE: usize = 4;

/// The bytes that tables may still refer to. Without it, thousands of entries that all point at one
/// large range would make a small file take any amount of time and memory.
struct Budget(usize);

impl Budget {
    fn spend<'a>(&mut self, bytes: object::Result<&'a [u8]>) -> Result<&'a [u8], Error> {
        let bytes = bytes.map_err(corrupt)?;
        let left = self.0.checked_sub(bytes.len());
        self.0 = left.ok_or_else(|| corrupt("its sections or names overlap"))?;
        Ok(bytes)
    }
}

fn read_sections<'a>(
    table: &SectionTable<'a, FileHeader64<LE>>,
    bytes: &'a [u8],
    budget: &mut Budget,
) -> Result<Vec<Section<'a>>, Error> {
    let read = |header: &'a SectionHeader64<LE>| {
        let is_stored = !UNINITIALISED.contains(&header.sh_type(LE));
        Ok(Section {
            name: text(budget.spend(table.section_name(LE, header))?),
            data: if is_stored {
                budget.spend(header.data(LE, bytes))?
            } else {
                &[]
            },
            size: header.sh_size(LE),
            owner: header.sh_info(LE) as usize,
            header,
        })
    };
    table.iter().map(read).collect()
}

fn read_symbols<'a>(
    table: &SymbolTable<'a, FileHeader64<LE>>,
    budget: &mut Budget,
) -> Result<Vec<Symbol<'a>>, Error> {
    let symbols = table.enumerate().map(|(index, symbol)| {
        let section = table.symbol_section(LE, symbol, index).map_err(corrupt)?;
        Ok(Symbol {
            name: text(budget.spend(table.symbol_name(LE, symbol))?),
            section: section.map_or(0, |section| section.0),
            value: symbol.st_value(LE),
            size: symbol.st_size(LE),
            kind: symbol.st_type(),
            binding: symbol.st_bind(),
            flags: symbol.st_other(),
        })
    });
    symbols.collect()
}

/// A lossy conversion is several times slower than a strict one, and a library has megabytes of names.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| String::from_utf8_lossy(bytes), Cow::Borrowed)
}
