//! Any file's layouts are read or refused, and can then be queried and compared.
#![no_main]

use cbank_binary::{Binary, Layout, copies, link_totals};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(binary) = Binary::parse(bytes) else {
        return;
    };
    let mut all = Vec::new();
    for unit in &binary.units {
        let mut layouts: Vec<_> = unit.modules().flat_map(Layout::of).collect();
        let _ = unit.trace_through_ptx(&mut layouts);
        all.extend(layouts);
    }
    for layout in &all {
        let mut reads = layout.kernels.iter().flat_map(|kernel| &kernel.reads);
        assert!(reads.all(|&symbol| symbol < layout.symbols.len()));
    }
    let modules: Vec<_> = all.iter().collect();
    let _ = (copies(&modules), link_totals(&modules));
});
