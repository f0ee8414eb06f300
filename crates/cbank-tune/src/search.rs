//! One kernel's search: the default, all its tables alike, its folds, and then one table at a time
//! from the best so far.

use std::collections::{BTreeSet, VecDeque};

use cbank_opt::tuning::{Fold, KernelChoice, Launch, MOST_REGISTERS, Source, Value};
use cbank_opt::{Place, Placement};

use crate::fingerprint::Fingerprint;
use crate::folds::Proposals;
use crate::timing::{Observed, Timing};

/// A winner needs this share of the untouched build's launches. It is below 1, since the count varies in a
/// program that runs for a fixed time.
const LEAST_SHARE_OF_LAUNCHES: f64 = 0.98;

/// A GPU's speed can drift by this factor while a program is tuned, as its clocks settle.
const MOST_DRIFT: f64 = 1.25;

const UNTOUCHED: Place = Place::Forced(Placement::Constant);

/// The reads of one table that are placed together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub table: String,
    pub is_per_lane: bool,
}

/// The default value is what a build with no plan does.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Candidate {
    /// A place for each slot, or none to leave them all to `--place`.
    places: Vec<Place>,
    most_shared: Option<u64>,
    registers: Option<u32>,
    folds: Vec<Fold>,
    unroll: bool,
}

impl Candidate {
    /// Leaves out each pointer whose alignment its code does not rely on.
    pub fn trim(&mut self, code: &Fingerprint) {
        let is_used = |source: &Source| code.folds.iter().any(|it| it.contains_key(source));
        for fold in &mut self.folds {
            fold.retain(|source, value| *value != Value::Aligned || is_used(source));
        }
        self.folds.retain(|it| !it.is_empty());
    }
}

enum Step {
    Default,
    All {
        per_lane: Place,
        uniform: Place,
    },
    One {
        slot: usize,
        place: Place,
    },
    FewerCopies,
    FewerWarps {
        registers: u32,
    },
    Fold {
        bodies: Vec<Fold>,
        is_modest: bool,
    },
    /// The best fold, or else this one, with every loop free to unroll.
    Unroll(Vec<Fold>),
    /// Unrolling can bring neighbouring accesses together, and it takes all values to show that they are.
    UnrollAligned(Vec<Fold>),
    /// Folded values change which reads are indexed, and how often they run.
    AllIfFolded(Place),
    /// A placement that won later may have taken the fold's gain.
    Unfold,
}

#[derive(Clone)]
struct Timed {
    candidate: Candidate,
    timing: Timing,
    code: Fingerprint,
}

pub struct Search {
    pub kernel: String,
    pub untouched: Timing,
    /// The default build's time, once it is known.
    pub default: Option<Timing>,
    /// Whether any placement was timed, and whether any candidate was faster or slower than nvcc's code.
    pub tried_a_placement: bool,
    pub saw_a_difference: bool,
    launches: Vec<Launch>,
    launch_count: usize,
    slots: Vec<Slot>,
    steps: VecDeque<Step>,
    /// The code that has been timed, or is about to be.
    seen: BTreeSet<Fingerprint>,
    /// The better of the untouched code and the default. Each of the next two has beaten those before it.
    base: Timed,
    placed: Option<Timed>,
    folded: Option<Timed>,
    /// Whether the best has shown its gain a second time.
    is_confirmed: bool,
}

impl Search {
    /// The slots come with the costliest first.
    pub fn new(kernel: &str, slots: Vec<Slot>, folds: Proposals, observed: &Observed) -> Self {
        let mut search = Self {
            kernel: kernel.to_owned(),
            untouched: observed.timing.clone(),
            default: None,
            tried_a_placement: false,
            saw_a_difference: false,
            launches: observed.launches.clone(),
            launch_count: observed.count,
            steps: steps(slots.len(), folds, &observed.launches),
            seen: BTreeSet::new(),
            base: untouched(slots.len(), &observed.timing),
            placed: None,
            folded: None,
            is_confirmed: false,
            slots,
        };
        // Another input may ask for more dynamic shared memory, or for a cooperative grid that fills the GPU.
        if (observed.launches.iter()).any(|it| it.dynamic_shared > 0 || it.is_cooperative) {
            search.keep_occupancy();
        }
        search
    }

    /// Takes the code of the first [`best`](Self::best), which moves no read.
    pub fn start(&mut self, code: Fingerprint) {
        self.seen.insert(Fingerprint {
            removed_copies: 0,
            ..code.clone()
        });
        self.base.code = code;
    }

    fn unfolded(&self) -> &Timed {
        self.placed.as_ref().unwrap_or(&self.base)
    }

    fn leader(&self) -> &Timed {
        self.folded.as_ref().unwrap_or(self.unfolded())
    }

