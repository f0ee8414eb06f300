//! `cbank optimize`: one file in, PTX out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, ensure};
use cbank_compile::plan_file::Provenance;
use cbank_compile::toolkit::{Backend, Nvcc, Validator};
use cbank_compile::{Compiler, OnFailure, Request, Settings, files, report};
use cbank_system::Output;
use log::warn;

use crate::terminal;

/// Rewrite one .ptx or .cu file, and print what was done with each table
#[derive(clap::Args)]
#[command(after_help = "Examples:
  cbank optimize kernels.ptx -o fast.ptx
  cbank optimize kernels.cu -o fast.ptx --place fast -- -arch=sm_90")]
pub struct Arguments {
    /// A .ptx file, or a .cu file to compile with nvcc
    input: PathBuf,

    /// Where to write the PTX, or - for standard output. Without it, only the plan is printed
    #[arg(short, long, value_name = "OUT.ptx")]
    output: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    /// The PTX will be linked with other units (-rdc)
    #[arg(long)]
    relocatable: bool,

    /// Do not validate the rewrite with ptxas. The CUDA driver's compiler validates it instead, if there is a driver
    #[arg(long)]
    no_ptxas: bool,

    /// For a .cu file, flags for nvcc
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    flags: Vec<OsString>,
}

pub fn run(arguments: &Arguments) -> Result<ExitCode> {
    let Arguments { input, flags, .. } = arguments;
    let compiler = Compiler::new(&arguments.settings, input)?;
    let is_source = input.extension().is_some_and(|it| it == "cu");
    ensure!(
        is_source || flags.is_empty(),
        "flags after `--` are for nvcc, so they need a .cu file"
    );
    let nvcc = is_source.then(Nvcc::find).transpose()?;
    let is_dash = |path: &&Path| *path == Path::new("-");
    let file = arguments.output.as_deref().filter(|it| !is_dash(it));
    let file = file.map(Output::new);
    for output in file.into_iter().chain([Output::stdout()]) {
        protect_inputs(output, arguments, &compiler.plan_file.path, nvcc.as_ref())?;
    }
    let (ptx, name, provenance, mut backend);
    if let Some(nvcc) = &nvcc {
        (ptx, name) = (
            nvcc.compile_to_ptx(input, flags)?,
            format!("the PTX of {}", input.display()),
        );
        let first = Backend::of_source(nvcc, input, flags, true)?
            .into_iter()
            .next();
        (provenance, backend) = (Provenance::Source(input), first.unwrap_or_default().1);
        backend.relocatable |= arguments.relocatable;
    } else {
        (ptx, name) = (files::read_ptx(input)?, input.display().to_string());
        (provenance, backend) = (
            Provenance::Compiled(input),
            Backend::of_ptx(&ptx, arguments.relocatable),
        );
    }
    if arguments.no_ptxas {
        backend.validator = Validator::Driver;
    }
    let request = Request {
        ptx: &ptx,
        provenance,
        backend: &backend,
    };
    let compiled = compiler.compile(&request, OnFailure::Stop);
    let compiled = compiled.map_err(|failure| failure.located(&name))?;

    let stale = (compiled.usage.iter()).flat_map(|it| compiler.plan_file.stale_entries(it));
    for warning in compiled.warnings.into_iter().chain(stale) {
        warn!("{warning}");
    }
    let table = report::table(&compiled.plan);
    let ptx = files::as_ptxas_reads(&compiled.ptx.unwrap_or(ptx));
    match file {
        Some(file) => file.write(ptx.as_bytes())?,
        None if arguments.output.is_some() => terminal::print(&ptx)?,
        None => {}
    }
    match file.map_or(arguments.output.is_some(), Output::is_stdout) {
        true => terminal::print_aside(&table),
        false => terminal::print(&table)?,
    }
    Ok(ExitCode::SUCCESS)
}

/// The only input that an output may replace is a PTX file, which is then rewritten in place.
fn protect_inputs(
    output: Output,
    arguments: &Arguments,
    plan: &Path,
    nvcc: Option<&Nvcc>,
) -> Result<()> {
    output.refuse_inputs(arguments.settings.profile.path().into_iter().chain([plan]))?;
    if nvcc.is_some() || !output.is_file() {
        output.refuse_inputs([&arguments.input])?;
    }
    match nvcc.filter(|_| output.has_contents()) {
        Some(nvcc) => output.refuse_inputs(nvcc.inputs(&arguments.input, &arguments.flags)?),
        None => Ok(()),
    }
}
