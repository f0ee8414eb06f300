//! Real programs under the recorder. `cargo test --workspace -- --ignored` runs them.
//!
//! With `CBANK_KEEP_TRACES` set to the `traces` folder, they record the fixtures anew.

use std::fs;
use std::path::Path;

use cbank_testkit::{library_flag, repository_path, run, stdout_of};
use cbank_trace::{Mode, Observation, Recording};
use rayon::prelude::*;

use crate::cases::{NO_SPEED_NOTES, expected};
use crate::workshop::{Workshop, assert_has};
use crate::{brief, outcome};

/// It keeps the fixtures small.
const COMPRESS: &str = "-Xfatbin=-compress-all";
const NO_PTX: &str = "-gencode=arch=compute_90,code=sm_90";

/// A folder in which `app` is the case.
fn built(case: &str, flags: &str) -> Workshop {
    let workshop = Workshop::with_case(case);
    workshop.nvcc(&format!("{flags} case.cu -o app"));
    workshop
}

fn built_for(case: &str, target: &str) -> Workshop {
    let workshop = Workshop::with_case(case);
    let mut nvcc = workshop.command("nvcc", &format!("{target} {COMPRESS} case.cu -o app"));
    run(nvcc.arg(library_flag()));
    workshop
}

/// Checks a command's findings, and that a replay gives the same. Gives the status and the output.
fn check(workshop: &Workshop, name: &str, command: &str) -> (i32, String) {
    let flags = if name.starts_with("slow-kernels") {
        ""
    } else {
        NO_SPEED_NOTES
    };
    let line = format!("--format json{flags} --save {name}.trace -- {command}");
    let (status, out, errors) = outcome(&mut workshop.watch(&line));
    keep(workshop, name);
    let report = errors.split("cbank: ").next().unwrap();
    assert_eq!(brief(report), expected(name), "{name}: {out}{errors}");
    let mut replay = workshop.watch(&format!("--format json{flags} --replay {name}.trace"));
    assert_eq!(outcome(&mut replay).1, report);
    (status, out)
}

fn keep(workshop: &Workshop, name: &str) {
    if let Some(folder) = std::env::var_os("CBANK_KEEP_TRACES") {
        let file = format!("{name}.trace");
        fs::copy(
            workshop.0.path().join(&file),
            Path::new(&folder).join(&file),
        )
        .unwrap();
    }
}

fn check_case(workshop: &Workshop, name: &str, command: &str) {
    let is_fixed = name.ends_with("-fixed");
    let right = if is_fixed {
        (0, "ok\n".into())
    } else {
        (1, "WRONG\n".into())
    };
    assert_eq!(check(workshop, name, command), right);
}

