//! A quick seeded sample, optimized and assembled in every mode for several targets.

use std::fs;
use std::ops::Range;

use cbank_verify::generate::{Family, Home, Kernel, OffBankKind, Stray, translation_unit};
use cbank_verify::{Cache, Campaign, Mode, Toolchain, digest, promises};

/// The check also fails if a mode moved no read, so a sample cannot pass by being left alone.
fn promises_hold(seeds: Range<u64>, arch: u32, relocatable: bool) {
    let toolchain = Toolchain {
        relocatable,
        ..Toolchain::new(cbank_testkit::tool("nvcc"), arch)
    };
    let report = promises::run(&Campaign::new(seeds, toolchain));
    assert!(report.passed(), "{report}");
}

#[test]
fn promises_hold_on_sm_75() {
    promises_hold(0..24, 75, false);
}

#[test]
fn promises_hold_on_sm_90() {
    let seeds = 100..124;
    assert!(
        seeds
            .clone()
            .any(|seed| Kernel::generate(seed).overflows_the_bank())
    );
    promises_hold(seeds, 90, false);
}

#[test]
fn promises_hold_on_sm_120() {
    promises_hold(24..48, 120, false);
}

#[test]
fn promises_hold_with_relocatable_code() {
    promises_hold(48..72, 90, true);
}

/// A construct that the compiler always optimizes away would test nothing.
#[test]
fn the_hard_constructs_survive_into_the_ptx() {
    let kernels: Vec<_> = (0..80).map(Kernel::generate).collect();
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("kernels.cu");
    fs::write(&source, translation_unit(&kernels)).unwrap();
    let ptx = cbank_testkit::compile_to_ptx(&source, &["-w", "-arch=sm_90"]);

    let constructs: [(&str, &[&str]); 24] = [
        ("a sign-extending byte read", &["ld.const.s8"]),
        ("a sign-extending short read", &["ld.const.s16"]),
        ("a 64-bit read", &["ld.const.f64"]),
        ("a vector read", &["ld.const.v4"]),
        ("a negative offset", &["ld.const", "+-"]),
        ("a predicated read", &["@inside ld.const"]),
        ("an indexed parameter", &["ld.param", "[%rd"]),
        ("a generic pointer to a table", &["cvta.const"]),
        ("a choice of pointers", &["selp.b64"]),
        ("an initialiser", &[".const ", "= {"]),
        ("an unrounded float product", &["mul.f32"]),
        ("an unrounded double sum", &["add.f64"]),
        ("a call", &["call.uni"]),
        ("a barrier", &["bar.sync"]),
        ("dynamic shared memory", &[".extern .shared"]),
        ("a shuffle", &["shfl.sync"]),
        ("a vote", &["vote.sync"]),
        ("a stack frame", &[".local", "__local_depot"]),
        ("a vector store to the stack", &["st.local.v4"]),
        ("a byte store to the stack", &["st.local.u8"]),
        ("a generic pointer to the stack", &["cvta.local"]),
        ("a device table", &[".global", "_device"]),
        ("an atomic", &["atom."]),
        ("a function that kernels share", &[".func", "common_"]),
    ];
    for (construct, parts) in constructs {
        let shows = |line: &str| parts.iter().all(|part| line.contains(part));
        assert!(ptx.lines().any(shows), "no kernel has {construct}");
    }
}

#[test]
fn a_few_hundred_seeds_hold_every_kind_of_stray_read_and_as_many_kernels_with_none() {
    let kernels: Vec<_> = (0..400).map(Kernel::generate).collect();
    let count = |strays: &[Stray]| kernels.iter().filter(|it| it.strays == strays).count();
    for kind in Stray::ALL {
        assert!(count(&[kind]) >= 10, "{kind:?}");
    }
    assert!(count(&Stray::ALL) >= 10 && count(&[]) >= 160);
    for flag in ["-dlcm=cg", "-flcm=cg"] {
        assert!(kernels.iter().any(|it| it.cache_flag() == Some(flag)));
    }
    let mut overflowing = kernels.iter().filter(|it| it.overflows_the_bank());
    assert!(overflowing.all(|it| it.strays.iter().all(|kind| *kind == Stray::Wrapped)));
}

#[test]
fn half_of_all_seeds_keep_data_outside_the_bank_and_write_it_in_every_way() {
    let kinds = (0..10_000).filter_map(|seed| Kernel::generate(seed).off_bank_kind());
    let kinds = Vec::from_iter(kinds);
    assert!(kinds.len() >= 5_000, "{}", kinds.len());
    for home in Home::ALL {
        for write in home.writes().into_iter().map(Some).chain([None]) {
            let kind = OffBankKind { home, write };
            let count = kinds.iter().filter(|it| **it == kind).count();
            assert!(count >= 40, "{count} of {kind:?}");
        }
    }
}

#[test]
fn a_digest_from_the_cache_is_the_same_and_runs_no_tool() {
    let (folder, nvcc) = (tempfile::tempdir().unwrap(), cbank_testkit::tool("nvcc"));
    let toolchain = Toolchain {
        cache: Some(Cache::open(folder.path().to_owned(), &nvcc).unwrap()),
        ..Toolchain::new(nvcc, 90)
    };
    let mut campaign = Campaign::new(0..3, toolchain);
    campaign.modes.chosen = vec![Mode::Safe, Mode::Shared];
    let (report, made) = digest::run(&campaign);
    assert!(report.passed(), "{report}");
    let hash = |line: &String| line.rsplit(' ').next().map(str::to_owned);
    assert_ne!(hash(&made[0]), hash(&made[1]));

    campaign.toolchain.nvcc = folder.path().join("no-such-compiler");
    assert_eq!(digest::run(&campaign).1, made);
}

/// The check fails if no launch would take a folded body.
#[test]
fn promises_hold_in_folded_kernels() {
    for (seeds, arch, relocatable) in [(0..16, 90, false), (16..24, 75, false), (24..32, 120, true)]
    {
        let toolchain = Toolchain {
            relocatable,
            ..Toolchain::new(cbank_testkit::tool("nvcc"), arch)
        };
        let report = promises::run(&Campaign::of(Family::Settings, seeds, toolchain));
        assert!(report.passed(), "{report}");
    }
}

#[test]
fn the_generator_reaches_every_test_of_whether_a_move_pays() {
    let toolchain = Toolchain::new(cbank_testkit::tool("nvcc"), 90);
    let mut campaign = Campaign::of(Family::Versions, 0..64, toolchain);
    campaign.modes.chosen = vec![Mode::Fast];
    let report = promises::run(&campaign);
    assert!(report.passed(), "{report}");
    let counted = report
        .summary
        .iter()
        .find(|it| it.starts_with("fast tests:"));
    let tests = "RowWidth TinyBlock SweepAtLaunch RepaidCopies ThirdVersion VoteAtLoop VoteAtRun SweepAtLoop MaskedRow";
    for test in tests.split(' ') {
        assert!(counted.unwrap().contains(test), "no {test} in {report}");
    }
}

/// This seed's callee divides by an argument that is a literal.
#[test]
fn no_callee_loses_its_result_to_a_division_by_a_literal_zero() {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("kernel.cu");
    let kernel = Kernel::of(Family::Settings, 841_087);
    fs::write(&source, translation_unit(&[kernel])).unwrap();
    let ptx = cbank_testkit::compile_to_ptx(&source, &["-w", "-arch=sm_90"]);
    let (_, callee) = ptx.split_once("k841087_f3").unwrap();
    let (body, _) = callee.split_once("ret;").unwrap();
    assert!(body.contains("st.param"), "{body}");
}
