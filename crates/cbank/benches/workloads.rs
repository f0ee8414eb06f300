//! Builds each workload with nvcc and with cbank, runs the builds side by side on the GPU, compares
//! their checksums and prints the speed-ups.
//!
//! `cargo bench -p cbank --bench workloads` runs them all. Name some after `--` to run only those,
//! or `slowdowns` for the kernels that a careless move would slow down.
//! With `--quick` there, it builds and times only nvcc, `safe`, `fast` and a few twins.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};

use cbank_testkit::{library_flag, native_code_flag, repository_path, run, stdout_of, tool};
use rayon::prelude::*;

/// Each build is run this many times, in turn with the others, and its median is kept.
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
enum Target {
    /// The speed-ups over nvcc that `safe` and `fast` have to reach.
    Gains(f64, f64),
    /// A speed-up that `fast` should reach. A miss is reported, and fails nothing.
    AimOfFast(f64),
    /// The share of its twin's speed that the tuned build has to reach.
    Twin(f64),
    /// The speed-up that `fast` has to reach, where `safe` gains nothing.
    GainOfFast(f64),
    /// The placements that have to give nvcc's cubin.
    IdenticalCubin(&'static [&'static str]),
    /// The gain is read beside the twin's, so a quick run times that too.
    BesideTwin,
    /// The speed-up that the tuned build has to reach by folding. It is also run with other values.
    Folded(f64),
    /// The speed-up that `safe` has to reach, which may be a small loss.
    GainOfSafe(f64),
}
use Target::{AimOfFast, BesideTwin, Folded, GainOfFast, GainOfSafe, Gains, IdenticalCubin, Twin};

/// The share of the best forced placement's speed that every tuned build has to reach.
const OF_THE_BEST_FORCED: f64 = 0.98;

/// The share of `safe`'s speed that `fast` has to reach.
const OF_SAFE: f64 = 0.95;

/// What a workload that folds takes as an argument, to launch with values that it was not tuned for.
const OTHER_VALUES: [&str; 2] = ["sizes", "block"];
/// The share of nvcc's speed that the tuned build has to keep then.
const WITH_OTHER_VALUES: f64 = 0.95;

