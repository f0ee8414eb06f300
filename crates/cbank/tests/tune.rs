//! `cbank tune`, as a user runs it. The search itself is tested beside its code, with no GPU.

use std::fs;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use cbank_testkit::{library_flag, repository_path, stdout_of};
use workshop::{Workshop, assert_has};

#[allow(dead_code)]
mod workshop;

const CBANK: &str = env!("CARGO_BIN_EXE_cbank");
const OLD_PLAN: &str = "format_version = 1\n\n# Mine.\n[kernel.other]\nsources = [\"cbank.toml\"]\ntables.t = \"global\"\n";

fn compile() -> String {
    format!(
        "{CBANK} nvcc -O2 -arch=native {} case.cu -o app",
        library_flag()
    )
}

fn tune(workshop: &Workshop, build: &str, run: &str) -> Command {
    let mut command = workshop.command(CBANK, "tune");
    command.args(["--build", build, "--run", run]);
    command
}

fn plan(workshop: &Workshop) -> String {
    fs::read_to_string(workshop.0.path().join("cbank.toml")).unwrap()
}

/// Returns standard error, then standard output.
#[track_caller]
fn ending(command: &mut Command, code: i32) -> String {
    let Output {
        status,
        stdout,
        stderr,
    } = command.output().unwrap();
    let text = String::from_utf8([stderr, stdout].concat()).unwrap();
    assert_eq!(status.code(), Some(code), "{text}");
    text
}

#[test]
fn a_build_that_cannot_be_tuned_is_told_how_to_mend_it() {
    let workshop = Workshop::with_case("early-exit");
    let forced = format!("{CBANK} nvcc --place banked -c case.cu");
    for (build, says) in [
        (
            "nvcc -c case.cu",
            &["did not run `cbank nvcc`", "NVCC='cbank nvcc'", "make -B"][..],
        ),
        (
            &format!("{CBANK} nvcc --version"),
            &["compiled no PTX", "make -B"],
        ),
        (&forced, &["forces `banked`", "the build failed"]),
        (
            "echo no rule >&2; exit 3",
            &["| no rule", "the build failed (exit status: 3)"],
        ),
    ] {
        assert_has(&ending(&mut tune(&workshop, build, "true"), 2), says);
    }
    assert!(!workshop.0.path().join("cbank.toml").exists());
}

#[test]
fn a_broken_plan_is_reported_before_any_build() {
    let workshop = Workshop::new();
    workshop.write("cbank.toml", "format_version = 1\nkernels = 3\n");
    let text = ending(&mut tune(&workshop, "touch built", "true"), 2);
    assert_has(&text, &["cbank.toml:2", "`kernels`"]);
    assert!(!workshop.0.path().join("built").exists());
}

#[test]
fn an_interrupt_stops_the_whole_build_and_leaves_the_old_plan() {
    let workshop = Workshop::new();
    workshop.write("cbank.toml", OLD_PLAN);
    workshop.write("temporary/.keep", "");
    let folder = workshop.0.path();
    let mut command = tune(
        &workshop,
        "sh -c 'touch started; sleep 600'; touch finished",
        "true",
    );
    command.env("TMPDIR", folder.join("temporary"));
    let child = command.stderr(Stdio::piped()).spawn().unwrap();
    while !folder.join("started").exists() {
        std::thread::sleep(Duration::from_millis(10));
    }
    cbank_testkit::run(
        workshop
            .command("sh", "-c")
            .arg(format!("kill {}", child.id())),
    );
    let output = child.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(128 + libc::SIGTERM));
    assert_has(
        &String::from_utf8_lossy(&output.stderr),
        &["was not changed"],
    );
    assert_eq!(plan(&workshop), OLD_PLAN);
    assert!(!folder.join("finished").exists());
    assert_eq!(fs::read_dir(folder.join("temporary")).unwrap().count(), 1);
}

/// Tunes the example against a scene of `mock_timing.c`. The build's output is `substitute.ptx`.
fn tune_mock(scene: &str, check: &str, code: i32) -> (Workshop, String) {
    tune_mock_of(&example(), scene, check, code)
}

fn example() -> String {
    fs::read_to_string(repository_path("examples/substitute.cu")).unwrap()
}

