//! Host files, archives and fatbins are read or refused, down to each decompressed module.
#![no_main]

use cbank_binary::{Binary, EntryKind};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(binary) = Binary::parse(bytes) else {
        return;
    };
    for entry in binary.units.iter().flat_map(|unit| &unit.entries) {
        if entry.kind() == EntryKind::Ptx {
            let _ = entry.text();
        } else {
            let _ = entry.bytes();
        }
    }
});