/// A source file, its flags, and its targets.
type Workload = (&'static str, &'static [&'static str], &'static [Target]);

const WORKLOADS: &[Workload] = &[
    ("chase", &[], &[Gains(19.0, 50.0), Twin(1.0 / 1.03)]),
    ("unmasked", &[], &[Gains(18.5, 18.5), AimOfFast(50.0)]),
    ("rounds", &[], &[Gains(18.0, 18.0), Twin(1.0 / 1.03)]),
    ("rounds", &["-Xptxas=-dlcm=cg"], &[Gains(17.0, 17.0)]),
    ("aes", &[], &[Twin(1.0 / 1.1)]),
    ("crc", &[], &[Twin(1.0 / 1.1)]),
    ("codebook", &[], &[Gains(11.0, 15.0)]),
    ("grid", &[], &[Gains(80.0, 190.0)]),
    ("remap", &[], &[Gains(31.0, 31.0)]),
    ("argument", &[], &[Gains(6.0, 6.0)]),
    ("polynomial", &[], &[Gains(4.5, 4.5)]),
    ("sweep", &[], &[Gains(2.2, 2.2)]),
    ("sweep", &["-DSOURCES=512"], &[Gains(0.98, 0.98)]),
    ("filter", &[], &[IdenticalCubin(&["safe", "fast"])]),
    ("local-table", &[], &[Gains(25.0, 25.0), BesideTwin]),
    ("local-argument", &[], &[Gains(38.0, 38.0), BesideTwin]),
    (
        "device-table",
        &[],
        &[GainOfFast(2.3), IdenticalCubin(&["safe"]), BesideTwin],
    ),
    ("settings", &[], &[Folded(3.5)]),
    ("pool", &[], &[Folded(1.55)]),
    ("permute", &[], &[Folded(1.25)]),
    ("slowdowns/row-filter", &[], NO_LOSS),
    ("slowdowns/row-filter", PAYS, &[GainOfSafe(1.5)]),
    ("slowdowns/short-fir", &[], NO_LOSS),
    ("slowdowns/short-fir", PAYS, &[GainOfSafe(5.0)]),
    ("slowdowns/automaton", &[], NO_LOSS),
    ("slowdowns/automaton", PAYS, &[GainOfSafe(1.5)]),
    ("slowdowns/channel-filter", &[], NO_LOSS),
    ("slowdowns/channel-filter", PAYS, &[GainOfSafe(1.8)]),
    ("slowdowns/scatter-shared", &[], NO_LOSS),
    ("slowdowns/scatter-shared", PAYS, &[GainOfSafe(1.8)]),
    ("slowdowns/streaming", &[], &[GainOfSafe(0.86)]),
    ("slowdowns/sorted-material", &[], &[GainOfSafe(1.3)]),
    ("slowdowns/random-lookups", &[], &[GainOfSafe(19.5)]),
    ("slowdowns/strided-bytes", &[], &[GainOfSafe(5.0)]),
    (
        "slowdowns/strided-bytes",
        &["-DCOUNT_DOWN"],
        &[GainOfSafe(5.0)],
    ),
    ("slowdowns/early-exit", &[], NO_LOSS),
    ("slowdowns/local-rows", &[], &[GainOfSafe(1.0)]),
];

const NO_LOSS: &[Target] = &[GainOfSafe(0.95)];
const PAYS: &[&str] = &["-DMOVE_PAYS"];

const NVCC: &str = "nvcc";
const TUNED: &str = "tuned";
const BY_HAND: &str = "by hand";
const FORCED: [&str; 3] = ["global", "shared", "banked"];
const BUILDS: [&str; 8] = [
    NVCC, "safe", "fast", TUNED, FORCED[0], FORCED[1], FORCED[2], BY_HAND,
];

/// What a quick run makes, and how many times it runs each.
const QUICK_BUILDS: [&str; 4] = [NVCC, "safe", "fast", BY_HAND];
const QUICK_ROUNDS: usize = 1;

struct Timing {
    milliseconds: f64,
    checksum: String,
}

fn main() -> ExitCode {
    let names = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_wanted = |workload: &&Workload| {
        names.is_empty()
            || names
                .iter()
                .any(|it| workload.0.split('/').any(|part| part == it))
    };
    let workloads = Vec::from_iter(WORKLOADS.iter().filter(is_wanted));

    let is_quick = std::env::args().any(|it| it == "--quick");
    let (builds, rounds) = match is_quick {
        true => (&QUICK_BUILDS[..], QUICK_ROUNDS),
        false => (&BUILDS[..], ROUNDS),
    };

    let folder = tempfile::tempdir().expect("a temporary folder");
    let build_all = |(row, workload): (usize, &&Workload)| {
        let is_beside_twin = workload.2.iter().any(|it| matches!(it, BesideTwin));
        let build_one = |name: &&str| {
            let is_idle = match is_quick {
                true => *name == BY_HAND && !is_beside_twin,
                false => {
                    is_folded(workload) && ["fast", FORCED[0], FORCED[1], FORCED[2]].contains(name)
                }
            };
            if is_idle {
                return None;
            }
            build(
                workload,
                name,
                &[],
                &folder.path().join(format!("{row}-{name}")),
            )
        };
        builds.par_iter().map(build_one).collect()
    };
    let programs: Vec<Vec<Option<PathBuf>>> =
        workloads.par_iter().enumerate().map(build_all).collect();

    let columns: String = builds[1..]
        .iter()
        .map(|name| format!("{name:>10}"))
        .collect();
    println!("{:38}{:>10}{columns}  targets", "workload", "nvcc, ms");
    let mut all_met = true;
    for (workload, programs) in workloads.iter().zip(&programs) {
        all_met &= report(
            workload,
            builds,
            &time_in_turn(programs, rounds, None),
            folder.path(),
        );
        if !is_quick && is_folded(workload) {
            for other in OTHER_VALUES {
                all_met &= report_other_values(workload.0, other, programs);
            }
        }
    }
    ExitCode::from(u8::from(!all_met))
}

/// Such a workload is about values and not tables, so only `safe` of the placements is built.
fn is_folded(workload: &Workload) -> bool {
    workload.2.iter().any(|it| matches!(it, Folded(_)))
}

/// Builds in a folder of its own. Returns the output, unless this is the twin of a workload that has none.
fn build(
    (name, flags, _): &Workload,
    build: &str,
    extra: &[&str],
    folder: &Path,
) -> Option<PathBuf> {
    let subfolder = if build == BY_HAND { "by-hand/" } else { "" };
    let source = repository_path(&format!("benchmarks/workloads/{subfolder}{name}.cu"));
    if build == BY_HAND && !source.exists() {
        return None;
    }
    let (cbank, nvcc, libraries) = (env!("CARGO_BIN_EXE_cbank"), tool("nvcc"), library_flag());
    let arch = native_code_flag();
    let [nvcc, source] = [&nvcc, &source].map(|path| path.to_str().expect("the path is UTF-8"));
    let compile = [
        &[nvcc, "-O2", &arch, &libraries, source, "-o", "output"],
        *flags,
        extra,
    ]
    .concat();
    let words = match build {
        NVCC | BY_HAND => compile,
        TUNED => {
            let line =
                shlex::try_join([cbank].into_iter().chain(compile)).expect("there is no NUL");
            // The workloads are tuned side by side, and take turns on the GPU.
            let run = "flock ../gpu ./output";
            return Some(run_in(
                folder,
                &[
                    cbank,
                    "tune",
                    "--plan=cbank.toml",
                    "--build",
                    &line,
                    "--run",
                    run,
                ],
            ));
        }
        place => [&[cbank, "--place", place], &compile[..]].concat(),
    };
    Some(run_in(folder, &words))
}

fn run_in(folder: &Path, words: &[&str]) -> PathBuf {
    fs::create_dir_all(folder).expect("the temporary folder is writable");
    run(Command::new(words[0]).args(&words[1..]).current_dir(folder));
    folder.join("output")
}

fn time_in_turn(
    programs: &[Option<PathBuf>],
    rounds: usize,
    argument: Option<&str>,
) -> Vec<Option<Timing>> {
    let mut runs: Vec<Vec<Timing>> = programs.iter().map(|_| Vec::new()).collect();
    for _ in 0..rounds {
        for (timings, program) in runs.iter_mut().zip(programs) {
            timings.extend(program.as_deref().map(|it| time(it, argument)));
        }
    }
    let median = |mut timings: Vec<Timing>| {
        let is_steady = timings.iter().all(|it| it.checksum == timings[0].checksum);
        assert!(is_steady, "a build's checksum differs from run to run");
        timings.sort_by(|a, b| a.milliseconds.total_cmp(&b.milliseconds));
        timings.into_iter().nth(rounds / 2)
    };
    runs.into_iter().map(median).collect()
}

fn time(program: &Path, argument: Option<&str>) -> Timing {
    let output = stdout_of(Command::new(program).args(argument));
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

/// Prints a row for the tuned build with other values. Returns whether it keeps nvcc's checksum and speed.
fn report_other_values(name: &str, other: &str, programs: &[Option<PathBuf>]) -> bool {
    let column = |build| {
        BUILDS
            .iter()
            .position(|it| *it == build)
            .expect("it is listed")
    };
    let pair = [NVCC, TUNED].map(|build| programs[column(build)].clone());
    let [Some(nvcc), Some(tuned)] = &time_in_turn(&pair, ROUNDS, Some(other))[..] else {
        panic!("a full run has both builds");
    };
    let factor = nvcc.milliseconds / tuned.milliseconds;
    let verdict = match () {
        () if tuned.checksum != nvcc.checksum => "CHECKSUMS DIFFER".to_owned(),
        () if factor < WITH_OTHER_VALUES => format!("MISSED {WITH_OTHER_VALUES}x"),
        () => "met".to_owned(),
    };
    let (label, cell) = (format!("{name}, other {other}"), format!("{factor:.2}x"));
    let [before, after] = [column(TUNED), BUILDS.len() - 1 - column(TUNED)].map(|it| 10 * it);
    println!(
        "{label:38}{:10.3}{cell:>before$}{:after$}  {verdict}",
        nvcc.milliseconds, ""
    );
    verdict == "met"
}

/// Prints one row. Returns whether the checksums agree and the targets are met.
fn report(workload: &Workload, builds: &[&str], timings: &[Option<Timing>], folder: &Path) -> bool {
    let (name, flags, targets) = workload;
    let nvcc = timings[0].as_ref().expect("nvcc builds every workload");
    let speed_up = |build: &str| {
        let timing = timings[builds.iter().position(|it| *it == build)?].as_ref()?;
        Some(nvcc.milliseconds / timing.milliseconds)
    };
    let cell = |build| speed_up(build).map_or(String::new(), |factor| format!("{factor:.2}x"));
    let cells: String = builds[1..]
        .iter()
        .map(|build| format!("{:>10}", cell(build)))
        .collect();

    // A quick run has neither side of this comparison, so it passes.
    let tuned_reaches = |share: f64, other| speed_up(TUNED) >= speed_up(other).map(|it| share * it);
    let cubin = |build| {
        let path = self::build(workload, build, &["-cubin"], &folder.join("compared"));
        fs::read(path.expect("it is no twin")).expect("nvcc wrote it")
    };
    let miss = |target: &Target| match *target {
        Gains(safe, fast) => (speed_up("safe") < Some(safe) || speed_up("fast") < Some(fast))
            .then(|| format!("MISSED {safe}x and {fast}x")),
        GainOfFast(fast) => (speed_up("fast") < Some(fast)).then(|| format!("MISSED {fast}x")),
        GainOfSafe(safe) => (speed_up("safe") < Some(safe)).then(|| format!("MISSED {safe}x")),
        Folded(gain) => {
            (speed_up(TUNED).is_some_and(|it| it < gain)).then(|| format!("MISSED {gain}x"))
        }
        AimOfFast(_) | BesideTwin => None,
        Twin(share) => (!tuned_reaches(share, BY_HAND)).then(|| "MISSED its twin".to_owned()),
        IdenticalCubin(places) => (places.iter().any(|it| cubin(it) != cubin(NVCC)))
            .then(|| "THE CUBIN CHANGED".to_owned()),
    };
    let mut misses: Vec<String> = targets.iter().filter_map(miss).collect();
    if !is_folded(workload) && speed_up("fast") < speed_up("safe").map(|it| OF_SAFE * it) {
        misses.push("fast MISSED safe".to_owned());
    }
    let better = FORCED
        .iter()
        .filter(|it| !tuned_reaches(OF_THE_BEST_FORCED, it));
    misses.extend(better.map(|forced| format!("tuned MISSED {forced}")));
    if (timings.iter().flatten()).any(|timing| timing.checksum != nvcc.checksum) {
        misses.push("CHECKSUMS DIFFER".to_owned());
    }
    let aim = targets.iter().find_map(|target| match *target {
        AimOfFast(aim) if speed_up("fast") < Some(aim) => {
            Some(format!(", short of the aim of {aim}x"))
        }
        _ => None,
    });
    let verdict = if misses.is_empty() {
        format!("met{}", aim.unwrap_or_default())
    } else {
        misses.join(", ")
    };
    let label = format!("{name} {}", flags.join(" "));
    println!("{label:38}{:10.3}{cells}  {verdict}", nvcc.milliseconds);
    misses.is_empty()
}
