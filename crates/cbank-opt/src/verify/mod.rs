//! Compares what ptxas makes of a rewrite with what it makes of the input, against each promise.

mod machine;
mod rounding;

use std::cell::OnceCell;

use cbank_model::register_ceiling;
use cbank_ptx::Symbol;

use crate::Error;
use crate::program::{FunctionId, Program};
use crate::reason::Harm;
use machine::Unit;
pub(crate) use machine::{Machine, assemble};
use rounding::Sums;

/// A promise that a rewrite would break.
#[derive(Debug)]
pub(crate) struct Violation {
    pub function: FunctionId,
    pub harm: Harm,
    /// A register limit on the function that may mend it.
    pub cap: Option<u32>,
}

/// What the rewrite of one function is allowed to cost.
#[derive(Default)]
pub(crate) struct Allowance {
    pub stages: bool,
    /// The bytes of new register spills that its gain outweighs.
    pub spill_bytes: u64,
    /// Whether those have to stay out of loops.
    pub spills_only_once: bool,
}

pub(crate) struct Verifier<'p, 'a> {
    program: &'p Program<'p, 'a>,
    sums: Vec<OnceCell<Sums>>,
}

impl<'p, 'a> Verifier<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>) -> Self {
        let sums = program
            .module
            .functions
            .iter()
            .map(|_| OnceCell::new())
            .collect();
        Self { program, sums }
    }

    fn sums(&self, function: FunctionId) -> &Sums {
        let find = || {
            self.program
                .find_body(function)
                .map(Sums::find)
                .unwrap_or_default()
        };
        self.sums[function].get_or_init(find)
    }

    /// What can be told of rewriting a function with no ptxas at hand.
    pub fn unassembled(&self, function: FunctionId) -> Option<Violation> {
        let harm = self.sums(function).unchecked()?;
        let cap = None;
        Some(Violation {
            function,
            harm,
            cap,
        })
    }

    /// ptxas itself refuses a callee that outgrew its caller's limit, in the words
    /// `... with max regcount of 64 calls function 'name' with regcount of 70`.
    pub fn outgrown_caller(&self, rejection: &Error) -> Option<Violation> {
        let (limit, rest) = rejection.message().split_once(" calls function '")?;
        let (callee, needed) = rest.split_once("' with regcount of ")?;
        let Symbol::Function(function) = self.program.module.lookup(callee)? else {
            return None;
        };
        Some(Violation {
            function: function as usize,
            harm: Harm::Registers {
                before: limit.rsplit(' ').next()?.parse().ok()?,
                after: needed.parse().ok()?,
            },
            cap: None,
        })
    }

    /// Checks each kernel or function that can run rewritten code. `allowance` is `None` for the others.
    pub fn compare(
        &self,
        before: &[Machine],
        after: &[Machine],
        allowance: impl Fn(FunctionId) -> Option<Allowance>,
    ) -> Vec<Violation> {
        let mut violations = Vec::new();
        let mut after = after.iter().peekable();
        for before in before {
            let Some(after) =
                after.next_if(|it| (it.arch, it.is_jit) == (before.arch, before.is_jit))
            else {
                let harm = Harm::NoLongerBuilds { arch: before.arch };
                let changed = self
                    .program
                    .bodies()
                    .filter(|&(id, _)| allowance(id).is_some());
                violations.extend(changed.map(|(function, _)| Violation {
                    function,
                    harm,
                    cap: None,
                }));
                continue;
            };
            for (name, new) in &after.units {
                if let Some(Symbol::Function(id)) = self.program.module.lookup(name)
                    && let Some(old) = before.units.get(name)
                    && let Some(allowance) = allowance(id as usize)
                {
                    let comparison = Comparison {
                        verifier: self,
                        function: id as usize,
                        machine: before,
                        old,
                        new,
                    };
                    violations.extend(comparison.violations(&allowance));
                }
            }
        }
        violations
    }
}

struct Comparison<'c, 'p, 'a> {
    verifier: &'c Verifier<'p, 'a>,
    function: FunctionId,
    /// The input's build.
    machine: &'c Machine,
    old: &'c Unit,
    new: &'c Unit,
}

