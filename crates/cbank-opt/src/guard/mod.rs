//! Decides how to guard the moved loads that are not proved to stay inside their table.
//!
//! A guard tests addresses at run time, and runs the original code if one is out of range, so a stray
//! read still gets what the bank gives. Even a skipped read of the bank takes two cycles, which is
//! more than a read of shared memory. So one guard covers as many loads as it can.

mod chain;
mod window;

use std::collections::BTreeMap;
use std::ops::Range;

use cbank_ptx::{Instruction, InstructionId, LoopId, Operand, Term};
use rustc_hash::FxHashMap;

use crate::Placement;
use crate::address::{Counter, Inductions, Recurrence};
use crate::load::Load;
use crate::program::{Body, FunctionId, Program};
use crate::survey::Read;
pub(crate) use window::{Window, Windows};

/// A longer stretch of a block would keep too many values alive for its second version.
const MOST_BLOCK_INSTRUCTIONS: usize = 192;
/// Each test before a loop takes instructions, and a pointer of its own inside the loop.
const MOST_LOOP_TESTS: usize = 8;
/// With a longer stride, the last address could wrap around in 32 bits.
const LONGEST_STRIDE: u64 = 1 << 14;

/// The guards of one function.
#[derive(Debug, Default)]
pub(crate) struct Guards {
    /// Loops come first. The others may lie inside one, but not inside each other.
    pub regions: Vec<Region>,
    /// For each guarded load, its region and its test in that.
    tests: FxHashMap<InstructionId, (usize, usize)>,
}

/// Instructions that get a second version, which is the original code.
#[derive(Debug)]
pub(crate) struct Region {
    pub instructions: Range<InstructionId>,
    pub kind: Kind,
    pub tests: Vec<Test>,
}

#[derive(Debug)]
pub(crate) enum Kind {
    /// An innermost loop, with its addresses for all iterations tested before it.
    Loop(Option<Counter>),
    /// One load. A predicate picks between its versions, which leaves ptxas free to schedule it.
    Single,
    /// A part of a block, with its addresses tested before it.
    Block,
    /// A part of a block in which each address comes from an earlier read. See [`chain`].
    Chain,
}

/// Loads at fixed distances from one address, which pass or fail together.
#[derive(Debug)]
pub(crate) struct Test {
    pub window: Window,
    /// In a loop, that address. Elsewhere it is the loads' base register.
    pub recurrence: Option<Recurrence>,
    pub loads: Vec<Tested>,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Tested {
    pub load: Load,
    /// From the test's address.
    pub distance: i64,
    /// The alignment that has to be tested too, if any.
    pub alignment: Option<u32>,
}

/// A read that leaves the bank.
#[derive(Clone, Copy)]
pub(crate) struct Move<'r> {
    pub read: &'r Read,
    pub placement: Placement,
    /// What its guard tests against, if it needs one.
    pub window: Option<Window>,
}

/// By instruction.
pub(crate) type Moves<'r> = BTreeMap<InstructionId, Move<'r>>;

impl Guards {
    /// With `may_share` false, each load gets a guard of its own, which changes the least code.
    pub fn plan(program: &Program, function: FunctionId, moves: &Moves, may_share: bool) -> Self {
        let body = program.body(function);
        let mut guards = Self::default();
        if may_share {
            let mut by_loop: BTreeMap<LoopId, Vec<Move>> = BTreeMap::new();
            for (&at, moved) in moves.iter().filter(|it| it.1.window.is_some()) {
                let innermost = body
                    .flow
                    .block_of(at)
                    .and_then(|it| body.flow.loops_around(it).next());
                innermost.inspect(|&it| by_loop.entry(it).or_default().push(*moved));
            }
            let mut inductions = Inductions::new(program, function);
            for (the_loop, moves) in by_loop {
                guards.extend(loop_region(body, &mut inductions, the_loop, &moves));
            }
        }
        for (&at, moved) in moves.iter().filter(|it| it.1.window.is_some()) {
            if !guards.tests.contains_key(&at) {
                let mut region = guards.block_region(body, moves, at, may_share);
                if may_share && region.instructions.len() == 1 && moved.placement.is_staged() {
                    region = chain::starting_at(body, moves, &guards, at).unwrap_or(region);
                }
                guards.extend(Some(region));
            }
        }
        guards
    }

