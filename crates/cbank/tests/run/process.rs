//! The program keeps its input, output, signals and exit status.

use std::fs::{self, File};
use std::os::unix::process::{CommandExt, ExitStatusExt};

use crate::scene::{CBANK, Scene};
use crate::workshop::assert_has;

#[test]
fn its_streams_and_status_are_its_own() {
    let scene = Scene::new();
    scene.0.write("input", "typed\n");
    let mut cbank = scene.cbank("run --log off -- sh -c");
    cbank.arg("cat; ./client data kernel.ptx; echo aside >&2; exit 7");
    let finished = cbank
        .stdin(File::open(scene.path("input")).unwrap())
        .output()
        .unwrap();
    assert_eq!(
        (&*finished.stdout, &*finished.stderr),
        (&b"typed\n0\n"[..], &b"aside\n"[..])
    );
    assert_eq!(finished.status.code(), Some(7));
}

#[test]
fn a_signal_reaches_it_and_its_death_by_one_is_cbanks() {
    let scene = Scene::new();
    scene.0.write("temporary/.keep", "");
    let status = |script: &str| {
        let mut cbank = scene.cbank("run --log off -- sh -c");
        cbank
            .arg(script)
            .env("TMPDIR", scene.path("temporary"))
            .status()
            .unwrap()
    };
    for signal in [
        libc::SIGSEGV,
        libc::SIGTERM,
        libc::SIGKILL,
        libc::SIGPIPE,
        libc::SIGXFSZ,
    ] {
        assert_eq!(
            status(&format!("ulimit -c 0; kill -{signal} $$")).signal(),
            Some(signal)
        );
    }
    for signal in ["TERM", "INT", "USR1", "ALRM", "WINCH", "CONT", "40"] {
        let script =
            format!("trap 'exit 5' {signal}; kill -{signal} $PPID; while sleep 0.05; do :; done");
        assert_eq!(status(&script).code(), Some(5), "{signal}");
    }
    assert_eq!(fs::read_dir(scene.path("temporary")).unwrap().count(), 1);
}

/// Real-time signals are queued, so a second one cannot hide in the first. Another signal's way through cbank
/// gives a second one the time to arrive.
#[test]
fn a_signal_to_the_whole_group_reaches_it_once() {
    let script = "import os, signal
signal.pthread_sigmask(signal.SIG_BLOCK, [40, 41])
for send in [lambda: os.killpg(0, 40), lambda: os.kill(os.getppid(), 40)] * 2:
    send()
    first = signal.sigtimedwait([40], 60) is not None
    os.kill(os.getppid(), 41)
    signal.sigwait([41])
    print(first + len(list(iter(lambda: signal.sigtimedwait([40], 0), None))))";
    let scene = Scene::new();
    let ran = scene.observe(scene.cbank("run python3 -c").arg(script).process_group(0));
    assert_eq!(ran.output, "1\n".repeat(4));
}

#[test]
fn it_inherits_the_signals_that_are_ignored_or_blocked() {
    let start = "import os, signal, sys
for ignored in signal.SIGCHLD, signal.SIGPIPE, signal.SIGHUP:
    signal.signal(ignored, signal.SIG_IGN)
signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
os.execvp(sys.argv[1], sys.argv[1:])";
    let scene = Scene::new();
    let output = |prefix: &[&str], words: &[&str]| {
        let mut python = scene.0.command("python3", "-c");
        python.env("CBANK_CACHE", "off");
        scene
            .observe(python.arg(start).args(prefix).args(words))
            .output
    };
    let masks = ["grep", "^Sig[BI]", "/proc/self/status"];
    assert_eq!(output(&[CBANK, "run"], &masks), output(&[], &masks));
    let wait = "import os, signal; os.kill(os.getppid(), 15); print(signal.sigtimedwait([15], 60).si_signo)";
    assert_eq!(output(&[CBANK, "run"], &["python3", "-c", wait]), "15\n");
}

#[test]
fn a_long_temporary_path_and_no_cache_change_nothing() {
    let (scene, long) = (Scene::new(), "long ".repeat(40));
    scene.0.write(&format!("{long}/.keep"), "");
    let ran = scene.load(
        "data kernel.ptx",
        &[("TMPDIR", &long), ("CBANK_CACHE", "off")],
    );
    assert_eq!(ran.are_rewritten(), [true], "{}", ran.errors);
}

#[test]
fn a_bad_setting_is_an_error_before_the_program_starts() {
    let scene = Scene::new();
    for name in [
        "CBANK_PLACE",
        "CBANK_TIMEOUT",
        "CBANK_PTXAS",
        "CBANK_LOG",
        "CBANK_PLAN",
    ] {
        let finished = scene
            .cbank("run touch started")
            .env(name, "nonsense")
            .output()
            .unwrap();
        assert_has(
            &String::from_utf8_lossy(&finished.stderr),
            &["cbank: error: ", "nonsense"],
        );
        assert!(finished.status.code() == Some(2) && !scene.path("started").exists());
    }
}

#[test]
fn the_log_level_chooses_what_is_said() {
    let scene = Scene::new();
    let said = |level| {
        scene
            .load("data kernel.ptx", &[("CBANK_LOG", level)])
            .errors
    };
    assert_eq!(said("warn"), "");
    assert_has(
        &said("debug"),
        &[
            "substitute: the plan",
            "substitution",
            "4 global",
            "rewrote 1",
        ],
    );
}
