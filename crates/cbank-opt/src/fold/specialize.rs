//! Makes one folded body, and the folded copies of its callees: the steps in their order.

use cbank_analysis::{FunctionId, Program};
use cbank_ptx::{Edits, InstructionId, Operand, Space, Span, Spliced, Symbol};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::assembler::machine::Machine;
use crate::error::Error;
use crate::fold::align::align;
use crate::fold::calls::arguments;
use crate::fold::divide::reduce_divisions;
use crate::fold::draft::{Draft, Stage};
use crate::fold::hiding::Hiding;
use crate::fold::indices::EarlyIndices;
use crate::fold::known::{Binding, Known};
use crate::fold::legality::can_copy_callee;
use crate::fold::literals::Literals;
use crate::fold::opaque::hide;
use crate::fold::ordering::fence_acquires;
use crate::fold::pairs::Treatments;
use crate::fold::promote::promote;
use crate::fold::propagate::propagate;
use crate::fold::rounding::state_rounding;
use crate::fold::slot::Slot;
use crate::fold::sources::{Finder, Read};
use crate::fold::unroll::{Unroller, Unrolling};
use crate::fold::uses::Benefit;
use crate::plan::fold::FoldEffects;

/// Each round unrolls one more level of a nest of loops, or else promotes the local arrays.
const MOST_ROUNDS: u32 = 8;
const MOST_CALLEE_COPIES: usize = 16;

/// What a folded body may do. It gives these up if it would break a promise.
#[derive(Debug, Clone, Copy)]
pub(super) struct Freedom {
    pub promotes: bool,
    pub unrolling: Unrolling,
    pub copies_callees: bool,
}

pub(super) struct FoldedBody {
    /// A scope with all its code. It uses the kernel's shared and local variables.
    pub code: Spliced,
    pub callees: Vec<FoldedCallee>,
    pub effects: FoldEffects,
    /// The pointers that it takes to be aligned.
    pub aligned: Vec<Slot>,
}

pub(super) struct FoldedCallee {
    pub original: FunctionId,
    pub declaration: String,
    pub definition: Spliced,
}

pub(super) struct Specializer<'s, 'p> {
    pub program: &'p Program<'p, 'p>,
    pub kernel: FunctionId,
    pub finder: &'s mut Finder<'p, 'p>,
    /// The input's machine code, if there is an assembler.
    pub before: &'s [Machine],
    pub freedom: Freedom,
    /// What the names of its callees start with, which no other body's do.
    pub prefix: String,
}

#[derive(Default)]
struct Progress {
    effects: FoldEffects,
    /// Each callee that has been copied or is being copied, with what it is copied for.
    copied: Vec<(FunctionId, Known)>,
    callees: Vec<FoldedCallee>,
    can_copy: FxHashMap<FunctionId, bool>,
    /// The kernel's pointers that are aligned. Once its body is made, only those that it relies on.
    pointers: Vec<Slot>,
}

