//! What a cubin says of the tools that made it, and whether two cubins are the same code.

use super::Cubin;
use super::elf::Section;
use crate::bytes::u32_at;

const TOOLS: &str = ".note.nv.tkinfo";

/// How a cubin was made. Before CUDA 13, most cubins record only the release.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Production {
    /// That of ptxas, such as `13.0.88` or `12.4`.
    pub version: Option<String>,
    /// The flags of ptxas.
    pub flags: Option<String>,
    /// Whether a linker made it of relocatable code.
    pub is_linked: bool,
}

impl Cubin<'_> {
    /// How it was made, as far as it says.
    pub fn production(&self) -> Production {
        let release = self.elf.cuda_release();
        let mut production = Production {
            version: release.map(|it| format!("{}.{}", it / 10, it % 10)),
            flags: None,
            is_linked: false,
        };
        let notes = self.elf.find_section(TOOLS);
        let mut notes = notes.map_or(&[][..], |it| self.elf.sections[it].data);
        while let Some(([tool, version, flags], rest)) = read_note(notes) {
            notes = rest;
            production.is_linked |= tool != "ptxas";
            if tool == "ptxas" {
                production.version = version.rsplit_once(", V").map(|it| it.1.to_owned());
                production.flags = Some(flags.to_owned());
            }
        }
        production
    }

    /// Whether all but the debug information and the record of the tools is equal, byte for byte.
    pub fn is_same_code(&self, other: &Cubin) -> bool {
        let (own, others) = (&self.elf.sections, &other.elf.sections);
        // A linker leaves the names of what it dropped in the tables of strings, which moves the other names.
        let (symbols, other_symbols) = (&self.elf.symbols, &other.elf.symbols);
        let has_same_symbols = (self.production().is_linked || self.is_relocatable())
            && symbols.len() == other_symbols.len()
            && (symbols.iter().zip(other_symbols))
                .all(|(a, b)| a == b || both_name_ptx(&a.name, &b.name));
        let is_same = |(own, other): (&Section, &Section)| {
            let is_naming =
                [".shstrtab", ".strtab", ".symtab", ".nv.merc.symtab"].contains(&&*own.name);
            (own.name == other.name || both_name_ptx(&own.name, &other.name))
                && (is_description(&own.name)
                    || is_naming && has_same_symbols
                    || own.is_same(other))
        };
        (self.arch(), self.is_relocatable()) == (other.arch(), other.is_relocatable())
            && own.len() == others.len()
            && own.iter().zip(others).all(is_same)
    }
}

/// A tool's name, version and flags, and the notes that follow.
fn read_note(notes: &[u8]) -> Option<([&str; 3], &[u8])> {
    const STRINGS: usize = 24;
    let padded = |at| Some((u32_at(notes, at)? as usize).next_multiple_of(4));
    let (record, rest) = notes.get(12 + padded(0)?..)?.split_at_checked(padded(4)?)?;
    let text = |at| {
        let bytes = record.get(STRINGS + u32_at(record, at)? as usize..)?;
        std::ffi::CStr::from_bytes_until_nul(bytes)
            .ok()?
            .to_str()
            .ok()
    };
    Some(([text(8)?, text(12)?, text(20)?], rest))
}

/// With line information, a relocatable unit has a section of its PTX, whose name ends in a hash of the text.
fn both_name_ptx(name: &str, other: &str) -> bool {
    [name, other]
        .iter()
        .all(|it| it.starts_with(".nv_debug_ptx_txt."))
}

/// A fatbin's PTX has lost its comments, so the line tables of a cubin made from it differ.
fn is_description(section: &str) -> bool {
    let prefixes = [".nv.merc", ".rela", ".rel"].into_iter();
    let name = prefixes.fold(section, |it, prefix| it.strip_prefix(prefix).unwrap_or(it));
    section == TOOLS || name.starts_with(".debug_") || name.starts_with(".nv_debug_")
}
