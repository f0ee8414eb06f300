//! Counts the reads that a rewrite really moved.

use std::collections::BTreeSet;
use std::iter::Sum;

use anyhow::{Result, ensure};
use cbank_opt::{Placement, Plan};

use crate::mode::Mode;

/// Reads by where they ended up, and the kernels that hold them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Moves {
    kernels_changed: usize,
    constant: usize,
    global: usize,
    shared: usize,
    banked: usize,
}

impl Moves {
    pub const HEADINGS: &str = "kernels changed  reads moved    global    shared    banked  left";

    pub fn planned(plan: &Plan) -> Self {
        let reads = &plan.reads;
        // A load that may read either of two tables can have a row for each.
        let loads = |placement| {
            let placed = reads.iter().filter(|read| read.placement == placement);
            placed.map(|read| read.line).collect::<BTreeSet<_>>().len()
        };
        let moved = reads
            .iter()
            .filter(|read| read.placement != Placement::Constant);
        Self {
            kernels_changed: moved
                .map(|read| &read.kernel)
                .collect::<BTreeSet<_>>()
                .len(),
            constant: loads(Placement::Constant),
            global: loads(Placement::Global),
            shared: loads(Placement::Shared),
            banked: loads(Placement::Banked),
        }
    }

    /// Fails unless as many loads have left the text as were counted.
    pub fn check_against_text(&self, original: &str, rewritten: &str) -> Result<()> {
        let (before, after) = (bank_loads(original), bank_loads(rewritten));
        ensure!(
            before == after + self.total(),
            "the plan moves {} reads, but the PTX went from {before} loads of a bank to {after}",
            self.total()
        );
        Ok(())
    }

    /// A complaint if no read took the placement that the mode is there to test.
    pub fn shortfall(&self, mode: Mode) -> Option<String> {
        let tested = match mode {
            Mode::Safe | Mode::Global | Mode::Spill => self.global,
            Mode::Fast => self.total(),
            Mode::Shared | Mode::Blind => self.shared,
            Mode::Banked => self.banked,
        };
        (tested == 0).then(|| {
            format!(
                "{} moved no read, so these seeds do not test it",
                mode.name()
            )
        })
    }

    fn total(&self) -> usize {
        self.global + self.shared + self.banked
    }

    /// The figures, lined up under [`Self::HEADINGS`].
    pub fn row(&self) -> String {
        let Self {
            kernels_changed,
            constant,
            global,
            shared,
            banked,
        } = self;
        format!(
            "{kernels_changed:>15}  {:>11}  {global:>8}  {shared:>8}  {banked:>8}  {constant}",
            self.total()
        )
    }
}

impl Sum for Moves {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), |sum, next| Self {
            kernels_changed: sum.kernels_changed + next.kernels_changed,
            constant: sum.constant + next.constant,
            global: sum.global + next.global,
            shared: sum.shared + next.shared,
            banked: sum.banked + next.banked,
        })
    }
}

/// The program's own loads from a constant bank. A staging loop's loads use the optimizer's names.
fn bank_loads(ptx: &str) -> usize {
    let is_bank_load = |text: &str| text.contains("ld.const") || text.contains("ld.param");
    ptx.split(';')
        .filter(|statement| is_bank_load(statement) && !statement.contains("cbank_"))
        .count()
}
