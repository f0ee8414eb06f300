//! Keeps a plan's line numbers those of the input, although folding adds lines.

use std::ops::Range;

use crate::plan::Plan;
use crate::plan::reason::{Harm, Obstacle, Why};

/// What each line of a text with folded bodies stands for.
pub(crate) struct LineOrigins {
    /// The input's line for each, from line 1 on.
    pub input_lines: Vec<u32>,
    /// The lines of each folded body or callee in rising order, with the position of its fold.
    pub folded: Vec<(Range<u32>, usize)>,
}

impl LineOrigins {
    pub fn input_line(&self, line: u32) -> u32 {
        let index = (line as usize).wrapping_sub(1);
        self.input_lines.get(index).copied().unwrap_or(line)
    }

    fn fold_at(&self, line: u32) -> Option<usize> {
        let (lines, fold) = self
            .folded
            .get(self.folded.partition_point(|it| it.0.end <= line))?;
        lines.contains(&line).then_some(*fold)
    }

    /// Gives the reads and rollbacks the lines of the new text, which later passes go by.
    pub fn number_as_text(&self, plan: &mut Plan) {
        let kept = (1..)
            .zip(&self.input_lines)
            .filter(|it| self.fold_at(it.0).is_none());
        let kept = Vec::from_iter(kept);
        renumber(plan, |line| {
            let last = kept.partition_point(|it| *it.1 <= line).checked_sub(1);
            last.map_or(line, |it| kept[it].0)
        });
    }

    /// Gives them those of the input again.
    pub fn number_as_input(&self, plan: &mut Plan) {
        (plan.reads.iter_mut()).for_each(|read| read.fold = self.fold_at(read.line));
        renumber(plan, |line| self.input_line(line));
    }
}

fn renumber(plan: &mut Plan, new: impl Fn(u32) -> u32) {
    fn line_of(harm: &mut Harm) -> Option<&mut u32> {
        match harm {
            Harm::Rounding { line }
            | Harm::RoundingUnchecked { line }
            | Harm::Merging { line }
            | Harm::Miscompiles { line, .. } => Some(line),
            _ => None,
        }
    }
    let of_reads = plan.reads.iter_mut().flat_map(|read| {
        let in_reason = match &mut read.reason.0 {
            Why::RolledBack(harm) => line_of(harm),
            Why::Illegal(
                _,
                Obstacle::UntracedStore { line }
                | Obstacle::Synchronizes { line }
                | Obstacle::NotUnderstood { line },
            ) => Some(line),
            _ => None,
        };
        let of_culprit = read.culprit.as_mut().map(|it| &mut it.line);
        [Some(&mut read.line), of_culprit, in_reason]
    });
    let of_rollbacks = plan.rollbacks.iter_mut().map(|it| line_of(&mut it.harm));
    (of_reads.chain(of_rollbacks).flatten()).for_each(|line| *line = new(*line));
}
