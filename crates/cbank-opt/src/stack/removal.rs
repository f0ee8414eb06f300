//! Decides whether a stack copy that never changes can go, and how its readers then reach the source.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use cbank_analysis::estimate::is_plainly_uniform;
use cbank_analysis::proof::{Contents, Origin, Ranges, Slot, Stores, Trace, View, trace_arguments};
use cbank_analysis::{Body, FunctionId, Site};
use cbank_model::Profile;
use cbank_ptx::{InstructionId, Space, Variable};

use crate::access::legality::Legality;
use crate::plan::copy::{CopyReason, Objection};
use crate::plan::reason::Obstacle;

const LARGEST_ALIGNMENT: u32 = 16;
/// On an H200 a copied word costs a warp about 6 cycles, and a uniform read with a 64-bit address costs 0.3
/// more than one of the stack. Reads that differ from lane to lane are slower on the stack.
const BREAK_EVEN_READS: f64 = 20.0;

pub(super) struct Removal {
    pub function: FunctionId,
    pub slot: Slot,
    pub contents: Contents,
    /// The space of the source.
    pub space: Space,
    /// Whether the slot's addresses become generic ones, and not addresses in that space.
    pub is_generic: bool,
    /// The most that a load of the source may ask for.
    pub alignment: u32,
    /// Each index that is added to a local address and may have wrapped in 32 bits, with its operand's number.
    pub wrapping: Vec<(Site, usize)>,
    /// The instructions of callees that take the slot's address for a local one.
    pub in_callees: BTreeSet<Site>,
}

impl Removal {
    /// The functions that it changes.
    pub fn functions(&self) -> impl Iterator<Item = FunctionId> {
        let in_callees = self.in_callees.iter().map(|site| site.0);
        in_callees.chain([self.function])
    }
}

pub(super) struct Planner<'p, 'a> {
    legality: &'p Legality<'p, 'a>,
    profile: Profile,
    arguments: BTreeMap<FunctionId, BTreeMap<u32, Trace>>,
}

