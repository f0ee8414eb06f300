//! Small ranges of the checks that launch kernels. Run them with `cargo test -- --ignored`.

use std::ops::Range;
use std::path::Path;

use cbank_verify::generate::Family;
use cbank_verify::gpu::Gpu;
use cbank_verify::{Campaign, Report, Toolchain, compare, lanes, sabotage, sides};

fn passes(check: fn(&Campaign, &Gpu) -> Report, seeds: Range<u64>) {
    passes_in(Family::Tables, check, seeds);
}

fn passes_in(family: Family, check: fn(&Campaign, &Gpu) -> Report, seeds: Range<u64>) {
    let gpu = Gpu::open(Path::new(env!("CARGO_BIN_EXE_cbank-verify"))).unwrap();
    let toolchain = Toolchain::new(cbank_testkit::tool("nvcc"), gpu.arch);
    let report = check(&Campaign::of(family, seeds, toolchain), &gpu);
    assert!(report.passed(), "{report}");
}

#[test]
#[ignore = "needs a GPU"]
fn every_mode_writes_the_same_bits_as_nvcc() {
    passes(compare::run, 0..120);
}

#[test]
#[ignore = "needs a GPU"]
fn broken_rewrites_are_caught() {
    passes(sabotage::run, 0..160);
}

#[test]
#[ignore = "needs a GPU"]
fn no_warp_presents_more_addresses_than_its_bound() {
    passes(lanes::run, 0..120);
}

#[test]
#[ignore = "needs a GPU"]
fn folded_kernels_write_the_same_bits_and_broken_folds_are_caught() {
    for check in [compare::run, sabotage::run, sides::run] {
        passes_in(Family::Settings, check, 0..400);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn each_test_of_whether_a_move_pays_is_right_on_both_sides() {
    for check in [compare::run, sabotage::run, sides::run] {
        passes_in(Family::Versions, check, 0..240);
    }
}
