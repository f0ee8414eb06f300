//! `cbank tune`, as a user runs it. The search itself is tested beside its code, with no GPU.

use std::fs;
use std::process::{Command, Output, Stdio};
use std::time::Duration;

use cbank_testkit::{library_flag, repository_path, stdout_of};
use cbank_trace::{Byte, Mode, Observation, Recording};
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
    workshop.write("mock_calls.h", include_str!("mock_calls.h"));
    workshop.write("mock.c", include_str!("mock_timing.c"));
    workshop.write("substitute.cu", source);
    for arguments in [
        "-Wall -Wextra -Werror -shared -fPIC mock.c -o libcuda.so.1 -Wl,-soname=libcuda.so.1 -ldl",
        "libcuda.so.1 -o app -Wl,-rpath=$ORIGIN",
    ] {
        cbank_testkit::run(&mut workshop.command("gcc", arguments));
    }
    let build = format!("{CBANK} nvcc -arch=sm_90 -ptx substitute.cu");
    let kernel = r"$(sed -n 's/.*entry \(.*\)(/\1/p' substitute.ptx)";
    let mut command = tune(&workshop, &build, &format!("./app {kernel} {scene}"));
    command.args(["--runs", "2", "--verbose", "--check", check]);
    let text = ending(command.env("CBANK_CUPTI", "libcuda.so.1"), code);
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
fn a_candidate_that_changes_a_clusters_size_is_rejected() {
    let (workshop, text) = tune_mock("clusters", "true", 0);
    assert_has(&text, &["rejected", "in clusters of 4", "in clusters of 2"]);
    assert!(!mock_build_has(&workshop, "ld.shared"));
}

/// It has no table, so a rewrite of it is a fold.
const DIVIDING: &str =
    "__global__ void substitute(int *words, int divisor) { words[threadIdx.x] /= divisor; }";

#[test]
fn a_parameter_is_folded_and_the_summary_ends_with_what_to_do() {
    let (workshop, text) = tune_mock_of(DIVIDING, "plain", "true", 0);
    let summary = [
        "nvcc  default    tuned",
        "9.00 us  9.00 us  3.00 us  3.00x  substitute",
        "folded param1 = 7 into substitute",
        "The same bytes as with nvcc were copied back, in 1 result.",
        "\nNext: keep ",
    ];
    assert_has(&text, &summary);
    let entry = ["format_version = 2", "folds = [\n    { param1 = 7 },\n]"];
    assert_has(&plan(&workshop), &entry);
    assert!(
        !text.contains("warning") && !text.contains("build 5"),
        "{text}"
    );
    assert!(mock_build_has(&workshop, "__cbank_rewritten"));
}

#[test]
fn a_pointer_is_folded_only_as_aligned_and_a_later_build_reads_that() {
    let source = "__global__ void substitute(int *words, int) { words[64] = words[0] + words[1]; }";
    let (workshop, text) = tune_mock_of(source, "plain", "true", 0);
    let folded = "folded param0 = aligned into substitute: 2 accesses free to merge";
    assert_has(&text, &[folded]);
    assert_has(&plan(&workshop), &["{ param0 = \"aligned\" }"]);
    let mut optimize = workshop.command(CBANK, "--log debug nvcc -arch=sm_90 -ptx substitute.cu");
    assert_has(&ending(&mut optimize, 0), &[folded]);
}

#[test]
fn a_fold_that_is_slower_or_changes_a_result_leaves_nvccs_code_and_no_plan() {
    for (scene, says) in [
        (
            "slower",
            "1 value folded: 9.00 us a launch with nvcc, 10.00 us",
        ),
        (
            "wrong",
            "a result of 8 B that is copied back from the GPU is not nvcc's",
        ),
    ] {
        let (workshop, text) = tune_mock_of(DIVIDING, scene, "true", 0);
        assert_has(&text, &[says, "1.00x", "Next: nothing"]);
        assert!(!mock_build_has(&workshop, "__cbank_rewritten"));
        assert!(!workshop.0.path().join("cbank.toml").exists());
    }
}

