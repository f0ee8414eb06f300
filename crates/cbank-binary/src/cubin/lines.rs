//! Which PTX line each instruction came from, by the DWARF line program of `ptxas -lineinfo`.

use std::ops::Range;

use gimli::{DebugLine, DebugLineOffset, EndianSlice, LittleEndian, RelocateReader};
use rustc_hash::FxHashMap;

use super::elf::{Elf, Relocation};
use crate::Error;

/// A run of code that one PTX line produced.
pub(super) struct Span {
    pub section: usize,
    pub bytes: Range<usize>,
    pub line: u32,
}

pub(super) fn read(elf: &Elf) -> Result<Vec<Span>, Error> {
    let Some(section) = elf.find_section(".nv_debug_line_sass") else {
        return Ok(Vec::new());
    };
    let relocations = (elf.relocations()?.into_iter())
        .filter(|(patched, _)| *patched == section)
        .map(|(_, relocation)| (relocation.offset, relocation));
    let placement = Placement {
        elf,
        relocations: relocations.collect(),
    };
    run_programs(elf.sections[section].data, &placement)
        .map_err(|error| Error::corrupt("line table", error))
}

fn run_programs(data: &[u8], placement: &Placement) -> gimli::Result<Vec<Span>> {
    let reader = RelocateReader::new(EndianSlice::new(data, LittleEndian), placement);
    let table = DebugLine::from(reader);
    let mut spans = Vec::new();
    let mut offset = 0;
    // The linker leaves one program for each object.
    while offset < data.len() {
        let program = table.program(DebugLineOffset(offset), 8, None, None)?;
        let header = program.header();
        offset += usize::from(header.format().initial_length_size()) + header.unit_length();

        let mut rows = program.rows();
        let mut open: Option<(u64, u32)> = None;
        while let Some((_, row)) = rows.next_row()? {
            if let Some((start, line)) = open {
                let first = start as u32 as usize;
                let length = row.address().saturating_sub(start) as u32 as usize;
                let section = (start >> 32) as usize;
                spans.push(Span {
                    section,
                    bytes: first..first + length,
                    line,
                });
            }
            let line = row.line().and_then(|line| line.get().try_into().ok());
            open = line
                .filter(|_| !row.end_sequence())
                .map(|line| (row.address(), line));
        }
    }
    Ok(spans)
}

/// Every function starts at address 0, and only a relocation tells which one a sequence is about.
/// This gives each section its own 4 GB, so that an address's high half is the section's index.
struct Placement<'a> {
    elf: &'a Elf<'a>,
    relocations: FxHashMap<u64, Relocation>,
}

impl std::fmt::Debug for Placement<'_> {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.debug_struct("Placement").finish_non_exhaustive()
    }
}

impl gimli::Relocate for &Placement<'_> {
    fn relocate_address(&self, offset: usize, stored: u64) -> gimli::Result<u64> {
        let placed = self
            .relocations
            .get(&(offset as u64))
            .and_then(|relocation| {
                let symbol = self.elf.symbols.get(relocation.symbol)?;
                let addend = relocation.addend.map_or(stored, |addend| addend as u64);
                Some(
                    (symbol.section as u64) << 32
                        | u64::from(symbol.value.wrapping_add(addend) as u32),
                )
            });
        // Section 0 holds no code, so the rows of a function that the linker dropped match nothing.
        Ok(placed.unwrap_or(0))
    }

    fn relocate_offset(&self, _: usize, stored: usize) -> gimli::Result<usize> {
        Ok(stored)
    }
}
