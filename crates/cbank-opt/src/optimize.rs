//! The whole job: spill what does not fit, then move the reads that are slow.

use cbank_model::Profile;
use cbank_ptx::Module;

use crate::choose::{Choices, Chooser, Retreats};
use crate::evict::spill_tables;
use crate::legality::Legality;
use crate::plan::Remark;
use crate::program::Program;
use crate::rewrite::{self, RegisterLimits};
use crate::settle::{Baseline, settle};
use crate::survey::{Kernel, Read, survey};
use crate::sweep::Sweeps;
use crate::{
    Assembler, Driver, Error, ErrorKind, Note, Options, Place, Placement, Plan, Sweep, overflow,
    sweep,
};

/// An optimized module.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Optimized {
    /// The new PTX. If nothing was worth changing, it is the input, byte for byte.
    pub ptx: String,
    /// What was done, and why.
    pub plan: Plan,
}

/// Optimizes PTX for this machine's GPU, and validates the result with the [`Driver`]'s compiler.
///
/// With no driver, or one that cannot compile the input, it is [`optimize_unvalidated`].
pub fn optimize(ptx: &str, options: &Options) -> Result<Optimized, Error> {
    let (module, driver) = (Module::parse(ptx)?, Driver::default());
    let cannot_validate = |error: &Error| match error.kind() {
        ErrorKind::RewriteRejected => !driver.is_available(),
        kind => kind == ErrorKind::InputRejected,
    };
    match optimize_module(&module, options, Some(&driver)) {
        Err(error) if cannot_validate(&error) => optimize_module(&module, options, None),
        result => result,
    }
}

/// Optimizes PTX without compiling it.
///
/// Each rewritten kernel gets a register limit under which every block size launches, but its occupancy
/// may change. A kernel is left alone if it cannot take such a limit, or if its rounding could depend
/// on the rewrite. Uniform sweeps stay where they are.
pub fn optimize_unvalidated(ptx: &str, options: &Options) -> Result<Optimized, Error> {
    optimize_module(&Module::parse(ptx)?, options, None)
}

/// Optimizes PTX, and has an assembler confirm that every launch that worked still works.
///
/// The assembler runs only if there is something to move or a sweep to look at.
pub fn optimize_with(
    ptx: &str,
    options: &Options,
    assembler: &dyn Assembler,
) -> Result<Optimized, Error> {
    optimize_module(&Module::parse(ptx)?, options, Some(assembler))
}

/// The plan that the reads would get if ptxas objected to nothing and confirmed no sweep.
pub fn preview(ptx: &str, options: &Options) -> Result<Plan, Error> {
    let module = Module::parse(ptx)?;
    let profile = &options.costs().for_arch(module.arch);
    let program = &Program::for_reads(&module)?;
    let kernels = &survey(program, options, profile);
    let chooser = Chooser {
        program,
        kernels,
        legality: &Legality::new(program, options),
        profile,
        sweeps: find_sweeps(program, kernels, options.costs(), None)?,
    };
    let mut plan = Plan::default();
    record(&chooser, &chooser.choose(&Retreats::default()), &mut plan);
    Ok(plan)
}

/// Optimizes PTX that has been read already. This is for cbank's own crates.
#[doc(hidden)]
pub fn optimize_module(
    module: &Module,
    options: &Options,
    assembler: Option<&dyn Assembler>,
) -> Result<Optimized, Error> {
    let ptx = module.source;
    let profile = options.costs().for_arch(module.arch);
    let mut plan = Plan::default();
    let spilled = overflow::needs_spill(module, options)
        .then(|| spill_tables(module, options, &profile, assembler, &mut plan));
    let moved = match spilled.transpose()?.filter(|spilled| spilled != ptx) {
        // What the second stage calls its input is then already a rewrite.
        Some(spilled) => move_reads(
            &Module::parse(&spilled)?,
            true,
            options,
            &profile,
            assembler,
            &mut plan,
        )
        .map_err(Error::blamed_on_rewrite)?,
        None => move_reads(module, false, options, &profile, assembler, &mut plan)?,
    };
    if moved.is_some() && assembler.is_none() {
        plan.notes.push(Note(Remark::LimitsUnchecked));
    }
    let ptx = moved.unwrap_or_else(|| ptx.to_owned());
    Ok(Optimized { ptx, plan })
}