#[test]
fn results_that_differ_by_themselves_are_left_to_the_check() {
    let (_, text) = tune_mock_of(DIVIDING, "timer", "true", 0);
    let says = [
        "two untouched runs copied back different",
        "3.00x",
        "only 0 of 1",
    ];
    assert_has(&text, &says);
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

#[test]
#[ignore = "needs a GPU"]
fn every_launchs_values_and_every_finished_copy_are_recorded() {
    let workshop = Workshop::new();
    workshop.write("case.cu", include_str!("recorded.cu"));
    workshop.nvcc("case.cu -o app");
    let mut command = workshop.command("env", "./app");
    let recording = Recording::attach(&mut command, Mode::Tuning).unwrap();
    assert_eq!(stdout_of(&mut command), "ok\n");
    let (mut launches, mut clusters, mut copies) = (Vec::new(), Vec::new(), Vec::new());
    let gaps = recording.observe(|observation| match observation {
        Observation::Launched {
            kernel: "probe",
            arguments,
            constants,
        } => {
            let [small, pair] = &arguments.parameters[..] else {
                panic!("{arguments:?}");
            };
            assert_eq!((small.len(), pair.len(), pair[8]), (1, 16, small[0] + 100));
            let setting = constants.bytes("settings", 4).next().unwrap();
            launches.push((small[0], arguments.grid[0], arguments.block[1], setting));
        }
        Observation::Ran { cluster, .. } => clusters.extend((cluster != [1; 3]).then_some(cluster)),
        Observation::Downloaded { size, digest } => copies.push((size, digest)),
        Observation::Launched { .. } => {}
    });
    let gaps = gaps.unwrap();
    assert!(!gaps.has_lost_events && gaps.calls_unseen.is_none());
    use Byte::{Initial, Known, Unknown};
    let expected = [
        (1, 3, 5, Initial),
        (2, 4, 2, Known(11)),
        (3, 1, 1, Known(11)),
        (4, 6, 7, Unknown),
        (5, 2, 3, Known(12)),
        (6, 2, 3, Known(13)),
        (7, 8, 3, Known(13)),
    ];
    assert_eq!(launches, expected);
    assert_eq!(clusters, [[2, 1, 1]]);
    assert_eq!(copies, [(64, copies[0].1); 8]);
}

/// A kernel that gains much from folding `divisor` and `rounds`, with `launch` and then a copy of `out` in `main`.
fn dividing(launch: &str) -> Workshop {
    let workshop = Workshop::new();
    let source = format!(
        "#include <cstdio>
        #include <cstdlib>
        __constant__ int rounds = 64;
        __global__ void divide(long *out, long divisor) {{
          long i = blockIdx.x * 256 + threadIdx.x, x = i << 40;
          for (int round = 0; round < rounds; round++) x = x / divisor + (i << 40);
          out[i] = x;
        }}
        int main(int count, char **words) {{
          static long host[1 << 18], *out;
          long divisor = count > 1 ? atol(words[1]) : 7;
          cudaMalloc(&out, sizeof host);
          {launch}
          cudaMemcpy(host, out, sizeof host, cudaMemcpyDeviceToHost);
          long x = 5l << 40;
          for (int round = 0; round < 64; round++) x = x / divisor + (5l << 40);
          return puts(cudaGetLastError() || host[5] != x ? \"WRONG\" : \"ok\") < 0;
        }}"
    );
    workshop.write("case.cu", source);
    workshop
}

#[test]
#[ignore = "needs a GPU"]
fn each_set_of_a_graphs_values_is_folded_and_other_values_stay_right() {
    let workshop = dividing(
        "cudaGraph_t graph; cudaGraphExec_t executable;
        cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal);
        for (long it : {11l, divisor}) divide<<<1024, 256, 0, cudaStreamPerThread>>>(out, it);
        cudaStreamEndCapture(cudaStreamPerThread, &graph), cudaGraphInstantiate(&executable, graph);
        for (int i = 0; i < 5; i++) cudaGraphLaunch(executable, 0);",
    );
    let text = tune_case(&workshop, "grep -qx ok");
    assert_has(&text, &["2 sets of values", "The same bytes as with nvcc"]);
    let plan = plan(&workshop);
    for value in ["param1 = 7", "param1 = 11", "rounds = 64"] {
        assert!(plan.contains(value) && !plan.contains("param0"), "{plan}");
    }
    let rebuild = compile() + " && ./app 7 && ./app -3";
    let rebuilt = ending(workshop.command("sh", "-c").arg(rebuild), 0);
    assert_has(&rebuilt, &["cbank.toml says", "ok\nok\n"]);
    assert!(!rebuilt.contains("warning"), "{rebuilt}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_changed_result_is_noticed_beside_a_timer_and_with_no_help_from_the_check() {
    let workshop = dividing(
        "divide<<<1024, 256>>>(out, divisor);
        cudaMemset(out, system(\"grep -q __cbank_rewritte[n] app\") == 0, 1);
        timespec now; timespec_get(&now, TIME_UTC);
        cudaMemcpy(out + 8, &now, sizeof now, cudaMemcpyDefault), cudaMemcpy(&now, out + 8, sizeof now, cudaMemcpyDefault);
        cudaMemset(out + 8, 0, sizeof now);",
    );
    let text = tune_case(&workshop, "true");
    let says = [
        "two untouched runs",
        "rejected divide",
        "2,097,152 B",
        "only 1 of 2",
        "Next: nothing",
    ];
    assert_has(&text, &says);
}
