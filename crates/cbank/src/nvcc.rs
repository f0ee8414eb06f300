//! `cbank nvcc`: separates cbank's arguments from the compiler's.

use std::ffi::OsString;
use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, bail};
use cbank_compile::Settings;
use cbank_compile::launcher::{is_behind_ccache, launch, names_nvcc};
use log::LevelFilter;

/// Run nvcc, and speed up the constant reads in what it compiles
///
/// Everything after cbank's own options goes to nvcc. In place of `nvcc` you can give its path, so
/// cbank also works as a compiler launcher. `cbank ccache nvcc` caches what it builds, and takes
/// cbank's settings only from environment variables.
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
    let names_cache = |word: &OsString| {
        ["ccache", "sccache"]
            .iter()
            .any(|it| Path::new(word).ends_with(it))
    };
    if words
        .get(1)
        .is_some_and(|word| names_cache(word) || is_behind_ccache())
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

pub fn run(arguments: Arguments, compiler: &[OsString]) -> Result<ExitCode> {
    let level = arguments.log.unwrap_or_default();
    log::set_max_level(match level.trim().to_ascii_lowercase().as_str() {
        "off" | "quiet" | "0" => LevelFilter::Off,
        "warn" => LevelFilter::Warn,
        "info" | "" => LevelFilter::Info,
        "debug" | "verbose" => LevelFilter::Debug,
        other => {
            bail!(
                "`{other}` is not a valid value for --log or CBANK_LOG: expected off, warn, info or debug"
            )
        }
    });
    launch(compiler, arguments.settings)
}
