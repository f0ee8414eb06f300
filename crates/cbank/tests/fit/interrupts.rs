//! Temporary files, under signals and in parallel builds.

use std::ffi::c_int;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use libc::{SIGHUP, SIGINT, SIGKILL, SIGTERM};

use crate::workshop::{Workshop, assert_has};

/// Says that it has started, and that it was stopped, which is the only way that it ends soon.
const STALL: &str = "trap 'touch stopped; exit 1' INT TERM HUP; touch started
    for tick in $(seq 600); do sleep 0.1; done";

/// Starts cbank in a process group of its own, and waits for the file `started`.
fn start(workshop: &Workshop, arguments: &str) -> Child {
    let mut command = workshop.shell(&format!("exec env --default-signal cbank {arguments}"));
    let child = command
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let begun = Instant::now();
    while !workshop.path("started").exists() {
        assert!(begun.elapsed() < Duration::from_secs(120), "{arguments}");
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!(workshop.temporary_files().len(), 1, "{arguments}");
    child
}

fn send(process: i32, signal: c_int) {
    // SAFETY: `kill` touches no memory.
    unsafe { libc::kill(process, signal) };
}

fn assert_stops_cleanly(workshop: &Workshop, arguments: &str, signal: c_int, whole_group: bool) {
    let mut child = start(workshop, arguments);
    let id = child.id() as i32;
    send(if whole_group { -id } else { id }, signal);
    let status = child.wait().unwrap();
    let left = workshop.temporary_files();
    send(-id, SIGKILL);
    assert_eq!(status.signal(), Some(signal), "{arguments}");
    assert!(left.is_empty(), "{arguments} left {left:?}");
}

#[test]
fn a_signal_while_ptxas_runs_leaves_no_file_and_the_old_output() {
    for (signal, whole_group) in [(SIGINT, true), (SIGTERM, false), (SIGHUP, false)] {
        let workshop = Workshop::with_example();
        workshop.install("ptxas", STALL);
        workshop.write("out.ptx", "earlier work");
        assert_stops_cleanly(
            &workshop,
            "optimize substitute.ptx -o out.ptx",
            signal,
            whole_group,
        );
        assert_eq!(workshop.read("out.ptx"), "earlier work");
    }
}

#[test]
fn a_signal_while_nvcc_runs_leaves_none_of_its_files_either() {
    for (arguments, signal, whole_group) in [
        ("nvcc -c substitute.cu", SIGINT, true),
        ("nvcc -c substitute.cu", SIGTERM, true),
        ("nvcc -c substitute.cu", SIGTERM, false),
        ("optimize substitute.cu", SIGHUP, false),
        ("check substitute.cu", SIGTERM, false),
        ("inspect substitute.cu", SIGINT, true),
    ] {
        let workshop = Workshop::with_example();
        let real = workshop.says("command -v gcc", 0);
        let script = format!(
            "case \"$*\" in *substitute.cu*) {STALL};; esac; exec {} \"$@\"",
            real.trim()
        );
        workshop.install("gcc", &script);
        assert_stops_cleanly(&workshop, arguments, signal, whole_group);
    }
}

/// Each process of the stalled tool inherits the write end of a pipe, which closes when the last one ends.
#[test]
fn no_tool_outlives_cbank() {
    let stall = "touch started; sleep 60; touch outlived";
    for (tool, arguments) in [
        ("ptxas", "optimize substitute.ptx"),
        ("gcc", "optimize substitute.cu"),
        ("gcc", "check substitute.cu"),
        ("gcc", "nvcc -c substitute.cu"),
        ("make", "tune --build 'make substitute.cu' --run true"),
    ] {
        for signal in [SIGINT, SIGTERM, SIGHUP, SIGKILL] {
            let workshop = Workshop::with_example();
            let real = workshop.says("command -v gcc", 0);
            let script = format!(
                "case \"$*\" in *substitute.cu*|*in.ptx) {stall};; esac; exec {} \"$@\"",
                real.trim()
            );
            workshop.install(tool, &script);
            workshop.says("mkfifo pipe", 0);
            let mut reader = workshop.shell("cat pipe").spawn().unwrap();
            let mut child = start(&workshop, &format!("{arguments} 9> pipe"));
            send(child.id() as i32, signal);
            child.wait().and_then(|_| reader.wait()).unwrap();
            assert!(!workshop.path("outlived").exists(), "{arguments}, {signal}");
        }
    }
}

#[test]
fn a_signal_while_cbank_has_no_child_leaves_no_file() {
    let workshop = Workshop::new();
    // The pipe opens only once cbank reads it, and then stays empty.
    workshop.says("mkfifo pipe", 0);
    let mut writer = workshop
        .shell("exec 3> pipe; touch started; exec sleep 60")
        .spawn()
        .unwrap();
    assert_stops_cleanly(&workshop, "optimize pipe", SIGINT, false);
    writer.kill().and_then(|()| writer.wait()).unwrap();
}

#[test]
fn nvcc_gets_the_signal_that_cbank_gets() {
    let workshop = Workshop::new();
    workshop.install("nvcc", &format!("[ \"$1\" = --dryrun ] && exit; {STALL}"));
    assert_stops_cleanly(&workshop, "nvcc -c any.cu", SIGTERM, false);
    assert!(workshop.path("stopped").exists());
}

#[test]
fn parallel_builds_of_one_name_each_get_their_own_code() {
    let workshop = Workshop::with_example();
    let build = "cbank nvcc --place $place -arch=sm_90 -ptx substitute.cu -o $place";
    let places = "constant global shared banked";
    workshop.says(
        &format!("for place in {places}; do {build}.ptx & done; wait"),
        0,
    );
    workshop.says(
        &format!("for place in {places}; do {build}.alone && cmp $place.* || exit; done"),
        0,
    );
    assert_ne!(workshop.read("shared.ptx"), workshop.read("banked.ptx"));
    assert!(workshop.temporary_files().is_empty());
}

#[test]
fn a_program_that_nvcc_runs_keeps_its_temporary_files() {
    let workshop = Workshop::new();
    workshop.write(
        "app.cpp",
        "#include <cstdlib>\nint main() { return system(\"touch $TMPDIR/mine\"); }",
    );
    workshop.says("cbank nvcc -cudart none -cudadevrt none --run app.cpp", 0);
    assert_eq!(workshop.temporary_files(), [workshop.path("tmp/mine")]);
    workshop.says(
        "rm tmp/mine; NVCC_APPEND_FLAGS=--run cbank nvcc -cudart none -cudadevrt none app.cpp",
        0,
    );
    assert_eq!(workshop.temporary_files(), [workshop.path("tmp/mine")]);
}

#[test]
fn a_verb_that_needs_no_temporary_file_needs_no_folder_for_them() {
    let workshop = Workshop::with_example();
    let text = workshop.says("TMPDIR=gone cbank check substitute.ptx", 1);
    assert_has(&text, &["divergent-read"]);
}