impl Comparison<'_, '_, '_> {
    fn violations(&self, allowance: &Allowance) -> impl Iterator<Item = Violation> {
        let (before, after) = (self.old.registers, self.new.registers);
        let ceiling = self.register_ceiling();
        let registers = (after > ceiling).then_some(Harm::Registers { before, after });
        let cap = registers.and_then(|_| self.can_be_capped().then_some(ceiling));
        let grew = !allowance.stages && self.new.shared_bytes > self.old.shared_bytes;
        let harms = [
            registers,
            grew.then_some(Harm::SharedMemory),
            self.spills(allowance),
            self.rounding(),
        ];
        let function = self.function;
        harms.into_iter().flatten().map(move |harm| Violation {
            function,
            harm,
            cap,
        })
    }

    fn makes_calls(&self) -> bool {
        let body = self.verifier.program.find_body(self.function);
        body.is_some_and(|body| !body.calls.is_empty())
    }

    /// A function's callers may be at their own limits, so it gains nothing. A kernel needs as many
    /// registers as its hungriest callee, and may rise to the edge of that step.
    fn register_ceiling(&self) -> u32 {
        if !self.old.is_kernel {
            return self.old.registers;
        }
        let program = self.verifier.program;
        let reached = program.reach(self.function).functions.into_iter();
        let units = reached.filter_map(|id| self.machine.units.get(program.function(id).name));
        let registers = units
            .map(|unit| unit.registers)
            .fold(self.old.registers, u32::max);
        register_ceiling(self.machine.arch, registers)
    }

    /// The linker refuses a capped kernel whose callee needs more, and `setmaxnreg` counts on the
    /// number that the kernel starts with.
    fn can_be_capped(&self) -> bool {
        let program = self.verifier.program;
        let mut opcodes = program.function(self.function).skim(program.module.source);
        self.old.is_kernel
            && !(self.machine.is_relocatable && self.makes_calls())
            && !opcodes.any(|(opcode, _)| opcode.name() == "setmaxnreg")
    }

    /// With calls, the stack's size may be a fixed limit that the program just fits.
    fn spills(&self, allowance: &Allowance) -> Option<Harm> {
        let growth = |(name, frame): (&String, &u64)| {
            frame.saturating_sub(*self.old.frames.get(name).unwrap_or(&0))
        };
        let stack = self.new.frames.iter().map(growth).sum();
        // A forecast answers for the launches that must still work, and not for speed.
        let allowed = if self.machine.is_jit {
            u64::MAX
        } else if allowance.spills_only_once && self.may_spill_in_a_loop() {
            0
        } else {
            allowance.spill_bytes
        };
        let is_sized_to_fit = self.old.is_kernel && !self.makes_calls();
        if stack > if is_sized_to_fit { allowed } else { 0 } {
            return Some(Harm::Stack { bytes: stack });
        }
        let bytes = self.new.spill_bytes.saturating_sub(self.old.spill_bytes);
        (bytes > allowed).then_some(Harm::Spills { bytes })
    }

    fn may_spill_in_a_loop(&self) -> bool {
        let body = self.verifier.program.find_body(self.function);
        let Some(body) = body.filter(|it| self.machine.has_lines && it.calls.is_empty()) else {
            return true;
        };
        let is_in_loop = |&line: &u32| {
            let id = body.code.instructions.partition_point(|it| it.line < line);
            let block = (id < body.code.instructions.len()).then(|| body.flow.block_of(id));
            (block.flatten()).is_some_and(|it| body.flow.loops_around(it).next().is_some())
        };
        let count = |unit: &Unit| {
            unit.local_accesses
                .iter()
                .filter(|it| it.iter().all(is_in_loop))
                .count()
        };
        count(self.new) > count(self.old)
    }

    fn rounding(&self) -> Option<Harm> {
        let program = self.verifier.program;
        let can_compare = self.machine.has_lines && !program.module.has_line_markers;
        program
            .possible_callees(self.function)
            .into_iter()
            .find_map(|function| match can_compare {
                true => self.verifier.sums(function).compare(self.old, self.new),
                false => self.verifier.sums(function).unchecked(),
            })
    }
}
