//! The command line of the miscompile harness. `docs/testing.md` is its manual.

use std::ops::Range;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use cbank_verify::generate::Kernel;
use cbank_verify::gpu::{self, Gpu};
use cbank_verify::{Campaign, Report, Toolchain, compare, lanes, promises, sabotage};
use clap::{Args, Parser};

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
    /// Check the promises about registers and shared memory on the cubins, with no GPU
    Promises {
        #[command(flatten)]
        sample: Sample,
        /// The architecture's number
        #[arg(long, default_value_t = 90)]
        arch: u32,
        /// Compile relocatable device code
        #[arg(long)]
        rdc: bool,
    },
    /// Print the CUDA source of a seed
    Source { seed: u64 },
    #[command(name = Gpu::WORKER_ARGUMENT, hide = true)]
    GpuWorker,
}

#[derive(Args)]
struct Sample {
    /// One seed, or a range that leaves out its end, such as 0..2000
    #[arg(value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// The compiler, with ptxas beside it
    #[arg(long, default_value = "nvcc")]
    nvcc: PathBuf,
    /// Start no more kernels after this long
    #[arg(long, value_name = "SECONDS")]
    time_limit: Option<u64>,
    /// Write the source and PTX of each failure into this folder
    #[arg(long, value_name = "FOLDER")]
    save: Option<PathBuf>,
}

impl Sample {
    fn check(
        self,
        arch: u32,
        relocatable: bool,
        check: impl FnOnce(&Campaign) -> Report,
    ) -> Result<bool> {
        let report = check(&Campaign {
            seeds: self.seeds,
            toolchain: Toolchain {
                nvcc: self.nvcc,
                arch,
                relocatable,
                fuses: true,
            },
            time_limit: self.time_limit.map(Duration::from_secs),
        });
        print!("{report}");
        if let Some(folder) = self.save {
            for finding in &report.findings {
                finding
                    .save(&folder)
                    .with_context(|| format!("cannot write to {}", folder.display()))?;
            }
        }
        Ok(report.passed())
    }

    fn check_on_gpu(self, check: fn(&Campaign, &Gpu) -> Report) -> Result<bool> {
        let gpu = Gpu::open(&std::env::current_exe()?)?;
        self.check(gpu.arch, false, |campaign| check(campaign, &gpu))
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
        Verb::Promises { sample, arch, rdc } => sample.check(arch, rdc, promises::run),
        Verb::Source { seed } => {
            print!("{}", Kernel::generate(seed).source());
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
