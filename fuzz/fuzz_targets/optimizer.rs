//! Whatever the optimizer writes can be read back, and a second pass leaves it as it is.
#![no_main]

use cbank_opt::{Block, Options, optimize};
use cbank_ptx::{Code, Module};

libfuzzer_sys::fuzz_target!(|text: &str| {
    let Ok(module) = Module::parse(text) else {
        return;
    };
    let options = options_for(&module);
    let Ok(once) = optimize(text, &options) else {
        return;
    };
    let rewritten = Module::parse(&once.ptx).expect("the output parses");
    // The optimizer need not look into a function that it leaves alone.
    if bodies_resolve(&module) {
        assert!(bodies_resolve(&rewritten));
    }
    let twice = optimize(&once.ptx, &options).expect("the output is accepted");
    assert_eq!(twice.ptx, once.ptx);
});

/// Takes the options from the text's length, so that the corpus stays plain PTX and a mutation can
/// still reach each combination.
fn options_for(module: &Module) -> Options {
    let mut choices = module.source.len();
    let mut choose = |count: usize| {
        let choice = choices % count;
        choices /= count;
        choice
    };
    let mut options = Options::default();
    let place = ["safe", "fast", "global", "shared", "banked"][choose(5)];
    options.place = place.parse().expect("these are the documented names");
    let block = [None, Some([256, 1, 1]), Some([5, 7, 3])][choose(3)];
    options.block = block.map(|[x, y, z]| Block::new(x, y, z).expect("these blocks are legal"));
    options.relocatable = choose(2) == 1;
    let spilled = module.variables.iter().take(choose(2));
    options.spill = spilled.map(|variable| variable.name.to_owned()).collect();
    options
}

fn bodies_resolve(module: &Module) -> bool {
    let mut defined = module
        .functions
        .iter()
        .filter(|function| function.body.is_some());
    defined.all(|function| Code::new(module, function).is_ok())
}
