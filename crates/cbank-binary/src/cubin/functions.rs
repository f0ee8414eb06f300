//! A cubin's functions, and the resources that each one uses.

use object::elf::STT_FUNC;

use super::elf::Elf;
use super::info;
use crate::Error;

/// The bit of a symbol's flags that marks a kernel.
const ENTRY: u8 = 0x10;
/// What sm_90 and later keep for the system at the start of a block's shared memory.
const RESERVED_SHARED_BYTES: u64 = 1024;

/// The code of one `.text.<name>` section.
///
/// In a whole-program cubin, ptxas appends a copy of each callee to its kernel, so only kernels
/// appear. Device functions have their own entry in relocatable, linked and `-G` cubins.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Function {
    /// The mangled name, as in the PTX.
    pub name: String,
    /// Whether it is a `__global__` function.
    pub is_kernel: bool,
    /// Registers for each thread. Before linking, callees are not counted.
    pub registers: u32,
    /// Static shared memory as `ptxas -v` counts it, without the 1 KB that sm_90 and later reserve.
    ///
    /// Before linking, variables that a device function uses belong to no function yet.
    pub shared_bytes: u32,
    /// The size of its own stack frame.
    pub stack_bytes: u32,
    pub(super) section: usize,
}

/// The functions in the order of their sections.
pub(super) fn read(elf: &Elf) -> Result<Vec<Function>, Error> {
    let mut functions: Vec<_> = (elf.sections.iter().enumerate())
        .filter_map(|(index, section)| {
            Some(Function {
                name: section.name.strip_prefix(".text.")?.to_owned(),
                is_kernel: false,
                registers: 0,
                shared_bytes: 0,
                stack_bytes: 0,
                section: index,
            })
        })
        .collect();

    for symbol in &elf.symbols {
        if symbol.kind == STT_FUNC
            && symbol.flags & ENTRY != 0
            && let Some(index) = in_section(&functions, symbol.section)
        {
            functions[index].is_kernel = true;
        }
    }
    add_shared_memory(elf, &mut functions);
    add_registers_and_stack(elf, &mut functions)?;
    Ok(functions)
}

/// The index of the function whose code is in the given section.
pub(super) fn in_section(functions: &[Function], section: usize) -> Option<usize> {
    let found = functions.binary_search_by_key(&section, |function| function.section);
    found.ok()
}

fn add_shared_memory(elf: &Elf, functions: &mut [Function]) {
    // The reserved bytes enter the section at link time.
    let counts_reserved = !elf.is_relocatable() && elf.arch() >= 90;
    let reserved = if counts_reserved {
        RESERVED_SHARED_BYTES
    } else {
        0
    };
    for section in &elf.sections {
        if section.name.starts_with(".nv.shared.")
            && let Some(index) = in_section(functions, section.owner)
        {
            let bytes = section.size.saturating_sub(reserved);
            functions[index].shared_bytes = u32::try_from(bytes).unwrap_or(u32::MAX);
        }
    }
}

fn add_registers_and_stack(elf: &Elf, functions: &mut [Function]) -> Result<(), Error> {
    let Some(section) = elf.find_section(".nv.info") else {
        return Ok(());
    };
    for record in info::records(elf.sections[section].data)? {
        let field: fn(&mut Function) -> &mut u32 = match record.attribute {
            info::REGISTER_COUNT => |function| &mut function.registers,
            info::FRAME_SIZE => |function| &mut function.stack_bytes,
            _ => continue,
        };
        // A callee that was appended to a kernel's section has records too, at a later address.
        if let Some(symbol) = elf.symbols.get(record.u32_at(0)? as usize)
            && symbol.value == 0
            && let Some(index) = in_section(functions, symbol.section)
        {
            *field(&mut functions[index]) = record.u32_at(4)?;
        }
    }
    Ok(())
}
