//! `cbank bench` as a user runs it.

use std::process::Command;

use cbank_testkit::{run, stdout_of};

fn cbank(folder: &tempfile::TempDir) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
    command.current_dir(folder).env_remove("CBANK_PROFILE");
    command
}

#[test]
fn what_stops_a_run_takes_one_line_and_leaves_no_files() {
    let folder = tempfile::tempdir().unwrap();
    for (arguments, cause) in [
        (&[][..], "needs an NVIDIA GPU"),
        (&["--validate"], "needs an NVIDIA GPU"),
        (&["--validate", "--profile", "lost.json"], "lost.json"),
    ] {
        let mut bench = cbank(&folder);
        bench
            .arg("bench")
            .args(arguments)
            .env("CUDA_VISIBLE_DEVICES", "");
        let output = bench.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!(
            (output.status.code(), message.lines().count()),
            (Some(2), 1),
            "{message}"
        );
        assert!(message.contains(cause), "{message}");
        assert_eq!(folder.path().read_dir().unwrap().count(), 0);
    }
}

#[test]
#[ignore = "needs a GPU"]
fn a_run_writes_a_report_and_a_profile_that_other_verbs_take() {
    let folder = tempfile::tempdir().unwrap();
    assert!(stdout_of(cbank(&folder).arg("bench")).contains("Constant caches"));
    assert!(folder.path().join("cbank-bench/report.html").is_file());
    run(cbank(&folder).args(["cost", "random", "--profile", "cbank-bench/profile.json"]));
}
