//! Gives a kernel a second version for the launches in which some of its moves would not pay.
//!
//! The test at its start looks only at the block's shape and at settings. So the whole grid takes one
//! version, barriers and all. Either version is right for any launch.

use std::collections::BTreeMap;

use cbank_analysis::estimate::{ExecutionCount, loops_that_step};
use cbank_analysis::proof::{Inductions, View};
use cbank_model::{Placement, WARP_SIZE};
use cbank_ptx::LoopId;

use crate::access::kernel::Kernel;
use crate::emit::lines::{Lines, PAYS, emit};
use crate::emit::recompute::Recomputer;
use crate::emit::version::whole_body;
use crate::place::guard::bypass::{can_vote, wants_vote};
use crate::place::guard::region::{Doubt, Move, can_diverge};
use crate::place::moves::{FunctionMoves, SecondVersion};
use crate::place::staging::layout::Staging;
use crate::plan::Exception;

/// A warp of up to this many threads waits less for the bank than for the data cache.
const FEWEST_THREADS: u32 = 2;
/// The test for a tiny block doubles a kernel's code. It is made only where the kernel is short, and
/// where reads are frequent enough for their latency to show.
const MOST_INSTRUCTIONS: usize = 500;
const MOST_INSTRUCTIONS_PER_READ: f64 = 50.0;
/// Loops' distances are cut off here, so that the product of two fits in 32 bits.
const LONGEST_DISTANCE: u64 = (1 << 15) - 1;
/// With longer steps, that would cut off short loops too.
const MOST_STEP: u64 = 64;
/// A copy has to be repaid this many times over, since the model is hopeful about short loops.
const COPY_MARGIN: f64 = 1.5;
/// Up to this many threads share a copy's cost, and more only wait with them. A lone warp has no other
/// to hide its loads behind, so the first does not count.
const MOST_COPIERS: u32 = 256;
/// A loop with a smaller share of the staged reads, such as a remainder, cannot repay the copies.
const LEAST_SHARE: f64 = 0.15;

/// Adds the versions that a test at the start can choose among, and takes over the doubts that it settles.
pub(crate) fn add_versions(view: View, kernel: &Kernel, moves: &mut FunctionMoves) {
    let text = whole_body(view.program, view.function).map(|it| it.of(view.program.module.source));
    // A callee would read a copy that the second version does not make.
    let is_shared = |it: &Staging| it.first_callee.is_some() || !it.alias_test.tables.is_empty();
    // Each version's prologue needs a place before that of any edit to the first statement.
    if view.program.function(view.function).is_kernel
        && text.is_some_and(|it| it.starts_with(char::is_whitespace))
        && !moves.staging.as_deref().is_some_and(is_shared)
    {
        let second = without_copies(view, kernel, moves);
        moves.second = second
            .or_else(|| with_fewer_moves(view, kernel, moves))
            .map(Box::new);
    }
}

/// The version for a block that reads too little to repay its copies.
fn without_copies<'r>(
    view: View,
    kernel: &Kernel,
    moves: &FunctionMoves<'r>,
) -> Option<SecondVersion<'r>> {
    let staging = moves.staging.as_deref()?;
    // For each nest of loops, the runs of one of its staged reads, and of all.
    let mut nests: BTreeMap<Vec<LoopId>, (ExecutionCount, f64)> = BTreeMap::new();
    let mut second = FunctionMoves::default();
    for (&at, &moved) in &moves.loads {
        let Move { read, .. } = moved;
        if moved.placement.is_staged() {
            let loops = view.body.flow.loops_around(view.body.flow.block_of(at)?);
            let nest = nests.entry(loops.collect()).or_insert((read.runs, 0.0));
            nest.1 += read.is_left_to_model().then_some(read.runs.estimate)?;
        }
        if read.home() != Placement::Global {
            let placement = Placement::Global;
            second.loads.insert(at, Move { placement, ..moved });
        }
    }
    let all: f64 = nests.values().map(|it| it.1).sum();
    let needed = COPY_MARGIN * staging.copying / (staging.saving + staging.copying);
    let (mut test, mut inductions) = (Recomputer::new(view.body), Inductions::new(view));
    for (loops, (each, own)) in nests.iter().filter(|it| it.1.1 >= LEAST_SHARE * all) {
        let threads = f64::from((kernel.warps * WARP_SIZE).min(MOST_COPIERS) - WARP_SIZE);
        let enough = (!each.is_known).then_some(each.estimate * threads * needed * all / own)?;
        let (product, unit) = count_iterations(view, &mut inductions, loops, &mut test)?;
        let enough = i32::try_from((enough * unit as f64) as u64).ok()?;
        let code = &mut test.code;
        block_threads(kernel, code);
        emit!(code, "min.s32 %cbank_x, %cbank_x, {MOST_COPIERS};");
        emit!(code, "sub.s32 %cbank_x, %cbank_x, {WARP_SIZE};");
        emit!(code, "mul.lo.s32 {product}, {product}, %cbank_x; }}");
        emit!(code, "setp.ge.or.s32 {PAYS}, {product}, {enough}, {PAYS};");
    }
    add_versions(view, kernel, &mut second);
    (!test.code.0.is_empty()).then_some(SecondVersion {
        test: test.code,
        exceptions: BTreeMap::new(),
        moves: second,
    })
}

