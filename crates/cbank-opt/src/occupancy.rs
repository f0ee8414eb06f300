//! The pass that gives a kernel more registers, and so fewer resident warps, where a plan asks for that.
//!
//! A kernel whose data thrashes the cache runs faster with fewer warps, and a move may need the room.
//! The later passes then hold the kernel to its new occupancy.

use std::collections::BTreeMap;

use cbank_analysis::{FunctionId, Program};
use cbank_binary::REWRITE_MARKER;
use cbank_model::register_ceiling;
use cbank_ptx::{Edits, Function, Module, Spliced};

use crate::access::legality::Legality;
use crate::emit::constraints::Constraints;
use crate::emit::registers::RegisterLimit;
use crate::error::Error;
use crate::job::Job;
use crate::options::tuning::MOST_REGISTERS;
use crate::plan::{Rollback, Step};
use crate::validate::compare::can_be_limited;
use crate::validate::validator::{BlockSplits, Rewrite, Validator};
use crate::validate::violation::Allowance;

struct MoreRegisters<'r, 'a> {
    program: &'r Program<'r, 'a>,
    kernels: BTreeMap<FunctionId, u32>,
}

pub(crate) fn run(module: &Module, job: &mut Job) -> Result<Option<String>, Error> {
    let options = job.options;
    let wanted = |function: &Function| {
        let choice = options.choice_for(function.name)?;
        let can_wait = choice.launches.iter().all(|it| !it.is_cooperative);
        let registers = choice.registers?.min(MOST_REGISTERS);
        (function.is_kernel && function.body.is_some() && can_wait).then_some(registers)
    };
    let kernels = module.functions.iter().enumerate();
    let mut kernels = BTreeMap::from_iter(kernels.filter_map(|(id, it)| Some((id, wanted(it)?))));
    // Only a compiler can count registers.
    let can_count = job.baseline.is_some() || job.is_preview;
    if kernels.is_empty() || !can_count || module.lookup(REWRITE_MARKER).is_some() {
        return Ok(None);
    }
    let program = &Program::new(module, |id, it| !it.is_kernel || kernels.contains_key(&id))?;
    let legality = Legality::new(program, options);
    kernels.retain(|&id, _| {
        legality.can_change(id).is_ok()
            && can_be_limited(program, id, legality.is_relocatable())
            && !program.may_wait_for_its_grid(id)
    });
    if let Some(baseline) = &mut job.baseline {
        let machines = baseline.machines(module, kernels.keys().copied())?;
        kernels.retain(|&id, &mut wanted| {
            machines.iter().filter(|it| !it.is_jit).all(|machine| {
                let unit = machine.units.get(program.function(id).name);
                unit.is_some_and(|it| register_ceiling(machine.arch, it.registers) < wanted)
            })
        });
    }
    validate(MoreRegisters { program, kernels }, job)
}

fn validate(mut rewrite: MoreRegisters, job: &mut Job) -> Result<Option<String>, Error> {
    let name = |id| rewrite.program.function(id).name.to_owned();
    let mut validator = Validator::new(rewrite.program, job);
    for (&id, &registers) in &rewrite.kernels {
        let (least, most) = (None, Some(registers));
        validator.limits.insert(id, RegisterLimit { least, most });
    }
    while !rewrite.kernels.is_empty() {
        let validated = validator.validate(&rewrite, job.baseline.as_mut(), false)?;
        if validated.violations.is_empty() {
            (job.plan.registers).extend(rewrite.kernels.iter().map(|(&id, &it)| (name(id), it)));
            return Ok(Some(validated.ptx));
        }
        for violation in validated.violations {
            if rewrite.kernels.remove(&violation.function).is_some() {
                job.plan.rollbacks.push(Rollback {
                    function: name(violation.function),
                    step: Step::MoreRegisters,
                    harm: violation.harm,
                });
            }
        }
    }
    Ok(None)
}

impl Rewrite for MoreRegisters<'_, '_> {
    fn changes(&self) -> BlockSplits {
        self.kernels.keys().map(|&id| (id, Vec::new())).collect()
    }

    fn allowance(&self, function: FunctionId, _: &[FunctionId]) -> Option<Allowance> {
        Some(Allowance {
            least_registers: *self.kernels.get(&function)?,
            ..Allowance::default()
        })
    }

    fn apply(&self, constraints: &Constraints) -> Spliced {
        let mut edits = Edits::default();
        constraints.apply(self.program, &mut edits);
        edits.apply(self.program.module.source)
    }
}
