//! Counts what a run had to offer beyond plain reads of the bank, and what each mode made of it.

use std::collections::BTreeSet;
use std::iter::{Sum, once};

use anyhow::Result;
use cbank_binary::Cubin;
use cbank_opt::{Placement, PlannedRead};
use cbank_ptx::Module;

use crate::Report;
use crate::generate::{Home, Kernel, OffBankKind, Write};
use crate::mode::Mode;
use crate::rewrite::Rewrite;

/// Among so many kernels that only read their data, a working pass is sure to move some.
const ENOUGH_KERNELS: usize = 20;
/// The same for spills, which the optimizer may skip in any one module.
const ENOUGH_MODULES: usize = 5;

/// So many of so many.
#[derive(Clone, Copy, Debug, Default)]
struct Share {
    part: usize,
    whole: usize,
}

impl Share {
    fn of_one(counts: bool) -> Self {
        Self {
            part: counts.into(),
            whole: 1,
        }
    }

    fn add(&mut self, other: Self) {
        self.part += other.part;
        self.whole += other.whole;
    }

    fn cell(self) -> String {
        format!("{}/{}", self.part, self.whole)
    }
}

/// What one mode did.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Coverage {
    /// For each home, the kernels that only read their data there. The part is those whose stack
    /// shrank or, for a `__device__` table, that staged it.
    moved: [Share; Home::ALL.len()],
    /// Of the stack copies that the plan lists, those that it removes.
    copies: Share,
    staged_device_reads: usize,
    staged_callee_reads: usize,
    /// Of the modules, those in which a table left the bank.
    spilled: Share,
}

impl Coverage {
    pub fn of(rewrite: &Rewrite, reference: &[u8]) -> Result<Self> {
        let (before, after) = (Cubin::parse(reference)?, Cubin::parse(&rewrite.cubin)?);
        let (module, plan) = (Module::parse(&rewrite.batch.ptx)?, &rewrite.optimized.plan);
        let is_staged =
            |it: &&PlannedRead| matches!(it.placement, Placement::Shared | Placement::Banked);
        let staged = || plan.reads.iter().filter(is_staged);
        let of_device_tables = || staged().filter(|it| Kernel::is_device_table(&it.table));
        let is_in_callee = |read: &&PlannedRead| {
            let defined = module
                .functions
                .iter()
                .filter(|it| it.body.is_some() && it.line <= read.line);
            defined
                .max_by_key(|it| it.line)
                .is_some_and(|it| !it.is_kernel)
        };
        let mut coverage = Self {
            copies: Share {
                part: plan.copies.iter().filter(|it| it.is_removed).count(),
                whole: plan.copies.len(),
            },
            staged_device_reads: loads(of_device_tables()),
            staged_callee_reads: loads(staged().filter(is_in_callee)),
            spilled: Share::of_one(!plan.spilled.is_empty()),
            ..Self::default()
        };
        for kernel in rewrite.batch.kernels {
            let Some(OffBankKind { home, write: None }) = kernel.off_bank_kind() else {
                continue;
            };
            let has_moved = match home {
                Home::DeviceTable => of_device_tables().any(|it| it.kernel == kernel.name),
                _ => stack_bytes(&after, kernel) < stack_bytes(&before, kernel),
            };
            coverage.moved[home as usize].add(Share::of_one(has_moved));
        }
        Ok(coverage)
    }

    /// Adds a table with a row for each mode, and their shortfalls.
    pub fn report(modes: &[Mode], of_mode: impl Fn(Mode) -> Self, report: &mut Report) {
        let headings = "mode        copies removed  stack tables  parameter copies  constant copies  device tables  device reads  callee reads  spilled";
        report.summary.push(headings.to_owned());
        for &mode in modes {
            let it = of_mode(mode);
            let [tables, parameters, constants, devices] = it.moved.map(Share::cell);
            report.summary.push(format!(
                "{:<10}  {:>14}  {tables:>12}  {parameters:>16}  {constants:>15}  {devices:>13}  {:>12}  {:>12}  {}",
                mode.name(),
                it.copies.cell(),
                it.staged_device_reads,
                it.staged_callee_reads,
                it.spilled.cell()
            ));
            report.shortfalls.extend(it.shortfalls(mode));
        }
    }

    /// A complaint for each thing that the mode should have done at least once, and never did.
    fn shortfalls(&self, mode: Mode) -> Vec<String> {
        let mut missed = Vec::new();
        if mode == Mode::Spill && self.spilled.part == 0 && self.spilled.whole >= ENOUGH_MODULES {
            missed.push("spilled no table".to_owned());
        }
        let is_forced_to_stage = matches!(mode, Mode::Shared | Mode::Banked | Mode::Blind);
        for (home, Share { part, whole }) in Home::ALL.into_iter().zip(self.moved) {
            let should_move = home != Home::DeviceTable || is_forced_to_stage || mode == Mode::Fast;
            if should_move && part == 0 && whole >= ENOUGH_KERNELS {
                missed.push(format!("moved no {home:?} in {whole} kernels"));
            }
        }
        let device_tables = self.moved[Home::DeviceTable as usize].whole;
        if is_forced_to_stage && self.staged_callee_reads == 0 && device_tables >= ENOUGH_KERNELS {
            missed.push("staged no read in a callee".to_owned());
        }
        let complain = |what| format!("{} {what}, so these seeds do not test that", mode.name());
        missed.into_iter().map(complain).collect()
    }
}

impl Sum for Coverage {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |mut sum, next| {
            for (sum, next) in sum.moved.iter_mut().zip(next.moved) {
                sum.add(next);
            }
            sum.copies.add(next.copies);
            sum.staged_device_reads += next.staged_device_reads;
            sum.staged_callee_reads += next.staged_callee_reads;
            sum.spilled.add(next.spilled);
            sum
        })
    }
}

/// A load has a row for each kernel that runs it.
fn loads<'a>(reads: impl Iterator<Item = &'a PlannedRead>) -> usize {
    BTreeSet::from_iter(reads.map(|it| it.line)).len()
}

fn stack_bytes(cubin: &Cubin, kernel: &Kernel) -> u32 {
    let own = cubin
        .functions()
        .iter()
        .filter(|it| kernel.defines(&it.name));
    own.map(|it| it.stack_bytes).sum()
}

/// A table of how many kernels there are of each kind.
pub(crate) fn kinds_summary(kinds: &[OffBankKind]) -> Vec<String> {
    let row = |name: String, cell: &dyn Fn(Home) -> String| {
        let cells = Home::ALL.map(|home| format!("{:>15}", cell(home)));
        format!("{name:<18}{}", cells.concat())
    };
    let count = |write: Option<Write>| {
        let name = write.map_or("read-only".to_owned(), |it| format!("{it:?}"));
        row(name, &|home| {
            let of_kind = kinds
                .iter()
                .filter(|it| **it == OffBankKind { home, write });
            of_kind.count().to_string()
        })
    };
    let headings = row(format!("{} off the bank", kinds.len()), &|home| {
        format!("{home:?}")
    });
    let writes = once(None).chain(Write::ALL.map(Some));
    once(headings).chain(writes.map(count)).collect()
}
