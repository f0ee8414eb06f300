//! Puts the folded bodies into their kernels, each behind a guard on its values' bits.

use std::collections::BTreeMap;

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{Edits, Spliced};

use crate::emit::constraints::Constraints;
use crate::emit::lines::{Lines, emit};
use crate::emit::registers::{add_dead_code, counterweight};
use crate::emit::version::whole_body;
use crate::fold::indices::EarlyIndices;
use crate::fold::known::Binding;
use crate::fold::propagate::literal;
use crate::fold::rounding::splits_everywhere;
use crate::fold::slot::Slot;
use crate::fold::versions::{FoldedKernel, Version};
use crate::plan::Step;
use crate::plan::lines::LineOrigins;
use crate::validate::validator::{BlockSplits, Rewrite};
use crate::validate::violation::Allowance;

/// The comments around folded code. The first is followed by the fold's position.
const OPENING: &str = "// cbank: fold ";
const CLOSING: &str = "// cbank: end of the fold";

/// A long guard branches once more, after this many words, so that other launches leave it early.
const EARLY_WORDS: u32 = 2;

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
            for version in &kernel.versions {
                let (body, index) = (
                    version.body.as_ref().expect("the body was made"),
                    version.index,
                );
                let guard = self.guard(id, version).0;
                edits.insert(span.start, format!("\n{OPENING}{index}\n\t{guard}"));
                match keeps_lines {
                    true => edits.insert_lines(span.start, &body.code),
                    false => edits.insert(span.start, format!("\n{}\n", body.code.text)),
                }
                edits.insert(
                    span.start,
                    format!("\tret;\n$cbank_unlike{index}:\n{CLOSING}\n"),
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

    /// All threads of a grid go the same way, so each body's barriers meet only its own threads.
    fn guard(&self, kernel: FunctionId, version: &Version) -> Lines {
        let mut code = Lines::default();
        emit!(
            code,
            "{{ .reg .pred %cbank_unlike; .reg .b32 %cbank_has32; .reg .b64 %cbank_has64;"
        );
        emit!(code, "mov.pred %cbank_unlike, 0;");
        let leave = format!("@%cbank_unlike bra.uni $cbank_unlike{};", version.index);
        let words = |it: &Binding| it.bytes.div_ceil(4);
        let mut exits_early = version.bindings.iter().map(words).sum::<u32>() > 2 * EARLY_WORDS;
        let mut compared = 0;
        for binding @ &Binding { slot, bytes, bits } in &version.bindings {
            if compared >= EARLY_WORDS && std::mem::take(&mut exits_early) {
                emit!(code, "{leave} mov.pred %cbank_unlike, 0;");
                // ptxas would join the two branches. This becomes a no-op, since the warp is still whole.
                if self.program.module.version >= (6, 0) {
                    emit!(code, "bar.warp.sync 0xffffffff;");
                }
            }
            compared += words(binding);
            let (width, own) = (8 * bytes.max(4), 8 * bytes);
            let has = format!("%cbank_has{width}");
            match slot {
                Slot::BlockDim(axis) => emit!(code, "mov.u32 {has}, %ntid.{};", axis.letter()),
                Slot::GridDim(axis) => emit!(code, "mov.u32 {has}, %nctaid.{};", axis.letter()),
                Slot::Parameter { index, offset } => {
                    let name = self.program.function(kernel).params[index as usize].name;
                    emit!(code, "ld.param.u{own} {has}, [{name}+{offset}];");
                }
                Slot::Constant { variable, offset } => {
                    let name = self.program.module.variables[variable as usize].name;
                    emit!(code, "ld.const.u{own} {has}, [{name}+{offset}];");
                }
            }
            let wanted = literal(bits, width);
            emit!(
                code,
                "setp.ne.or.b{width} %cbank_unlike, {has}, {wanted}, %cbank_unlike;"
            );
        }
        emit!(code, "{leave} }}");
        code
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
