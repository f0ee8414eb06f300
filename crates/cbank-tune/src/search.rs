//! One kernel's search: first all its tables alike, then one table at a time from the best so far.

use std::collections::{BTreeSet, VecDeque};

use cbank_opt::tuning::{KernelChoice, Launch};
use cbank_opt::{Place, Placement};

use crate::fingerprint::Fingerprint;
use crate::timing::{Observed, Timing};

/// A winner needs this share of the untouched build's launches. It is below 1, since the count varies in a
/// program that runs for a fixed time.
const LEAST_SHARE_OF_LAUNCHES: f64 = 0.98;

const UNTOUCHED: Place = Place::Forced(Placement::Constant);

/// The reads of one table that are placed together.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Slot {
    pub table: String,
    pub is_per_lane: bool,
}

/// A place for each slot.
#[derive(Debug, Clone, PartialEq)]
pub struct Candidate {
    places: Vec<Place>,
    most_shared: Option<u64>,
}

enum Step {
    All { per_lane: Place, uniform: Place },
    One { slot: usize, place: Place },
    FewerCopies,
}

pub struct Search {
    pub kernel: String,
    pub untouched: Timing,
    pub saw_a_difference: bool,
    launches: Vec<Launch>,
    launch_count: usize,
    slots: Vec<Slot>,
    steps: VecDeque<Step>,
    /// The code that has been timed, or is about to be.
    seen: BTreeSet<Fingerprint>,
    /// The fastest so far with the shared memory that it takes, unless that is the untouched code.
    winner: Option<(Candidate, Timing, u64)>,
}

impl Search {
    /// The slots come with the costliest first.
    pub fn new(kernel: &str, slots: Vec<Slot>, observed: &Observed) -> Self {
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
        let alike = alike.map(|(per_lane, uniform)| Step::All { per_lane, uniform });
        let singly = (0..slots.len()).flat_map(|slot| {
            [UNTOUCHED, global, shared, banked].map(|place| Step::One { slot, place })
        });
        let mut search = Self {
            kernel: kernel.to_owned(),
            untouched: observed.timing.clone(),
            saw_a_difference: false,
            launches: observed.launches.clone(),
            launch_count: observed.count,
            steps: alike
                .into_iter()
                .chain([Step::FewerCopies])
                .chain(singly)
                .collect(),
            slots,
            seen: BTreeSet::new(),
            winner: None,
        };
        // Another input may ask for more dynamic shared memory, or for a cooperative grid that fills the GPU.
        if (observed.launches.iter()).any(|it| it.dynamic_shared > 0 || it.is_cooperative) {
            search.forbid_staging();
        }
        search
    }

    pub fn best(&self) -> Candidate {
        let untouched = || Candidate {
            places: vec![UNTOUCHED; self.slots.len()],
            most_shared: None,
        };
        self.winner
            .as_ref()
            .map_or_else(untouched, |it| it.0.clone())
    }

    pub fn propose(&mut self) -> Option<Candidate> {
        let mut candidate = self.best();
        match self.steps.pop_front()? {
            Step::All { per_lane, uniform } => {
                let place = |slot: &Slot| if slot.is_per_lane { per_lane } else { uniform };
                candidate.places = self.slots.iter().map(place).collect();
            }
            Step::One { slot, place } => candidate.places[slot] = place,
            Step::FewerCopies => {
                let taken = self.winner.as_ref().map(|it| it.2).filter(|&it| it > 0);
                candidate.most_shared = taken.map(|bytes| bytes / 2);
            }
        }
        Some(candidate)
    }

    /// Whether a candidate that becomes this code is worth a build.
    pub fn is_new(&mut self, code: Fingerprint) -> bool {
        self.seen.insert(code)
    }

    pub fn forget(&mut self, code: &Fingerprint) {
        self.seen.remove(code);
    }

    pub fn record(&mut self, candidate: Candidate, code: &Fingerprint, observed: &Observed) {
        let timing = &observed.timing;
        self.saw_a_difference |= timing.beats(&self.untouched) || self.untouched.beats(timing);
        // A program that ignores errors goes on when a launch fails, and that is no gain.
        let ran_in_full =
            observed.count as f64 >= LEAST_SHARE_OF_LAUNCHES * self.launch_count as f64;
        if ran_in_full && timing.beats(self.winner.as_ref().map_or(&self.untouched, |it| &it.1)) {
            self.winner = Some((candidate, timing.clone(), code.shared_bytes));
        }
    }

    pub fn forbid_staging(&mut self) {
        self.steps.retain(|step| match *step {
            // Uniform reads are staged only together with the per-lane ones.
            Step::All {
                per_lane: place, ..
            }
            | Step::One { place, .. } => !place.may_stage(),
            Step::FewerCopies => false,
        });
    }

    pub fn stages(&self) -> bool {
        self.best().places.into_iter().any(Place::may_stage)
    }

    /// Goes back to the untouched code. Returns whether there was a winner.
    pub fn roll_back(&mut self) -> bool {
        self.winner.take().is_some()
    }

    pub fn choice(&self, candidate: Candidate) -> KernelChoice {
        let mut choice = KernelChoice {
            launches: self.launches.clone(),
            most_shared: candidate.most_shared,
            ..KernelChoice::default()
        };
        for (slot, place) in self.slots.iter().zip(candidate.places) {
            let table = choice.tables.entry(slot.table.clone()).or_default();
            *table.for_lanes(slot.is_per_lane) = Some(place);
        }
        choice
    }
}
