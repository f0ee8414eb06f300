//! One architecture's machine code: an ELF file with CUDA's own sections.

mod banks;
mod code;
mod contents;
mod elf;
mod functions;
mod globals;
mod info;
mod layout;
mod lines;
mod production;
mod reads;

use crate::{Arch, Error};
pub use banks::BankSymbol;
pub(crate) use banks::{LITERAL_BANK, PARAM_BANK, USER_BANK};
pub use code::{Code, Patch};
pub(crate) use contents::Contents;
use elf::Elf;
pub use functions::Function;
pub use globals::Global;
pub use lines::SourceLines;
pub use production::Production;

/// The first architecture whose instructions take 16 bytes. Earlier ones are not decoded.
const FIRST_WIDE_ARCH: u32 = 70;
const INSTRUCTION_BYTES: usize = 16;

/// A parsed cubin. It borrows the file's bytes.
pub struct Cubin<'a> {
    elf: Elf<'a>,
    functions: Vec<Function>,
}

/// One SASS instruction of sm_70 or later.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// An index into [`Cubin::functions`].
    pub function: usize,
    /// The low 12 bits of the encoding: the operation, and the form of its operands.
    pub opcode: u16,
    /// The whole encoding.
    pub word: u128,
    /// The line of the PTX file that it came from, counted from 1. It needs `ptxas -lineinfo`.
    ///
    /// `.loc` has no effect on it, but a `#line` directive renumbers the lines after it. When
    /// ptxas merges several PTX instructions into one, as it does with a load that becomes an
    /// operand, only one of their lines is kept.
    pub ptx_line: Option<u32>,
}

impl<'a> Cubin<'a> {
    /// Reads the section, symbol and function tables. The code is decoded only on request.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, Error> {
        let elf = Elf::parse(bytes)?;
        let functions = functions::read(&elf)?;
        Ok(Self { elf, functions })
    }

    /// The architecture's number: 90 for sm_90 and for sm_90a.
    pub fn arch(&self) -> u32 {
        self.elf.arch()
    }

    pub(crate) fn target(&self) -> Result<Arch, Error> {
        let mut is_specific = self.elf.has_arch_specific_flag();
        if let Some(section) = self.elf.find_section(".nv.compat") {
            for record in info::records(self.elf.sections[section].data)? {
                is_specific |= record.attribute == info::ARCH_SPECIFIC && record.u16_at(0)? != 0;
            }
        }
        Ok(Arch {
            number: self.arch(),
            suffix: is_specific.then_some('a'),
        })
    }

    /// Whether it still has to be linked, as the output of `ptxas -c` and `nvcc -rdc` does.
    pub fn is_relocatable(&self) -> bool {
        self.elf.is_relocatable()
    }

    /// The kernels and device functions, one for each `.text.<name>` section.
    pub fn functions(&self) -> &[Function] {
        &self.functions
    }

    /// The variables in bank 3, by offset. Unlike [`layout`](Self::layout), it decodes no code.
    pub fn bank_symbols(&self) -> Vec<BankSymbol<'_>> {
        let symbols = banks::defined_symbols(&self.elf).into_iter();
        let symbols = symbols.map(|index| &self.elf.symbols[index]);
        (symbols.map(|symbol| BankSymbol {
            name: &symbol.name,
            offset: symbol.value,
            size: symbol.size,
        }))
        .collect()
    }

    /// Every instruction, function by function in address order. Empty before sm_70.
    pub fn instructions(&self) -> Result<Vec<Instruction>, Error> {
        if self.arch() < FIRST_WIDE_ARCH {
            return Ok(Vec::new());
        }
        let mut instructions = Vec::new();
        let mut ranges = Vec::new();
        for (index, function) in self.functions.iter().enumerate() {
            let start = instructions.len();
            instructions.extend(self.words(function).map(|word| Instruction {
                function: index,
                opcode: word as u16 & 0xfff,
                word,
                ptx_line: None,
            }));
            ranges.push(start..instructions.len());
        }
        for span in lines::in_ptx(&self.elf)? {
            if let Some(index) = functions::in_section(&self.functions, span.section) {
                let code = instructions[ranges[index].clone()].iter_mut();
                code.take(span.bytes.end / INSTRUCTION_BYTES)
                    .skip(span.bytes.start / INSTRUCTION_BYTES)
                    .for_each(|instruction| instruction.ptx_line = Some(span.line));
            }
        }
        Ok(instructions)
    }

    /// The CUDA source lines of its instructions. There are none without `-lineinfo`.
    pub fn source_lines(&self) -> Result<SourceLines, Error> {
        lines::in_source(&self.elf)
    }

    fn words(&self, function: &Function) -> impl Iterator<Item = u128> + use<'a> {
        let (words, _) = self.elf.sections[function.section].data.as_chunks();
        words.iter().copied().map(u128::from_le_bytes)
    }
}
