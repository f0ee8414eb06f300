//! Reads what a kernel does with constants and pointers, where there is only machine code.

use cbank_binary::{Cubin, Layout, Tracing};
use cbank_sass::Table;

use super::uses::{Parameters, Read, Uses};

const WORD_BYTES: u64 = 4;
const POINTER_BYTES: u64 = 8;

pub(super) fn read(cubin: &[u8], layout: &Layout, name: &str) -> Option<Uses> {
    let cubin = Cubin::parse(cubin).ok()?;
    let kernel = layout.kernels.iter().find(|it| it.name == name)?;
    cbank_sass::ARCHITECTURES
        .contains(&cubin.arch())
        .then_some(())?;
    let convert = |found: cbank_sass::Uses| {
        let mut uses = Uses::default();
        let read = |offset: u64, stride, width: u64| Read {
            offset: offset as i64,
            stride,
            threads: None,
            width,
            // One load may fetch several elements, and has no type.
            element: width.min(WORD_BYTES),
            is_float: false,
            is_integer: false,
            is_followed: false,
            is_base: false,
            is_certain: false,
        };
        for &(place, width) in &found.fixed {
            let after = layout
                .symbols
                .partition_point(|it| it.offset <= place.into());
            let symbol = layout.symbols[..after].last();
            if let Some(symbol) = symbol.filter(|it| u64::from(place) < it.offset + it.size) {
                let read = Read {
                    is_followed: found.followed.contains(&place) && place % 8 == 0,
                    is_certain: found.is_straight && u64::from(width) <= WORD_BYTES,
                    ..read(u64::from(place) - symbol.offset, 0, width.into())
                };
                uses.reads.push((symbol.name.clone(), read));
            }
        }
        for indexed in &found.indexed {
            // Where the bank's layout leaves no doubt, the symbol is already among the kernel's reads.
            if let Table::Symbol(symbol) = indexed.table
                && (indexed.is_table_certain || kernel.tracing != Tracing::Incomplete)
            {
                let width = u64::from(indexed.width);
                uses.reads.push((symbol.to_owned(), read(0, width, width)));
            }
        }
        let parameters = || kernel.params.iter().zip(0..);
        let word_at = |&place: &u32| {
            parameters().find_map(|(parameter, position)| {
                let offset = u64::from(place).checked_sub(kernel.param_base + parameter.offset)?;
                (offset < parameter.size).then_some((position, offset as u32))
            })
        };
        uses.stored_through = found.stored_through.iter().filter_map(word_at).collect();
        // A member of a structure may be left over from earlier use of the stack, but a whole parameter is meant.
        let pointers = parameters()
            .filter(|it| it.0.size == POINTER_BYTES)
            .map(|it| (it.1, 0));
        let accessed = found.loaded_through.iter().chain(&found.stored_through);
        uses.parameters =
            Parameters::AtLeast(accessed.filter_map(word_at).chain(pointers).collect());
        uses
    };
    cbank_sass::uses_of(&cubin, layout, name, convert).ok()?
}
