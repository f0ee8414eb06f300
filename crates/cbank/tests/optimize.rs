//! `cbank optimize`, as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use cbank_testkit::{path_with_toolkit, repository_path, run, stdout_of};

/// Runs in `folder`, with no toolkit in sight.
fn optimize(folder: &Path) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
    command
        .env_clear()
        .env("PATH", folder)
        .current_dir(folder)
        .arg("optimize");
    command
}

fn with_toolkit(folder: &Path) -> Command {
    let mut command = optimize(folder);
    command.env("PATH", path_with_toolkit());
    command
}

fn example() -> String {
    fs::read_to_string(repository_path("examples/substitute.ptx")).unwrap()
}

/// Runs a command that has to fail as cbank does, and returns its message.
fn failure(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn the_readme_shows_what_the_example_prints_without_a_toolkit() {
    let folder = tempfile::tempdir().unwrap();
    let mut command = optimize(folder.path());
    let plan = stdout_of(
        command
            .arg(repository_path("examples/substitute.ptx"))
            .args(["-o", "out.ptx"]),
    );
    assert_eq!(plan.lines().count(), 4, "{plan}");
    assert!(
        fs::read_to_string(repository_path("README.md"))
            .unwrap()
            .contains(&plan),
        "{plan}"
    );
    let ptx = fs::read_to_string(folder.path().join("out.ptx")).unwrap();
    assert_eq!(ptx.matches("ld.const").count(), 1);
}

#[test]
fn a_cuda_file_goes_through_nvcc_with_its_flags() {
    let folder = tempfile::tempdir().unwrap();
    let plan = |size: &str| {
        let mut command = with_toolkit(folder.path());
        command.arg(repository_path("benchmarks/workloads/sweep.cu"));
        stdout_of(command.args(["-o", "out.ptx", "--", "-arch=sm_90", size]))
    };
    assert!(plan("-DSOURCES=4096").contains("is on the cliff"));
    assert!(!plan("-DSOURCES=512").contains("global"));
    let source = repository_path("examples/substitute.cu");
    assert!(failure(optimize(folder.path()).arg(source)).contains("cannot find nvcc"));
}

#[test]
fn a_flag_beats_its_variable_and_an_empty_variable_is_unset() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("in.ptx"), example()).unwrap();
    let plan = |variable: &str, flags: &[&str]| {
        let mut command = optimize(folder.path());
        stdout_of(
            command
                .env("CBANK_PLACE", variable)
                .arg("in.ptx")
                .args(flags),
        )
    };
    assert!(plan("banked", &[]).contains("4 banked"));
    assert!(plan("banked", &["--place", "shared"]).contains("4 shared"));
    assert!(plan("", &[]).contains("4 global"));
    assert!(plan("", &["--block", "1,1,1"]).contains("4 constant"));
    for (flag, value, cause) in [
        ("--place", "quick", "expected safe"),
        ("--block", "64,64", "1024"),
    ] {
        let message = failure(optimize(folder.path()).args(["in.ptx", flag, value]));
        assert!(
            message.contains(value) && message.contains(cause),
            "{message}"
        );
    }
}

#[test]
fn a_failure_names_the_line_and_leaves_the_output_alone() {
    let folder = tempfile::tempdir().unwrap();
    let output = folder.path().join("out.ptx");
    fs::write(&output, "earlier work").unwrap();
    let ptx = example();
    let line_of = |text| ptx.lines().position(|line| line.contains(text)).unwrap() + 1;
    for (broken, line, cause) in [
        (ptx.replace("ret;", "ret"), line_of("ret;"), "`;`"),
        (
            ptx.replace("ret;", "bra nowhere;"),
            line_of("ret;"),
            "nowhere",
        ),
        (
            ptx.replace("ret;", "return;"),
            line_of("ret;"),
            "ptxas rejects the input",
        ),
        ("int main() {}".to_owned(), 1, "not PTX"),
    ] {
        fs::write(folder.path().join("in.ptx"), broken).unwrap();
        let message = failure(with_toolkit(folder.path()).args(["in.ptx", "-o", "out.ptx"]));
        assert!(
            message.contains(&format!("in.ptx:{line}: ")) && message.contains(cause),
            "{message}"
        );
    }
    assert!(
        failure(optimize(folder.path()).args(["gone.ptx", "-o", "out.ptx"])).contains("gone.ptx")
    );
    assert_eq!(fs::read_to_string(output).unwrap(), "earlier work");
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[test]
fn files_give_the_same_plan_however_they_were_saved() {
    let folder = tempfile::tempdir().unwrap();
    let plan = |text: &str| {
        fs::write(folder.path().join("caf\u{e9} 1.ptx"), text).unwrap();
        stdout_of(with_toolkit(folder.path()).arg("caf\u{e9} 1.ptx"))
    };
    let clean = plan(&example());
    assert!(!clean.contains("not checked"));
    assert_eq!(
        plan(&format!("\u{feff}// \u{fc}\n{}\0", example()).replace('\n', "\r\n")),
        clean
    );
}

#[test]
fn a_ptxas_that_is_too_old_counts_as_none() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(
        folder.path().join("in.ptx"),
        example().replace(".version 9.0", ".version 9.9"),
    )
    .unwrap();
    let output = run(with_toolkit(folder.path()).args(["in.ptx", "-o", "-"]));
    assert!(
        String::from_utf8(output.stdout)
            .unwrap()
            .contains("cvta.const")
    );
    assert!(
        String::from_utf8(output.stderr)
            .unwrap()
            .contains("was not checked")
    );
}

#[test]
fn a_file_past_the_limit_is_refused_unread() {
    let folder = tempfile::tempdir().unwrap();
    let file = fs::File::create(folder.path().join("huge.ptx")).unwrap();
    file.set_len(8 << 30).unwrap();
    let under_1_gb = [
        "-c",
        "ulimit -v 1000000; exec \"$@\"",
        "sh",
        env!("CARGO_BIN_EXE_cbank"),
        "optimize",
    ];
    for input in [&folder.path().join("huge.ptx"), Path::new("/dev/zero")] {
        let message = failure(Command::new("sh").args(under_1_gb).arg(input));
        assert!(message.contains("limit of 256 MiB"), "{message}");
    }
}
