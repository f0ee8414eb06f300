//! C and C++ programs on the installed package.

use std::path::{Path, PathBuf};
use std::process::Command;

use cbank_testkit::arena::{build_case, cmake, package, sanitized};
use cbank_testkit::{library_flag, repository_path, run, stdout_of, tool};

fn nvcc(flags: &[&str]) -> Command {
    let mut nvcc = Command::new(tool("nvcc"));
    nvcc.args(flags);
    nvcc
}

fn build_example(folder: &Path) -> PathBuf {
    run(cmake()
        .arg("-S")
        .arg(repository_path("examples/arena-cpp"))
        .arg("-B")
        .arg(folder)
        .env("CMAKE_PREFIX_PATH", package())
        .env("CUDACXX", tool("nvcc"))
        .env("CUDAFLAGS", library_flag()));
    run(cmake().arg("--build").arg(folder));
    folder.join("arena-cpp")
}

#[test]
fn the_example_finds_the_package_and_explains_a_missing_gpu() {
    let folder = tempfile::tempdir().unwrap();
    let mut example = Command::new(build_example(folder.path()));
    let output = example.env("CUDA_VISIBLE_DEVICES", "").output().unwrap();
    let message = String::from_utf8_lossy(&output.stderr);
    assert_eq!(output.status.code(), Some(1));
    assert!(
        message.contains("no NVIDIA driver") || message.contains("no CUDA-capable device"),
        "{message}"
    );
}

#[test]
fn bad_arguments_from_c_get_a_status_and_a_message() {
    let folder = tempfile::tempdir().unwrap();
    let program = folder.path().join("program");
    run(Command::new("gcc")
        .current_dir(package())
        .args(["-std=c99", "-pedantic", "-Wall", "-Werror", "-Iinclude"])
        .arg(repository_path("tests/cases/arena/bad-arguments.c"))
        .args(["lib/libcbank_arena_c.a", "-lpthread", "-ldl", "-lm", "-o"])
        .arg(&program));
    assert_eq!(stdout_of(&mut Command::new(program)), "ok\n");
}

#[test]
fn the_whole_header_compiles_without_warnings() {
    let folder = tempfile::tempdir().unwrap();
    build_case(&mut nvcc(&["-arch=sm_90"]), "lifetimes", folder.path());
}

#[test]
fn an_arena_that_two_files_declare_does_not_link() {
    let folder = tempfile::tempdir().unwrap();
    let link = |declaration: &str| {
        let header = format!("#include <cbank/view.cuh>\n{declaration}\n");
        std::fs::write(folder.path().join("1.cu"), &header).unwrap();
        std::fs::write(folder.path().join("2.cu"), header + "int main() {}").unwrap();
        let mut nvcc = nvcc(&["1.cu", "2.cu", &library_flag(), "-I"]);
        nvcc.arg(package().join("include")).current_dir(&folder);
        nvcc.output().unwrap()
    };
    let shared = link("CBANK_ARENA(tables, 64);");
    let errors = String::from_utf8_lossy(&shared.stderr);
    assert!(!shared.status.success());
    assert!(
        errors.contains("tables_must_be_declared_in_one_file"),
        "{errors}"
    );
    let apart = link("namespace { CBANK_ARENA(tables, 64); }");
    assert!(apart.status.success(), "{apart:?}");
}

#[test]
#[ignore = "needs a GPU"]
fn the_example_prints_its_polynomial() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(
        stdout_of(&mut Command::new(build_example(folder.path()))),
        "11\n14\n"
    );
}

fn check(case: &str, flags: &[&str], checkers: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let program = build_case(nvcc(flags).arg("-arch=native"), case, folder.path());
    assert_eq!(stdout_of(&mut Command::new(&program)), "ok\n");
    for checker in checkers {
        assert!(
            sanitized(checker, &program, &[])
                .lines()
                .any(|line| line == "ok")
        );
    }
}

#[test]
#[ignore = "needs a GPU"]
fn two_callers_of_one_symbol_get_their_own_values() {
    check("shared-symbol", &[], &["memcheck"]);
}

#[test]
#[ignore = "needs a GPU"]
fn every_read_of_a_view_gives_the_table() {
    check("views", &[], &["memcheck"]);
}

#[test]
#[ignore = "needs a GPU"]
fn views_work_in_relocatable_and_debug_builds() {
    check("views", &["-rdc=true"], &[]);
    check("shared-symbol", &["-G"], &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn things_may_end_in_any_order() {
    check("lifetimes", &[], &[]);
}

#[test]
#[ignore = "needs a GPU"]
fn stream_0_may_be_a_stream_for_each_thread() {
    check("lifetimes", &["--default-stream=per-thread"], &[]);
}
