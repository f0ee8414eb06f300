//! The programs in `tests/cases`, built by `cbank nvcc` under each placement and run on the GPU.
//!
//! `cargo test --workspace -- --ignored` runs them. They need `compute-sanitizer` on `PATH`.

use std::path::{Path, PathBuf};
use std::process::Command;

use cbank_testkit::{library_flag, repository_path, run, stdout_of, tool};
use rayon::prelude::*;

const EVERY_PLACEMENT: &[&str] = &["safe", "fast", "constant", "global", "shared", "banked"];
/// For launches that break the one assumption of staging.
const UNSTAGED: &[&str] = &["safe", "constant", "global"];

/// How a case is built.
#[derive(Clone, Copy, Debug)]
enum Units {
    One,
    OneRelocatable,
    /// With `-DUNIT=1` and `-DUNIT=2`, and this `CBANK_SPILL`.
    Two(&'static str),
}

fn build(case: &str, units: Units, place: &str, folder: &Path) -> PathBuf {
    let source = repository_path(&format!("tests/cases/{case}.cu"));
    let nvcc = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
        command
            .env("CBANK_PLACE", place)
            .current_dir(folder)
            .arg(tool("nvcc"));
        command.args(["-O2", "-arch=native", &library_flag()]);
        command
    };
    match units {
        Units::One => run(nvcc().arg(&source)),
        Units::OneRelocatable => run(nvcc().arg("-rdc=true").arg(&source)),
        Units::Two(spill) => {
            for (unit, object) in [("-DUNIT=1", "1.o"), ("-DUNIT=2", "2.o")] {
                run(nvcc()
                    .env("CBANK_SPILL", spill)
                    .args(["-dc", unit, "-o", object])
                    .arg(&source));
            }
            run(nvcc().args(["1.o", "2.o"]))
        }
    };
    folder.join("a.out")
}

fn check(case: &str, units: Units, placements: &[&str]) {
    placements.par_iter().for_each(|place| {
        let folder = tempfile::tempdir().unwrap();
        let program = build(case, units, place, folder.path());
        let context = format!("{case} as {units:?} under {place}");
        assert_eq!(stdout_of(&mut Command::new(&program)), "ok\n", "{context}");

        let stages = !UNSTAGED.contains(place);
        for checker in ["memcheck"]
            .into_iter()
            .chain(stages.then_some("racecheck"))
        {
            let mut sanitizer = Command::new("compute-sanitizer");
            sanitizer
                .args(["--error-exitcode=1", "--tool", checker])
                .arg(&program);
            let output = stdout_of(&mut sanitizer);
            assert!(
                output.lines().any(|line| line == "ok"),
                "{context}: {output}"
            );
        }
    });
}

macro_rules! cases {
    ($($name:ident: $case:literal, $units:expr, $placements:expr;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            check($case, $units, $placements);
        }
    )*};
}

cases! {
    an_overflowing_bank_is_spilled: "bank-overflow", Units::One, EVERY_PLACEMENT;
    a_named_table_is_spilled_in_every_unit: "bank-overflow", Units::Two("rates"), EVERY_PLACEMENT;
    a_full_cooperative_grid_still_fits: "cooperative-full-occupancy", Units::One, UNSTAGED;
    dynamic_shared_memory_still_fits: "dynamic-shared", Units::One, EVERY_PLACEMENT;
    dynamic_shared_memory_stays_aligned: "dynamic-shared-alignment", Units::One, EVERY_PLACEMENT;
    undeclared_shared_memory_still_fits: "dynamic-shared-undeclared", Units::One, UNSTAGED;
    threads_may_leave_early: "early-exit", Units::One, EVERY_PLACEMENT;
    an_extern_table_is_read_whole: "extern-table-unknown-size", Units::Two(""), EVERY_PLACEMENT;
    an_extern_table_can_be_spilled: "extern-table-unknown-size", Units::Two("table"), &["safe"];
    a_redeclared_table_is_read_whole: "extern-table-unknown-size", Units::OneRelocatable, EVERY_PLACEMENT;
    a_full_bank_is_read_whole: "full-bank", Units::One, EVERY_PLACEMENT;
    a_linked_callee_still_fits: "linked-callee-registers", Units::Two(""), EVERY_PLACEMENT;
    a_callee_in_the_same_unit_still_fits: "linked-callee-registers", Units::OneRelocatable, EVERY_PLACEMENT;
    odd_tables_work_in_odd_blocks: "odd-tables-odd-blocks", Units::One, EVERY_PLACEMENT;
    a_warp_that_recursion_splits_keeps_its_result: "recursion-splits-warp", Units::One, EVERY_PLACEMENT;
    a_full_block_still_launches: "registers-full-block", Units::One, EVERY_PLACEMENT;
}
