//! Finds the indexed reads of constant memory and the stack copies in CUDA machine code, for sm_70 to sm_121.
//! It needs no toolkit, and does no I/O. It is a part of cbank, and not an interface for other programs.
//!
//! Most functions have no indexed read and no stack frame, and one pass over their opcodes shows it.
//! For the others, [`analyse`] walks back from each index to everything that it depends on, and works
//! out how many values that can have in a warp.

mod body;
mod copies;
pub mod decode;
mod flow;
mod reads;
mod tables;
mod undecoded;
mod uses;
mod value;

use cbank_binary::{Cubin, Error, Function, Layout};
use rustc_hash::FxHashMap;

use body::Body;
pub use copies::StackCopy;
use flow::Flow;
pub use reads::IndexedRead;
pub use tables::Table;
use tables::{Symbols, Tables};
pub use undecoded::undecided;
pub use uses::{AddressUse, Uses, addresses_used, uses_of};
pub use value::{Cause, Culprit};

/// The architectures whose instructions are decoded.
pub const ARCHITECTURES: std::ops::RangeInclusive<u32> = 70..=121;
/// The size of one instruction.
pub const INSTRUCTION_BYTES: usize = 16;

/// What one function does with constant data, with the callees that ptxas appended to it.
#[non_exhaustive]
pub struct Analysis<'a> {
    /// The function.
    pub function: &'a Function,
    /// Its indexed reads, in the order of the code.
    pub reads: Vec<IndexedRead<'a>>,
    /// What it copies to its stack.
    pub copies: Vec<StackCopy<'a>>,
}

/// Gives `report` each wanted function that has an indexed read or a stack copy. `layout` is the cubin's,
/// whose architecture must be among [`ARCHITECTURES`]. `block` is the shape of the blocks, if it is known.
pub fn analyse(
    cubin: &Cubin,
    layout: &Layout,
    block: Option<[u32; 3]>,
    is_wanted: impl Fn(&Function) -> bool,
    mut report: impl FnMut(Analysis),
) -> Result<(), Error> {
    let symbols = Symbols::of(layout);
    let kernels = FxHashMap::from_iter(layout.kernels.iter().map(|it| (&it.name, it)));
    for code in cubin.code()?.iter().filter(|it| is_wanted(it.function)) {
        let function = code.function;
        let tables = Tables::new(&symbols, kernels.get(&function.name).copied());
        let body = Body::new(code, cubin.arch(), &tables);
        let loads = reads::indexed_loads(&body);
        let has_frame = u64::from(function.stack_bytes) >= copies::LEAST_BYTES && body.len() > 0;
        if loads.is_empty() && !has_frame {
            continue;
        }
        let flow = Flow::of(&body);
        let reads = if loads.is_empty() {
            Vec::new()
        } else {
            reads::follow(&body, &flow, &loads, block)
        };
        let copies = if has_frame {
            copies::find(&body, &flow)
        } else {
            Vec::new()
        };
        if !reads.is_empty() || !copies.is_empty() {
            report(Analysis {
                function,
                reads,
                copies,
            });
        }
    }
    Ok(())
}