impl<'p> Specializer<'_, 'p> {
    pub fn body(mut self, bindings: &[Binding], pointers: &[Slot]) -> Result<FoldedBody, Error> {
        let (mut known, mut progress) = (Known::default(), Progress::default());
        bindings.iter().for_each(|&it| known.bind(it));
        progress.pointers.extend(pointers);

        let indices = EarlyIndices::find(self.program.body(self.kernel));
        let code = self.fold(self.kernel, &known, &mut progress, |stage, mut edits| {
            let declared = (stage.body.code.locals.iter()).zip(&stage.body.code.local_declarations);
            let mut shared = Vec::from_iter(
                declared
                    .filter(|it| it.0.space != Space::Param)
                    .map(|it| *it.1),
            );
            shared.dedup();
            shared.into_iter().for_each(|it| edits.replace(it, ""));
            indices.share(stage.body, |it| stage.input_line(it), &mut edits);
            stage.extract(stage.function.body.expect("a draft has a body"), edits)
        })?;
        progress.effects.callees = progress.callees.len() as u32;
        Ok(FoldedBody {
            code,
            callees: progress.callees,
            effects: progress.effects,
            aligned: progress.pointers,
        })
    }

    /// `finish` gets the edits of the last steps, and takes out of the draft what it needs.
    fn fold<T>(
        &mut self,
        id: FunctionId,
        known: &Known,
        progress: &mut Progress,
        finish: impl FnOnce(&Stage, Edits) -> T,
    ) -> Result<T, Error> {
        let mut draft = Draft::new(
            self.program,
            id,
            state_rounding(self.program, id, self.before).0,
        );
        let literals = &Literals::find(self.program.body(id));
        let (treatments, _) = Treatments::find(self.program, [self.kernel, id], self.before);
        let propagate = |stage: &Stage, edits: &mut Edits| propagate(stage, literals, edits);
        let mut unroller = draft.read(&known.nothing_folded(), |it| {
            Unroller::new(it, self.freedom.unrolling)
        })?;
        progress.effects.branches += draft.edit(known, propagate)?;
        let mut may_promote = self.freedom.promotes && self.program.function(id).has_stack_data;
        for _ in 0..MOST_ROUNDS {
            if !draft.edit(known, |stage, edits| unroller.unroll(stage, edits))? {
                if !(std::mem::take(&mut may_promote) && draft.edit(known, promote)?) {
                    break;
                }
                progress.effects.stack_frames += 1;
            }
            draft.edit(known, propagate)?;
        }
        progress.effects.divisions += draft.edit(known, |stage, edits| {
            unroller.release(stage, edits);
            reduce_divisions(stage, edits)
        })?;
        if id == self.kernel && !progress.pointers.is_empty() {
            let aligned = draft.edit(known, |stage, edits| {
                align(stage, self.program.module, &progress.pointers, edits)
            })?;
            (progress.pointers, progress.effects.aligned_accesses) =
                (aligned.pointers, aligned.accesses);
        }
        progress.effects.loops += unroller.counted.len() as u32;
        progress.effects.released_loops += unroller.released.len() as u32;
        draft.read(known, |stage| {
            let mut edits = Edits::default();
            fence_acquires(stage, &mut edits);
            let kept = self.redirect_calls(stage, known, progress, &mut edits)?;
            hide(
                stage,
                &Hiding::choose(stage, (literals, &treatments), &kept),
                &mut edits,
            );
            Ok(finish(stage, edits))
        })?
    }

    /// Sends each call that gains by it to a folded copy. Returns the stores of those calls' arguments.
    fn redirect_calls(
        &mut self,
        stage: &Stage,
        known: &Known,
        progress: &mut Progress,
        edits: &mut Edits,
    ) -> Result<FxHashSet<InstructionId>, Error> {
        let mut stores = FxHashSet::default();
        for &(call, _) in &stage.body.calls {
            let instruction = &stage.body.code.instructions[call];
            let index = usize::from(matches!(instruction.operands[0], Operand::List(_)));
            let name = stage.body.code.operand_text(instruction, index);
            let Some(Symbol::Function(callee)) = self.program.module.lookup(name) else {
                continue;
            };
            let (callee, theirs) = (callee as FunctionId, known_in_callee(stage, call, known));
            let reads = self.finder.reads(callee);
            let gains = |(&slot, read): (&Slot, &Read)| {
                theirs.has(slot) && read.used.benefit > Benefit::Arithmetic
            };
            if self.freedom.copies_callees
                && reads.iter().any(gains)
                && let Some(name) = self.callee(callee, theirs, progress)?
            {
                edits.replace(stage.body.code.operand_span(instruction, index), name);
                stores.extend(arguments(stage.body, call).iter().map(|it| it.store));
            }
        }
        Ok(stores)
    }

    /// The name of a callee's copy for these values, if it can have one.
    fn callee(
        &mut self,
        id: FunctionId,
        known: Known,
        progress: &mut Progress,
    ) -> Result<Option<String>, Error> {
        let copy = (id, known);
        let earlier = progress.copied.iter().position(|it| *it == copy);
        let name = format!(
            "{}_{}",
            self.prefix,
            earlier.unwrap_or(progress.copied.len())
        );
        if earlier.is_some() {
            return Ok(Some(name));
        }
        let can_copy = (progress.can_copy.entry(id))
            .or_insert_with(|| can_copy_callee(self.program, [self.kernel, id], self.before));
        if !*can_copy || progress.copied.len() == MOST_CALLEE_COPIES {
            return Ok(None);
        }
        progress.copied.push(copy.clone());
        let callee = self.fold(id, &copy.1, progress, |stage, mut edits| {
            let (start, body) = (
                stage.function.signature.start,
                stage.function.body.expect("a draft has a body"),
            );
            let mut header = Edits::default();
            for edits in [&mut header, &mut edits] {
                edits.insert(start, ".func ");
                edits.replace(stage.function.name_span, &name);
            }
            let header = stage
                .extract(
                    Span {
                        start,
                        end: body.start,
                    },
                    header,
                )
                .text;
            FoldedCallee {
                original: id,
                declaration: cbank_ptx::on_one_line(&header) + ";",
                definition: stage.extract(
                    Span {
                        start,
                        end: body.end,
                    },
                    edits,
                ),
            }
        })?;
        progress.callees.push(callee);
        Ok(Some(name))
    }
}

fn known_in_callee(stage: &Stage, call: InstructionId, known: &Known) -> Known {
    let mut known = known.without_parameters();
    for argument in arguments(stage.body, call) {
        let (index, offset, bytes) = (argument.index, argument.offset, argument.bytes);
        let slot = Slot::Parameter { index, offset };
        match stage
            .constants
            .term(argument.store, 1, argument.term)
            .as_point()
        {
            Some(number) if bytes <= 8 => known.bind(Binding {
                slot,
                bytes,
                bits: number as u64,
            }),
            _ => known.forget(slot, bytes),
        }
    }
    known
}