/// The version for a launch in which some reads are faster in the bank.
fn with_fewer_moves<'r>(
    view: View,
    kernel: &Kernel,
    moves: &mut FunctionMoves<'r>,
) -> Option<SecondVersion<'r>> {
    let mut test = Recomputer::new(view.body);
    let mut exceptions = BTreeMap::new();
    if moves.staging.is_none() {
        exceptions.extend(test_shape(moves, &mut test.code));
        exceptions.extend(test_sweeps(view, moves, &mut test));
    }
    if exceptions.is_empty() && may_run_alone(view, kernel, moves) {
        block_threads(kernel, &mut test.code);
        emit!(
            test.code,
            "setp.gt.u32 {PAYS}, %cbank_x, {FEWEST_THREADS}; }}"
        );
        exceptions.extend(moves.loads.keys().map(|&at| (at, Exception::TinyBlock)));
    }
    let mut second = FunctionMoves::default();
    for (at, moved) in &mut moves.loads {
        match exceptions.contains_key(at) {
            true => moved.doubt = moved.doubt.filter(|it| *it == Doubt::LanesAgree),
            false => _ = second.loads.insert(*at, *moved),
        }
    }
    (!exceptions.is_empty()).then_some(SecondVersion {
        test: test.code,
        exceptions,
        moves: second,
    })
}

/// Whether the kernel could be one that does a serial job in each block.
fn may_run_alone(view: View, kernel: &Kernel, moves: &FunctionMoves) -> bool {
    let (instructions, moved) = (&view.body.code.instructions, || moves.loads.values());
    let reads: f64 = moved().map(|it| it.read.runs.estimate).sum();
    let has_votes = can_vote(view.program.module) && moved().all(wants_vote);
    !kernel.has_known_block
        && !has_votes
        && moved().all(|it| it.read.is_left_to_model() && it.read.addresses.likely > 1)
        && moved().any(|it| view.body.is_in_loop(it.read.load.instruction))
        && reads * MOST_INSTRUCTIONS_PER_READ >= kernel.work.instructions.estimate
        && instructions.len() <= MOST_INSTRUCTIONS
        && instructions.iter().all(can_diverge)
}

/// Opens a scope, in which `%cbank_x`, `%cbank_y` and `%cbank_z` hold them.
fn block_extents(code: &mut Lines) {
    emit!(
        code,
        "{{ .reg .b32 %cbank_x, %cbank_y, %cbank_z; .reg .pred %cbank_rows;"
    );
    for axis in ["x", "y", "z"] {
        emit!(code, "mov.u32 %cbank_{axis}, %ntid.{axis};");
    }
}

/// Opens a scope, in which `%cbank_x` holds their number.
fn block_threads(kernel: &Kernel, code: &mut Lines) {
    if !kernel.has_rows {
        return emit!(code, "{{ .reg .b32 %cbank_x; mov.u32 %cbank_x, %ntid.x;");
    }
    block_extents(code);
    emit!(code, "mul.lo.u32 %cbank_x, %cbank_x, %cbank_y;");
    emit!(code, "mul.lo.u32 %cbank_x, %cbank_x, %cbank_z;");
}

