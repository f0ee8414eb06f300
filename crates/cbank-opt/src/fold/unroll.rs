//! Unrolls the loops whose trip count folding has made known.
//!
//! Each copy keeps its exit tests, and the last one stays a loop, so a wrong count could not change a
//! result. Propagation then removes the tests, and finds the constants of each iteration.

use std::collections::BTreeSet;
use std::ops::Range;

use cbank_analysis::Body;
use cbank_ptx::{Code, Edits, Instruction, InstructionId, Loop, Span};

use crate::fold::draft::{Stage, line_at};

/// A loop with more iterations does not count as counted.
const MOST_ITERATIONS: u32 = 128;
/// The most copies and instructions that one loop may become. A longer one is left to ptxas, which
/// unrolls it as far as the registers allow.
const MOST_COPIES: u32 = 32;
const MOST_UNROLLED: u32 = 800;
/// The most that unrolling may add to one function, so that it stays in the instruction cache.
const MOST_GROWTH: u32 = 2400;

/// Which loops of a folded body may unroll.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Unrolling {
    /// Not even ptxas unrolls a loop whose count became known.
    None,
    /// Those whose count became known.
    Counted,
    /// Also those that were kept rolled.
    All,
}

/// The state of unrolling in one draft. A loop goes by the input's line of its branch back.
pub(super) struct Unroller {
    unrolling: Unrolling,
    /// The loops that were counted with nothing folded, and their counts. The compiler or the programmer left those rolled.
    left_rolled: BTreeSet<(u32, u32)>,
    pub counted: BTreeSet<u32>,
    /// Those that only [`Unrolling::All`] lets unroll.
    pub released: BTreeSet<u32>,
    growth: u32,
    unrolled: u32,
}

fn line_of(stage: &Stage, the_loop: &Loop) -> Option<u32> {
    let Body { code, flow, .. } = stage.body;
    let last = flow
        .instructions(*flow.predecessors(the_loop.header).last()?)
        .last()?;
    Some(stage.input_line(&code.instructions[last]))
}

/// Each counted loop, with its line and its trip count.
fn counted_loops<'s>(stage: &Stage<'s>) -> impl Iterator<Item = (&'s Loop, u32, u32)> {
    (stage.body.flow.loops().iter().enumerate()).filter_map(move |(id, the_loop)| {
        let count = stage.constants.trip_count(id, MOST_ITERATIONS)?;
        Some((the_loop, line_of(stage, the_loop)?, count))
    })
}

impl Unroller {
    pub fn new(unfolded: &Stage, unrolling: Unrolling) -> Self {
        Self {
            unrolling,
            released: BTreeSet::new(),
            left_rolled: counted_loops(unfolded).map(|it| (it.1, it.2)).collect(),
            counted: BTreeSet::new(),
            growth: 0,
            unrolled: 0,
        }
    }

    /// Unrolls loops of which none is inside another. Returns whether there were any.
    pub fn unroll(&mut self, stage: &Stage, edits: &mut Edits) -> bool {
        let (flow, mut taken) = (&stage.body.flow, Vec::<Range<InstructionId>>::new());
        let mut rolled = Vec::new();
        // A list of branch targets would lose sight of the labels that are copied.
        let can_copy = !stage.module.source.contains(".branchtargets");
        for (the_loop, line, count) in counted_loops(stage) {
            let first = flow.instructions(the_loop.header).start;
            match (self.left_rolled.contains(&(line, count)), self.unrolling) {
                (true, Unrolling::All) => self.released.insert(line),
                (true, _) => continue,
                (false, _) => self.counted.insert(line),
            };
            if self.unrolling == Unrolling::None {
                forbid_unrolling(stage, first, edits);
                continue;
            }
            let is_free = |it: &Range<usize>| {
                taken
                    .iter()
                    .all(|other| other.end <= it.start || it.end <= other.start)
            };
            let text = text_of(stage, the_loop)
                .filter(|it| can_copy && count <= MOST_COPIES && is_free(&it.0));
            let size = |it: &Range<usize>| {
                stage.body.code.instructions[it.clone()]
                    .iter()
                    .map(weight)
                    .sum::<u32>()
            };
            match text.map(|it| (size(&it.0).saturating_mul(count), it)) {
                Some((size, (range, span)))
                    if size <= most_unrolled(stage, &range).min(MOST_GROWTH - self.growth) =>
                {
                    self.growth += size - size / count;
                    self.copy(stage, the_loop, (range.clone(), span), count, edits);
                    taken.push(range);
                }
                _ => rolled.push(first),
            }
        }
        for first in rolled
            .into_iter()
            .filter(|at| !taken.iter().any(|it| it.contains(at)))
        {
            allow_unrolling(stage, first, edits);
        }
        !taken.is_empty()
    }

