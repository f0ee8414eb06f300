//! The pass that serves slow reads from elsewhere.
//!
//! It selects a placement for each access, rewrites the module and validates that. Whatever breaks a
//! promise is rolled back one step, and it tries again. Each attempt gives something up, so it ends.

mod attempt;
mod report;
mod rollback;

use cbank_analysis::Program;
use cbank_ptx::Module;

use crate::access::collect::collect_accesses;
use crate::access::kernel::Access;
use crate::access::legality::Legality;
use crate::error::{Error, ErrorKind};
use crate::job::Job;
use crate::options::Options;
use crate::options::place::Place;
use crate::plan::note::{Note, Remark};
use crate::relocate::report::{recommend_fast, record};
use crate::relocate::rollback::Rollbacks;
use crate::select::Selector;
use crate::select::sweep::Sweeps;
use crate::validate::validator::Validator;

pub(crate) fn run(module: &Module, job: &mut Job) -> Result<Option<String>, Error> {
    let program = &resolve(module, job.options)?;
    let kernels = &collect_accesses(program, job.options, &job.profile);
    let is_decided = |read: &Access| matches!(read.place, Place::Forced(it) if !it.is_staged());
    let sweeps = match kernels.iter().flat_map(|it| &it.reads).all(is_decided) {
        true => Sweeps::default(),
        false => Sweeps::find(program, kernels, job.options.costs(), job.baseline.as_mut())?,
    };
    let legality = &Legality::new(program, job.options);
    let selector = &Selector {
        program,
        kernels,
        legality,
        profile: &job.profile,
        sweeps,
    };
    let mut rollbacks = Rollbacks::new(program, job.baseline.is_some());
    let mut validator = Validator::new(program, job);
    let (attempt, ptx) = loop {
        let attempt = rollbacks.attempt(selector);
        if attempt.selection.moves.is_empty() {
            break (attempt, None);
        }
        match validator.validate(&attempt, job.baseline.as_mut(), true) {
            Ok(validated) if validated.violations.is_empty() => {
                break (attempt, Some(validated.ptx));
            }
            Ok(validated) => rollbacks.give_way(validated.violations, &attempt, &mut validator),
            Err(error) if error.kind() == ErrorKind::RewriteRejected && attempt.realigns() => {
                rollbacks.may_realign = false
            }
            Err(error) => return Err(error),
        }
    };
    job.plan.rollbacks.append(&mut rollbacks.record);
    record(selector, &attempt.selection, &mut job.plan);
    recommend_fast(selector, &attempt.selection, &mut job.plan);
    if ptx.is_some() && job.profile.is_borrowed {
        let (arch, from) = (module.arch, job.profile.arch);
        job.plan
            .notes
            .push(Note(Remark::BorrowedCosts { arch, from }));
    }
    Ok(ptx)
}

fn resolve<'m, 'a>(module: &'m Module<'a>, options: &Options) -> Result<Program<'m, 'a>, Error> {
    Ok(match options.concern_device_tables(module) {
        true => Program::with_device_tables(module)?,
        false => Program::for_reads(module)?,
    })
}
