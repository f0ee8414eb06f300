//! Validates one rewrite of a module: the one way in for every pass.

use std::collections::BTreeMap;

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{InstructionId, Spliced};

use crate::assembler::baseline::Baseline;
use crate::emit::constraints::Constraints;
use crate::emit::pins::Pins;
use crate::emit::registers::RegisterLimits;
use crate::error::Error;
use crate::job::Job;
use crate::validate::compare::{compare, outgrown_caller, standing_limit};
use crate::validate::rounding::Rounding;
use crate::validate::unassembled::without_assembler;
use crate::validate::violation::{Allowance, Violation, apply_remedies};

/// For each function, the instructions before which a rewrite starts a new basic block, in rising order.
pub(crate) type BlockSplits = BTreeMap<FunctionId, Vec<InstructionId>>;

/// What a pass proposes.
pub(crate) trait Rewrite {
    /// The functions that it changes, each with its block splits.
    fn changes(&self) -> BlockSplits;
    /// What it may cost a function that can run these changed ones. With `None`, nothing is compared.
    fn allowance(&self, function: FunctionId, changed: &[FunctionId]) -> Option<Allowance>;
    fn apply(&self, constraints: &Constraints) -> Spliced;
}

pub(crate) struct Validated {
    pub ptx: String,
    /// The promises that it breaks under any register limit.
    pub violations: Vec<Violation>,
}

pub(crate) struct Validator<'v, 'a> {
    pub program: &'v Program<'v, 'a>,
    is_linked: bool,
    is_preview: bool,
    /// Whether each kernel gets a register limit that also holds under another compiler.
    pub limits_all: bool,
    /// The limits that earlier attempts needed.
    pub limits: RegisterLimits,
}

impl<'v, 'a> Validator<'v, 'a> {
    pub fn new(program: &'v Program<'v, 'a>, job: &Job) -> Self {
        Self {
            program,
            is_linked: job.options.is_relocatable(program.module),
            is_preview: job.is_preview,
            limits_all: true,
            limits: RegisterLimits::new(),
        }
    }

    /// The changed functions whose code can be in this one's.
    pub fn changed_within(&self, function: FunctionId, changes: &BlockSplits) -> Vec<FunctionId> {
        let mut functions = self.program.possible_callees(function);
        functions.retain(|it| changes.contains_key(it));
        functions
    }

    /// Tightens register limits until the rewrite keeps every promise, or until `gives_up` says so of
    /// what no limit mends.
    pub fn validate(
        &mut self,
        rewrite: &dyn Rewrite,
        mut baseline: Option<&mut Baseline>,
        gives_up_early: bool,
    ) -> Result<Validated, Error> {
        let (program, changes) = (self.program, rewrite.changes());
        let runs_a_change = |id| !self.changed_within(id, &changes).is_empty();
        let is_affected =
            |id| changes.contains_key(&id) || (program.function(id).is_kernel && runs_a_change(id));
        let affected: Vec<FunctionId> = program
            .bodies()
            .map(|it| it.0)
            .filter(|&id| !self.is_preview && is_affected(id))
            .collect();
        let mut constraints = Constraints {
            limits: self.limits.clone(),
            pins: Pins::new(),
        };
        constraints.limits.retain(|&id, _| runs_a_change(id));
        let mut rounding = Rounding::new(program, &changes);

        let Some(baseline) = &mut baseline else {
            let check =
                |&id: &FunctionId| without_assembler((program, id), &rounding, self.is_linked);
            let violations = apply_remedies(
                affected.iter().filter_map(check).collect(),
                &mut constraints.limits,
            );
            let ptx = rewrite.apply(&constraints).text;
            return Ok(Validated { ptx, violations });
        };
        let before = &baseline.machines(program.module, affected.iter().copied())?;
        for &id in affected.iter().filter(|_| self.limits_all) {
            let limit = constraints.limits.entry(id).or_default();
            limit.most = limit.most.or_else(|| standing_limit(program, id, before));
        }
        constraints.pins = rounding.pin(before);
        let allowance = |id| rewrite.allowance(id, &self.changed_within(id, &changes));
        loop {
            let spliced = rewrite.apply(&constraints);
            let found = match baseline.before_and_after(program.module, &spliced, &affected) {
                Ok([before, after]) => compare(&rounding, [&before, &after], allowance),
                Err(error) => {
                    let violation =
                        outgrown_caller(program, &error).filter(|it| runs_a_change(it.function));
                    vec![violation.ok_or(error)?]
                }
            };
            let count = found.len();
            let violations = apply_remedies(found, &mut constraints.limits);
            if violations.len() == count || (gives_up_early && !violations.is_empty()) {
                self.limits = constraints.limits;
                return Ok(Validated {
                    ptx: spliced.text,
                    violations,
                });
            }
        }
    }
}
