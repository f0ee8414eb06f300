//! Unmodified programs on the real driver. The Python ones need CuPy, numba-cuda and PyTorch.

use std::process::{Command, Stdio};

use cbank_testkit::{library_flag, native_arch, repository_path, run, toolkit};
use rayon::prelude::*;

use crate::scene::{CBANK, Ran, Scene};
use crate::workshop::{Workshop, assert_has};

fn cbank(scene: &Scene, arguments: &str) -> Command {
    let mut command = scene.cbank(arguments);
    command.env_remove("CBANK_PTXAS");
    command
}

fn built(source: &str, flags: &str) -> Scene {
    let scene = Scene(Workshop::new());
    let flags = flags.replace("NATIVE", native_arch());
    let mut nvcc = scene.0.command("nvcc", &format!("-O2 -o app {flags}"));
    let search =
        ["lib", "lib64"].map(|it| format!("-Xlinker=-rpath={}", toolkit().join(it).display()));
    run(nvcc
        .arg(library_flag())
        .args(search)
        .arg(repository_path(source)));
    scene
}

fn results(ran: &Ran) -> Vec<&str> {
    let lines = Vec::from_iter(ran.output.lines().filter(|it| !it.starts_with("TIME_MS")));
    assert!(!lines.is_empty());
    lines
}

/// Runs a command plainly and under `cbank run`, compares the results, and returns the summary.
fn compared(scene: &Scene, options: &str, command: &str) -> String {
    let plain = scene.observe(&mut scene.0.command("env", command));
    let ran = scene.observe(&mut cbank(scene, &format!("run {options} {command}")));
    assert_eq!(
        results(&ran),
        results(&plain),
        "{options} {command}: {}",
        ran.errors
    );
    ran.errors
}

#[test]
#[ignore = "needs a GPU"]
fn each_form_of_executable_is_rewritten_and_keeps_its_result() {
    let forms = [
        "-arch=sm_NATIVE",
        "-arch=sm_NATIVE -cudart=shared -lineinfo -maxrregcount=40",
        "-gencode=arch=compute_75,code=compute_75",
        "-arch=sm_NATIVE -rdc=true",
    ];
    forms.par_iter().for_each(|flags| {
        let scene = built("benchmarks/workloads/rounds.cu", flags);
        for options in ["--", "--place=banked -- env CUDA_MODULE_LOADING=EAGER"] {
            assert_has(
                &compared(&scene, options, "./app"),
                &[" in app: moved", "rewrote 1 of"],
            );
        }
    });
}

#[test]
#[ignore = "needs a GPU"]
fn launches_at_the_limits_still_work() {
    let cases = [
        "registers-full-block",
        "cooperative-full-occupancy",
        "occupancy-sum",
        "dynamic-shared",
        "overrun-in-loop",
    ];
    cases.par_iter().for_each(|case| {
        let scene = built(&format!("tests/cases/{case}.cu"), "-arch=sm_NATIVE");
        let summary = compared(&scene, "--place=global --", "./app");
        assert!(
            summary.contains("rewrote") && !summary.contains("warning"),
            "{case}: {summary}"
        );
    });
}

#[test]
#[ignore = "needs a GPU"]
fn each_python_framework_is_rewritten_and_keeps_its_result() {
    let script = repository_path("benchmarks/load-time/lookup.py");
    let ways = [
        "cupy",
        "cupy-module",
        "cupy-linked",
        "cupy-elementwise",
        "numba",
        "numba-without-lto",
        "cuda-core",
        "cuda-core-linked",
        "driver-link",
        "pytorch",
        "jiterator",
    ];
    ways.par_iter().for_each(|way| {
        // The plain run comes first, and fills the framework's own cache.
        let summary = compared(
            &Scene(Workshop::new()),
            "--",
            &format!("python3 {} {way}", script.display()),
        );
        assert_has(&summary, &[": moved", "rewrote 1 of"]);
    });
}

#[test]
#[ignore = "needs a GPU"]
fn a_tuned_executable_follows_its_plan_and_still_takes_other_sizes() {
    let scene = built("benchmarks/workloads/settings.cu", "-arch=sm_NATIVE");
    run(&mut cbank(&scene, "tune --runs 1 -- ./app"));
    for command in ["./app", "./app sizes"] {
        assert_has(
            &compared(&scene, "--", command),
            &["folded", "cbank.toml says"],
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn watch_and_the_sanitizer_see_the_rewritten_program() {
    let scene = built("benchmarks/workloads/rounds.cu", "-arch=sm_NATIVE");
    for (command, says) in [
        (format!("watch -- {CBANK} run ./app"), "no findings"),
        (format!("run -- {CBANK} watch ./app"), "no findings"),
        (
            "run -- compute-sanitizer --error-exitcode=1 --tool=synccheck ./app".into(),
            "0 errors",
        ),
    ] {
        let ran = scene.observe(&mut cbank(&scene, &command));
        assert_has(&ran.errors, &["rewrote 1 of"]);
        assert_has(&(ran.output + &ran.errors), &[says]);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn sixteen_at_once_give_the_right_result_though_one_is_killed() {
    let scene = built("benchmarks/workloads/rounds.cu", "-arch=sm_NATIVE");
    let plain = scene.observe(&mut scene.0.command("env", "./app"));
    let start = |()| {
        cbank(&scene, "run ./app")
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap()
    };
    let [mut doomed, others @ ..] = [(); 16].map(start);
    // The first entry of the cache shows that the rewrites are under way.
    let has_entry = || (0..16).any(|it| scene.path(&format!("cache/{it:x}")).exists());
    while !has_entry() && doomed.try_wait().unwrap().is_none() {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    doomed.kill().and_then(|()| doomed.wait()).unwrap();
    for other in others {
        let finished = other.wait_with_output().unwrap();
        assert_has(&String::from_utf8_lossy(&finished.stdout), &results(&plain));
        assert_has(
            &String::from_utf8_lossy(&finished.stderr),
            &["rewrote 1 of"],
        );
    }
}
