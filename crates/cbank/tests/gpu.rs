//! The programs in `tests/cases`, built by `cbank nvcc` under each placement and run on the GPU.
//!
//! `cargo test --workspace -- --ignored` runs them. They need `compute-sanitizer` on `PATH`.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use cbank_binary::Binary;
use cbank_testkit::{
    compile_to_ptx, library_flag, native_arch, native_code_flag, repository_path, run, stdout_of,
    tool,
};
use rayon::prelude::*;

const EVERY_PLACEMENT: &[&str] = &["safe", "fast", "constant", "global", "shared", "banked"];
/// For launches that break the one assumption of staging.
const UNSTAGED: &[&str] = &["safe", "constant", "global"];

/// How a case is built.
#[derive(Clone, Copy, Debug)]
enum Units {
    One,
    OneRelocatable,
    OneWithLambdas,
    /// With this `CBANK_SPILL`.
    OneSpilling(&'static str),
    /// With the plan file that has the case's name.
    OnePlanned,
    /// With `-DUNIT=1` and `-DUNIT=2`, and this `CBANK_SPILL`.
    Two(&'static str),
}

fn source_of(case: &str) -> PathBuf {
    repository_path(&format!("tests/cases/{case}.cu"))
}

fn build_with_nvcc(case: &str, folder: &Path) -> PathBuf {
    let mut nvcc = Command::new(tool("nvcc"));
    nvcc.args(["-O2", &native_code_flag(), &library_flag()]);
    run(nvcc.arg(source_of(case)).current_dir(folder));
    folder.join("a.out")
}

fn build(case: &str, units: Units, place: &str, folder: &Path) -> PathBuf {
    let source = source_of(case);
    let nvcc = || {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
        command
            .env("CBANK_PLACE", place)
            .current_dir(folder)
            .arg(tool("nvcc"));
        command.args(["-O2", &native_code_flag(), &library_flag()]);
        command
    };
    match units {
        Units::One => run(nvcc().arg(&source)),
        Units::OneRelocatable => run(nvcc().arg("-rdc=true").arg(&source)),
        Units::OneWithLambdas => run(nvcc().arg("--extended-lambda").arg(&source)),
        Units::OneSpilling(spill) => run(nvcc().env("CBANK_SPILL", spill).arg(&source)),
        Units::OnePlanned => run(nvcc()
            .env("CBANK_PLAN", source.with_extension("toml"))
            .arg(&source)),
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

fn device_code(program: &Path) -> Vec<Vec<u8>> {
    let file = fs::read(program).unwrap();
    let mut code = Vec::new();
    for unit in Binary::parse(&file).unwrap().units {
        code.extend(unit.modules().map(|entry| entry.bytes().unwrap().to_vec()));
    }
    assert!(!code.is_empty(), "{} has no device code", program.display());
    code
}

/// Starting a program on the GPU takes long, so placements that give the same code share their runs.
fn check(case: &str, units: Units, placements: &[&str], expected: &str) {
    let folder = tempfile::tempdir().unwrap();
    let build_in_own_folder = |place: &&str| {
        let folder = folder.path().join(place);
        fs::create_dir(&folder).unwrap();
        build(case, units, place, &folder)
    };
    let programs: Vec<_> = placements.par_iter().map(build_in_own_folder).collect();
    let mut distinct = BTreeMap::new();
    for (place, program) in placements.iter().zip(&programs) {
        let (_, places) = distinct
            .entry(device_code(program))
            .or_insert((program, Vec::new()));
        places.push(*place);
    }
    distinct.par_iter().for_each(|(_, (program, places))| {
        let context = format!("{case} as {units:?} under {places:?}");
        let stages = !places.iter().any(|place| UNSTAGED.contains(place));
        let run_plainly =
            || assert_eq!(stdout_of(&mut Command::new(program)), expected, "{context}");
        let sanitize = |checker: &&str| {
            let mut sanitizer = Command::new("compute-sanitizer");
            sanitizer
                .args(["--error-exitcode=1", "--tool", checker])
                .arg(program);
            let output = stdout_of(&mut sanitizer);
            assert!(
                output.lines().any(|line| line == expected.trim_end()),
                "{context}: {output}"
            );
        };
        let checkers = &["memcheck", "racecheck"][..=usize::from(stages)];
        rayon::join(run_plainly, || checkers.par_iter().for_each(sanitize));
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_sum_over_a_grid_sized_by_occupancy_keeps_its_bits() {
    let folder = tempfile::tempdir().unwrap();
    let program = build_with_nvcc("occupancy-sum", folder.path());
    let expected = stdout_of(&mut Command::new(program));
    check("occupancy-sum", Units::One, UNSTAGED, &expected);
}

#[test]
#[ignore = "needs a GPU"]
fn a_full_block_still_launches_when_there_was_no_ptxas() {
    let folder = tempfile::tempdir().unwrap();
    let program = build_with_nvcc("no-ptxas", folder.path());
    let arch = format!("-arch=sm_{}", native_arch());
    let original = compile_to_ptx(&source_of("no-ptxas"), &[&arch]);
    fs::write(folder.path().join("k.ptx"), &original).unwrap();
    let optimize = |(place, has_driver): (&str, bool)| {
        let mut cbank = Command::new(env!("CARGO_BIN_EXE_cbank"));
        cbank.args(["optimize", "k.ptx", "-o", "-", "--place", place]);
        cbank
            .env("PATH", "")
            .env_remove("CUDA_HOME")
            .env_remove("CUDA_PATH");
        // A driver that shows no GPU cannot compile either.
        cbank.envs((!has_driver).then_some(("CUDA_VISIBLE_DEVICES", "")));
        let ptx = stdout_of(cbank.current_dir(&folder));
        (ptx, format!("{place}, with a driver: {has_driver}"))
    };
    let ways = EVERY_PLACEMENT.par_iter();
    let ways = ways.flat_map(|&place| [(place, true), (place, false)]);
    let mut texts: BTreeMap<_, _> = ways.map(optimize).collect();
    let by_library = cbank_opt::optimize(&original, &Default::default())
        .unwrap()
        .ptx;
    assert_ne!(by_library, original, "the driver's compiler allows a move");
    texts.insert(by_library, "the library".to_owned());
    texts.insert(original, "nvcc".to_owned());
    texts.par_iter().for_each(|(ptx, way)| {
        let path = folder.path().join(format!("{way}.ptx"));
        fs::write(&path, ptx).unwrap();
        assert_eq!(stdout_of(Command::new(&program).arg(path)), "ok\n", "{way}");
    });
}

macro_rules! cases {
    ($($name:ident: $case:literal, $units:expr, $placements:expr;)*) => {$(
        #[test]
        #[ignore = "needs a GPU"]
        fn $name() {
            check($case, $units, $placements, "ok\n");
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
    an_unsigned_offset_still_wraps: "unsigned-offset", Units::One, EVERY_PLACEMENT;
    a_view_needs_no_more_alignment: "float4-view", Units::One, EVERY_PLACEMENT;
    sums_of_one_high_product_stay_apart: "shared-high-product", Units::One, EVERY_PLACEMENT;
    a_loop_may_overrun_its_table: "overrun-in-loop", Units::One, EVERY_PLACEMENT;
    a_plan_for_a_small_input_keeps_a_larger_one: "stale-plan", Units::OnePlanned, EVERY_PLACEMENT;
    tables_in_functions_keep_their_values: "stack-tables", Units::One, EVERY_PLACEMENT;
    a_struct_that_is_passed_on_keeps_its_values: "passed-on-by-value", Units::One, EVERY_PLACEMENT;
    a_captured_array_keeps_its_values: "lambda-captures-array", Units::OneWithLambdas, EVERY_PLACEMENT;
    a_write_through_the_hosts_pointer_is_seen: "device-table-written", Units::One, EVERY_PLACEMENT;
    neighbours_stay_neighbours: "spilled-neighbour", Units::One, EVERY_PLACEMENT;
    a_spilled_table_keeps_its_neighbours: "spilled-neighbour", Units::OneSpilling("middle"), EVERY_PLACEMENT;
    a_table_keeps_its_spilled_neighbours: "spilled-neighbour", Units::OneSpilling("first,last"), EVERY_PLACEMENT;
}
