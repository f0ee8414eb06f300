//! `cbank bench`: measures the GPU at hand.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result};
use cbank_bench::{Gpu, Measurements, Progress, Report, Validation};
use cbank_model::Profile;
use cbank_opt::Options;
use indicatif::{ProgressBar, ProgressFinish};

use crate::settings::ProfileFile;
use crate::{files, terminal};

/// Measure what reads cost on this GPU, and write a profile and a report
///
/// It needs only the driver, and takes under a minute.
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank bench                                  writes cbank-bench/profile.json and report.html
  cbank bench --device 1 -o second-gpu
  cbank bench --validate --profile cbank-bench/profile.json")]
pub struct Arguments {
    /// The GPU, as CUDA numbers them
    #[arg(long, value_name = "N", default_value_t = 0)]
    device: usize,

    /// The folder to write to
    #[arg(short, long, value_name = "FOLDER", default_value = "cbank-bench")]
    output: PathBuf,

    /// Test a profile on 200 configurations that it was not fitted to. Exits 1 if it misses a target
    #[arg(long)]
    validate: bool,

    /// Which configurations to validate on
    #[arg(long, value_name = "N", default_value_t = 1, requires = "validate")]
    seed: u64,

    #[command(flatten)]
    profile: ProfileFile,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let folder = &arguments.output;
    // Whatever can fail does so before the wait.
    let mut options = Options::default();
    if arguments.validate {
        options.profile = arguments.profile.read()?;
    }
    let mut gpu = Gpu::open(arguments.device)?;
    fs::create_dir_all(folder)
        .with_context(|| format!("cannot make the folder {}", folder.display()))?;
    match arguments.validate {
        true => validate(&mut gpu, options.costs(), arguments.seed, folder),
        false => measure(&mut gpu, folder),
    }
}

fn measure(gpu: &mut Gpu, folder: &Path) -> Result<ExitCode> {
    let measurements = with_progress_bar(|progress| Measurements::take(gpu, progress))?;
    let report = measurements.report();
    print(&report)?;
    write(
        folder,
        "measurements.json",
        &serde_json::to_string(&measurements)?,
    )?;
    write(folder, "report.html", &report.to_html())?;
    write(folder, "profile.json", &measurements.profile().to_json())?;
    if measurements.is_noisy() {
        terminal::say("warning: the run was noisy, so its profile may mislead");
    }
    Ok(ExitCode::SUCCESS)
}

fn validate(gpu: &mut Gpu, profile: &Profile, seed: u64, folder: &Path) -> Result<ExitCode> {
    let validation = with_progress_bar(|progress| Validation::take(gpu, seed, progress))?;
    print(&validation.report(profile))?;
    write(
        folder,
        "validation.json",
        &serde_json::to_string(&validation)?,
    )?;
    Ok(ExitCode::from(u8::from(!validation.confirms(profile))))
}

/// A report quotes the device's name, which may come from a profile file.
fn print(report: &Report) -> Result<()> {
    let text = format!("{report}\n");
    let lines = text.lines().map(|line| terminal::plain(line) + "\n");
    Ok(terminal::print(&String::from_iter(lines))?)
}

fn with_progress_bar<T>(work: impl FnOnce(Progress) -> T) -> T {
    let bar = ProgressBar::no_length().with_finish(ProgressFinish::AndClear);
    work(&mut |done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
    })
}

fn write(folder: &Path, name: &str, contents: &str) -> Result<()> {
    let path = folder.join(name);
    files::replace(&path, contents)?;
    terminal::say(format_args!("wrote {}", path.display()));
    Ok(())
}
