//! Times `cbank inspect`, `cbank check` and `cuobjdump -res-usage` on a library, with their peak memory.
//!
//! `cargo bench -p cbank --bench libraries -- /full/path/to/libnppif.so.13`

use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

const ROUNDS: usize = 11;

struct Run {
    wall_seconds: f64,
    cpu_seconds: f64,
    peak_megabytes: f64,
}

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let libraries: Vec<_> = std::env::args_os()
        .skip(1)
        .filter(|it| it != "--bench")
        .collect();
    if libraries.is_empty() {
        eprintln!("usage: cargo bench -p cbank --bench libraries -- PATH...");
        return ExitCode::FAILURE;
    }
    let (cuobjdump, cbank) = (
        cbank_testkit::tool("cuobjdump"),
        env!("CARGO_BIN_EXE_cbank").into(),
    );
    // The first is the one that the others are compared with.
    let contenders = [
        ("cuobjdump -res-usage", &cuobjdump),
        ("cbank inspect", &cbank),
        ("cbank inspect --format json", &cbank),
        ("cbank check", &cbank),
    ];

    for library in libraries {
        let round = || {
            contenders.map(|(line, program)| {
                measure(
                    Command::new(program)
                        .args(line.split(' ').skip(1))
                        .arg(&library),
                )
            })
        };
        // The first round fills the page cache. Taking turns spreads any other load evenly.
        round();
        let rounds: Vec<_> = (0..ROUNDS).map(|_| round()).collect();
        let sorted = |contender: usize, figure: fn(&Run) -> f64| {
            let mut figures: Vec<_> = rounds.iter().map(|runs| figure(&runs[contender])).collect();
            figures.sort_by(f64::total_cmp);
            figures
        };

        println!("{}: medians of {ROUNDS} rounds\n", library.display());
        println!("| Command | Wall time (range) | Against cuobjdump | CPU time | Peak memory |");
        println!("|---|---|---|---|---|");
        let baseline = sorted(0, |run| run.wall_seconds)[ROUNDS / 2];
        for (contender, (line, _)) in contenders.iter().enumerate() {
            let wall = sorted(contender, |run| run.wall_seconds);
            println!(
                "| `{line}` | {:.2} s ({:.2} to {:.2}) | {:.2} | {:.2} s | {:.0} MB |",
                wall[ROUNDS / 2],
                wall[0],
                wall[ROUNDS - 1],
                wall[ROUNDS / 2] / baseline,
                sorted(contender, |run| run.cpu_seconds)[ROUNDS / 2],
                sorted(contender, |run| run.peak_megabytes)[ROUNDS - 1],
            );
        }
    }
    ExitCode::SUCCESS
}

fn measure(command: &mut Command) -> Run {
    let start = Instant::now();
    #[expect(
        clippy::zombie_processes,
        reason = "only wait4 tells what one child used"
    )]
    let child = command
        .stdout(Stdio::null())
        .spawn()
        .expect("the program starts");
    let (pid, mut status) = (child.id() as libc::pid_t, 0);
    // SAFETY: `rusage` holds only integers, for which zero is a valid value.
    let mut usage: libc::rusage = unsafe { std::mem::zeroed() };
    // SAFETY: both pointers are to live variables, and nothing else waits for this child.
    let waited = unsafe { libc::wait4(pid, &mut status, 0, &mut usage) };
    let has_findings = command
        .get_args()
        .next()
        .is_some_and(|verb| verb == "check")
        && libc::WEXITSTATUS(status) == 1;
    assert!(
        waited == pid && (status == 0 || has_findings),
        "{command:?} failed"
    );

    let seconds = |time: libc::timeval| time.tv_sec as f64 + time.tv_usec as f64 / 1e6;
    Run {
        wall_seconds: start.elapsed().as_secs_f64(),
        cpu_seconds: seconds(usage.ru_utime) + seconds(usage.ru_stime),
        peak_megabytes: usage.ru_maxrss as f64 * 1024.0 / 1e6,
    }
}
