//! `cbank nvcc`: runs nvcc with cbank standing between cicc, which makes the PTX, and ptxas.
//!
//! nvcc finds cicc through `CICC_PATH`, which its profile sets. So the launcher exports the profile's
//! variables itself, points `CICC_PATH` at a folder where `cicc` is a link to cbank, and tells nvcc to
//! leave the profile alone. Both the SASS and the embedded PTX then come from the rewritten file.

pub mod hook;
mod job;
mod log;
pub mod trial;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use tempfile::TempPath;

use crate::settings::Settings;
use crate::tools::{self, Nvcc, Steps};
use crate::{files, terminal};
use job::{Job, Outcome};
use log::Level;
use trial::Trial;

/// Run nvcc, and speed up the constant reads in what it compiles
///
/// Everything after cbank's own options goes to nvcc. In place of `nvcc` you can give its path, so
/// cbank also works as a compiler launcher.
#[derive(clap::Args)]
#[command(
    override_usage = "cbank nvcc [OPTIONS] <NVCC_ARGS>...\n       cbank /path/to/nvcc <NVCC_ARGS>...",
    after_help = "Examples:
  cbank nvcc -arch=sm_90 app.cu -o app
  CBANK_PLACE=fast make NVCC='cbank nvcc'
  cmake -B build -DCMAKE_CUDA_COMPILER_LAUNCHER=cbank"
)]
pub struct Arguments {
    #[command(flatten)]
    settings: Settings,

    /// How much to say on standard error: off, warn, info (the default: a line for each changed
    /// file) or debug (the whole plan)
    #[arg(long, env = "CBANK_LOG", value_name = "LEVEL")]
    log: Option<String>,
}

/// Separates cbank's own words from the compiler's, which no parser of cbank's may touch.
///
/// The second part is the compiler and its arguments, and is empty for any other verb.
pub fn split_command_line(words: &[OsString]) -> (Vec<OsString>, Vec<OsString>) {
    let names_nvcc = |word: &OsString| {
        let name = Path::new(word).file_name().unwrap_or_default();
        name.as_encoded_bytes().starts_with(b"nvcc")
    };
    let start = skip_own_options(words, 1);
    if !words.get(start).is_some_and(names_nvcc) {
        return (words.to_vec(), Vec::new());
    }
    let mut end = skip_own_options(words, start + 1);
    if words[start] == "nvcc" && words[end..] == ["--help"] {
        end += 1;
    }
    let own = [
        &words[..1],
        &["nvcc".into()],
        &words[1..start],
        &words[start + 1..end],
    ]
    .concat();
    (own, [&words[start..=start], &words[end..]].concat())
}

fn skip_own_options(words: &[OsString], mut at: usize) -> usize {
    let is_own = |flag: &str| flag == "--log" || Settings::FLAGS.contains(&flag);
    while let Some(word) = words.get(at).and_then(|word| word.to_str()) {
        match word.split_once('=') {
            Some((flag, _)) if is_own(flag) => at += 1,
            None if is_own(word) => at += 2,
            _ => break,
        }
    }
    at.min(words.len())
}

pub fn run(arguments: Arguments, compiler: Vec<OsString>) -> Result<ExitCode> {
    let level = Level::parse(arguments.log.as_deref())?;
    arguments.settings.options()?;
    Trial::current().map(|it| it.note_launch()).transpose()?;
    let (nvcc, flags) = match compiler.split_first() {
        Some((path, flags)) if path != "nvcc" => (Nvcc::at(path), flags),
        _ => (Nvcc::find()?, compiler.get(1..).unwrap_or_default()),
    };
    let (flags, _kept_until_the_end) = save_piped_options(flags)?;
    let flags = &flags[..];
    let only_lists_steps = flags
        .iter()
        .any(|flag| flag == "--dryrun" || flag == "-dryrun");
    // If nvcc refuses the arguments, the real run will say why in its own words.
    let steps = match only_lists_steps {
        true => Ok(Steps::default()),
        false => nvcc.dry_run(flags),
    };
    let status = match steps {
        Ok(steps) => {
            for input in &steps.ptx_inputs {
                level.warn(format_args!(
                    "{} is built as it is: give it to `cbank optimize` first",
                    input.display()
                ));
            }
            match steps.units.is_empty() {
                true => tools::run(nvcc.command().args(flags))?,
                false => run_hooked(&nvcc, flags, steps, arguments.settings, level)?,
            }
        }
        Err(error) => {
            let status = tools::run(nvcc.command().args(flags))?;
            if status.success() {
                level.warn(format_args!("nothing was optimized: {error:#}"));
            }
            status
        }
    };
    Ok(tools::exit_code(status))
}

/// nvcc runs twice, and an options file that is a pipe can be read only once.
fn save_piped_options(flags: &[OsString]) -> Result<(Vec<OsString>, Vec<TempPath>)> {
    let (mut flags, mut copies) = (flags.to_vec(), Vec::new());
    for at in 1..flags.len() {
        let is_pipe = || fs::metadata(&flags[at]).is_ok_and(|it| it.file_type().is_fifo());
        if (flags[at - 1] == "-optf" || flags[at - 1] == "--options-file") && is_pipe() {
            let copy = tempfile::NamedTempFile::with_prefix("cbank-")?.into_temp_path();
            fs::write(&copy, fs::read(&flags[at])?)?;
            flags[at] = copy.as_os_str().to_owned();
            copies.push(copy);
        }
    }
    Ok((flags, copies))
}

fn run_hooked(
    nvcc: &Nvcc,
    flags: &[OsString],
    steps: Steps,
    settings: Settings,
    level: Level,
) -> Result<std::process::ExitStatus> {
    let cicc = Path::new(steps.variable("CICC_PATH").unwrap_or(OsStr::new(""))).join("cicc");
    if flags.iter().any(|flag| flag == "-v" || flag == "--verbose") {
        // nvcc lists these only when it reads its profile, and CMake looks for them.
        for (name, value) in &steps.environment {
            terminal::print_aside(&format!("#$ {}={}\n", name.display(), value.display()));
        }
    }
    let mut command = nvcc.command();
    command
        .arg("--dont-use-profile")
        .args(flags)
        .envs(steps.environment);
    let job = Job {
        cicc: cicc.into(),
        units: steps.units,
        settings,
        wants_tables: level >= Level::Debug,
    };
    let folder = job.publish()?;
    let status = tools::run(command.env("CICC_PATH", folder.path()))?;
    let mut outcomes: Vec<Outcome> = files::deposits(folder.path())?;
    outcomes.sort();
    if outcomes.is_empty() && status.success() {
        level.warn("nothing was optimized: this nvcc does not find cicc through CICC_PATH");
    }
    level.report(&outcomes);
    Ok(status)
}
