//! Folding values into kernels.

#[path = "../common/mod.rs"]
mod common;

mod alignment;
mod bodies;
mod division;
mod faults;
mod gpu;
mod halves;
mod pairs;
mod same_bits;
mod shorts;
mod sources;

use cbank_opt::{FoldEffects, Optimized, Options};

/// Options that give kernel `k` these folds, each written `param1=3, blockDim.x=64`.
fn folding(folds: &[&str]) -> Options {
    let value = |text: &str| {
        let (source, value) = text.split_once('=').unwrap();
        (source.parse().unwrap(), value.parse().unwrap())
    };
    let mut options = Options::default();
    let choice = options.tuning.entry("k".to_owned()).or_default();
    (choice.folds).extend(folds.iter().map(|it| it.split(',').map(value).collect()));
    options
}

/// The PTX of a CUDA kernel, which has to be called `k`.
fn compile(source: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("k.cu");
    std::fs::write(&path, source).unwrap();
    cbank_testkit::compile_to_ptx(&path, &[&["-arch=sm_90"], flags].concat())
}

/// The text of the first folded body, without its guard.
fn folded_body(optimized: &Optimized) -> &str {
    let (_, rest) = optimized
        .ptx
        .split_once("bra.uni $cbank_unlike0; }")
        .expect("it was folded");
    rest.split_once("$cbank_unlike0:").unwrap().0
}

fn effects(optimized: &Optimized) -> FoldEffects {
    let fold = &optimized.plan.folds[0];
    fold.outcome.unwrap_or_else(|_| panic!("{fold}"))
}

fn refusal(optimized: &Optimized) -> String {
    optimized
        .plan
        .folds
        .last()
        .unwrap()
        .outcome
        .unwrap_err()
        .to_string()
}
