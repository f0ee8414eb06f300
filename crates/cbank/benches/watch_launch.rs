//! What `cbank watch` adds to a launch. It needs a GPU.
//!
//! `cargo bench -p cbank --bench watch_launch`

use std::process::{Command, ExitCode};

use cbank_testkit::{library_flag, repository_path, run, stdout_of, tool};

const ROUNDS: usize = 5;
const ALLOWED_MICROSECONDS: f64 = 2.0;
/// What `launches.cu` prints a time for.
const STEPS: [&str; 2] = ["launch", "upload and launch"];

fn main() -> ExitCode {
    let folder = tempfile::tempdir().expect("a temporary folder");
    let program = folder.path().join("launches");
    run(Command::new(tool("nvcc"))
        .args(["-O2", "-arch=native", &library_flag(), "-o"])
        .arg(&program)
        .arg(repository_path("crates/cbank/benches/launches.cu")));
    let times = |command: &mut Command| -> Vec<f64> {
        let output = stdout_of(command);
        output
            .lines()
            .map(|it| it.parse().expect("a time"))
            .collect()
    };
    let rounds = [(); ROUNDS].map(|()| {
        let mut watched = Command::new(env!("CARGO_BIN_EXE_cbank"));
        [
            times(&mut Command::new(&program)),
            times(watched.arg("watch").arg(&program)),
        ]
    });
    println!(
        "{:20}{:>10}{:>13}{:>11}",
        "step", "bare, us", "watched, us", "added, us"
    );
    let mut all_met = true;
    for (step, name) in STEPS.iter().enumerate() {
        let [bare, watched] = [0, 1].map(|side| {
            let mut times = rounds.each_ref().map(|round| round[side][step]);
            times.sort_by(f64::total_cmp);
            times[ROUNDS / 2]
        });
        println!("{name:20}{bare:10.2}{watched:13.2}{:11.2}", watched - bare);
        // The second step makes two calls.
        all_met &= watched - bare <= ALLOWED_MICROSECONDS * (1 + step) as f64;
    }
    ExitCode::from(u8::from(!all_met))
}
