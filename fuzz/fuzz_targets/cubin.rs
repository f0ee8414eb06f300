//! A cubin is read or refused, down to each instruction.
#![no_main]

use cbank_binary::Cubin;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let Ok(cubin) = Cubin::parse(bytes) else {
        return;
    };
    for instruction in cubin.instructions().unwrap_or_default() {
        assert!(instruction.function < cubin.functions().len());
    }
});