    pub fn best(&self) -> Candidate {
        self.leader().candidate.clone()
    }

    pub fn propose(&mut self) -> Option<Candidate> {
        let (mut candidate, is_folded) = (self.best(), self.folded.is_some());
        match self.steps.pop_front()? {
            Step::Default => candidate = Candidate::default(),
            Step::All { per_lane, uniform } => {
                let place = |slot: &Slot| if slot.is_per_lane { per_lane } else { uniform };
                candidate.places = self.slots.iter().map(place).collect();
            }
            Step::One { slot, place } => {
                candidate.places.resize(self.slots.len(), Place::Safe);
                candidate.places[slot] = place;
            }
            Step::FewerCopies => {
                let taken = self.leader().code.shared_bytes;
                candidate.most_shared = (taken > 0).then_some(taken / 2);
            }
            Step::FewerWarps { registers } => candidate.registers = Some(registers),
            Step::Fold { bodies, is_modest } if !(is_modest && is_folded) => {
                candidate.folds = bodies
            }
            Step::Unroll(bodies) => {
                if !is_folded {
                    candidate.folds = bodies;
                }
                candidate.unroll = true;
            }
            Step::UnrollAligned(bodies) => (candidate.folds, candidate.unroll) = (bodies, true),
            Step::AllIfFolded(place) if is_folded => {
                candidate.places = vec![place; self.slots.len()]
            }
            Step::Unfold if is_folded => (candidate.folds, candidate.unroll) = (Vec::new(), false),
            _ => return self.propose(),
        }
        Some(candidate)
    }

    /// Whether a candidate that becomes this code is worth a build.
    pub fn is_new(&mut self, candidate: &Candidate, code: &Fingerprint) -> bool {
        let is_new = self.seen.insert(code.clone());
        if !is_new && *candidate == Candidate::default() {
            self.default.get_or_insert(self.untouched.clone());
        }
        // An entry that names its places stays the same if `--place` changes.
        let base = &mut self.base;
        if base.candidate.places.is_empty() && base.code == *code && candidate.folds.is_empty() {
            base.candidate.places.clone_from(&candidate.places);
        }
        is_new
    }

    /// Whether a candidate with this first run deserves more. A first run can be the slowest, and the default is always reported.
    pub fn is_promising(&self, candidate: &Candidate, timing: &Timing) -> bool {
        let rival = match candidate.folds.is_empty() {
            true => self.unfolded(),
            false => self.leader(),
        };
        *candidate == Candidate::default() || timing.seems_faster(&rival.timing.slowest())
    }

    pub fn forget(&mut self, code: &Fingerprint) {
        self.seen.remove(code);
    }

    pub fn record(&mut self, candidate: Candidate, code: &Fingerprint, observed: &Observed) {
        let new = Timed {
            candidate,
            timing: observed.timing.clone(),
            code: code.clone(),
        };
        let timing = &observed.timing;
        self.tried_a_placement |= code.folds.is_empty() && !self.slots.is_empty();
        self.saw_a_difference |= timing.beats(&self.untouched) || self.untouched.beats(timing);
        // A program that ignores errors goes on when a launch fails, and that is no gain.
        if (observed.count as f64) < LEAST_SHARE_OF_LAUNCHES * self.launch_count as f64 {
            return;
        }
        if new.candidate == Candidate::default() && self.default.is_none() {
            self.default = Some(timing.clone());
            // No entry puts a stack copy back, so such a kernel cannot have nvcc's code.
            if self.base.code.removed_copies > 0 || timing.seems_faster(&self.untouched) {
                self.base = new;
            }
        } else if !new.candidate.folds.is_empty() {
            if !code.folds.is_empty() && timing.beats(&self.leader().timing) {
                self.folded = Some(new);
            }
        } else if timing.beats(&self.unfolded().timing) {
            self.folded.take_if(|it| !it.timing.beats(timing));
            self.placed = Some(new);
        }
    }

    pub fn keep_occupancy(&mut self) {
        self.steps.retain(|step| match *step {
            // Uniform reads are staged only together with the per-lane ones.
            Step::All {
                per_lane: place, ..
            }
            | Step::One { place, .. } => !place.may_stage(),
            Step::FewerCopies | Step::FewerWarps { .. } => false,
            _ => true,
        });
    }

    pub fn changes_occupancy(&self) -> bool {
        let best = self.best();
        best.registers.is_some() || best.places.into_iter().any(Place::may_stage)
    }

    /// Whether a drift since the first runs could explain the best's gain over the untouched code.
    pub fn is_close_call(&self) -> bool {
        let best = &self.leader().timing;
        let has_winner = self.folded.is_some() || self.placed.is_some();
        has_winner && MOST_DRIFT * best.nanoseconds() > self.untouched.nanoseconds()
    }

