//! How fast one core reads and optimizes the PTX in real libraries, beside merely splitting it into words.
//!
//! `cargo bench -p cbank-opt --bench throughput -- LIBRARY...`

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use cbank_binary::{Binary, EntryKind};
use cbank_opt::{Options, optimize_unvalidated};

const TARGET_MEGABYTES_A_SECOND: f64 = 50.0;

fn main() -> ExitCode {
    let paths: Vec<String> = std::env::args()
        .skip(1)
        .filter(|it| !it.starts_with('-'))
        .collect();
    if paths.is_empty() {
        eprintln!("name the libraries or PTX files to read after `--`");
        return ExitCode::from(2);
    }
    println!(
        "{:24}{:>9}{:>9}{:>9}{:>14}{:>16}",
        "file", "modules", "changed", "MB", "words, MB/s", "optimize, MB/s"
    );
    let mut total = Tally::default();
    for path in &paths {
        let mut tally = Tally::default();
        let bytes = std::fs::read(path).expect("the file can be read");
        let binary = Binary::parse(&bytes).expect("the file holds CUDA code");
        let entries = binary.units.iter().flat_map(|unit| &unit.entries);
        for entry in entries.filter(|entry| entry.kind() == EntryKind::Ptx) {
            let one = Tally::of(&entry.text().expect("the PTX can be unpacked"));
            tally.add(&one);
            total.add(&one);
        }
        tally.print(path.rsplit('/').next().unwrap_or(path));
    }
    total.print("all");
    ExitCode::from(u8::from(
        total.rate(total.optimizing) < TARGET_MEGABYTES_A_SECOND,
    ))
}

#[derive(Default)]
struct Tally {
    modules: usize,
    changed: usize,
    bytes: usize,
    splitting: Duration,
    optimizing: Duration,
}

impl Tally {
    fn of(ptx: &str) -> Self {
        let start = Instant::now();
        black_box(ptx.split_ascii_whitespace().count());
        let splitting = start.elapsed();
        let optimized =
            optimize_unvalidated(ptx, &Options::default()).expect("the PTX can be optimized");
        Self {
            optimizing: start.elapsed() - splitting,
            splitting,
            modules: 1,
            changed: usize::from(optimized.ptx != ptx),
            bytes: ptx.len(),
        }
    }

    fn add(&mut self, other: &Self) {
        self.modules += other.modules;
        self.changed += other.changed;
        self.bytes += other.bytes;
        self.splitting += other.splitting;
        self.optimizing += other.optimizing;
    }

    fn rate(&self, time: Duration) -> f64 {
        self.bytes as f64 / 1e6 / time.as_secs_f64()
    }

    fn print(&self, name: &str) {
        let Self {
            modules, changed, ..
        } = self;
        let megabytes = self.bytes as f64 / 1e6;
        let (words, optimize) = (self.rate(self.splitting), self.rate(self.optimizing));
        println!("{name:24}{modules:9}{changed:9}{megabytes:9.1}{words:14.0}{optimize:16.0}");
    }
}
