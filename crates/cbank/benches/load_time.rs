//! What `cbank run` gains and costs on unmodified programs. It needs a GPU, and CuPy, numba-cuda and PyTorch.
//!
//! `cargo bench -p cbank --bench load_time` runs every part. Name some after `--` to run only those: `workloads`,
//! `lookups`, `settings`, `cupy-stencil`, `numba-stencil`, `start-up` or `launches`. `--quick` runs each program fewer times.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};
use std::time::Instant;

use cbank_testkit::{
    library_flag, native_arch, path_with_toolkit, repository_path, run, stdout_of,
};
use rayon::prelude::*;

const CBANK: &str = env!("CARGO_BIN_EXE_cbank");

/// How often each program is run, in turn with those that it is compared with. Its median is kept.
#[derive(Clone, Copy)]
struct Rounds {
    /// A program prints the median of its own launches.
    on_device: usize,
    /// Times on the host vary more.
    on_host: usize,
}

const THOROUGH: Rounds = Rounds {
    on_device: 3,
    on_host: 11,
};
const QUICK: Rounds = Rounds {
    on_device: 1,
    on_host: 5,
};

type Part = fn(&mut Bench);
const PARTS: [(&str, Part); 7] = [
    ("workloads", workloads),
    ("lookups", lookups),
    ("settings", settings),
    ("cupy-stencil", |bench| stencil(bench, "cupy")),
    ("numba-stencil", |bench| stencil(bench, "numba")),
    ("start-up", start_up),
    ("launches", launches),
];

/// A folder with a cache of its own, and whether every target was met so far.
struct Bench {
    folder: tempfile::TempDir,
    rounds: Rounds,
    all_met: bool,
}

fn main() -> ExitCode {
    let names = Vec::from_iter(std::env::args().skip(1).filter(|it| !it.starts_with('-')));
    let is_quick = std::env::args().any(|it| it == "--quick");
    let rounds = if is_quick { QUICK } else { THOROUGH };
    let mut all_met = true;
    for (name, part) in PARTS {
        if names.is_empty() || names.iter().any(|it| it == name) {
            let folder = tempfile::tempdir().expect("a temporary folder");
            let mut bench = Bench {
                folder,
                rounds,
                all_met,
            };
            part(&mut bench);
            all_met = bench.all_met;
        }
    }
    ExitCode::from(u8::from(!all_met))
}

impl Bench {
    fn command(&self, line: &str) -> Command {
        let words = shlex::split(line).expect("the line is quoted");
        let mut command = Command::new(if words[0] == "cbank" {
            CBANK
        } else {
            &words[0]
        });
        command.args(&words[1..]).current_dir(&self.folder);
        command.env("PATH", path_with_toolkit());
        command.env("CBANK_CACHE", self.folder.path().join("cache"));
        command
    }

    fn build(&self, compiler: &str, source: &Path, output: &str) {
        let line = format!("{compiler} -O2 -arch=sm_{} -o {output}", native_arch());
        run(self.command(&line).arg(library_flag()).arg(source));
    }

    fn tune(&self, program: &str) {
        let mut tune = self.command(&format!(
            "cbank tune --runs {} -- {program}",
            self.rounds.on_device
        ));
        run(tune.stdout(std::io::stderr()).stderr(Stdio::inherit()));
    }

    fn medians<const N: usize>(
        &self,
        lines: [&str; N],
        rounds: usize,
        mut measure: impl FnMut(Command) -> f64,
    ) -> [f64; N] {
        let all = Vec::from_iter((0..rounds).map(|_| lines.map(|it| measure(self.command(it)))));
        std::array::from_fn(|line| {
            let mut values = Vec::from_iter(all.iter().map(|it| it[line]));
            values.sort_by(f64::total_cmp);
            eprintln!("  {values:.4?} for {}", lines[line]);
            values[rounds / 2]
        })
    }

    /// The milliseconds that each program prints. They all have to print the same checksum.
    fn kernel_times<const N: usize>(&self, lines: [&str; N]) -> [f64; N] {
        let mut checksum = None;
        self.medians(lines, self.rounds.on_device, |mut command| {
            let output = stdout_of(&mut command);
            let field = |name| output.lines().find_map(|it| it.strip_prefix(name));
            let own = field("CHECKSUM ").expect("a checksum").to_owned();
            assert_eq!(*checksum.get_or_insert(own.clone()), own, "{command:?}");
            field("TIME_MS ")
                .and_then(|it| it.parse().ok())
                .expect("a time")
        })
    }

    fn judge(&mut self, name: &str, figures: &str, target: &str, is_met: bool) {
        let verdict = if is_met { "met" } else { "MISSED" };
        println!("{name:26}{figures:60} {target}: {verdict}");
        self.all_met &= is_met;
    }

