//! The runtime's calls that name a symbol or write memory. It refuses a bad one without asking the
//! driver, and only its own arguments show a symbol's placeholder.

use super::{failures, log, nested, placeholders};
use crate::event::Event;
use crate::raw::Words;

#[derive(Clone, Copy)]
enum Shape {
    /// From this word on: the symbol, the source, the size and the offset.
    ToSymbol(usize),
    /// The destination, the source or value, and the size.
    ToAddress,
    /// Where the address goes, and the symbol.
    AddressOfSymbol,
}

/// CUPTI's ids for each function, with and without a per-thread default stream. They never change.
const CALLS: [(&[u32], &str, Shape); 10] = [
    (&[39, 223], "cudaMemcpyToSymbol", Shape::ToSymbol(0)),
    (&[47, 231], "cudaMemcpyToSymbolAsync", Shape::ToSymbol(0)),
    (&[350], "cudaGraphAddMemcpyNodeToSymbol", Shape::ToSymbol(4)),
    (
        &[353],
        "cudaGraphMemcpyNodeSetParamsToSymbol",
        Shape::ToSymbol(1),
    ),
    (
        &[356],
        "cudaGraphExecMemcpyNodeSetParamsToSymbol",
        Shape::ToSymbol(2),
    ),
    (&[31, 215], "cudaMemcpy", Shape::ToAddress),
    (&[41, 225], "cudaMemcpyAsync", Shape::ToAddress),
    (&[49, 233], "cudaMemset", Shape::ToAddress),
    (&[51, 235], "cudaMemsetAsync", Shape::ToAddress),
    (&[53], "cudaGetSymbolAddress", Shape::AddressOfSymbol),
];

pub fn callback_ids() -> impl Iterator<Item = u32> {
    CALLS.iter().flat_map(|it| it.0).copied()
}

/// `result` is absent as the call begins.
pub fn handle(id: u32, arguments: Words, result: Option<u32>) {
    const INVALID_VALUE: u32 = 1;
    let Some(error) = result else {
        return nested::begin();
    };
    let nested = nested::end();
    let Some(&(_, name, shape)) = CALLS.iter().find(|it| it.0.contains(&id)) else {
        return;
    };
    match (shape, error) {
        (Shape::ToSymbol(first), _) => {
            let [symbol, size, offset] = [0, 2, 3].map(|place| arguments.word(first + place));
            // A size is refused only once the symbol has been found.
            let is_found = nested.lookups == 1 && matches!(error, 0 | INVALID_VALUE);
            let address = nested.copied_to.map(|it| it.wrapping_sub(offset));
            if let Some(address) = address.or(is_found.then_some(nested.looked_up)) {
                placeholders::learn(symbol, address);
            }
            if error != 0 {
                failures::of_symbol(name, error, symbol, offset, size);
            }
        }
        (Shape::ToAddress, 0) => {}
        (Shape::ToAddress, _) => {
            failures::of_copy(name, error, arguments.word(0), arguments.word(2))
        }
        (Shape::AddressOfSymbol, 0) => {
            let address = arguments.output(0);
            placeholders::learn(arguments.word(1), address);
            log::write(&Event::AddressTaken { address });
        }
        (Shape::AddressOfSymbol, _) => failures::of_symbol(name, error, arguments.word(1), 0, 0),
    }
}
