//! Compares what ptxas makes of a rewrite with what it makes of the input, against each promise.

mod machine;
mod pins;
mod rounding;
mod unassembled;

use std::cell::OnceCell;
use std::collections::BTreeMap;

use cbank_model::{register_ceiling, register_floor};
use cbank_ptx::{InstructionId, Symbol};

use crate::Error;
use crate::program::{FunctionId, Program};
use crate::reason::Harm;
use crate::rewrite::RegisterLimit;
use machine::Unit;
pub(crate) use machine::{Machine, assemble};
pub(crate) use pins::Pin;
use rounding::Sums;

/// A promise that a rewrite would break.
#[derive(Debug)]
pub(crate) struct Violation {
    pub function: FunctionId,
    pub harm: Harm,
    /// A register limit on the function that may mend it.
    pub remedy: Option<RegisterLimit>,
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

/// For each function, the instructions before which a rewrite starts a new basic block, in rising order.
pub(crate) type BlockSplits = BTreeMap<FunctionId, Vec<InstructionId>>;

/// For each function, its pinned sums in rising order.
pub(crate) type Pins = BTreeMap<FunctionId, Vec<Pin>>;

pub(crate) struct Verifier<'p, 'a> {
    program: &'p Program<'p, 'a>,
    splits: BlockSplits,
    sums: Vec<OnceCell<Sums>>,
}

impl<'p, 'a> Verifier<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, splits: BlockSplits) -> Self {
        let sums = program
            .module
            .functions
            .iter()
            .map(|_| OnceCell::new())
            .collect();
        Self {
            program,
            splits,
            sums,
        }
    }

    fn sums(&self, function: FunctionId) -> &Sums {
        self.sums[function].get_or_init(|| {
            let splits = self.splits.get(&function).map_or(&[][..], Vec::as_slice);
            let body = self.program.find_body(function);
            body.map(|it| Sums::find(it, splits)).unwrap_or_default()
        })
    }

    /// Pins what can be pinned in these functions. The rewrite that is compared must apply the pins.
    pub fn pin(&mut self, functions: impl Iterator<Item = FunctionId>, before: &[Machine]) -> Pins {
        let mut pins = Pins::new();
        if before.iter().all(|it| it.has_lines) && !self.program.module.has_line_markers {
            for id in functions {
                self.sums(id);
                let sums = self.sums[id].get_mut().expect("they were just found");
                pins.insert(id, sums.pin(self.program.body(id), before));
            }
        }
        pins.retain(|_, it| !it.is_empty());
        pins
    }

    /// The linker refuses a limited kernel whose callee needs more, and `setmaxnreg` counts on the
    /// number that the kernel starts with.
    fn can_be_limited(&self, id: FunctionId, is_linked: bool) -> bool {
        let function = self.program.function(id);
        let mut opcodes = function
            .skim(self.program.module.source)
            .map(|it| it.0.name());
        function.is_kernel
            && !opcodes.any(|name| name == "setmaxnreg" || (is_linked && name == "call"))
    }

    /// A limit that holds a kernel to its present occupancy under any compiler, such as a later driver's.
    /// A kernel with launch bounds or `-maxrregcount` has one already.
    pub fn standing_limit(&self, id: FunctionId, before: &[Machine]) -> Option<u32> {
        let function = self.program.function(id);
        let has_bounds = function.required_block.or(function.largest_block).is_some();
        let is_free =
            |it: &Machine| !it.has_register_flag && self.can_be_limited(id, it.is_relocatable);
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
            remedy: None,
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
        let in_all = |harm| {
            let changed = self
                .program
                .bodies()
                .filter(|&(id, _)| allowance(id).is_some());
            let remedy = None;
            changed.map(move |(function, _)| Violation {
                function,
                harm,
                remedy,
            })
        };
        let mut after = after.iter().peekable();
        for before in before {
            let Some(after) =
                after.next_if(|it| (it.arch, it.is_jit) == (before.arch, before.is_jit))
            else {
                violations.extend(in_all(Harm::NoLongerBuilds { arch: before.arch }));
                continue;
            };
            // A spill leaves fewer tables, and answers for their neighbours itself.
            if after.bank.len() == before.bank.len() && after.bank != before.bank {
                violations.extend(in_all(Harm::BankLayout));
            }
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
        // More resident blocks change a grid that is sized by the occupancy API, and so the order of its sums.
        let floor = if allowance.stages {
            0
        } else {
            register_floor(self.machine.arch, before)
        };
        let registers =
            (after < floor || after > ceiling).then_some(Harm::Registers { before, after });
        let can_limit = self
            .verifier
            .can_be_limited(self.function, self.machine.is_relocatable);
        let remedy = Some(RegisterLimit {
            least: (after < floor).then_some(floor),
            most: (after > ceiling && can_limit).then_some(ceiling),
        });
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
