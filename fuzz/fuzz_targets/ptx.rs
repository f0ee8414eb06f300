//! All three stages of the PTX reader accept or refuse any text, and never panic.
#![no_main]

use cbank_ptx::{Code, Flow, Module};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::parse(text) else {
        return;
    };
    for function in module
        .functions
        .iter()
        .filter(|function| function.body.is_some())
    {
        let Ok(code) = Code::new(&module, function) else {
            continue;
        };
        // Rewrites splice at these spans, so each has to be what it claims.
        for instruction in &code.instructions {
            assert_eq!(instruction.opcode_span.of(text), instruction.opcode.text());
            for operand in 0..instruction.operands.len() {
                let operand = code.operand_text(instruction, operand);
                assert!(instruction.span.of(text).contains(operand));
            }
        }
        let _ = Flow::new(&code);
    }
});