/// Returns the finished text, unless neither this nor a spill changed anything.
fn move_reads(
    module: &Module,
    is_spilled: bool,
    options: &Options,
    profile: &Profile,
    assembler: Option<&dyn Assembler>,
    plan: &mut Plan,
) -> Result<Option<String>, Error> {
    let program = Program::for_reads(module)?;
    let kernels = survey(&program, options, profile);
    let mut baseline = assembler.map(|assembler| Baseline::new(assembler, module.source));
    if let (Some(baseline), true) = (&mut baseline, is_spilled) {
        baseline.machines()?;
    }
    let is_decided = |read: &Read| matches!(read.place, Place::Forced(it) if !it.is_staged());
    let sweeps = match kernels.iter().flat_map(|it| &it.reads).all(is_decided) {
        true => Sweeps::default(),
        false => find_sweeps(&program, &kernels, options.costs(), baseline.as_mut())?,
    };
    let chooser = Chooser {
        program: &program,
        kernels: &kernels,
        legality: &Legality::new(&program, options),
        profile,
        sweeps,
    };
    let (choices, spliced) = settle(&chooser, baseline)?;
    record(&chooser, &choices, plan);
    let hints = kernels
        .iter()
        .map(|it| recommend_fast(&chooser, it, &choices));
    plan.notes.extend(hints.flatten());
    if spliced.is_some() && profile.is_borrowed {
        plan.notes.push(Note(Remark::BorrowedCosts {
            arch: module.arch,
            from: profile.arch,
        }));
    }
    let only_marked = || {
        is_spilled.then(|| {
            rewrite::apply(
                &program,
                &choices,
                &RegisterLimits::new(),
                &Default::default(),
            )
        })
    };
    Ok(spliced.or_else(only_marked).map(|spliced| spliced.text))
}

fn record(chooser: &Chooser, choices: &Choices, plan: &mut Plan) {
    let program = chooser.program;
    for kernel in chooser.kernels {
        plan.reads.extend(kernel.reads.iter().map(|read| {
            let outcome = choices.loads[&read.site()];
            let mut planned = read.describe(program, kernel, chooser.profile, outcome);
            planned.cycles = chooser.cycles(read, Placement::Constant);
            planned.cycles_after = chooser.cycles(read, planned.placement);
            planned.sweep = chooser.sweeps.loads.get(&read.site()).copied();
            planned
        }));
    }
    for (&kernel, staging) in &choices.stagings {
        let name = program.function(kernel).name.to_owned();
        plan.shared_bytes.insert(name, staging.shared_bytes);
    }
}

fn find_sweeps(
    program: &Program,
    kernels: &[Kernel],
    profile: &Profile,
    mut baseline: Option<&mut Baseline>,
) -> Result<Sweeps, Error> {
    let mut sweeps = Sweeps::default();
    // PTX for an older architecture may still be assembled for the one that has the cliff.
    let Some(cliff) = profile
        .cliff
        .filter(|_| program.module.arch <= profile.arch)
    else {
        return Ok(sweeps);
    };
    sweeps.cycles = cliff.cycles;
    for suspect in sweep::suspects(program, kernels, cliff, profile.caution.assumed_rounds) {
        let checker = baseline
            .as_mut()
            .filter(|_| !program.module.has_line_markers);
        let is_confirmed = checker.is_some();
        let is_reported = match checker {
            Some(baseline) => suspect.is_confirmed(program, profile.arch, baseline.machines()?),
            None => program.module.arch == profile.arch,
        };
        let bytes = suspect.bytes;
        let sites = suspect.sites.into_iter().filter(|_| is_reported);
        sweeps.loads.extend(sites.map(|site| {
            (
                site,
                Sweep {
                    bytes,
                    is_confirmed,
                },
            )
        }));
    }
    Ok(sweeps)
}

fn recommend_fast(chooser: &Chooser, kernel: &Kernel, choices: &Choices) -> Option<Note> {
    let is_default = |read: &Read| read.place == Place::Safe && !read.is_tuned;
    kernel.reads.iter().all(is_default).then_some(())?;
    let saving = chooser.staging(kernel, choices, |_| Place::Fast)?.saving;
    let safe = chooser.kernel_cycles(kernel, |read| choices.placement(read));
    let factor = safe / (safe - saving);
    let kernel = chooser.program.function(kernel.id).name.to_owned();
    (factor >= chooser.profile.caution.fast_hint)
        .then_some(Note(Remark::FastWouldGain { kernel, factor }))
}