    /// Loads can be merged only if they have the same answer here.
    pub fn test_of(&self, load: InstructionId) -> Option<(usize, usize)> {
        self.tests.get(&load).copied()
    }

    /// Whether any region holds more than one load instruction.
    pub fn are_shared(&self) -> bool {
        self.regions.iter().any(|it| it.instructions.len() > 1)
    }

    /// The instructions before which a guard splits a basic block, in rising order.
    pub fn block_splits(&self) -> Vec<InstructionId> {
        let in_blocks = self
            .regions
            .iter()
            .filter(|it| !matches!(it.kind, Kind::Loop(_)));
        let mut splits = Vec::new();
        for region in in_blocks {
            let loads = region
                .tests
                .iter()
                .filter(|_| matches!(region.kind, Kind::Chain));
            splits.push(region.instructions.start);
            splits.extend(loads.map(|test| test.loads[0].load.instruction));
            splits.push(region.instructions.end);
        }
        splits
    }

    fn extend(&mut self, region: Option<Region>) {
        for (index, test) in region.iter().flat_map(|it| &it.tests).enumerate() {
            let place = (self.regions.len(), index);
            (self.tests).extend(test.loads.iter().map(|it| (it.load.instruction, place)));
        }
        self.regions.extend(region);
    }

    /// Takes in the guarded loads that follow `start`, as long as their addresses are known at `start`.
    fn block_region(&self, body: &Body, moves: &Moves, start: usize, may_share: bool) -> Region {
        let Body { code, flow, .. } = body;
        let mut region = Region {
            instructions: start..start,
            kind: Kind::Block,
            tests: Vec::new(),
        };
        let length = if may_share {
            MOST_BLOCK_INSTRUCTIONS
        } else {
            1
        };
        let mut bases = Vec::new();
        for at in rest_of_block(body, start).take(length) {
            let moved = moves.get(&at).and_then(|it| Some((it, it.window?)));
            if self.tests.contains_key(&at) || (at > start && !can_diverge(&code.instructions[at]))
            {
                break;
            }
            let Some((moved, window)) = moved else {
                continue;
            };
            let load = moved.read.load;
            let base = load.register().expect("a moved load has a base register");
            let value = flow.value_before(at, base);
            if value != flow.value_before(start, base)
                || code.environment(at) != code.environment(start)
            {
                break;
            }
            let tested = Tested::new(moved.read, load.offset);
            match bases.iter().position(|&it| it == (value, window)) {
                Some(test) => region.tests[test].loads.push(tested),
                None => {
                    bases.push((value, window));
                    region.tests.push(Test::of_base(window, tested));
                }
            }
            region.instructions.end = at + 1;
        }
        let read = moves[&start].read;
        let is_one_load =
            code.instructions[start].guard.is_none() && read.extent.piece == read.load.width;
        if region.instructions.len() == 1 && is_one_load {
            region.kind = Kind::Single;
        }
        region
    }
}

impl Test {
    fn of_base(window: Window, load: Tested) -> Self {
        Self {
            window,
            recurrence: None,
            loads: vec![load],
        }
    }

    /// The bytes that the loads cover, counted from the test's address.
    pub fn bytes(&self) -> Range<i64> {
        let ends = self
            .loads
            .iter()
            .map(|it| it.distance + i64::from(it.load.width));
        let starts = self.loads.iter().map(|it| it.distance);
        starts.min().unwrap_or(0)..ends.max().unwrap_or(0)
    }
}

impl Tested {
    /// The bank sees only the low 32 bits of a distance.
    fn new(read: &Read, distance: i64) -> Self {
        Self {
            load: read.load,
            distance: (distance as i32).into(),
            alignment: (!read.extent.is_aligned).then_some(read.extent.piece),
        }
    }
}

