//! Builds the programs in `benchmarks/arena`, and runs them on the GPU. Each times its baseline too.

use std::process::{Command, ExitCode};

use cbank_testkit::{arena, tool};

const PROGRAMS: &[&[&str]] = &[
    &["benchmarks/arena/filter.cu"],
    &[
        "benchmarks/arena/sweep.cu",
        "benchmarks/arena/sweep-symbol.cu",
    ],
    &["benchmarks/arena/launch.cu"],
];

fn main() -> ExitCode {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let program = folder.path().join("benchmark");
    let mut all_met = true;
    for sources in PROGRAMS {
        arena::build(
            Command::new(tool("nvcc")).arg("-arch=native"),
            sources,
            &program,
        );
        all_met &= Command::new(&program)
            .status()
            .expect("it was just built")
            .success();
    }
    ExitCode::from(u8::from(!all_met))
}
