//! What a module keeps in each constant bank.

mod from_ptx;
mod literals;
mod program;
mod read;
pub(crate) mod uses;

use rustc_hash::FxHashMap;

use crate::{Arch, EntryKind};
pub use literals::{LiteralTotal, literal_totals};
pub use program::{Copies, LinkTotal, SymbolId, copies, link_totals};

/// The size of a constant bank.
pub const BANK_BYTES: u64 = 65_536;

/// The global variable that cbank adds to a module that it rewrote.
pub const REWRITE_MARKER: &str = "__cbank_rewritten";

/// One module's constant banks.
///
/// For PTX, offsets are those of [`BankLayout::of`](crate::BankLayout::of).
/// In a relocatable module, the linker will move the symbols.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Layout {
    /// The architecture that it was compiled for.
    pub arch: Arch,
    /// What it was read from.
    pub kind: EntryKind,
    /// Whether it will share its bank with other modules, once they are linked.
    pub is_relocatable: bool,
    /// Whether cbank rewrote it.
    pub is_rewritten: bool,
    /// The bytes of bank 3 that its symbols take, with padding. It can exceed [`BANK_BYTES`].
    pub used: u64,
    /// The `__constant__` variables that it defines, by offset.
    pub symbols: Vec<Symbol>,
    /// The mangled names of those that it only declares.
    pub externs: Vec<String>,
    /// The sizes of the banks that the compiler fills for the whole module, by bank number.
    pub compiler_banks: Vec<(u8, u64)>,
    /// The most that a kernel's parameters may total, for this architecture and compiler.
    pub param_limit: u64,
    /// Its kernels.
    pub kernels: Vec<Kernel>,
    /// Its functions as the linker will see them, if it is a relocatable cubin.
    pub linkables: Vec<Linkable>,
}

/// A `__constant__` variable.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Symbol {
    /// The mangled name.
    pub name: String,
    /// Where it starts in bank 3.
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it starts as zeros, and so is probably filled by the host.
    pub all_zero: bool,
    /// Whether the linker merges it with other modules' symbols of the same name.
    pub is_exported: bool,
    /// Whether another variable starts with its address, through which any kernel could read it.
    pub address_escapes: bool,
    /// Whether `CBANK_ARENA` declared it.
    pub is_arena: bool,
}

/// A kernel's own banks, and what it reads of the module's.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Kernel {
    /// The mangled name.
    pub name: String,
    /// Where the parameters start in bank 0. The driver's area comes before.
    pub param_base: u64,
    /// The bytes that the parameters take, with padding.
    pub param_bytes: u64,
    /// The parameters, in order.
    pub params: Vec<Param>,
    /// The contents of bank 2: literals and jump tables. Only ptxas knows them, so PTX has none.
    pub compiler_constants: Vec<u8>,
    /// The symbols that it or its callees read or take the address of, as sorted indices into
    /// [`Layout::symbols`].
    pub reads: Vec<usize>,
    /// Where `reads` comes from, and whether it is the whole list.
    pub tracing: Tracing,
}

/// One function of a relocatable cubin.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Linkable {
    /// The mangled name.
    pub name: String,
    /// Whether it is a `__global__` function.
    pub is_kernel: bool,
    /// Its own part of bank 2.
    pub compiler_constants: Vec<u8>,
    /// The mangled names of the functions that it calls, in any object.
    pub callees: Vec<String>,
}

/// One kernel parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Param {
    /// Where it starts, counted from [`Kernel::param_base`].
    pub offset: u64,
    /// Its size in bytes.
    pub size: u64,
}

/// How a kernel's reads were found.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Tracing {
    /// The instructions and relocations name every one.
    MachineCode,
    /// The PTX names every one.
    Ptx,
    /// It may read other symbols too: it indexes the bank with a register, calls through a
    /// pointer, or is for an architecture whose instructions are not decoded.
    Incomplete,
}

impl Layout {
    /// The kernels that are known to read a symbol, given by its index.
    pub fn readers(&self, symbol: usize) -> impl Iterator<Item = &Kernel> {
        self.kernels
            .iter()
            .filter(move |kernel| kernel.is_reader(symbol))
    }

    /// Whether no other kernel of this module can read the symbol.
    pub fn knows_all_readers(&self, symbol: usize) -> bool {
        let escapes = self
            .symbols
            .get(symbol)
            .is_some_and(|symbol| symbol.address_escapes);
        self.kernels.iter().all(|kernel| {
            kernel.is_reader(symbol) || (!escapes && kernel.tracing != Tracing::Incomplete)
        })
    }

    /// The indices of the symbols that overlap a range of bank 3.
    pub(crate) fn symbols_within(&self, offset: u64, bytes: u64) -> std::ops::Range<usize> {
        let symbols = &self.symbols;
        let first = symbols.partition_point(|symbol| symbol.offset + symbol.size <= offset);
        first..symbols.partition_point(|symbol| symbol.offset < offset.saturating_add(bytes))
    }

    pub(crate) fn has_untraced_reads(&self) -> bool {
        self.kernels
            .iter()
            .any(|kernel| kernel.tracing == Tracing::Incomplete)
    }

    /// Adds what the PTX knows to each kernel whose machine code did not tell all its reads.
    pub(crate) fn add_reads_from(&mut self, ptx: &Layout) {
        let own_symbols: FxHashMap<_, _> = (self.symbols.iter().enumerate())
            .map(|(index, symbol)| (&symbol.name, index))
            .collect();
        let sources: FxHashMap<_, _> = ptx.kernels.iter().map(|it| (&it.name, it)).collect();
        for kernel in &mut self.kernels {
            if kernel.tracing == Tracing::Incomplete
                && let Some(source) = sources.get(&kernel.name)
            {
                let names = source.reads.iter().map(|&index| &ptx.symbols[index].name);
                kernel
                    .reads
                    .extend(names.filter_map(|name| own_symbols.get(name)));
                kernel.reads.sort_unstable();
                kernel.reads.dedup();
                kernel.tracing = source.tracing;
            }
        }
    }
}

impl Kernel {
    fn is_reader(&self, symbol: usize) -> bool {
        self.reads.binary_search(&symbol).is_ok()
    }
}

/// What kernel parameters may total before PTX 8.1 (CUDA 12.1), and on anything before sm_70.
pub(crate) const SMALL_PARAM_LIMIT: u64 = 4_352;

pub(crate) fn param_limit(arch: u32, is_cuda_12_1_or_later: bool) -> u64 {
    if arch >= 70 && is_cuda_12_1_or_later {
        32_764
    } else {
        SMALL_PARAM_LIMIT
    }
}