fn tune_mock_of(source: &str, scene: &str, check: &str, code: i32) -> (Workshop, String) {
    let workshop = Workshop::new();
    workshop.write("mock.c", include_str!("mock_timing.c"));
    workshop.write("substitute.cu", source);
    for arguments in [
        "-Wall -Wextra -Werror -shared -fPIC mock.c -o libmock.so -ldl",
        "libmock.so -o app -Wl,-rpath=$ORIGIN",
    ] {
        cbank_testkit::run(&mut workshop.command("gcc", arguments));
    }
    let build = format!("{CBANK} nvcc -arch=sm_90 -ptx substitute.cu");
    let kernel = r"$(sed -n 's/.*entry \(.*\)(/\1/p' substitute.ptx)";
    let mut command = tune(&workshop, &build, &format!("./app {kernel} {scene}"));
    command.args(["--runs", "2", "--check", check]);
    let text = ending(command.env("CBANK_CUPTI", "libmock.so"), code);
    (workshop, text)
}

fn mock_build_has(workshop: &Workshop, text: &str) -> bool {
    let ptx = fs::read_to_string(workshop.0.path().join("substitute.ptx"));
    ptx.unwrap().contains(text)
}

#[test]
fn the_fastest_candidate_is_written_beside_what_the_user_wrote_meanwhile() {
    let edit = "printf 'format_version = 1 # Edited.\\n' > cbank.toml";
    let (workshop, text) = tune_mock("plain", edit, 0);
    assert_has(&text, &["9.00x", "substitute"]);
    assert_has(
        &plan(&workshop),
        &["# Edited.", "substitute.cu", r#"substitution = "shared""#],
    );
    assert!(mock_build_has(&workshop, "ld.shared"));
}

#[test]
fn a_device_table_is_tuned_too() {
    let source = example().replace("__constant__", "__device__");
    let (workshop, _) = tune_mock_of(&source, "plain", "true", 0);
    assert_has(&plan(&workshop), &["substitution = "]);
    assert!(mock_build_has(&workshop, "ld.shared") && !mock_build_has(&workshop, ".const"));
}

#[test]
fn staging_is_not_tried_beside_dynamic_shared_memory_or_in_a_cooperative_launch() {
    for scene in ["dynamic-shared", "cooperative"] {
        let (workshop, text) = tune_mock(scene, "true", 0);
        assert!(text.contains("3.00x") && !text.contains(" B\n"), "{text}");
        assert_has(&plan(&workshop), &[r#"substitution = "safe""#]);
    }
}

#[test]
fn a_candidate_that_changes_a_grid_is_rejected() {
    let (workshop, text) = tune_mock("occupancy", "true", 0);
    let change = "from 1 of <<<64, 256, 0>>> to 1 of <<<48, 256, 0>>>";
    assert_has(&text, &["rejected substitute", change, "3.00x"]);
    assert!(!mock_build_has(&workshop, "ld.shared"));
}

#[test]
fn a_failure_leaves_no_trial_in_place() {
    let fails_when_repeated =
        "echo $(cksum < substitute.ptx) >> seen; ! sort seen | uniq -c | grep -qv ' [12] '";
    let (workshop, text) = tune_mock("plain", fails_when_repeated, 2);
    assert_has(
        &text,
        &["the winners", "built the program again", "the check failed"],
    );
    assert!(mock_build_has(&workshop, "cvta.const") && !mock_build_has(&workshop, "ld.shared"));
}

/// Tunes a case that prints `ok`, and checks the build that is left. Returns the output.
fn tune_case(workshop: &Workshop, check: &str) -> String {
    let mut command = tune(workshop, &compile(), "./app");
    let text = ending(command.args(["--runs", "1", "--check", check]), 0);
    assert_eq!(
        stdout_of(&mut Command::new(workshop.0.path().join("app"))),
        "ok\n"
    );
    text
}

#[test]
#[ignore = "needs a GPU"]
fn it_stages_nothing_beside_dynamic_shared_memory_and_later_builds_follow() {
    let workshop = Workshop::with_case("dynamic-shared");
    workshop.write("cbank.toml", OLD_PLAN);
    let text = tune_case(&workshop, "grep -qx ok");
    assert_has(&text, &["4 global, 1 constant", "scramble"]);
    assert!(
        !text.contains("rejected") && !text.contains(" B\n"),
        "{text}"
    );
    let launch = r#"launches = [{ block = "256", dynamic_shared = 24576 }]"#;
    assert_has(
        &plan(&workshop),
        &[
            OLD_PLAN,
            "# Measured: ",
            "scramble(unsigned int*, int)",
            launch,
        ],
    );
    let rebuilt = ending(workshop.command("sh", "-c").arg(compile() + " && ./app"), 0);
    assert_has(&rebuilt, &["moved", "cbank.toml says", "ok"]);
    assert!(!rebuilt.contains("warning"), "{rebuilt}");
}

#[test]
#[ignore = "needs a GPU"]
fn it_never_tries_a_copy_that_would_break_a_launch() {
    for case in ["dynamic-shared-undeclared", "cooperative-full-occupancy"] {
        let text = tune_case(&Workshop::with_case(case), "grep -qx ok");
        assert_has(&text, &[" global", "wrote"]);
        assert!(
            !text.contains("rejected") && !text.contains(" B\n"),
            "{text}"
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_check_that_fails_every_rewrite_leaves_the_untouched_code() {
    let workshop = Workshop::with_case("dynamic-shared-undeclared");
    let text = tune_case(&workshop, "! grep -q __cbank_rewritten app");
    assert_has(&text, &["rejected throttled", "the check failed"]);
    assert_has(&plan(&workshop), &[r#"tables.table = "constant""#]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_build_that_compiles_only_once_is_noticed() {
    let workshop = Workshop::with_case("early-exit");
    let build = format!("test -e app || {}", compile());
    let text = ending(&mut tune(&workshop, &build, "./app"), 2);
    assert_has(&text, &["did not recompile", "case.cu", "make -B"]);
}

/// A kernel that gains much from staging, with `shared` in its body, and `launch` in `main`.
fn chase(shared: &str, launch: &str) -> Workshop {
    let workshop = Workshop::new();
    let source = format!(
        "#include <cstdio>
        #include <cstdlib>
        __constant__ unsigned table[256];
        __global__ void chase(unsigned *out) {{
          unsigned x = blockIdx.x * blockDim.x + threadIdx.x;
          for (unsigned step = 0; step < 1000; step++) x = table[x & 255] ^ x >> 8 ^ step;
          {shared}
          atomicAdd(out, x);
        }}
        int main(int count, char **words) {{
          unsigned values[256], *out;
          for (unsigned i = 0; i < 256; i++) values[i] = (i + 1) * 2654435761u;
          cudaMalloc(&out, 4), cudaMemcpyToSymbol(table, values, sizeof values);
          {launch}
          return puts(cudaGetLastError() || cudaDeviceSynchronize() ? \"WRONG\" : \"ok\") < 0;
        }}"
    );
    workshop.write("case.cu", source);
    workshop
}

#[test]
#[ignore = "needs a GPU"]
fn a_rebuild_after_tuning_takes_more_dynamic_shared_memory() {
    let workshop = chase(
        "extern __shared__ unsigned tile[]; tile[threadIdx.x] = x; __syncthreads(); x = tile[threadIdx.x ^ 1];",
        "chase<<<1056, 256, count > 1 ? atoi(words[1]) : 1024>>>(out);",
    );
    tune_case(&workshop, "grep -qx ok");
    let rebuilt = ending(
        workshop
            .command("sh", "-c")
            .arg(compile() + " && ./app 49152"),
        0,
    );
    assert_has(&rebuilt, &["cbank.toml says", "ok\n"]);
}

#[test]
#[ignore = "needs a GPU"]
fn a_grid_from_the_occupancy_api_stays_as_nvcc_has_it() {
    let workshop = chase(
        "",
        "int blocks; cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, chase, 64, 0);
        chase<<<blocks * 100, 64>>>(out);",
    );
    let text = tune_case(&workshop, "grep -qx ok");
    assert_has(
        &text,
        &["rejected chase", "the launches of chase changed", "wrote"],
    );
}