/// The moves pay if a warp can hold parts of several rows, or of several planes where rows do not matter.
fn test_shape(moves: &FunctionMoves, code: &mut Lines) -> Vec<(usize, Exception)> {
    let doubted = (moves.loads.iter()).filter(|it| it.1.doubt == Some(Doubt::BlockIsWide));
    let Some(by_row) = doubted.clone().map(|it| it.1.read.differs_by_row).max() else {
        return Vec::new();
    };
    block_extents(code);
    let joined = if by_row { "z" } else { "x" };
    emit!(
        code,
        "mul.lo.u32 %cbank_{joined}, %cbank_{joined}, %cbank_y;"
    );
    emit!(code, "and.b32 %cbank_x, %cbank_x, 31;");
    emit!(code, "setp.gt.u32 %cbank_rows, %cbank_z, 1;");
    emit!(
        code,
        "setp.ne.and.u32 %cbank_rows, %cbank_x, 0, %cbank_rows;"
    );
    emit!(code, "or.pred {PAYS}, {PAYS}, %cbank_rows; }}");
    doubted.map(|it| (*it.0, Exception::WideBlock)).collect()
}

/// The moves pay if any sweep is long enough to reach the cliff.
fn test_sweeps(
    view: View,
    moves: &FunctionMoves,
    test: &mut Recomputer,
) -> Vec<(usize, Exception)> {
    let mut sweeps: BTreeMap<(Vec<LoopId>, u64), Vec<usize>> = BTreeMap::new();
    for (&at, Move { doubt, .. }) in &moves.loads {
        if let Some(Doubt::SweepIsShort { iterations }) = *doubt
            && let Some(loops) = loops_that_step(view.body, at)
        {
            sweeps.entry((loops, iterations)).or_default().push(at);
        }
    }
    let (mut inductions, mut exceptions) = (Inductions::new(view), Vec::new());
    for ((loops, iterations), loads) in sweeps.into_iter().filter(|it| !it.0.0.is_empty()) {
        let before = test.code.0.len();
        match count_iterations(view, &mut inductions, &loops, test) {
            Some((product, unit)) if iterations * unit <= LONGEST_DISTANCE => {
                let enough = iterations * unit;
                emit!(
                    test.code,
                    "setp.ge.or.s32 {PAYS}, {product}, {enough}, {PAYS};"
                );
                exceptions.extend(loads.iter().map(|&at| (at, Exception::ShortSweep)));
            }
            _ => test.code.0.truncate(before),
        }
    }
    exceptions
}

/// Multiplies the distances that the loops' counters cover, which saves dividing each by its step.
/// Returns the product's register, and what it holds for one iteration.
fn count_iterations(
    view: View,
    inductions: &mut Inductions,
    loops: &[LoopId],
    test: &mut Recomputer,
) -> Option<(String, u64)> {
    let (product, mut unit) = (test.fresh(4), 1);
    emit!(test.code, "mov.b32 {product}, 1;");
    for &id in loops {
        let (counter, header) = (inductions.counter(id)?, view.body.flow.loops()[id].header);
        let start = test.sum(&counter.value.start, header)?;
        let limit = test.sum(&counter.limit, header)?;
        let step = counter.value.step.unsigned_abs();
        unit = Some(unit * step).filter(|&it| it <= MOST_STEP)?;
        let [from, to] = match counter.value.step > 0 {
            true => [&start, &limit],
            false => [&limit, &start],
        };
        let (code, distance) = (&mut test.code, &start);
        emit!(code, "sub.s32 {distance}, {to}, {from};");
        // The counter is tested after its first step.
        emit!(code, "add.s32 {distance}, {distance}, {step};");
        emit!(code, "min.s32 {distance}, {distance}, {LONGEST_DISTANCE};");
        emit!(code, "max.s32 {distance}, {distance}, 0;");
        emit!(code, "mul.lo.s32 {product}, {product}, {distance};");
        emit!(code, "min.s32 {product}, {product}, {LONGEST_DISTANCE};");
    }
    Some((product, unit))
}
