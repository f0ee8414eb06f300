//! Compares what ptxas makes of a rewrite with what it makes of the input, against each promise.

use cbank_analysis::{FunctionId, Program};
use cbank_model::{register_ceiling, register_floor};
use cbank_ptx::Symbol;

use crate::assembler::machine::{Machine, Unit};
use crate::emit::registers::RegisterLimit;
use crate::error::Error;
use crate::plan::reason::Harm;
use crate::validate::rounding::Rounding;
use crate::validate::violation::{Allowance, Violation};

/// The linker refuses a limited kernel whose callee needs more, and `setmaxnreg` counts on the
/// number that the kernel starts with.
pub(crate) fn can_be_limited(program: &Program, id: FunctionId, is_linked: bool) -> bool {
    let function = program.function(id);
    let mut opcodes = function.skim(program.module.source).map(|it| it.0.name());
    function.is_kernel && !opcodes.any(|name| name == "setmaxnreg" || (is_linked && name == "call"))
}

/// A limit that holds a kernel to its present occupancy under any compiler, such as a later driver's.
/// A kernel with launch bounds or `-maxrregcount` has one already.
pub(crate) fn standing_limit(program: &Program, id: FunctionId, before: &[Machine]) -> Option<u32> {
    let function = program.function(id);
    let has_bounds = function.required_block.or(function.largest_block).is_some();
    let is_free =
        |it: &Machine| !it.has_register_flag && can_be_limited(program, id, it.is_relocatable);
    if has_bounds || function.register_limit.is_some() || !before.iter().all(is_free) {
        return None;
    }
    let counts = || {
        before
            .iter()
            .filter_map(|it| Some((it.arch, it.units.get(function.name)?.registers)))
    };
    let most = counts().map(|(_, registers)| registers).max()?;
    let ceilings = counts().map(|(arch, registers)| register_ceiling(arch, registers));
    ceilings.filter(|&it| it >= most).min()
}

/// ptxas itself refuses a callee that outgrew its caller's limit, in the words
/// `... with max regcount of 64 calls function 'name' with regcount of 70`.
pub(crate) fn outgrown_caller(program: &Program, rejection: &Error) -> Option<Violation> {
    let (limit, rest) = rejection.message().split_once(" calls function '")?;
    let (callee, needed) = rest.split_once("' with regcount of ")?;
    let Symbol::Function(function) = program.module.lookup(callee)? else {
        return None;
    };
    Some(Violation::new(
        function as usize,
        Harm::Registers {
            before: limit.rsplit(' ').next()?.parse().ok()?,
            after: needed.parse().ok()?,
            arch: None,
        },
    ))
}

/// Checks each kernel or function that can run rewritten code. `allowance` is `None` for the others.
pub(crate) fn compare(
    rounding: &Rounding,
    [before, after]: [&[Machine]; 2],
    allowance: impl Fn(FunctionId) -> Option<Allowance>,
) -> Vec<Violation> {
    let program = rounding.program;
    let mut violations = Vec::new();
    let in_all = |harm| {
        let changed = program.bodies().filter(|&(id, _)| allowance(id).is_some());
        changed.map(move |(function, _)| Violation::new(function, harm))
    };
    let mut after = after.iter().peekable();
    for before in before {
        let Some(after) = after.next_if(|it| (it.arch, it.is_jit) == (before.arch, before.is_jit))
        else {
            violations.extend(in_all(Harm::NoLongerBuilds { arch: before.arch }));
            continue;
        };
        // A spill leaves fewer tables, and answers for their neighbours itself.
        if after.bank.len() == before.bank.len() && after.bank != before.bank {
            violations.extend(in_all(Harm::BankLayout));
        }
        for (name, new) in &after.units {
            if let Some(Symbol::Function(id)) = program.module.lookup(name)
                && let Some(old) = before.units.get(name)
                && let Some(allowance) = allowance(id as usize)
            {
                let comparison = Comparison {
                    rounding,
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

struct Comparison<'c, 'p, 'a> {
    rounding: &'c Rounding<'p, 'a>,
    function: FunctionId,
    /// The input's build.
    machine: &'c Machine,
    old: &'c Unit,
    new: &'c Unit,
}

impl Comparison<'_, '_, '_> {
    fn violations(&self, allowance: &Allowance) -> impl Iterator<Item = Violation> {
        let (before, after) = (self.old.registers, self.new.registers);
        let ceiling = self.register_ceiling(allowance);
        // More resident blocks change a grid that is sized by the occupancy API, and so the order of its sums.
        let floor = if allowance.stages {
            0
        } else {
            register_floor(self.machine.arch, before.max(allowance.least_registers))
        };
        let registers = (after < floor || after > ceiling).then_some(Harm::Registers {
            before,
            after,
            arch: Some(self.machine.arch),
        });
        let can_limit = can_be_limited(
            self.rounding.program,
            self.function,
            self.machine.is_relocatable,
        );
        let remedy = RegisterLimit {
            least: (after < floor).then_some(floor),
            most: (after > ceiling && can_limit).then_some(ceiling),
        };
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
            remedy,
        })
    }

    fn makes_calls(&self) -> bool {
        let body = self.rounding.program.find_body(self.function);
        body.is_some_and(|body| !body.calls.is_empty())
    }

    /// A function's callers may be at their own limits, so it gains nothing. A kernel needs as many
    /// registers as its hungriest callee, and may rise to the edge of that step.
    fn register_ceiling(&self, allowance: &Allowance) -> u32 {
        if !self.old.is_kernel {
            return self.old.registers;
        }
        let program = self.rounding.program;
        let reached = program.reach(self.function).functions.into_iter();
        let units = reached.filter_map(|id| self.machine.units.get(program.function(id).name));
        let registers = units
            .map(|unit| unit.registers)
            .fold(self.old.registers, u32::max);
        register_ceiling(self.machine.arch, registers.max(allowance.least_registers))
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
        let body = self.rounding.program.find_body(self.function);
        let Some(body) = body.filter(|it| self.machine.has_lines && it.calls.is_empty()) else {
            return true;
        };
        let is_in_loop = |&line: &u32| {
            let id = body.code.instructions.partition_point(|it| it.line < line);
            id < body.code.instructions.len() && body.is_in_loop(id)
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
        let program = self.rounding.program;
        let can_compare = self.machine.has_lines && !program.module.has_line_markers;
        program
            .possible_callees(self.function)
            .into_iter()
            .find_map(|function| {
                let units = can_compare.then_some([self.old, self.new]);
                let of_sums = match can_compare {
                    true => self.rounding.sums(function).compare(self.old, self.new),
                    false => self.rounding.sums(function).unchecked(),
                };
                of_sums.or_else(|| self.rounding.merging(function, units))
            })
    }
}
