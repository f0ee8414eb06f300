//! Builds each workload with nvcc and with cbank, runs the builds side by side on the GPU, compares
//! their checksums and prints the speed-ups.
//!
//! `cargo bench -p cbank --bench workloads` runs `safe` and `fast`. Name other placements after `--`
//! to add them.

use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use cbank_testkit::{library_flag, repository_path, run, stdout_of, tool};
use rayon::prelude::*;

/// Each build is run this many times, in turn with the others, and its median is kept.
const ROUNDS: usize = 3;

/// A source file, its flags, and the speed-ups over nvcc that `safe` and `fast` have to reach.
/// With no targets, the cubin has to be identical.
type Workload = (&'static str, &'static [&'static str], Option<[f64; 2]>);

const WORKLOADS: &[Workload] = &[
    ("chase", &[], Some([19.0, 50.0])),
    ("rounds", &[], Some([18.0, 18.0])),
    ("codebook", &[], Some([11.0, 15.0])),
    ("grid", &[], Some([80.0, 190.0])),
    ("remap", &[], Some([31.0, 31.0])),
    ("argument", &[], Some([6.0, 6.0])),
    ("polynomial", &[], Some([4.5, 4.5])),
    ("sweep", &[], Some([2.2, 2.2])),
    ("sweep", &["-DSOURCES=512"], Some([0.98, 0.98])),
    ("filter", &[], None),
];

const NVCC: &str = "nvcc";
const BY_HAND: &str = "by hand";

struct Timing {
    milliseconds: f64,
    checksum: String,
}

fn main() -> ExitCode {
    let extra: Vec<String> = std::env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    let mut builds = vec![NVCC, "safe", "fast"];
    builds.extend(extra.iter().map(String::as_str));
    builds.push(BY_HAND);

    let folder = tempfile::tempdir().expect("a temporary folder");
    let build_all = |(row, workload): (usize, &Workload)| {
        let build_one = |name: &&str| {
            build(
                workload,
                name,
                &[],
                folder.path().join(format!("{row}-{name}")),
            )
        };
        builds.par_iter().map(build_one).collect()
    };
    let programs: Vec<Vec<Option<PathBuf>>> =
        WORKLOADS.par_iter().enumerate().map(build_all).collect();

    let columns: String = builds[1..]
        .iter()
        .map(|name| format!("{name:>10}"))
        .collect();
    println!("{:22}{:>10}{columns}  targets", "workload", "nvcc, ms");
    let mut all_met = true;
    for (workload, programs) in WORKLOADS.iter().zip(&programs) {
        all_met &= report(workload, &time_in_turn(programs), folder.path());
    }
    ExitCode::from(u8::from(!all_met))
}

/// Returns the output, unless this is the twin of a workload that has none.
fn build(
    (name, flags, _): &Workload,
    build: &str,
    extra: &[&str],
    output: PathBuf,
) -> Option<PathBuf> {
    let subfolder = if build == BY_HAND { "by-hand/" } else { "" };
    let source = repository_path(&format!("benchmarks/workloads/{subfolder}{name}.cu"));
    if build == BY_HAND && !source.exists() {
        return None;
    }
    let mut command = Command::new(tool("nvcc"));
    if build != NVCC && build != BY_HAND {
        command = Command::new(env!("CARGO_BIN_EXE_cbank"));
        command.env("CBANK_PLACE", build).arg(tool("nvcc"));
    }
    command
        .args(["-O2", "-arch=native", &library_flag()])
        .args(*flags)
        .args(extra);
    run(command.arg(source).arg("-o").arg(&output));
    Some(output)
}

fn time_in_turn(programs: &[Option<PathBuf>]) -> Vec<Option<Timing>> {
    let mut rounds: Vec<Vec<Timing>> = programs.iter().map(|_| Vec::new()).collect();
    for _ in 0..ROUNDS {
        for (timings, program) in rounds.iter_mut().zip(programs) {
            timings.extend(program.as_deref().map(time));
        }
    }
    let median = |mut timings: Vec<Timing>| {
        let is_steady = timings.iter().all(|it| it.checksum == timings[0].checksum);
        assert!(is_steady, "a build's checksum differs from run to run");
        timings.sort_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds));
        timings.into_iter().nth(ROUNDS / 2)
    };
    rounds.into_iter().map(median).collect()
}

fn time(program: &Path) -> Timing {
    let output = stdout_of(&mut Command::new(program));
    let field = |name| {
        output
            .lines()
            .find_map(|line| line.strip_prefix(name))
            .expect("the harness prints it")
    };
    Timing {
        milliseconds: field("TIME_MS ").parse().expect("a time"),
        checksum: field("CHECKSUM ").to_owned(),
    }
}

/// Prints one row. Returns whether the checksums agree and the targets are met.
fn report(workload: &Workload, timings: &[Option<Timing>], folder: &Path) -> bool {
    let (name, flags, targets) = workload;
    let nvcc = timings[0].as_ref().expect("nvcc builds every workload");
    let speed_up = |timing: &Option<Timing>| {
        timing
            .as_ref()
            .map(|it| nvcc.milliseconds / it.milliseconds)
    };
    let cell = |timing| speed_up(timing).map_or(String::new(), |factor| format!("{factor:.2}x"));
    let cells: String = timings[1..]
        .iter()
        .map(|timing| format!("{:>10}", cell(timing)))
        .collect();

    let (goal, is_met) = match targets {
        Some([safe, fast]) => {
            let reaches = |build: usize, target: &f64| speed_up(&timings[build]) >= Some(*target);
            (
                format!("{safe}x, {fast}x"),
                reaches(1, safe) && reaches(2, fast),
            )
        }
        None => {
            let cubin = |name| {
                let path = build(workload, name, &["-cubin"], folder.join("compared.cubin"));
                std::fs::read(path.expect("it is no twin")).expect("nvcc wrote it")
            };
            let original = cubin(NVCC);
            (
                "identical cubin".to_owned(),
                original == cubin("safe") && original == cubin("fast"),
            )
        }
    };
    let agrees = timings
        .iter()
        .flatten()
        .all(|timing| timing.checksum == nvcc.checksum);
    let verdict = match (agrees, is_met) {
        (false, _) => "CHECKSUMS DIFFER",
        (true, false) => "MISSED",
        (true, true) => "met",
    };
    let label = format!("{name} {}", flags.join(" "));
    println!(
        "{label:22}{:10.3}{cells}  {goal}: {verdict}",
        nvcc.milliseconds
    );
    agrees && is_met
}
