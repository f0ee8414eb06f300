//! Puts the folded bodies into their kernels, each behind a guard on its values' bits.

use std::collections::BTreeMap;

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{Edits, Spliced};

use crate::emit::constraints::Constraints;
use crate::emit::registers::{add_dead_code, counterweight};
use crate::emit::version::whole_body;
use crate::fold::guard::{Guards, label_after};
use crate::fold::indices::EarlyIndices;
use crate::fold::rounding::splits_everywhere;
use crate::fold::versions::FoldedKernel;
use crate::plan::Step;
use crate::plan::lines::LineOrigins;
use crate::validate::validator::{BlockSplits, Rewrite};
use crate::validate::violation::Allowance;

/// The comments around folded code. The first is followed by the fold's position.
const OPENING: &str = "// cbank: fold ";
const CLOSING: &str = "// cbank: end of the fold";

/// The stores and loads of about eight registers.
const MOST_SPILL_BYTES: u64 = 64;

pub(super) struct FoldRewrite<'r> {
    pub program: &'r Program<'r, 'r>,
    pub kernels: &'r BTreeMap<FunctionId, FoldedKernel>,
}

impl Rewrite for FoldRewrite<'_> {
    fn changes(&self) -> BlockSplits {
        (self
            .kernels
            .keys()
            .map(|&id| (id, splits_everywhere(self.program, id))))
        .collect()
    }

    /// A few register spills are better than no folded body, and worse than a plainer one.
    fn allowance(&self, function: FunctionId, _: &[FunctionId]) -> Option<Allowance> {
        let is_plainest = self.kernels.get(&function)?.next_step_back() == Step::FoldedBody;
        Some(Allowance {
            spill_bytes: if is_plainest { MOST_SPILL_BYTES } else { 0 },
            ..Allowance::default()
        })
    }

    fn apply(&self, constraints: &Constraints) -> Spliced {
        self.splice(constraints, true)
    }
}

impl FoldRewrite<'_> {
    /// Without `keeps_lines`, no line of a folded body stands for an instruction of the input.
    pub fn splice(&self, constraints: &Constraints, keeps_lines: bool) -> Spliced {
        let (program, mut edits) = (self.program, Edits::default());
        for (&id, kernel) in self.kernels {
            let span = whole_body(program, id).expect("the kernel can have versions");
            let indices = EarlyIndices::find(program.body(id));
            edits.insert(span.start, indices.reads().on_one_line());
            indices.share(program.body(id), |it| it.line, &mut edits);
            let guards = Guards::new(program, id, &kernel.versions);
            edits.insert(span.start, guards.shortcut().on_one_line());
            for version in &kernel.versions {
                let (body, index) = (
                    version.body.as_ref().expect("the body was made"),
                    version.index,
                );
                let guard = guards.before(version).0;
                edits.insert(span.start, format!("\n{OPENING}{index}\n\t{guard}"));
                match keeps_lines {
                    true => edits.insert_lines(span.start, &body.code),
                    false => edits.insert(span.start, format!("\n{}\n", body.code.text)),
                }
                edits.insert(
                    span.start,
                    format!("\tret;\n{}:\n{CLOSING}\n", label_after(version)),
                );
                for callee in &body.callees {
                    // After the original, all that it names has been declared.
                    let end = program
                        .function(callee.original)
                        .body
                        .expect("it was copied")
                        .end;
                    edits.insert(
                        program.module.header_end,
                        format!(" {}", callee.declaration),
                    );
                    edits.insert(end, format!("\n{OPENING}{index}"));
                    edits.insert_lines(end, &callee.definition);
                    edits.insert(end, format!("{CLOSING}\n"));
                }
            }
            // Each body keeps its labels in a scope of its own.
            edits.insert(span.start, "\t{");
            edits.insert(span.end, "}");
            if kernel.counterweight > 0 {
                add_dead_code(program, id, counterweight(kernel.counterweight), &mut edits);
            }
        }
        constraints.apply(program, &mut edits);
        edits.apply(program.module.source)
    }

    /// Constraints add no line, so this holds with any.
    pub fn line_origins(&self) -> LineOrigins {
        let spliced = self.apply(&Constraints::default());
        let (mut folded, mut opened) = (Vec::new(), None);
        for (number, line) in (1..).zip(spliced.text.lines()) {
            if let Some(index) = line.strip_prefix(OPENING) {
                opened = index.parse().ok().map(|index| (number, index));
            } else if line == CLOSING {
                folded.extend(
                    opened
                        .take()
                        .map(|(first, index)| (first..number + 1, index)),
                );
            }
        }
        LineOrigins {
            input_lines: (1..).map_while(|it| spliced.original_line(it)).collect(),
            folded,
        }
    }
}
