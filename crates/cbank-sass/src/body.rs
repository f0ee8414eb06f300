//! One function's instructions, and the banks that they can read.

use std::ops::Range;

use cbank_binary::{Code, block_extent_at};

use crate::decode::{Instruction, Operand};
use crate::tables::{LITERAL_BANK, PARAMETER_BANK, SYMBOL_BANK, Tables};

pub(crate) struct Body<'a> {
    pub code: &'a Code<'a>,
    pub tables: &'a Tables<'a>,
    words: &'a [[u8; 16]],
    arch: u32,
}

impl<'a> Body<'a> {
    pub fn new(code: &'a Code<'a>, arch: u32, tables: &'a Tables<'a>) -> Self {
        Self {
            code,
            tables,
            words: code.bytes.as_chunks().0,
            arch,
        }
    }

    pub fn len(&self) -> usize {
        self.words.len()
    }

    #[inline]
    pub fn at(&self, at: usize) -> Instruction {
        Instruction::new(self.words[at], self.arch)
    }

    pub fn subroutines(&self) -> &[usize] {
        &self.code.subroutines
    }

    /// Whether the function or a subroutine starts here.
    pub fn is_entry(&self, at: usize) -> bool {
        at == 0 || self.subroutines().binary_search(&at).is_ok()
    }

    /// The function or subroutine that holds an instruction.
    pub fn routine_around(&self, at: usize) -> Range<usize> {
        let (before, after) = self
            .subroutines()
            .split_at(self.subroutines().partition_point(|&it| it <= at));
        before.last().copied().unwrap_or(0)
            ..after.first().map_or(self.len(), |&it| it.min(self.len()))
    }

    pub fn is_patched(&self, at: usize) -> bool {
        self.code
            .patches
            .binary_search_by_key(&at, |it| it.instruction)
            .is_ok()
    }

    /// The place in bank 3 that the linker will write into an instruction.
    fn patched_offset(&self, at: usize) -> Option<u32> {
        let patches = &self.code.patches;
        let patch = &patches[patches
            .binary_search_by_key(&at, |it| it.instruction)
            .ok()?];
        Some(
            self.tables
                .offset_of(patch.symbol)?
                .wrapping_add(patch.addend as u32),
        )
    }

    /// An instruction's operands as they will be once it is linked.
    pub fn sources(&self, at: usize) -> [Operand; 3] {
        let mut sources = self.at(at).sources();
        if let Some(offset) = self.patched_offset(at) {
            match self.at(at).field(9, 3) {
                2 => sources[2] = Operand::Immediate(offset),
                3 => {
                    sources[2] = Operand::Bank {
                        bank: SYMBOL_BANK,
                        offset,
                    }
                }
                4 => sources[1] = Operand::Immediate(offset),
                5 if self.at(at).bank_address().is_none() => {
                    sources[1] = Operand::Bank {
                        bank: SYMBOL_BANK,
                        offset,
                    }
                }
                _ => {}
            }
        }
        sources
    }

    /// The same for the bank and the fixed part of a load's address.
    pub fn bank_address(&self, at: usize) -> Option<(u8, i32)> {
        let encoded = self.at(at).bank_address()?;
        Some(match self.patched_offset(at) {
            Some(offset) => (SYMBOL_BANK, offset as i32),
            // Before linking, a jump table has no bank yet.
            None if self.is_patched(at) && encoded.0 == PARAMETER_BANK => (LITERAL_BANK, 0),
            None => encoded,
        })
    }

    /// The value of a word of a bank, if it is one of the compiler's literals. A table's offset can be.
    pub fn literal_at(&self, bank: u8, offset: u32) -> Option<u32> {
        let bytes = self
            .code
            .literals
            .get(offset as usize..)
            .filter(|_| bank == LITERAL_BANK)?;
        bytes.first_chunk().copied().map(u32::from_le_bytes)
    }

    /// The axis of `blockDim` that a word of a bank holds, if any.
    pub fn block_extent_at(&self, bank: u8, offset: u32) -> Option<usize> {
        block_extent_at(self.arch, offset.into()).filter(|_| bank == PARAMETER_BANK)
    }
}