#[test]
#[ignore = "needs a GPU"]
fn a_copy_in_each_file_is_unwritten_until_there_is_one() {
    for (name, mode) in [("copy-per-file", "-c"), ("copy-per-file-fixed", "-dc")] {
        let workshop = Workshop::with_case(name);
        workshop.compile_units(&format!("{mode} {COMPRESS}"));
        workshop.nvcc(&format!("{COMPRESS} 1.o 2.o -o app"));
        check(&workshop, name, "env CUDA_MODULE_LOADING=EAGER ./app");
        check_case(&workshop, name, "./app");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_shared_symbol_is_clobbered_until_its_callers_take_turns() {
    for name in ["shared-symbol", "shared-symbol-fixed"] {
        check_case(&built(name, COMPRESS), name, "./app");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn two_threads_in_one_stream_clobber_until_they_lock() {
    let name = "two-threads-one-stream";
    let workshop = built(name, COMPRESS);
    check_case(&workshop, name, "./app");
    check_case(&workshop, &format!("{name}-fixed"), "./app fixed");
}

#[test]
#[ignore = "needs a GPU"]
fn each_way_to_order_an_upload_is_followed() {
    let workshop = built("upload-order", COMPRESS);
    let scenes = stdout_of(&mut workshop.command("env", "./app"));
    assert!(scenes.lines().count() > 30);
    scenes.par_lines().for_each(|scene| {
        let has_warning = expected(scene).iter().any(|it| it.starts_with("warning"));
        let right = match scene {
            "racing-then-crash" => (128 + libc::SIGABRT, String::new()),
            _ => (has_warning.into(), "ok\n".into()),
        };
        assert_eq!(check(&workshop, scene, &format!("./app {scene}")), right);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn each_mistake_gets_its_finding_and_its_corrected_twin_gets_none() {
    let workshop = built("upload-mistakes", COMPRESS);
    let scenes = stdout_of(&mut workshop.command("env", "./app"));
    assert!(scenes.lines().count() > 30);
    let mistakes = scenes.lines().filter(|it| !it.starts_with("correct"));
    let twins = mistakes.map(|it| format!("{it} fixed"));
    let runs = Vec::from_iter(scenes.lines().map(String::from).chain(twins));
    runs.par_iter().for_each(|arguments| {
        let name = format!("mistake-{}", arguments.replace(' ', "-"));
        let (status, out) = check(&workshop, &name, &format!("./app {arguments}"));
        let has_warning = expected(&name).iter().any(|it| it.starts_with("warning"));
        assert_eq!(status, i32::from(has_warning), "{name}");
        // A mistake need not do harm every time.
        let is_right = name.ends_with("-fixed") || arguments.starts_with("correct");
        assert!(out == "ok\n" || !is_right, "{name}");
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_race_is_found_on_a_spilled_table_and_with_no_ptx() {
    let cbank = env!("CARGO_BIN_EXE_cbank");
    let builds = [
        ("spilled", cbank, "-arch=sm_90 -DENTRIES=17000"),
        ("native", "env", NO_PTX),
        ("other-gpu", "env", "-gencode=arch=compute_100,code=sm_100"),
    ];
    builds.par_iter().for_each(|(build, launcher, flags)| {
        let (workshop, name) = (
            Workshop::with_case("racing-table"),
            format!("racing-table-{build}"),
        );
        let line = format!("nvcc {flags} {COMPRESS} case.cu -o app");
        run(workshop.command(launcher, &line).arg(library_flag()));
        assert_eq!(check(&workshop, &name, "./app").0, 1);
        if *build != "other-gpu" {
            check_case(&workshop, &format!("{name}-fixed"), "./app fixed");
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn other_shapes_of_the_mistakes_are_found_with_and_without_ptx() {
    let builds = [("variants", "-arch=sm_90"), ("variants-native", NO_PTX)];
    builds.par_iter().for_each(|(name, target)| {
        let workshop = built_for("upload-variants", target);
        assert_eq!(check(&workshop, name, "./app"), (1, "ok\n".into()));
        check_case(&workshop, &format!("{name}-fixed"), "./app fixed");
    });
}

#[test]
#[ignore = "needs a GPU"]
fn correct_code_that_looks_like_a_mistake_gets_no_warning() {
    let workshop = built("upload-idioms", &format!("{COMPRESS} -Xcompiler=-no-pie"));
    assert_eq!(check(&workshop, "idioms", "./app"), (0, "ok\n".into()));
}

#[test]
#[ignore = "needs a GPU"]
fn machine_code_tells_a_device_table_from_a_counter() {
    let workshop = built_for("upload-mistakes", NO_PTX);
    for (scene, status) in [
        ("device-table-context", 1),
        ("device-table-race", 1),
        ("correct-counter", 0),
    ] {
        let (name, command) = (format!("{scene}-native"), format!("./app {scene}"));
        assert_eq!(check(&workshop, &name, &command).0, status);
    }
}

#[test]
#[ignore = "needs a GPU and CuPy"]
fn a_library_kernel_that_writes_a_table_counts_as_an_upload() {
    let (workshop, name) = (Workshop::new(), "kernel-writes-table");
    let case = repository_path(&format!("tests/cases/{name}.py"));
    workshop.write("case.py", fs::read(case).unwrap());
    assert_eq!(
        check(&workshop, name, "python3 case.py"),
        (1, "ok\n".into())
    );
    check_case(&workshop, &format!("{name}-fixed"), "python3 case.py fixed");
}

#[test]
#[ignore = "needs a GPU"]
fn slow_reads_are_notes_in_the_order_of_their_kernels_time() {
    let workshop = built("slow-kernels", COMPRESS);
    let line = format!("nvcc -arch=sm_90 {COMPRESS} case.cu -o fixed");
    run(workshop
        .command(env!("CARGO_BIN_EXE_cbank"), &line)
        .arg(library_flag()));
    for (name, command) in [
        ("slow-kernels", "./app"),
        ("slow-kernels-copy", "./app copy"),
        ("slow-kernels-fixed", "./fixed"),
        ("slow-kernels-copy-fixed", "./fixed copy"),
    ] {
        assert_eq!(check(&workshop, name, command), (0, "ok\n".into()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn the_default_stream_is_each_threads_own_when_built_so() {
    let workshop = built("two-threads-one-stream", "--default-stream=per-thread");
    let (_, _, report) = outcome(&mut workshop.watch("./app fixed"));
    assert_has(
        &report,
        &["warning[racing-upload]", "its per-thread default stream"],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn an_indexed_read_with_no_ptx_is_named_and_followed_only_where_its_table_is_certain() {
    let workshop = Workshop::with_case("upload-order");
    let mut nvcc = workshop.command("nvcc", "-arch=native case.cu -o app");
    run(nvcc.arg(library_flag()));
    let (status, _, report) = outcome(&mut workshop.watch("./app racing-streams"));
    assert_eq!(status, 1, "{report}");
    let (status, _, report) = outcome(&mut workshop.watch("./app event"));
    assert_eq!(status, 0);
    assert_has(
        &report,
        &["there is no PTX", "`lookup`", "as far as could be seen"],
    );
}

#[test]
#[ignore = "needs a GPU"]
fn the_driver_api_is_covered_with_each_kind_of_image() {
    let workshop = built("driver-api", "-O0");
    for (kind, way) in [("cubin", "library"), ("fatbin", "file"), ("ptx", "module")] {
        workshop.nvcc(&format!("-DIMAGE -{kind} case.cu -o image"));
        let result = check(&workshop, "driver-api", &format!("./app image {way}"));
        assert_eq!(result, (1, "ok\n".into()));
    }
}

#[test]
#[ignore = "needs a GPU"]
fn child_processes_are_watched_and_a_sanitizer_is_an_error() {
    let workshop = built("shared-symbol", "-O0");
    workshop.write("twice.sh", "./app & ./app; wait");
    let (status, out, report) = outcome(&mut workshop.watch("sh twice.sh"));
    assert_eq!((status, &*out), (1, "WRONG\nWRONG\n"));
    assert_has(&report, &["happened 2 times", "4 launches in 2 processes"]);

    workshop.write("sanitize.sh", "compute-sanitizer ./app; true");
    let (status, _, report) = outcome(&mut workshop.watch("sh sanitize.sh"));
    assert_eq!(status, 2);
    assert_has(&report, &["already holds CUPTI"]);
}

#[test]
#[ignore = "needs a GPU"]
fn no_workload_has_a_finding_as_nvcc_or_cbank_builds_it() {
    let sources = fs::read_dir(repository_path("benchmarks/workloads")).unwrap();
    let mut sources: Vec<_> = sources.map(|it| it.unwrap().path()).collect();
    sources.retain(|it| it.extension().is_some_and(|it| it == "cu"));
    assert!(!sources.is_empty());
    sources.par_iter().for_each(|source| {
        let workshop = Workshop::new();
        let summaries = ["env", env!("CARGO_BIN_EXE_cbank")].map(|launcher| {
            let mut nvcc = workshop.command(launcher, "nvcc -arch=sm_90 -o app");
            run(nvcc.arg(library_flag()).arg(source));
            let (status, _, report) =
                outcome(&mut workshop.watch(&format!("{} ./app", NO_SPEED_NOTES.trim())));
            assert!(
                status == 0 && report.starts_with("no findings"),
                "{source:?}: {report}"
            );
            report
        });
        // A read that cbank moved is still a read of its symbol.
        assert_eq!(summaries[0], summaries[1]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn timing_sees_each_kind_of_launch() {
    let workshop = built("launch-shapes", "-O0");
    let mut command = workshop.command("env", "./app");
    let recording = Recording::attach(&mut command, Mode::Tuning).unwrap();
    assert_eq!(stdout_of(&mut command), "ok\n");
    let mut runs = Vec::new();
    let gaps = recording.observe(|observation| {
        if let Observation::Ran { run, .. } = observation {
            runs.push(run);
        }
    });
    assert!(!gaps.unwrap().has_lost_events && runs.iter().all(|it| it.nanoseconds > 100_000));
    let shapes = runs
        .iter()
        .map(|it| (&*it.name, it.grid, it.block, it.dynamic_shared_bytes));
    let both = [
        ("_Z6shapedv", [2, 3, 4], [5, 6, 7], 128),
        ("_Z8togetherv", [2, 1, 1], [32, 1, 1], 0),
    ];
    assert_eq!(Vec::from_iter(shapes), both.repeat(2));
    assert_eq!(
        [0, 1, 3].map(|at| runs[at].is_cooperative),
        [false, true, true]
    );
}
