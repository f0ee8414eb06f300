//! Building programs on the arena, as its users do.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use crate::{install_pinned_wheels, library_flag, repository_path, run, stdout_of};

/// The pinned NVRTC's libraries, in the order to load them: the second finds the first only by its name.
pub fn nvrtc_libraries() -> [PathBuf; 2] {
    let folder = install_pinned_wheels("arena-tools").join("nvidia/cu13/lib");
    ["libnvrtc-builtins.so.13.0", "libnvrtc.so.13"].map(|name| folder.join(name))
}

/// The pinned CMake.
pub fn cmake() -> Command {
    Command::new(install_pinned_wheels("arena-tools").join("cmake/data/bin/cmake"))
}

/// The folder in which the CMake package is installed, on first use. It is optimized if the caller is.
pub fn package() -> &'static Path {
    static PREFIX: OnceLock<PathBuf> = OnceLock::new();
    PREFIX.get_or_init(|| {
        let kind = if cfg!(debug_assertions) {
            "Debug"
        } else {
            "Release"
        };
        let folder = repository_path(&format!("target/arena-package/{kind}"));
        let (build, prefix) = (folder.join("build"), folder.join("installed"));
        run(cmake()
            .arg("-S")
            .arg(repository_path("crates/cbank-arena-c"))
            .arg("-B")
            .arg(&build)
            .arg(format!("-DCMAKE_BUILD_TYPE={kind}"))
            .arg("-DCMAKE_INSTALL_LIBDIR=lib")
            .arg(format!("-DCARGO={}", env!("CARGO")))
            .arg(format!(
                "-DCBANK_CARGO_TARGET_DIR={}",
                repository_path("target").display()
            )));
        run(cmake().arg("--build").arg(&build));
        run(cmake()
            .arg("--install")
            .arg(&build)
            .arg("--prefix")
            .arg(&prefix));
        prefix
    })
}

/// Has `nvcc` build and link `sources`, given from the root of the repository, into `program`.
pub fn build(nvcc: &mut Command, sources: &[&str], program: &Path) {
    run(nvcc
        .args([
            "-O2",
            "-Werror=all-warnings",
            "-Xcompiler=-Wall,-Wextra",
            &library_flag(),
        ])
        .arg(format!("-I{}", package().join("include").display()))
        .args(sources.iter().map(|source| repository_path(source)))
        .arg(package().join("lib/libcbank_arena_c.a"))
        .arg("-o")
        .arg(program));
}

/// Builds one of `tests/cases/arena` into `folder`, and returns the program.
pub fn build_case(nvcc: &mut Command, case: &str, folder: &Path) -> PathBuf {
    let program = folder.join(case);
    build(nvcc, &[&format!("tests/cases/arena/{case}.cu")], &program);
    program
}

/// Runs a program that has to be clean under one of compute-sanitizer's tools, and returns what it printed.
pub fn sanitized(checker: &str, program: &Path, arguments: &[&str]) -> String {
    let mut sanitizer = Command::new("compute-sanitizer");
    stdout_of(
        sanitizer
            .args(["--error-exitcode=1", "--tool", checker])
            .arg(program)
            .args(arguments),
    )
}
