//! `cbank optimize`: one file in, PTX out.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Result, anyhow, ensure};
use cbank_opt::{ErrorKind, Optimized, Options, Ptxas};

use crate::plan_file::Readers;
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

/// A module, and how its real build assembles it.
struct Input {
    ptx: String,
    /// What errors call it.
    name: String,
    relocatable: bool,
    ptxas: Option<Ptxas>,
}

pub fn run(arguments: Arguments) -> Result<ExitCode> {
    let mut options = arguments.settings.options()?;
    let plan_file = arguments.settings.plan.open(&arguments.input)?;
    options.tuning.clone_from(&plan_file.tuning);
    let input = match arguments.input.extension().is_some_and(|it| it == "cu") {
        true => compile(&arguments.input, &arguments.flags)?,
        false => {
            ensure!(
                arguments.flags.is_empty(),
                "flags after `--` are for nvcc, so they need a .cu file"
            );
            load(&arguments.input, arguments.relocatable)?
        }
    };
    options.relocatable = arguments.relocatable || input.relocatable;
    let ptxas = input.ptxas.filter(|_| !arguments.no_ptxas);
    let optimized = optimize(&input.ptx, &options, ptxas.as_ref());
    let optimized = optimized.map_err(|error| locate(&input.name, &error))?;

    plan_file.warn_of_stale_entries(&arguments.input, &Readers::of(&optimized.plan));
    let table = report::table(&optimized.plan);
    match arguments.output {
        Some(path) if path == Path::new("-") => {
            terminal::print(&optimized.ptx)?;
            terminal::print_aside(&table);
            return Ok(ExitCode::SUCCESS);
        }
        Some(path) => files::replace(&path, &optimized.ptx)?,
        None => {}
    }
    terminal::print(&table)?;
    Ok(ExitCode::SUCCESS)
}

/// An error in the form `file:line: cause`.
pub fn locate(name: &str, error: &cbank_opt::Error) -> anyhow::Error {
    let line = error
        .line()
        .map_or(String::new(), |line| format!(":{line}"));
    anyhow!("{name}{line}: {}", error.message())
}

fn compile(source: &Path, flags: &[OsString]) -> Result<Input> {
    let nvcc = Nvcc::find()?;
    let ptx = nvcc.compile_to_ptx(source, flags)?;
    let mut arguments = flags.to_vec();
    arguments.extend(["-c".into(), source.into()]);
    let steps = nvcc.dry_run(&arguments)?;
    let unit = steps.units.first();
    Ok(Input {
        ptx,
        name: format!("the PTX of {}", source.display()),
        relocatable: unit.is_some_and(|unit| unit.relocatable),
        ptxas: unit.map(|unit| unit.targets.assembler(nvcc.beside("ptxas"))),
    })
}

fn load(path: &Path, relocatable: bool) -> Result<Input> {
    let ptx = files::read_ptx(path)?;
    let ptxas = tools::find("ptxas").ok().and_then(|program| {
        let module = cbank_ptx::Module::parse(&ptx).ok()?;
        let separately = (relocatable || module.needs_linking()).then(|| "--compile-only".into());
        Some(Targets::new(module.target, separately.into_iter().collect()).assembler(program))
    });
    Ok(Input {
        ptx,
        name: path.display().to_string(),
        relocatable,
        ptxas,
    })
}

/// A ptxas that is too old or too new for the module is as good as none.
pub fn optimize(
    ptx: &str,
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
    match ptxas.map(|ptxas| cbank_opt::optimize_with(ptx, options, ptxas)) {
        Some(Err(error)) if is_mismatch(&error) => {
            terminal::say(format_args!("going on without ptxas: {error}"))
        }
        Some(result) => return result,
        None => {}
    }
    cbank_opt::optimize(ptx, options)
}
