//! Picks a placement for each load: a pure function of the reads, the profile and the legal choices.

use std::collections::BTreeMap;

use cbank_model::Profile;
use rustc_hash::FxHashMap;

use crate::guard::{Guards, Move, Moves};
use crate::legality::Legality;
use crate::merge::Widening;
use crate::program::{FunctionId, Program, Site};
use crate::reason::{Obstacle, Why};
use crate::staging::{Stager, Staging};
use crate::survey::{Kernel, Read};
use crate::sweep::Sweeps;
use crate::{Place, Placement};

/// How far a function has fallen back from its best placements, and why.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Retreat {
    NoStaging(Why),
    NoMoves(Why),
}

pub(crate) type Retreats = FxHashMap<FunctionId, Retreat>;

#[derive(Default)]
pub(crate) struct Choices<'r> {
    pub loads: BTreeMap<Site, (Placement, Why)>,
    /// The loads that leave the bank, for each function that has any.
    pub moves: BTreeMap<FunctionId, Moves<'r>>,
    pub guards: BTreeMap<FunctionId, Guards>,
    pub stagings: BTreeMap<FunctionId, Staging>,
    pub widenings: BTreeMap<FunctionId, Widening>,
}

pub(crate) struct Chooser<'c, 'a> {
    pub program: &'c Program<'c, 'a>,
    pub kernels: &'c [Kernel],
    pub legality: &'c Legality<'c, 'a>,
    pub profile: &'c Profile,
    pub sweeps: Sweeps,
}

impl Choices<'_> {
    pub fn moves_in(&self, function: FunctionId) -> bool {
        self.moves.contains_key(&function)
    }

    pub fn placement(&self, read: &Read) -> Placement {
        self.loads[&read.site()].0
    }

    fn explain(&mut self, read: &Read, why: Why) {
        (self.loads.entry(read.site())).and_modify(|choice| choice.1 = why);
    }
}

/// Of the ways in which several kernels run one load, the one that needs a move most.
fn decisive<'r>(reads: &[&'r Read]) -> &'r Read {
    let need = |it: &&&Read| (it.access.addresses, it.addresses.worst, it.indexed);
    let read = reads.iter().max_by_key(need);
    read.expect("a load is listed only with a read")
}

