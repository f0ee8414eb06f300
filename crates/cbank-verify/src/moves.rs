//! Counts the reads that a rewrite really moved.

use std::collections::{BTreeSet, HashSet};
use std::iter::Sum;

use anyhow::{Context, Result, ensure};
use cbank_opt::{Placement, Plan};
use cbank_ptx::{Code, Instruction, Module, Space};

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

    /// Folded bodies are left out, since folding takes loads away and copies others.
    pub fn planned(plan: &Plan) -> Self {
        let reads = Vec::from_iter(plan.reads.iter().filter(|it| it.fold.is_none()));
        // A load that may read either of two tables can have a row for each.
        let loads = |placement| {
            let placed = reads.iter().filter(|read| read.placement == placement);
            // A read of a `__device__` table that stays where it is has not moved to `global`.
            let placed =
                placed.filter(|read| read.home != placement || placement == Placement::Constant);
            placed.map(|read| read.line).collect::<BTreeSet<_>>().len()
        };
        let moved = reads.iter().filter(|read| read.placement != read.home);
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

    /// Fails unless the text bears the count out. A moved load may stay in it too, for stray reads,
    /// so a load counts by what now writes its result: a moved one's must have a new source, and
    /// only a moved one's may have traded a bank for another. A load that only fed a stack copy may be
    /// gone altogether, and a callee's parameter may have become a pointer.
    pub fn check_against_text(&self, original: &str, rewritten: &str) -> Result<()> {
        let (before, after) = (Module::parse(original)?, Module::parse(rewritten)?);
        let (mut gone, mut served) = (0, 0);
        for function in before.functions.iter().filter(|it| it.body.is_some()) {
            let mut twins = after.functions.iter();
            let twin = twins.find(|it| it.name == function.name && it.body.is_some());
            let twin = twin.with_context(|| format!("{} is gone", function.name))?;
            let (old, new) = (Code::new(&before, function)?, Code::new(&after, twin)?);
            let old_text =
                HashSet::<_>::from_iter(old.instructions.iter().map(|it| it.span.of(original)));
            let (mut from_bank, mut from_elsewhere) = (HashSet::new(), HashSet::new());
            for instruction in &new.instructions {
                let written = instruction.written().map(|it| new.register_name(it));
                if reads_a_bank(instruction) {
                    from_bank.extend(written);
                } else if !old_text.contains(instruction.span.of(rewritten)) {
                    from_elsewhere.extend(written);
                }
            }
            for load in old
                .instructions
                .iter()
                .filter(|it| it.opcode.name() == "ld")
            {
                let results = || load.written().map(|it| old.register_name(it));
                let is_argument = !function.is_kernel && load.opcode.space() == Some(Space::Param);
                let has_left_the_bank = reads_a_bank(load)
                    && !is_argument
                    && !results().any(|it| from_bank.contains(it));
                gone += usize::from(
                    has_left_the_bank && results().any(|it| from_elsewhere.contains(it)),
                );
                served += usize::from(results().all(|it| from_elsewhere.contains(it)));
            }
        }
        ensure!(
            (gone..=served).contains(&self.total()),
            "the plan moves {} reads, but in the PTX {served} have a new source and {gone} lost their old one",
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
            Mode::Fold | Mode::FoldFast | Mode::FoldBlind => return None,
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

/// Whether it loads from a constant bank: a symbol's or the parameters'.
pub(crate) fn reads_a_bank(instruction: &Instruction) -> bool {
    instruction.opcode.name() == "ld"
        && matches!(
            instruction.opcode.space(),
            Some(Space::Const | Space::Param)
        )
}

#[cfg(test)]
mod tests {
    use super::*;

    const FROM_BANK: &str = "ld.const.u32 %r0, [%rd0];";

    fn agrees(global: usize, rewritten: &str) -> bool {
        let module = |load: &str| {
            format!(
                ".version 8.0\n.target sm_90\n.address_size 64
                .entry k() {{ .reg .b32 %r<1>; .reg .b64 %rd<2>; .reg .pred %p; {load} }}"
            )
        };
        let moves = Moves {
            global,
            ..Moves::default()
        };
        moves
            .check_against_text(&module(FROM_BANK), &module(rewritten))
            .is_ok()
    }

    #[test]
    fn a_move_must_show_in_the_text_with_or_without_a_way_back_to_the_bank() {
        let moved = "ld.ca.u32 %r0, [%rd1];";
        assert!(agrees(0, FROM_BANK) && !agrees(1, FROM_BANK));
        assert!(agrees(1, moved) && !agrees(0, moved));
        assert!(agrees(1, &format!("@%p {moved} @!%p {FROM_BANK}")));
        assert!(!agrees(1, &format!("@%p {FROM_BANK} @!%p {FROM_BANK}")));
    }
}
