//! `cbank optimize`: one file in, PTX out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use cbank_opt::{ErrorKind, Optimized, Options, Ptxas};
use cbank_ptx::{Linkage, Module, Space};

use crate::output::Output;
use crate::plan_file::{Provenance, Usage};
use crate::settings::Settings;
use crate::tools::{self, Nvcc, Targets};
use crate::{files, report, terminal};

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

    /// Do not ask ptxas, even if there is one. Registers and spills then go unchecked
    #[arg(long)]
    no_ptxas: bool,

    /// For a .cu file, flags for nvcc
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    flags: Vec<OsString>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut options = arguments.settings.options()?;
    let plan_file = arguments.settings.plan.open(&arguments.input)?;
    let is_source = arguments.input.extension().is_some_and(|it| it == "cu");
    ensure!(
        is_source || arguments.flags.is_empty(),
        "flags after `--` are for nvcc, so they need a .cu file"
    );
    let path = arguments.input.display();
    let nvcc = is_source.then(Nvcc::find).transpose()?;
    let is_dash = |path: &&Path| *path == Path::new("-");
    let file = arguments.output.as_deref().filter(|it| !is_dash(it));
    let file = file.map(Output::new);
    for output in file.into_iter().chain([Output::stdout()]) {
        protect_inputs(output, &arguments, &plan_file.path, nvcc.as_ref())?;
    }
    let (ptx, name) = match &nvcc {
        Some(nvcc) => (
            nvcc.compile_to_ptx(&arguments.input, &arguments.flags)?,
            format!("the PTX of {path}"),
        ),
        None => (files::read_ptx(&arguments.input)?, path.to_string()),
    };
    let module = Module::parse(&ptx).map_err(|error| locate(&name, &error.into()))?;
    let build = match &nvcc {
        Some(nvcc) => Build::of_source(nvcc, &arguments.input, &arguments.flags)?,
        None => Build::of_ptx(&module, arguments.relocatable),
    };
    options.tuning = plan_file.entries_for(match is_source {
        true => Provenance::Source(&arguments.input),
        false => Provenance::Compiled(&arguments.input, &ptx),
    });
    options.relocatable = arguments.relocatable || build.relocatable;
    let ptxas = build.ptxas.filter(|_| !arguments.no_ptxas);
    let optimized = optimize_module(&module, &options, ptxas.as_ref());
    let optimized = optimized.map_err(|error| locate(&name, &error))?;

    plan_file.warn_of_stale_entries(&Usage::of(&options.tuning, &optimized.plan));
    let table = report::table(&optimized.plan);
    let ptx = as_ptxas_reads(&optimized.ptx);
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

/// An error in the form `file:line: cause`.
pub fn locate(name: &str, error: &cbank_opt::Error) -> anyhow::Error {
    let line = error
        .line()
        .map_or(String::new(), |line| format!(":{line}"));
    anyhow!("{name}{line}: {}", error.message())
}

/// Undoes what an editor or NVRTC's buffer adds. ptxas refuses all but ASCII, even in a comment or a path.
fn as_ptxas_reads(ptx: &str) -> String {
    let mut text = String::with_capacity(ptx.len());
    for line in ptx.split_inclusive('\n') {
        for character in line.chars() {
            match character {
                '\u{feff}' | '\0' => {}
                '\r' if line.ends_with("\r\n") => {}
                _ if character.is_ascii() => text.push(character),
                _ if character.is_whitespace() => text.push(' '),
                // As nvcc spells a path.
                _ => text.extend(
                    character
                        .to_string()
                        .bytes()
                        .map(|it| format!("\\{it:03o}")),
                ),
            }
        }
    }
    text
}

/// How the real build assembles a module.
struct Build {
    relocatable: bool,
    ptxas: Option<Ptxas>,
}

impl Build {
    fn of_source(nvcc: &Nvcc, source: &Path, flags: &[OsString]) -> Result<Self> {
        let steps = nvcc.dry_run(&[flags, &["-c".into(), source.into()]].concat())?;
        let unit = steps.units.first();
        Ok(Self {
            relocatable: unit.is_some_and(|unit| unit.relocatable),
            ptxas: unit.map(|unit| unit.targets.assembler(nvcc.beside("ptxas"))),
        })
    }

    fn of_ptx(module: &Module, relocatable: bool) -> Self {
        let whole = Targets::new(module.target, Vec::new());
        let separate = Targets::new(module.target, vec!["--compile-only".into()]);
        let ptxas = tools::find("ptxas").ok().map(|program| match () {
            () if !relocatable && !module.needs_linking() => whole.assembler(program),
            () if relocatable || has_imports(module) => separate.assembler(program),
            // clang exports every function, so this may be either, and the limits have to hold in both.
            () => separate.add_as_forecasts(whole.assembler(program)),
        });
        Self { relocatable, ptxas }
    }
}

/// Whether it uses anything that neither it nor the driver defines.
fn has_imports(module: &Module) -> bool {
    let is_in_driver = |name| matches!(name, "vprintf" | "malloc" | "free" | "__assertfail");
    module
        .variables
        .iter()
        .any(|it| it.linkage == Linkage::Extern && it.space != Space::Shared)
        || module
            .functions
            .iter()
            .any(|it| it.body.is_none() && !is_in_driver(it.name))
}

pub fn optimize(
    ptx: &str,
    options: &Options,
    ptxas: Option<&Ptxas>,
) -> Result<Optimized, cbank_opt::Error> {
    optimize_module(&Module::parse(ptx)?, options, ptxas)
}

/// A ptxas that is too old or too new for the module is as good as none.
fn optimize_module(
    module: &Module,
    options: &Options,
    ptxas: Option<&Ptxas>,
) -> Result<Optimized, cbank_opt::Error> {
    let is_mismatch = |error: &cbank_opt::Error| {
        let causes = ["Unsupported .version", "option 'gpu-name'"];
        let is_rejection = matches!(
            error.kind(),
            ErrorKind::InputRejected | ErrorKind::RewriteRejected
        );
        is_rejection && causes.iter().any(|it| error.message().contains(it))
    };
    match ptxas.map(|ptxas| cbank_opt::optimize_module(module, options, Some(ptxas))) {
        Some(Err(error)) if is_mismatch(&error) => {
            terminal::say(format_args!("going on without ptxas: {error}"))
        }
        Some(result) => return result,
        None => {}
    }
    cbank_opt::optimize_module(module, options, None)
}