fn rest_of_block(body: &Body, start: InstructionId) -> Range<InstructionId> {
    let block = body.flow.block_of(start).expect("a load can be reached");
    start..body.flow.instructions(block).end
}

/// The loop as a region, if it can be duplicated and any of these loads can be tested before it.
fn loop_region(
    body: &Body,
    inductions: &mut Inductions,
    id: LoopId,
    moves: &[Move],
) -> Option<Region> {
    let Body { code, flow, .. } = body;
    let (the_loop, latch) = (&flow.loops()[id], inductions.latch(id)?);
    let start = flow.instructions(the_loop.header).start;
    let sizes = the_loop
        .blocks
        .iter()
        .map(|&it| flow.instructions(it).len());
    let instructions = start..start + sizes.sum::<usize>();
    // Its text must be one piece, from the header's label to the branch back, with no loop inside.
    let is_within = |&block: &usize| {
        instructions.contains(&flow.instructions(block).start)
            && flow.loops_around(block).next() == Some(id)
    };
    let branch = flow.instructions(latch).last()?;
    let is_one_piece = the_loop.blocks.iter().all(is_within)
        && branch + 1 == instructions.end
        && code.instructions[branch].opcode.name() == "bra"
        && code.label_end(start)?.1 == code.environment(branch);
    if !is_one_piece
        || !code.instructions[instructions.clone()]
            .iter()
            .all(can_diverge)
    {
        return None;
    }

    // A loop that may stop early, or skip a load, may be right to have a last address out of range.
    let counter = inductions.counter(id).filter(|it| it.is_only_exit);
    let mut tests: Vec<Test> = Vec::new();
    for moved in moves.iter().filter(|it| it.read.extent.is_aligned) {
        let (load, window) = (moved.read.load, moved.window?);
        let base = Operand::Plain(Term::Register(load.register()?));
        let always_runs = code.instructions[load.instruction].guard.is_none()
            && flow.dominates(flow.block_of(load.instruction)?, latch);
        let can_test = |it: &Recurrence| {
            it.step == 0
                || (counter.is_some() && always_runs && it.step.unsigned_abs() <= LONGEST_STRIDE)
        };
        let address = inductions.recurrence(id, (load.instruction, &base), 32);
        let Some(mut address) = address.filter(can_test) else {
            continue;
        };
        let distance = load
            .offset
            .wrapping_add(std::mem::take(&mut address.start.constant) as i64);
        let tested = Tested::new(moved.read, distance);
        let is_same = |test: &&mut Test| {
            test.window == window
                && test
                    .recurrence
                    .as_ref()
                    .is_some_and(|it| it.start == address.start)
        };
        let has_room = tests.len() < MOST_LOOP_TESTS;
        match tests.iter_mut().find(is_same) {
            Some(test) => test.loads.push(tested),
            None if has_room => tests.push(Test {
                recurrence: Some(address),
                ..Test::of_base(window, tested)
            }),
            None => {}
        }
    }
    let moves_on = |test: &Test| test.recurrence.as_ref().is_some_and(|it| it.step != 0);
    let kind = Kind::Loop(counter.filter(|_| tests.iter().any(moves_on)));
    (!tests.is_empty()).then_some(Region {
        instructions,
        kind,
        tests,
    })
}

/// Whether the lanes of a warp may run two copies of an instruction apart. That rules out barriers,
/// shuffles and calls, and the volatile or ordered accesses by which lanes may wait for each other.
fn can_diverge(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let is_ordered = |it| {
        matches!(
            it,
            "volatile" | "relaxed" | "acquire" | "release" | "acq_rel" | "mmio"
        )
    };
    match opcode.name() {
        _ if !instruction.is_known() => false,
        "ld" | "st" | "red" => !opcode.modifiers().any(is_ordered),
        "bra" | "ret" | "exit" | "tex" | "tld4" | "addc" | "subc" | "madc" => true,
        _ => opcode.is_pure(),
    }
}