    /// Under [`Unrolling::All`], leaves each loop that is still there to ptxas, whatever its count.
    pub fn release(&mut self, stage: &Stage, edits: &mut Edits) {
        let flow = &stage.body.flow;
        for the_loop in flow
            .loops()
            .iter()
            .filter(|_| self.unrolling == Unrolling::All)
        {
            if allow_unrolling(stage, flow.instructions(the_loop.header).start, edits) {
                self.released.extend(line_of(stage, the_loop));
            }
        }
    }

    fn copy(
        &mut self,
        stage: &Stage,
        the_loop: &Loop,
        (range, span): (Range<InstructionId>, Span),
        count: u32,
        edits: &mut Edits,
    ) {
        let (code, flow, source) = (&stage.body.code, &stage.body.flow, stage.module.source);
        let latch = *flow
            .predecessors(the_loop.header)
            .last()
            .expect("a loop has a latch");
        let branch_back = &code.instructions[flow.instructions(latch).end - 1];
        self.unrolled += 1;
        let label = format!("$cbank_loop{}", self.unrolled);
        edits.insert(span.start, " {");
        for iteration in 0..count {
            let (mut own, next) = (Edits::default(), (iteration + 1).min(count - 1));
            own.insert(span.start, format!("{label}_{iteration}: {{"));
            allow_unrolling(stage, range.start, &mut own);
            own.replace(code.operand_span(branch_back, 0), format!("{label}_{next}"));
            own.insert(span.end, format!(" }} bra {label}_end;"));
            let line = line_at(source, span.start, &code.instructions[range.start]);
            edits.insert_lines(span.start, &own.apply_within(source, span, line));
        }
        edits.replace(span, format!("{label}_end: }}"));
    }
}

/// The instructions and the text from a loop's header to its last block, if that can be copied as a whole.
fn text_of(stage: &Stage, the_loop: &Loop) -> Option<(Range<InstructionId>, Span)> {
    let (code, flow) = (&stage.body.code, &stage.body.flow);
    let blocks = the_loop.blocks.iter().map(|&it| flow.instructions(it));
    let range = blocks.reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))?;
    let is_inside = |&block: &usize| range.contains(&flow.instructions(block).start) && block != 0;
    let is_entered_at_top = range.clone().all(|at| match flow.block_of(at) {
        Some(block) => block == the_loop.header || flow.predecessors(block).iter().all(is_inside),
        None => false,
    });
    let (start, environment) = code.label_end(range.start)?;
    let end = code.instructions[range.end - 1].span.end;
    let is_whole = flow.block_of(range.start) == Some(the_loop.header)
        && environment == code.environment(range.end - 1);
    (is_entered_at_top && is_whole).then_some((range, Span { start, end }))
}

/// Around a 64-bit division, NVVM puts tests and a 32-bit twin, and Numba adds Python's rounding. Most of that goes
/// once each copy's counter is known, so such a loop ends much smaller than it starts.
fn most_unrolled(stage: &Stage, range: &Range<InstructionId>) -> u32 {
    let is_long_division = |it: &Instruction| {
        matches!(it.opcode.name(), "div" | "rem") && (it.opcode.has("s64") || it.opcode.has("u64"))
    };
    match (stage.body.code.instructions[range.clone()].iter()).any(is_long_division) {
        true => MOST_GROWTH,
        false => MOST_UNROLLED,
    }
}

/// About how many machine instructions it becomes.
fn weight(instruction: &Instruction) -> u32 {
    let is_float = instruction.opcode.is_float();
    match instruction.opcode.name() {
        "mov" => 0,
        "div" | "rcp" | "sqrt" if is_float && !instruction.opcode.has("approx") => 10,
        "div" | "rem" => 4,
        "call" => 10,
        _ => 1,
    }
}

/// Returns whether the loop that starts at this instruction was forbidden to unroll.
pub(super) fn allow_unrolling(stage: &Stage, at: InstructionId, edits: &mut Edits) -> bool {
    let pragmas = stage.body.code.unrolling_bans(at);
    pragmas.iter().for_each(|&it| edits.replace(it, ""));
    !pragmas.is_empty()
}

fn forbid_unrolling(stage: &Stage, at: InstructionId, edits: &mut Edits) {
    if let Some((start, _)) = stage.body.code.label_end(at)
        && stage.body.code.unrolling_bans(at).is_empty()
    {
        edits.insert(start, format!(" {}", Code::NO_UNROLLING));
    }
}
