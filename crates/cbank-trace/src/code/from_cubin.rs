//! Reads what a kernel does with constants and pointers, where there is only machine code.

use std::collections::BTreeMap;

use cbank_binary::{Cubin, Global, Layout, Tracing};
use cbank_sass::{AddressUse, Table};

use super::uses::{Read, Uses};

pub(super) const WORD_BYTES: u64 = 4;

/// A library's largest modules would take long to follow.
const LARGEST_FOLLOWED_BYTES: usize = 4 << 20;

/// What the functions of a module do with one `__device__` variable.
#[derive(Default)]
pub(super) struct GlobalUses {
    /// The kernels that load from it, by mangled name.
    pub readers: Vec<String>,
    pub is_changed: bool,
    /// Whether some use of its address could not be followed.
    pub has_unknown_use: bool,
}

/// The same for each of these variables.
pub(super) fn read_globals(
    bytes: &[u8],
    cubin: &Cubin,
    layout: &Layout,
    globals: &[Global],
) -> Vec<GlobalUses> {
    let slots = globals
        .iter()
        .zip(0..)
        .flat_map(|(global, place)| global.slots.iter().map(move |&it| (it as u32, place)));
    let places = BTreeMap::<u32, usize>::from_iter(slots);
    let is_followed =
        bytes.len() <= LARGEST_FOLLOWED_BYTES && cbank_sass::ARCHITECTURES.contains(&cubin.arch());
    let found = (is_followed && !places.is_empty())
        .then(|| cbank_sass::addresses_used(cubin, layout, &places.keys().copied().collect()).ok());
    let found = found.flatten();
    let mut all = Vec::from_iter(globals.iter().map(|it| GlobalUses {
        has_unknown_use: it.is_named_elsewhere || found.is_none() && !it.slots.is_empty(),
        ..GlobalUses::default()
    }));
    for (function, uses) in cubin.functions().iter().zip(found.into_iter().flatten()) {
        for (slot, found) in uses {
            let global = &mut all[places[&slot]];
            match found {
                AddressUse::Reads if function.is_kernel => {
                    global.readers.push(function.name.clone())
                }
                AddressUse::Changes => global.is_changed = true,
                _ => global.has_unknown_use = true,
            }
        }
    }
    all
}

/// A load of which only the place and the width are known.
pub(super) fn load(offset: u64, stride: u64, width: u64) -> Read {
    Read {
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
    }
}

pub(super) fn read(cubin: &[u8], layout: &Layout, name: &str) -> Option<Uses> {
    let cubin = Cubin::parse(cubin).ok()?;
    let kernel = layout.kernels.iter().find(|it| it.name == name)?;
    cbank_sass::ARCHITECTURES
        .contains(&cubin.arch())
        .then_some(())?;
    let convert = |found: cbank_sass::Uses| {
        let mut uses = Uses::default();
        for &(place, width) in &found.fixed {
            let after = layout
                .symbols
                .partition_point(|it| it.offset <= place.into());
            let symbol = layout.symbols[..after].last();
            if let Some(symbol) = symbol.filter(|it| u64::from(place) < it.offset + it.size) {
                let read = Read {
                    is_followed: found.followed.contains(&place) && place % 8 == 0,
                    is_certain: found.is_straight,
                    ..load(u64::from(place) - symbol.offset, 0, width.into())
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
                uses.reads.push((symbol.to_owned(), load(0, width, width)));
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
        uses.loaded_through = found.loaded_through.iter().filter_map(word_at).collect();
        uses
    };
    cbank_sass::uses_of(&cubin, layout, name, convert).ok()?
}
