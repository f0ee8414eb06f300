//! `cbank nvcc`: runs nvcc with cbank standing between cicc, which makes the PTX, and ptxas.
//!
//! nvcc finds cicc through `CICC_PATH`, which its profile sets. So the launcher exports the profile's
//! variables itself, points `CICC_PATH` at a folder where `cicc` is a link to cbank, and tells nvcc to
//! leave the profile alone. Both the SASS and the embedded PTX then come from the rewritten file.

mod ccache;
pub mod hook;
mod job;
mod log;
pub mod trial;

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::FileTypeExt;
use std::path::Path;
use std::process::{Command, ExitCode, ExitStatus};

use anyhow::{Result, bail, ensure};
use cbank_process::{Reach, exit_code};
use tempfile::TempPath;

use crate::settings::Settings;
use crate::tools::{Nvcc, Steps, has_flag};
use crate::{files, terminal};
use job::{Job, Outcome};
use log::Level;
use trial::Trial;

/// Run nvcc, and speed up the constant reads in what it compiles
///
/// Everything after cbank's own options goes to nvcc. In place of `nvcc` you can give its path, so
/// cbank also works as a compiler launcher. `cbank ccache nvcc` caches what it builds, and takes
/// cbank's settings only from their variables.
#[derive(clap::Args)]
#[command(
    override_usage = "cbank nvcc [OPTIONS] <NVCC_ARGS>...\n       cbank /path/to/nvcc <NVCC_ARGS>...\n       cbank ccache nvcc <NVCC_ARGS>...",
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
    let names_cache = |word: &OsString| matches!(program_name(word), b"ccache" | b"sccache");
    if words
        .get(1)
        .is_some_and(|word| names_cache(word) || ccache::started_cbank())
    {
        return (vec![words[0].clone(), "nvcc".into()], words[1..].to_vec());
    }
    let start = skip_own_options(words, 1);
    if !words.get(start).is_some_and(|word| names_nvcc(word)) {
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

fn program_name(word: &OsStr) -> &[u8] {
    Path::new(word)
        .file_name()
        .unwrap_or_default()
        .as_encoded_bytes()
}

fn names_nvcc(word: &OsStr) -> bool {
    program_name(word).starts_with(b"nvcc")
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
    match compiler.first().map(|word| program_name(word)) {
        Some(b"sccache") => bail!(
            "sccache runs nvcc's steps itself, so cbank cannot take part: use `cbank ccache nvcc`, or no cache"
        ),
        Some(b"ccache") => {
            ensure!(
                compiler.get(1).is_some_and(|word| names_nvcc(word)),
                "`cbank ccache` has to be followed by nvcc or its path"
            );
            match Trial::current() {
                // `cbank tune` has to see every compilation.
                Some(_) => build(&compiler[1..], arguments.settings, level),
                None => ccache::run(&compiler, &arguments),
            }
        }
        // ccache also puts its prefix before a host compiler that is a link to it.
        Some(_) if !names_nvcc(&compiler[0]) => {
            let mut command = Command::new(&compiler[0]);
            cbank_process::run(command.args(&compiler[1..]), Reach::Child).map(exit_code)
        }
        _ => {
            let mut settings = arguments.settings;
            if ccache::is_in_front() {
                // ccache will serve this object to later builds, whatever their settings are.
                ensure!(
                    Trial::current().is_none(),
                    "ccache runs cbank, and would keep a trial's code: use `cbank ccache nvcc`"
                );
                settings.forbid_staging()?;
                level.warn("ccache runs cbank and does not notice a change of settings, so nothing is staged and no plan is followed: use `cbank ccache nvcc`");
            }
            build(&compiler, settings, level)
        }
    }
}

fn build(compiler: &[OsString], settings: Settings, level: Level) -> Result<ExitCode> {
    let (nvcc, flags) = match compiler.split_first() {
        Some((path, flags)) if path != "nvcc" => (Nvcc::at(path), flags),
        _ => (Nvcc::find()?, compiler.get(1..).unwrap_or_default()),
    };
    ensure!(
        !nvcc.leads_back_to_cbank(),
        "the nvcc that cbank finds is a script that runs cbank again: make it run `cbank /path/to/nvcc`"
    );
    let (flags, _kept_until_the_end) = save_piped_options(flags)?;
    let flags = &flags[..];
    let compiles_nothing =
        has_flag(flags, ["--dryrun", "-dryrun"]) || has_flag(flags, ["--clean-targets", "-clean"]);
    // If nvcc refuses the arguments, the real run will say why in its own words.
    let steps = match compiles_nothing {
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
                true => run_nvcc(&mut nvcc.command(), flags, steps.runs_program)?,
                false => run_hooked(&nvcc, flags, steps, settings, level)?,
            }
        }
        Err(error) => {
            let runs_program = has_flag(flags, ["--run", "-run"]);
            let status = run_nvcc(&mut nvcc.command(), flags, runs_program)?;
            if status.success() {
                level.warn(format_args!("nothing was optimized: {error:#}"));
            }
            status
        }
    };
    Ok(exit_code(status))
}