    /// Takes a new time for the untouched code.
    pub fn retime(&mut self, untouched: &Timing) {
        let old = std::mem::replace(&mut self.untouched, untouched.clone());
        for timing in self.default.iter_mut().chain([&mut self.base.timing]) {
            if *timing == old {
                timing.clone_from(untouched);
            }
        }
    }

    /// Takes a new measurement of the best. If its gain does not show again, the runner-up becomes
    /// the best, and this returns true.
    pub fn steps_back(&mut self, again: Option<&Timing>) -> bool {
        // The untouched code may have been timed since the runner-up was.
        let untouched = (self.base.code.removed_copies == 0).then_some(&self.untouched);
        let (winner, runner_up) = match (&self.folded, &self.placed) {
            (None, None) => return false,
            (Some(_), Some(placed)) => (&mut self.folded, &placed.timing),
            (Some(_), None) => (&mut self.folded, &self.base.timing),
            (None, Some(_)) => (&mut self.placed, &self.base.timing),
        };
        // Each further round would be another chance for noise to take a real gain away.
        let holds_against = |rival: &Timing| {
            again.is_some_and(|it| match self.is_confirmed {
                true => !rival.seems_faster(it),
                false => it.beats(rival),
            })
        };
        self.is_confirmed = holds_against(runner_up) && untouched.is_none_or(holds_against);
        !self.is_confirmed && winner.take().is_some()
    }

    /// Goes back to the untouched code. Returns whether that is a change.
    pub fn roll_back(&mut self) -> bool {
        let best = self.best();
        (self.placed, self.folded) = (None, None);
        self.base = untouched(self.slots.len(), &self.untouched);
        best != self.best()
    }

    pub fn choice(&self, candidate: Candidate) -> KernelChoice {
        let mut choice = KernelChoice {
            most_shared: candidate.most_shared,
            registers: candidate.registers,
            folds: candidate.folds,
            unroll: candidate.unroll,
            ..KernelChoice::default()
        };
        for (slot, place) in self.slots.iter().zip(candidate.places) {
            let table = choice.tables.entry(slot.table.clone()).or_default();
            *table.for_lanes(slot.is_per_lane) = Some(place);
        }
        if choice != KernelChoice::default() {
            choice.launches.clone_from(&self.launches);
        }
        choice
    }
}

fn untouched(slot_count: usize, timing: &Timing) -> Timed {
    Timed {
        candidate: Candidate {
            places: vec![UNTOUCHED; slot_count],
            ..Candidate::default()
        },
        timing: timing.clone(),
        code: Fingerprint::default(),
    }
}

fn steps(slot_count: usize, folds: Proposals, launches: &[Launch]) -> VecDeque<Step> {
    let [global, shared, banked] =
        [Placement::Global, Placement::Shared, Placement::Banked].map(Place::Forced);
    // A later candidate has to beat an earlier one, so those with the fewest assumptions come first.
    let alike = [
        (Place::Safe, Place::Safe),
        (global, global),
        (Place::Fast, Place::Fast),
        (shared, Place::Safe),
        (banked, Place::Safe),
        (shared, shared),
        (banked, banked),
    ];
    let mut steps = VecDeque::from([Step::Default]);
    if slot_count > 0 {
        steps.extend(alike.map(|(per_lane, uniform)| Step::All { per_lane, uniform }));
        steps.push_back(Step::FewerCopies);
        // An SM holds only one block of more than 768 threads with either count.
        let is_huge = launches.first().is_some_and(|it| it.block.threads() > 768);
        let counts = [40, MOST_REGISTERS].into_iter().skip(is_huge.into());
        steps.extend(counts.map(|registers| Step::FewerWarps { registers }));
    }
    let unroll = folds.first.first().cloned().map(Step::Unroll);
    let aligns = |bodies: &&Vec<Fold>| bodies.iter().flatten().any(|it| *it.1 == Value::Aligned);
    let unroll_aligned = folds.first.last().filter(aligns).cloned();
    for (proposals, is_modest) in [(folds.first, false), (folds.modest, true)] {
        steps.extend((proposals.into_iter()).map(|bodies| Step::Fold { bodies, is_modest }));
    }
    steps.extend(unroll);
    steps.extend(unroll_aligned.map(Step::UnrollAligned));
    if slot_count > 0 {
        steps.extend([UNTOUCHED, Place::Safe].map(Step::AllIfFolded));
        // With one slot, the steps that treat all alike have covered these.
        for slot in (0..slot_count).filter(|_| slot_count > 1) {
            steps
                .extend([UNTOUCHED, global, shared, banked].map(|place| Step::One { slot, place }));
        }
        steps.push_back(Step::Unfold);
    }
    steps
}
