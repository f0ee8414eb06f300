//! What `cbank nvcc` adds to nvcc's time, on files that it leaves alone and on one that it rewrites.
//!
//! `cargo bench -p cbank --bench overhead`

use std::process::{Command, ExitCode};
use std::time::Instant;

use cbank_testkit::{repository_path, run, tool};

const ROUNDS: usize = 9;
/// On a file with no indexed read it may add this share of nvcc's time, or this many milliseconds.
const ALLOWED: (f64, f64) = (0.05, 60.0);

/// Each source, and whether the target applies to it.
const SOURCES: [(&str, bool); 3] = [
    ("tests/cases/shared-symbol.cu", true),
    ("benchmarks/workloads/filter.cu", true),
    ("benchmarks/workloads/chase.cu", false),
];

fn main() -> ExitCode {
    let folder = tempfile::tempdir().expect("a temporary folder");
    println!(
        "{:34}{:>10}{:>16}{:>11}",
        "source", "nvcc, ms", "cbank nvcc, ms", "added, ms"
    );
    let mut all_met = true;
    for (source, has_target) in SOURCES {
        let time = |command: &mut Command| {
            command
                .current_dir(&folder)
                .args(["-arch=sm_90", "-c"])
                .arg(repository_path(source));
            let start = Instant::now();
            run(command);
            start.elapsed().as_secs_f64() * 1e3
        };
        // Other work on the machine only ever adds time, so each side keeps its least.
        let (mut plain, mut hooked) = (f64::INFINITY, f64::INFINITY);
        for _ in 0..ROUNDS {
            plain = plain.min(time(&mut Command::new(tool("nvcc"))));
            hooked = hooked.min(time(
                Command::new(env!("CARGO_BIN_EXE_cbank")).arg(tool("nvcc")),
            ));
        }
        println!(
            "{source:34}{plain:10.0}{hooked:16.0}{:11.0}",
            hooked - plain
        );
        all_met &= !has_target || hooked - plain < (ALLOWED.0 * plain).max(ALLOWED.1);
    }
    ExitCode::from(u8::from(!all_met))
}
