//! cbank in the role of ptxas, through the copy of ptxas that is inside NVRTC or nvJitLink. A Python environment
//! has those libraries, of just the version that made its kernels, and usually has no toolkit.
//!
//! NVRTC takes no PTX, but it passes options on to its ptxas, and one of those can name an input file.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};

use super::compilers::{Compiler, Made};
use crate::assemblers::{Assembler, Kind};
use crate::job::input_kind;

pub const ROLE: &str = "--as-ptxas";

/// From this release on, NVRTC keeps results in the driver's cache, by a key that cannot cover the input file.
const FIRST_CACHING_NVRTC: (u32, u32) = (12, 9);

/// Takes `--version`, or flags and then `-o OUTPUT INPUT`.
pub fn run(assembler: &OsStr, words: &[OsString]) -> Result<ExitCode> {
    let Assembler { kind, path, .. } = serde_json::from_slice(assembler.as_encoded_bytes())?;
    let compiler = Compiler::open(&path)?;
    let version = compiler.version(if kind == Kind::Nvrtc {
        "nvrtcVersion"
    } else {
        "nvJitLinkVersion"
    })?;
    let words: Option<Vec<&str>> = words.iter().map(|it| it.to_str()).collect();
    let (flags, output, input) = match words.as_deref().context("a path is not UTF-8")? {
        ["--version"] => {
            writeln!(io::stdout(), "release {}.{},", version.0, version.1)?;
            return Ok(ExitCode::SUCCESS);
        }
        [flags @ .., "-o", output, input] => (flags, *output, *input),
        _ => bail!("{ROLE} is for cbank's own use"),
    };
    let (cubin, log): Made = match kind {
        Kind::Linker(options) => {
            let more = flags.iter().flat_map(|&flag| match flag {
                "-v" => vec!["-Xptxas=-v", "-verbose"],
                flag => vec![flag],
            });
            let options = Vec::from_iter(
                options
                    .into_iter()
                    .chain(more.chain(["-no-cache"]).map(String::from)),
            );
            let ptx = [fs::read(input)?, vec![0]].concat();
            compiler.link(
                &options,
                &[(input_kind::PTX, &ptx)],
                "nvJitLinkGetLinkedCubin",
            )?
        }
        _ => {
            // In a wheel, NVRTC finds this library only if it is loaded already.
            let builtins = format!("libnvrtc-builtins.so.{}.{}", version.0, version.1);
            _ = Compiler::open(&path.with_file_name(builtins));
            let option = |flag: &&str| match flag.starts_with("-arch=") {
                true => flag.to_string(),
                false => format!("-Xptxas={flag}"),
            };
            let mut options = Vec::from_iter(flags.iter().chain([&input]).map(option));
            options.extend((version >= FIRST_CACHING_NVRTC).then(|| "--no-cache".into()));
            compiler.compile_nothing(&options)?
        }
    };
    // The libraries put this before each line that continues a message, and ptxas does not.
    io::stderr().write_all(log.replace("ptxas         . ", "").as_bytes())?;
    let Some(cubin) = cubin else {
        return Ok(ExitCode::FAILURE);
    };
    fs::write(output, cubin)?;
    Ok(ExitCode::SUCCESS)
}