fn illegal(obstacle: Obstacle) -> CopyReason {
    Objection::Illegal(obstacle).into()
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(legality: &'p Legality<'p, 'a>, profile: Profile) -> Self {
        let arguments = BTreeMap::new();
        Self {
            legality,
            profile,
            arguments,
        }
    }

    pub fn plan(
        &mut self,
        ranges: &mut Ranges,
        stores: &mut Stores,
        mut slot: Slot,
    ) -> Result<Removal, CopyReason> {
        let View {
            program,
            function,
            body,
            ..
        } = ranges.view;
        let contents = slot.contents.clone().map_err(|_| CopyReason::Written)?;
        self.legality.can_change(function).map_err(illegal)?;
        let is_passed = !slot.trace.passes.is_empty();
        if !is_passed && slot.loads.iter().all(|load| load.offset.is_some()) {
            return Err(CopyReason::InRegisters);
        }
        let (space, alignment) = match contents {
            Contents::Literals(_) => (Space::Global, program.declaration(slot.frame).align),
            Contents::Copy { object, distance } => {
                let source = program.declaration(object);
                if source.space == Space::Global && !is_initialiser(source) {
                    return Err(Objection::SourceMayChange.into());
                }
                fit_to_source(
                    body,
                    &mut slot,
                    -distance..source.size.unwrap_or(0) as i64 - distance,
                )?;
                (
                    source.space,
                    1 << (source.align | distance as u64).trailing_zeros(),
                )
            }
        };
        let reads_per_word = self.reads_per_word(ranges, &slot);
        let is_uniform = || {
            slot.loads
                .iter()
                .all(|load| is_plainly_uniform(body, load.at))
        };
        if !is_passed && reads_per_word > BREAK_EVEN_READS && is_uniform() {
            return Err(Objection::SmallGain.into());
        }
        // An indexed read of the bank is slower than one of the data cache, so the bank suits only few reads.
        let (in_bank, cached) = (
            self.profile.constant_pass_cycles,
            self.profile.global_uniform_cycles,
        );
        let is_read_often = reads_per_word * (in_bank - cached) > cached;
        // A pointer that steps back from the start of a bank wraps around, and would seem to lie ahead.
        let needs_generic = is_passed || (space != Space::Global && slot.trace.is_ordered);
        let is_generic = needs_generic || (space != Space::Global && is_read_often);
        match self.legality.conversion(if space == Space::Param {
            space
        } else {
            Space::Const
        }) {
            Err(obstacle) if needs_generic || program.module.address_bits != 64 => {
                return Err(illegal(obstacle));
            }
            Err(_) if is_generic => return Err(Objection::SmallGain.into()),
            _ => {}
        }
        let mut removal = Removal {
            function,
            contents,
            space,
            is_generic,
            alignment: alignment.min(LARGEST_ALIGNMENT.into()) as u32,
            wrapping: Vec::new(),
            in_callees: BTreeSet::new(),
            slot,
        };
        for &at in &removal.slot.trace.derivations {
            if body.code.instructions[at].opcode.name() == "or" && !ranges.inductions.is_sum(at) {
                return Err(CopyReason::Irregular);
            }
        }
        // A vector can be read piece by piece, but not a number.
        let element = |at: InstructionId| {
            body.code.instructions[at]
                .opcode
                .types()
                .next()
                .map_or(u32::MAX, |it| it.1)
        };
        let can_split = |at: InstructionId| {
            let instruction = &body.code.instructions[at];
            let width = instruction.opcode.access_bytes().unwrap_or(u32::MAX);
            width <= removal.alignment
                || (element(at) <= removal.alignment
                    && instruction.operands[0].register().is_none())
        };
        if !removal.slot.loads.iter().all(|load| can_split(load.at)) {
            return Err(illegal(Obstacle::Misaligned));
        }
        if is_passed {
            self.follow_into_callees(stores, &mut removal)?;
        }
        Ok(removal)
    }

    /// The estimated indexed reads of a slot for each word that is copied.
    fn reads_per_word(&self, ranges: &mut Ranges, slot: &Slot) -> f64 {
        let (flow, guess) = (
            &ranges.view.body.flow,
            self.profile.caution.assumed_trip_count,
        );
        let mut reads = 0.0;
        for load in slot.loads.iter().filter(|load| load.offset.is_none()) {
            let loops = flow
                .block_of(load.at)
                .into_iter()
                .flat_map(|it| flow.loops_around(it));
            reads += loops
                .map(|it| ranges.trip_count(it).map_or(guess, |it| it as f64))
                .product::<f64>();
        }
        reads / slot.fill.map_or(1, |it| it.bytes.div_ceil(4)) as f64
    }

    /// A generic load serves every caller, so a callee that took its pointer for a local one needs no copy.
    fn follow_into_callees(
        &mut self,
        stores: &mut Stores,
        removal: &mut Removal,
    ) -> Result<(), CopyReason> {
        let program = self.legality.program;
        let mut pending = Vec::from_iter(
            removal
                .slot
                .trace
                .passes
                .iter()
                .map(|&(_, callee, position)| (callee, position)),
        );
        let mut seen = BTreeSet::from_iter(pending.iter().copied());
        while let Some((callee, position)) = pending.pop() {
            self.legality.can_change(callee).map_err(illegal)?;
            // A pointer within a struct may be read again from a copy of that struct.
            if program
                .function(callee)
                .params
                .get(position as usize)
                .and_then(|it| it.size)
                != Some(8)
            {
                return Err(CopyReason::Escapes);
            }
            let view = View::of_memory(program, callee);
            let traces = self
                .arguments
                .entry(callee)
                .or_insert_with(|| trace_arguments(view, stores));
            let Some(trace) = traces.get(&position) else {
                continue;
            };
            let opcode = |at: &InstructionId| view.body.code.instructions[*at].opcode;
            if trace.hindrance.is_some()
                || trace.derivations.iter().any(|at| opcode(at).name() == "or")
            {
                return Err(CopyReason::Irregular);
            }
            if trace.loads.iter().any(|at| {
                opcode(at)
                    .access_bytes()
                    .is_none_or(|it| it > removal.alignment)
            }) {
                return Err(illegal(Obstacle::Misaligned));
            }
            let local = trace
                .loads
                .iter()
                .chain(&trace.derivations)
                .filter(|at| opcode(at).space().is_some());
            let local: Vec<Site> = local.map(|&at| (callee, at)).collect();
            if let Some(first) = local.iter().min() {
                // Other callers of a function that takes a local address would still pass one.
                if !opcode(&first.1).has("to") {
                    return Err(CopyReason::Irregular);
                }
                removal
                    .wrapping
                    .extend(wrapping_indices(&mut Ranges::new(view), trace));
            }
            removal.in_callees.extend(local);
            let onward = trace
                .passes
                .iter()
                .map(|&(_, callee, position)| (callee, position));
            pending.extend(onward.filter(|&it| seen.insert(it)));
        }
        Ok(())
    }
}

/// Whether a variable is one in which the compiler keeps a long initialiser.
pub(super) fn is_initialiser(variable: &Variable) -> bool {
    variable.name.starts_with("__const_$")
}

/// A slot may have padding beyond its source, which lies at these offsets of the frame. A load that may
/// read the padding no longer counts as inside.
fn fit_to_source(body: &Body, slot: &mut Slot, source: Range<i64>) -> Result<(), Objection> {
    let padding = slot.bytes.end - source.end;
    if source.start > slot.bytes.start || padding >= LARGEST_ALIGNMENT.into() {
        return Err(Objection::SourceTooSmall);
    }
    for load in slot.loads.iter_mut().filter(|_| padding > 0) {
        let width = i64::from(
            body.code.instructions[load.at]
                .opcode
                .access_bytes()
                .unwrap_or(1),
        );
        if load
            .offset
            .map_or(source.end % width != 0, |it| it + width > source.end)
        {
            return Err(Objection::SourceTooSmall);
        }
        load.is_inside = false;
    }
    Ok(())
}

/// A local address has 32 bits, so an unsigned index that has wrapped below zero still works there.
fn wrapping_indices(ranges: &mut Ranges, trace: &Trace) -> Vec<(Site, usize)> {
    let (View { function, body, .. }, mut found) = (ranges.view, Vec::new());
    for &at in &trace.derivations {
        let instruction = &body.code.instructions[at];
        let mut sources = (1..).zip(instruction.sources());
        let index = sources.find(|(_, it)| ranges.origins.of_operand(at, it) == Origin::Number);
        if let ("add" | "sub" | "mad", Some((operand, index))) = (instruction.opcode.name(), index)
            && (instruction.opcode.name() == "mad" || !ranges.fits_in_32_bits(at, index))
        {
            found.push(((function, at), operand));
        }
    }
    found
}
