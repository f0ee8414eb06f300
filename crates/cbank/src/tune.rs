//! `cbank tune`: chooses placements and folds by measuring.

use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use cbank_compile::PlanSetting;
use cbank_compile::plan_file::FILE_NAME;
use cbank_system::Output;
use cbank_text::plain;
use cbank_tune::{Commands, Interrupted, Tuned};
use log::{LevelFilter, info};

use crate::terminal;

/// Measure each placement and fold in your program, and keep the fastest in cbank.toml
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank tune -- python app.py
  cbank tune --build \"make -B NVCC='cbank nvcc'\" --run './app input.bin'
  cbank tune --build 'cmake --build build --clean-first' --run build/app --check 'grep -q PASSED'

The commands of --build, --run and --check are run by sh.")]
pub struct Arguments {
    #[command(flatten)]
    commands: Commands,

    /// The most builds to spend on candidates, not counting the untouched first build and the final one
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u32).range(1..))]
    trials: u32,

    /// Also list each candidate's values and time
    #[arg(short, long)]
    verbose: bool,

    #[command(flatten)]
    plan: PlanSetting,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    if arguments.verbose {
        log::set_max_level(LevelFilter::Debug);
    }
    let path = arguments.plan.locate(Path::new("."));
    let path = std::path::absolute(path.unwrap_or(FILE_NAME.into()))?;
    Output::stdout().refuse_inputs([&path])?;
    let outcome = cbank_tune::tune(&arguments.commands, &path, arguments.trials);
    let path = path.display().to_string();
    match outcome.map_err(anyhow::Error::downcast) {
        Ok(Some(tuned)) => {
            let has_build = arguments.commands.has_build();
            match (tuned.has_plan, has_build) {
                (true, true) => info!("wrote {path}, and left its build in place"),
                (true, false) => info!("wrote {path}"),
                (false, _) => {}
            }
            let next = plain(&next_step(&tuned, &path, has_build)).into_owned();
            terminal::print(&format!("{}\nNext: {next}\n", tuned.summary))?;
        }
        Ok(None) => terminal::print(
            "No kernel that ran reads constants by index or has a value to fold, so there is nothing to tune.\n",
        )?,
        Err(Ok(Interrupted(signal))) => {
            info!("interrupted: {path} was not changed");
            return Ok(ExitCode::from(128 + signal as u8));
        }
        Err(Err(error)) => return Err(error),
    }
    Ok(ExitCode::SUCCESS)
}

fn next_step(tuned: &Tuned, path: &str, has_build: bool) -> String {
    if !tuned.has_plan {
        return "nothing. No candidate beat the default build, so there is no plan to keep."
            .to_owned();
    }
    let keep = match tuned.is_found {
        _ if !has_build => format!(
            "start the program with `cbank run`. It follows the nearest {FILE_NAME}, or the plan that --plan names."
        ),
        true => format!("keep {path} with your sources, and build with `cbank nvcc` as usual."),
        false => format!(
            "later builds will not find this plan by themselves, so set CBANK_PLAN={path} for `cbank nvcc`."
        ),
    };
    match tuned.has_folds {
        true => {
            keep + " A launch with other values runs the original body, so tune again if your sizes change."
        }
        false => keep,
    }
}