fn run_nvcc(command: &mut Command, flags: &[OsString], runs_program: bool) -> Result<ExitStatus> {
    if runs_program {
        // What the user's program leaves in its temporary folder is not cbank's to remove.
        command.env("TMPDIR", std::env::temp_dir());
    }
    let reach = match runs_program || has_flag(flags, ["-", "/dev/stdin"]) {
        // Only the foreground process group may read the terminal.
        true => Reach::Child,
        false => Reach::Descendants,
    };
    cbank_process::run(command.args(flags), reach)
}

/// nvcc runs twice, and an options file that is a pipe can be read only once.
fn save_piped_options(flags: &[OsString]) -> Result<(Vec<OsString>, Vec<TempPath>)> {
    let (mut flags, mut copies) = (flags.to_vec(), Vec::new());
    for at in 0..flags.len() {
        let is_flag = |word: &str| matches!(word, "-optf" | "--options-file");
        let word = flags[at].to_str().unwrap_or_default();
        let (flag, list) = match word.split_once('=') {
            Some((flag, _)) if is_flag(flag) => word.split_at(flag.len() + 1),
            _ if at > 0 && flags[at - 1].to_str().is_some_and(is_flag) => ("", word),
            _ => continue,
        };
        let mut files: Vec<OsString> = list.split(',').map(OsString::from).collect();
        let saved_before = copies.len();
        for file in &mut files {
            if fs::metadata(&file).is_ok_and(|it| it.file_type().is_fifo()) {
                let copy = tempfile::NamedTempFile::new()?.into_temp_path();
                fs::write(&copy, fs::read(&file)?)?;
                *file = copy.as_os_str().to_owned();
                copies.push(copy);
            }
        }
        if copies.len() > saved_before {
            flags[at] = OsString::from_iter([flag.as_ref(), &*files.join(OsStr::new(","))]);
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
) -> Result<ExitStatus> {
    let cicc = Path::new(steps.variable("CICC_PATH").unwrap_or(OsStr::new(""))).join("cicc");
    if has_flag(flags, ["--verbose", "-v"]) {
        // nvcc lists these only when it reads its profile, and CMake looks for them.
        for (name, value) in &steps.environment {
            terminal::print_aside(&format!("#$ {}={}\n", name.display(), value.display()));
        }
    }
    let mut command = nvcc.uncached_command();
    command.arg("--dont-use-profile").envs(steps.environment);
    let job = Job {
        cicc: cicc.into(),
        units: steps.units,
        settings,
        wants_tables: level >= Level::Debug,
    };
    let folder = job.publish()?;
    let status = run_nvcc(
        command.env("CICC_PATH", folder.path()),
        flags,
        steps.runs_program,
    )?;
    let mut outcomes: Vec<Outcome> = files::deposits(folder.path())?;
    outcomes.sort();
    if outcomes.is_empty() && status.success() {
        level.warn("nothing was optimized: this nvcc does not find cicc through CICC_PATH");
    }
    level.report(&outcomes);
    Ok(status)
}