impl<'c> Chooser<'c, '_> {
    pub fn choose(&self, retreats: &Retreats) -> Choices<'c> {
        let mut by_load: BTreeMap<Site, Vec<&Read>> = BTreeMap::new();
        for read in self.kernels.iter().flat_map(|kernel| &kernel.reads) {
            by_load.entry(read.site()).or_default().push(read);
        }
        let mut choices = Choices::default();
        for (&site, reads) in &by_load {
            choices.loads.insert(site, self.unstaged(reads));
        }
        for kernel in self.kernels {
            let staging = self.staging(kernel, &choices, |read| read.place);
            self.explain_refusals(kernel, &mut choices);
            if let Some(staging) = staging {
                self.stage(kernel, staging, retreats.get(&kernel.id), &mut choices);
            }
        }
        for ((function, _), choice) in &mut choices.loads {
            if let Some(Retreat::NoMoves(why)) = retreats.get(function)
                && (choice.0 != Placement::Constant || matches!(choice.1, Why::Withdrawn(_)))
            {
                *choice = (Placement::Constant, *why);
            }
        }
        for (site @ (function, at), reads) in by_load {
            let (read, placement) = (decisive(&reads), choices.loads[&site].0);
            if placement != Placement::Constant {
                let window = self.legality.window(read);
                let moved = Move {
                    read,
                    placement,
                    window,
                };
                choices.moves.entry(function).or_default().insert(at, moved);
            }
        }
        choices
    }

    /// The SM cycles that one warp spends on all the runs of a read.
    pub fn cycles(&self, read: &Read, placement: Placement) -> f64 {
        match placement == Placement::Constant && self.sweeps.on_cliff(read.site()).is_some() {
            true => read.runs.estimate * self.sweeps.cycles,
            false => read.cycles(self.profile, placement),
        }
    }

    /// The SM cycles that one warp spends on a kernel's reads, without any staging.
    fn read_cycles(&self, kernel: &Kernel, placement: impl Fn(&Read) -> Placement) -> f64 {
        let cycles = |read| self.cycles(read, placement(read));
        kernel.reads.iter().map(cycles).sum()
    }

    /// The same with the kernel's other instructions, as if nothing overlapped. A difference between two
    /// of these is what their reads differ by, which the slowest of several parallel units would hide.
    pub fn kernel_cycles(&self, kernel: &Kernel, placement: impl Fn(&Read) -> Placement) -> f64 {
        kernel.instructions / self.profile.issue_rate + self.read_cycles(kernel, placement)
    }

    /// Chooses between `constant` and `global` for one load, which several kernels may run.
    fn unstaged(&self, reads: &[&Read]) -> (Placement, Why) {
        let total = |placement| {
            reads
                .iter()
                .map(|it| self.cycles(it, placement))
                .sum::<f64>()
        };
        let read = decisive(reads);
        let pays = total(Placement::Constant)
            > self.profile.caution.move_margin * total(Placement::Global);
        let each = |placement| self.profile.read_cycles(placement, read.access);
        // A kernel that was tuned has the say. Of several, one that wants no move cannot lose by that.
        let stays = |it: &Read| it.place == Place::Forced(Placement::Constant);
        let decider = reads
            .iter()
            .copied()
            .max_by_key(|it| (it.is_tuned, stays(it)))
            .unwrap_or(read);
        let why = match (decider.place, self.sweeps.on_cliff(read.site())) {
            _ if !read.indexed => return (Placement::Constant, Why::Fixed),
            (Place::Forced(Placement::Constant), _) => {
                return (Placement::Constant, decider.why_forced());
            }
            (Place::Forced(Placement::Global), _) => decider.why_forced(),
            _ if !pays => return (Placement::Constant, self.why_stay(read)),
            (_, Some(bytes)) => Why::Sweep { bytes },
            _ if read.addresses.likely == 1 => Why::BlockMayBeNarrow,
            _ => Why::Serialized {
                before: each(Placement::Constant),
                after: each(Placement::Global),
            },
        };
        match self.legality.global(read) {
            Ok(()) => (Placement::Global, why),
            Err(obstacle) => (
                Placement::Constant,
                Why::Illegal(Placement::Global, obstacle),
            ),
        }
    }

    fn why_stay(&self, read: &Read) -> Why {
        match (read.addresses.likely, read.addresses.worst) {
            _ if self.sweeps.loads.contains_key(&read.site()) => Why::SweepUnchecked,
            (1, 1) => Why::Uniform,
            (1, _) => Why::UniformInLikelyBlock,
            _ => Why::SmallGain,
        }
    }

    /// The copies that a kernel makes if its reads are placed so. What is left to `fast` has to save
    /// enough to be worth its shared memory.
    pub fn staging(
        &self,
        kernel: &Kernel,
        choices: &Choices,
        place: impl Fn(&Read) -> Place,
    ) -> Option<Staging> {
        let wanted = kernel.reads.iter().filter_map(|read| {
            let is_slow = read.addresses.likely > 1 && choices.placement(read) == Placement::Global;
            let forced = match place(read) {
                Place::Forced(placement) if placement.is_staged() && read.indexed => {
                    Some(placement)
                }
                Place::Fast if is_slow => None,
                _ => return None,
            };
            Some((read, self.legality.stageable_table(read).ok()?, forced))
        });
        let wanted: Vec<_> = wanted.collect();
        wanted.first()?;
        let mut room = self.legality.room(kernel).ok()?;
        let mut enough = f64::NEG_INFINITY;
        if wanted.iter().all(|(.., forced)| forced.is_none()) {
            room = room.at_most(self.profile.affordable_shared_bytes(kernel.warps));
            let reads = self.read_cycles(kernel, |read| choices.placement(read));
            let time = (self.profile).warp_cycles(reads, kernel.instructions, kernel.warps);
            enough = self.profile.caution.staging_margin * time;
        }
        let stager = Stager {
            program: self.program,
            profile: self.profile,
            kernel,
            room,
        };
        let staging = stager.stage(&wanted);
        (!staging.copies.is_empty() && staging.saving >= enough).then_some(staging)
    }

    /// Says of each read that was forced into a copy why it would not be in one.
    fn explain_refusals(&self, kernel: &Kernel, choices: &mut Choices) {
        let mut room = None;
        for read in kernel.reads.iter().filter(|read| read.indexed) {
            if let Place::Forced(placement) = read.place
                && placement.is_staged()
            {
                let room = *room.get_or_insert_with(|| self.legality.room(kernel));
                let obstacle = self.legality.stageable_table(read).and(room).err();
                let obstacle = obstacle.unwrap_or(Obstacle::NoRoom);
                choices.explain(read, Why::Illegal(placement, obstacle));
            }
        }
    }

    /// Records a staging, or why it was given up.
    fn stage(
        &self,
        kernel: &Kernel,
        staging: Staging,
        retreat: Option<&Retreat>,
        choices: &mut Choices,
    ) {
        let reads: FxHashMap<Site, &Read> = kernel.reads.iter().map(|it| (it.site(), it)).collect();
        for staged in &staging.copies {
            let served = staged
                .loads
                .iter()
                .map(|it| reads[&(kernel.id, it.instruction)]);
            let repays = Why::Staged {
                bytes: staged.copy.shared_bytes(),
                runs: served.clone().map(|read| read.runs.estimate).sum(),
            };
            for read in served {
                let why = match read.place {
                    Place::Fast => repays,
                    _ => read.why_forced(),
                };
                match retreat {
                    Some(Retreat::NoStaging(why) | Retreat::NoMoves(why)) => {
                        choices.explain(read, *why)
                    }
                    None => _ = (choices.loads).insert(read.site(), (staged.copy.placement(), why)),
                }
            }
        }
        if retreat.is_none() {
            choices.stagings.insert(kernel.id, staging);
        }
    }
}
