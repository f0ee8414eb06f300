//! How the watched program is run. None of this needs a GPU, or a real CUPTI.

use std::fs;
use std::io::{BufRead, BufReader, Read};
use std::process::{Command, Stdio};

use crate::outcome;
use crate::workshop::{Workshop, assert_has};

/// Watches a shell script, with a CUPTI that cannot be loaded and a temporary folder of its own.
fn script(workshop: &Workshop, flags: &str, script: &str) -> Command {
    workshop.write("toolkit/extras/CUPTI/lib64/libcupti.so.13", "");
    fs::create_dir_all(workshop.0.path().join("temporary")).unwrap();
    let mut command = workshop.watch(format!("{flags} -- sh -c").trim());
    command
        .arg(script)
        .env_remove("CBANK_CUPTI")
        .env("CUDA_HOME", "toolkit")
        .env("TMPDIR", workshop.0.path().join("temporary"));
    command
}

fn assert_nothing_is_left(workshop: &Workshop) {
    assert_eq!(
        fs::read_dir(workshop.0.path().join("temporary"))
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn a_program_with_no_cuda_call_is_an_error_and_keeps_its_input_and_output() {
    let workshop = Workshop::new();
    workshop.write("input", "typed\n");
    let mut command = script(&workshop, "", "cat; echo aside >&2");
    command.stdin(fs::File::open(workshop.0.path().join("input")).unwrap());
    let (status, out, errors) = outcome(&mut command);
    assert_eq!((status, &*out), (2, "typed\n"));
    assert_has(&errors, &["aside\n", "never attached", "no CUDA call"]);
    assert_nothing_is_left(&workshop);
}

#[test]
fn a_failing_programs_status_is_passed_on() {
    let workshop = Workshop::new();
    assert_eq!(outcome(&mut script(&workshop, "", "exit 7")).0, 7);
    assert_eq!(outcome(&mut script(&workshop, "", "kill -KILL $$")).0, 137);
}

#[test]
fn signals_reach_the_program_and_nothing_is_left() {
    for signal in [libc::SIGTERM, libc::SIGUSR1] {
        let workshop = Workshop::new();
        let text = format!(
            "trap 'echo caught; exit 9' {signal}; echo ready; while :; do sleep 0.05; done"
        );
        let mut command = script(&workshop, "", &text);
        let mut child = command
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .unwrap();
        let (mut out, mut text) = (BufReader::new(child.stdout.take().unwrap()), String::new());
        out.read_line(&mut text).unwrap();
        // SAFETY: `kill` touches no memory, and the child has not been waited for.
        unsafe { libc::kill(child.id() as libc::pid_t, signal) };
        out.read_to_string(&mut text).unwrap();
        assert_eq!(
            (child.wait().unwrap().code(), &*text),
            (Some(9), "ready\ncaught\n")
        );
        assert_nothing_is_left(&workshop);
    }
}

#[test]
fn the_embedded_recorder_loads_and_says_why_it_cannot_attach() {
    let workshop = Workshop::new();
    let as_the_driver_does = "cd / && python3 -c \"import ctypes; ctypes.CDLL('$CUDA_INJECTION64_PATH').InitializeInjection()\"";
    let live = script(&workshop, "--save run.trace", as_the_driver_does);
    for mut command in [live, workshop.watch("--replay run.trace")] {
        let (status, _, errors) = outcome(&mut command);
        assert_eq!(status, 2);
        assert_has(
            &errors,
            &[
                "could not attach",
                "/toolkit/extras/CUPTI/lib64/libcupti.so.13",
            ],
        );
    }
}

#[test]
fn mistakes_show_before_the_program_runs() {
    let workshop = Workshop::new();
    let mut no_cupti = script(&workshop, "", "echo ran");
    no_cupti.env("CBANK_CUPTI", "temporary");
    let mut no_program = workshop.watch("./missing");
    no_program.env("CBANK_CUPTI", "toolkit/extras/CUPTI/lib64");
    for (mut command, cause) in [
        (
            script(&workshop, "--save missing/run.trace", "echo ran"),
            "cannot write missing/run.trace",
        ),
        (
            script(&workshop, "--output toolkit", "echo ran"),
            "cannot write toolkit",
        ),
        (
            script(&workshop, "--replay run.trace", "echo ran"),
            "cannot be used with",
        ),
        (no_cupti, "CBANK_CUPTI is temporary"),
        (no_program, "cannot run ./missing"),
    ] {
        let (status, out, errors) = outcome(&mut command);
        assert_eq!((status, &*out), (2, ""));
        assert_has(&errors, &[cause]);
    }
}
