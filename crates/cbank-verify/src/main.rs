//! The command line of the miscompile harness. `docs/testing.md` is its manual.

use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cbank_verify::generate::{Family, Kernel};
use cbank_verify::gpu::{self, Gpu};
use cbank_verify::{
    Cache, Campaign, Mode, Modes, Report, Toolchain, compare, digest, lanes, promises, sabotage,
    sides,
};
use clap::{Args, Parser, ValueEnum};

/// Hunts for miscompiles in cbank's optimizer with generated kernels.
///
/// Exits with 1 if a check fails, and with 2 if it cannot run.
#[derive(Parser)]
enum Verb {
    /// Run nvcc's code and every rewrite on the GPU, and compare their output bit for bit
    Compare(Sample),
    /// Break the rewrites on purpose, and check on the GPU that the comparison notices
    Sabotage(Sample),
    /// Count the addresses that warps present on the GPU, and compare with the analysis
    Lanes(Sample),
    /// Record on the GPU which way the tests in the rewrites go
    Sides(Sample),
    /// Check the promises about registers and shared memory on the cubins, with no GPU
    Promises(TargetedSample),
    /// Print a hash of each module's rewrite in each mode, to compare two builds of the optimizer
    Digest(TargetedSample),
    /// Print the CUDA source of a seed
    Source {
        seed: u64,
        /// What the kernel is made of
        #[arg(long, default_value = "tables")]
        family: Family,
    },
    #[command(name = gpu::WORKER_ARGUMENT, hide = true)]
    GpuWorker,
}

#[derive(Args)]
struct Sample {
    /// One seed, or a range that leaves out its end, such as 0..2000
    #[arg(value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// What the kernels are made of
    #[arg(long, default_value = "tables")]
    family: Family,
    /// The compiler, with ptxas beside it
    #[arg(long, default_value = "nvcc")]
    nvcc: PathBuf,
    /// The ways to run the optimizer [default: the family's]
    #[arg(long, value_delimiter = ',', value_name = "MODE,...")]
    modes: Vec<Mode>,
    /// Give each seed only so many of the modes: safe, and the others in rotation
    #[arg(long, value_name = "COUNT")]
    modes_per_seed: Option<NonZeroUsize>,
    /// Start no more kernels after this long
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// Start no more kernels after so many have faulted on the GPU
    #[arg(long, value_name = "COUNT", default_value_t = Campaign::FAULT_LIMIT)]
    fault_limit: usize,
    /// Keep what nvcc and ptxas make in this folder, and use it again
    #[arg(long, value_name = "FOLDER")]
    cache: Option<PathBuf>,
    /// Write the source and PTX of each failure into this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

/// A sample for a check that has no GPU to take its target from.
#[derive(Args)]
struct TargetedSample {
    #[command(flatten)]
    sample: Sample,
    /// The architecture's number
    #[arg(long, default_value_t = 90)]
    arch: u32,
    /// Compile relocatable device code
    #[arg(long)]
    rdc: bool,
}

impl Sample {
    fn campaign(&self, arch: u32, relocatable: bool) -> Result<Campaign> {
        let cache = self.cache.clone().map(|it| Cache::open(it, &self.nvcc));
        let wanted = match &self.modes[..] {
            [] => Mode::of_family(self.family),
            named => named,
        };
        let chosen = Mode::value_variants()
            .iter()
            .filter(|it| wanted.contains(it));
        Ok(Campaign {
            family: self.family,
            seeds: self.seeds.clone(),
            toolchain: Toolchain {
                nvcc: self.nvcc.clone(),
                arch,
                relocatable,
                cache: cache.transpose()?,
            },
            modes: Modes {
                chosen: chosen.copied().collect(),
                per_seed: self.modes_per_seed.map(NonZeroUsize::get),
            },
            time_limit: self.time_limit.map(Duration::from_secs),
            fault_limit: self.fault_limit,
        })
    }

    /// Writes the report to `out`, saves its failures, and returns whether it passed.
    fn conclude(&self, report: &Report, mut out: impl Write) -> Result<bool> {
        write!(out, "{report}")?;
        if let Some(folder) = &self.save {
            for finding in &report.findings {
                finding
                    .save(folder)
                    .with_context(|| format!("cannot write to {}", folder.display()))?;
            }
        }
        Ok(report.passed())
    }

    fn check_on_gpu(&self, check: fn(&Campaign, &Gpu) -> Report) -> Result<bool> {
        let gpu = Gpu::open(&std::env::current_exe()?)?;
        self.conclude(&check(&self.campaign(gpu.arch, false)?, &gpu), io::stdout())
    }
}

impl TargetedSample {
    fn check_promises(&self) -> Result<bool> {
        let report = promises::run(&self.sample.campaign(self.arch, self.rdc)?);
        self.sample.conclude(&report, io::stdout())
    }

    /// Standard output holds only the hashes, so that two runs can be compared with `diff`.
    fn digest(&self) -> Result<bool> {
        let (report, lines) = digest::run(&self.sample.campaign(self.arch, self.rdc)?);
        writeln!(io::stdout(), "{}", lines.join("\n"))?;
        self.sample.conclude(&report, io::stderr())
    }
}

fn parse_seeds(text: &str) -> Result<Range<u64>> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.parse()?..end.parse()?,
        None => text.parse().map(|seed: u64| seed..seed.saturating_add(1))?,
    };
    ensure!(!seeds.is_empty(), "the range holds no seed");
    Ok(seeds)
}

fn main() -> ExitCode {
    let passed = match Verb::parse() {
        Verb::Compare(sample) => sample.check_on_gpu(compare::run),
        Verb::Sabotage(sample) => sample.check_on_gpu(sabotage::run),
        Verb::Lanes(sample) => sample.check_on_gpu(lanes::run),
        Verb::Sides(sample) => sample.check_on_gpu(sides::run),
        Verb::Promises(sample) => sample.check_promises(),
        Verb::Digest(sample) => sample.digest(),
        Verb::Source { seed, family } => {
            print!("{}", Kernel::of(family, seed).source());
            Ok(true)
        }
        Verb::GpuWorker => gpu::serve().map(|()| true),
    };
    match passed {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