    fn judge_gain(&mut self, name: &str, program: &str, least: f64) {
        let [plain, rewritten] = self.kernel_times([program, &format!("cbank run -- {program}")]);
        let figures = format!(
            "{plain:.3} ms, {rewritten:.3} ms under cbank run, {:.2}x",
            plain / rewritten
        );
        self.judge(
            name,
            &figures,
            &format!("{least}x"),
            plain / rewritten >= least,
        );
    }

    /// Compares the gain under `cbank run` with that of another program.
    fn judge_share(
        &mut self,
        name: &str,
        program: &str,
        (rival, its_name): (&str, &str),
        least: f64,
    ) {
        let [plain, rewritten, rival] =
            self.kernel_times([program, &format!("cbank run -- {program}"), rival]);
        let figures = format!(
            "{:.2}x under cbank run, {:.2}x {its_name}",
            plain / rewritten,
            plain / rival
        );
        self.judge(
            name,
            &figures,
            &format!("{}%", least * 100.0),
            rival / rewritten >= least,
        );
    }
}

fn python(script: &str, arguments: &str) -> String {
    let path = repository_path(&format!("benchmarks/load-time/{script}"));
    let path = path.to_str().and_then(|it| shlex::try_quote(it).ok());
    format!("python3 {} {arguments}", path.expect("a plain path"))
}

fn workloads(bench: &mut Bench) {
    let files = fs::read_dir(repository_path("benchmarks/workloads")).expect("the workloads");
    let paths = files.map(|it| it.expect("a workload").path());
    let mut sources =
        Vec::from_iter(paths.filter(|it| it.extension().is_some_and(|it| it == "cu")));
    sources.sort();
    let name = |source: &PathBuf| source.file_stem().unwrap_or_default().display().to_string();
    sources.par_iter().for_each(|source| {
        bench.build("nvcc", source, &name(source));
        bench.build("cbank nvcc", source, &format!("{}.built", name(source)));
    });
    for name in sources.iter().map(name) {
        bench.judge_share(
            &name,
            &format!("./{name}"),
            (&format!("./{name}.built"), "from cbank nvcc"),
            0.95,
        );
    }
}

fn lookups(bench: &mut Bench) {
    for way in [
        "cupy",
        "cupy-elementwise",
        "numba",
        "cuda-core",
        "pytorch",
        "jiterator",
    ] {
        bench.judge_gain(&format!("lookup, {way}"), &python("lookup.py", way), 15.0);
    }
}

fn settings(bench: &mut Bench) {
    bench.build(
        "nvcc",
        &repository_path("benchmarks/workloads/settings.cu"),
        "settings",
    );
    bench.tune("./settings");
    bench.judge_gain("settings, tuned", "./settings", 3.5);
}

fn stencil(bench: &mut Bench, framework: &str) {
    let program = python("stencil.py", framework);
    bench.tune(&program);
    let by_hand = (&*format!("{program} by-hand"), "with its sizes compiled in");
    bench.judge_share(
        &format!("stencil, {framework}, tuned"),
        &program,
        by_hand,
        0.9,
    );
}

fn start_up(bench: &mut Bench) {
    bench.build(
        "nvcc",
        &repository_path("benchmarks/workloads/filter.cu"),
        "filter",
    );
    bench.build(
        "nvcc",
        &repository_path("tests/cases/early-exit.cu"),
        "rewritten",
    );
    for (name, program) in [
        ("nothing to move", "./filter".into()),
        ("one rewrite, cached", "./rewritten".into()),
        ("PyTorch training step", python("training.py", "")),
    ] {
        let lines = [&program, &*format!("cbank run -- {program}")];
        run(&mut bench.command(lines[1]));
        let [plain, under] = bench.medians(lines, bench.rounds.on_host, |mut command| {
            let start = Instant::now();
            run(&mut command);
            start.elapsed().as_secs_f64() * 1e3
        });
        let figures = format!("{plain:.0} ms, {under:.0} ms under cbank run");
        bench.judge(
            name,
            &figures,
            "50 ms or 2% more",
            under - plain < (plain * 0.02).max(50.0),
        );
    }
}

fn launches(bench: &mut Bench) {
    bench.build(
        "nvcc",
        &repository_path("crates/cbank/benches/launches.cu"),
        "launches",
    );
    let lines = ["./launches", "cbank run -- ./launches"];
    let [plain, under] = bench.medians(lines, bench.rounds.on_host, |mut command| {
        let output = stdout_of(&mut command);
        output
            .lines()
            .next()
            .and_then(|it| it.parse().ok())
            .expect("a time")
    });
    let figures = format!("{plain:.2} us, {under:.2} us under cbank run");
    bench.judge(
        "one launch",
        &figures,
        "within the noise of 5%",
        under < plain * 1.05,
    );
}
