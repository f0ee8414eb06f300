//! Picks a placement for each load: a pure function of the reads, the profile and the legal choices.

use std::collections::BTreeMap;

use cbank_model::Profile;
use rustc_hash::FxHashMap;

use crate::legality::{Legality, Room, TableCopy};
use crate::program::{FunctionId, Site, Table};
use crate::reason::{Obstacle, Why};
use crate::survey::{Kernel, Read};
use crate::{Place, Placement, Sweep};

/// What is known of the uniform sweeps.
#[derive(Default)]
pub(crate) struct Sweeps {
    pub loads: FxHashMap<Site, Sweep>,
    /// What one read costs on the cliff.
    pub cycles: f64,
}

impl Sweeps {
    /// The bytes that a load's loop sweeps, if it is on the cliff.
    fn on_cliff(&self, site: Site) -> Option<u64> {
        let sweep = self.loads.get(&site).filter(|sweep| sweep.is_confirmed)?;
        Some(sweep.bytes)
    }
}

/// How far a function has fallen back from its best placements, and why.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) enum Retreat {
    NoStaging(Why),
    NoMoves(Why),
}

pub(crate) type Retreats = FxHashMap<FunctionId, Retreat>;

/// The copies that one kernel makes.
#[derive(Debug)]
pub(crate) struct Staging {
    pub copies: Vec<(TableCopy, Vec<Site>)>,
    pub shared_bytes: u64,
    /// The cycles that this saves each warp, compared with `global`.
    pub saving: f64,
}

#[derive(Debug, Default)]
pub(crate) struct Choices {
    pub loads: BTreeMap<Site, (Placement, Why)>,
    pub stagings: BTreeMap<FunctionId, Staging>,
}

pub(crate) struct Chooser<'c, 'a> {
    pub kernels: &'c [Kernel],
    pub legality: &'c Legality<'c, 'a>,
    pub profile: &'c Profile,
    pub sweeps: Sweeps,
}

impl Choices {
    pub fn moves_in(&self, function: FunctionId) -> bool {
        let mut loads = self.loads.range((function, 0)..(function + 1, 0));
        loads.any(|(_, (placement, _))| *placement != Placement::Constant)
    }

    pub fn moves_anything(&self) -> bool {
        self.loads
            .values()
            .any(|(placement, _)| *placement != Placement::Constant)
    }
}

impl Chooser<'_, '_> {
    pub fn choose(&self, place: Place, retreats: &Retreats) -> Choices {
        let mut by_load: BTreeMap<Site, Vec<&Read>> = BTreeMap::new();
        for read in self.kernels.iter().flat_map(|kernel| &kernel.reads) {
            by_load.entry(read.site()).or_default().push(read);
        }
        let mut choices = Choices::default();
        for (site, reads) in by_load {
            choices.loads.insert(site, self.unstaged(place, &reads));
        }
        for kernel in self.kernels {
            let staging = match place {
                Place::Fast => self.best_staging(kernel, &choices),
                Place::Forced(placement) if placement.is_staged() => {
                    self.forced_staging(kernel, placement, &mut choices)
                }
                _ => None,
            };
            if let Some(staging) = staging {
                self.stage(
                    kernel,
                    staging,
                    place,
                    retreats.get(&kernel.id),
                    &mut choices,
                );
            }
        }
        for ((function, _), choice) in &mut choices.loads {
            if let Some(Retreat::NoMoves(why)) = retreats.get(function)
                && (choice.0 != Placement::Constant || matches!(choice.1, Why::Withdrawn(_)))
            {
                *choice = (Placement::Constant, *why);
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

    /// The SM cycles that one warp spends in a kernel, without any staging.
    pub fn kernel_cycles(&self, kernel: &Kernel, placement: impl Fn(&Read) -> Placement) -> f64 {
        let reads = kernel
            .reads
            .iter()
            .map(|read| self.cycles(read, placement(read)));
        kernel.instructions / self.profile.issue_rate + reads.sum::<f64>()
    }

    /// Chooses between `constant` and `global` for one load, which several kernels may run.
    fn unstaged(&self, place: Place, reads: &[&Read]) -> (Placement, Why) {
        let total = |placement| {
            reads
                .iter()
                .map(|it| self.cycles(it, placement))
                .sum::<f64>()
        };
        let read = reads
            .iter()
            .max_by_key(|it| (it.access.addresses, it.addresses.worst, it.indexed));
        let read = read.expect("a load is listed only with a read");
        let pays = total(Placement::Constant)
            > self.profile.caution.move_margin * total(Placement::Global);
        let each = |placement| self.profile.read_cycles(placement, read.access);
        let why = match (place, self.sweeps.on_cliff(read.site())) {
            _ if !read.indexed => return (Placement::Constant, Why::Fixed),
            (Place::Forced(Placement::Constant), _) => return (Placement::Constant, Why::Forced),
            (Place::Forced(Placement::Global), _) => Why::Forced,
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

    /// The copies that `fast` makes in a kernel, if they save enough to be worth their shared memory.
    pub fn best_staging(&self, kernel: &Kernel, choices: &Choices) -> Option<Staging> {
        let placement = |read: &Read| choices.loads[&read.site()].0;
        let mut by_table: BTreeMap<Table, Vec<&Read>> = BTreeMap::new();
        for read in kernel.reads.iter().filter(|read| read.addresses.likely > 1) {
            if let (Placement::Global, Ok(table)) =
                (placement(read), self.legality.stageable_table(read))
            {
                by_table.entry(table).or_default().push(read);
            }
        }
        let mut offers: Vec<(f64, TableCopy, &[&Read])> = Vec::new();
        for (&table, reads) in &by_table {
            for placement in [Placement::Shared, Placement::Banked] {
                let copy = self.legality.copy(table, placement, reads);
                offers.push((self.saving(kernel, copy, reads), copy, reads));
            }
        }
        offers.retain(|(saving, ..)| *saving > 0.0);
        offers.sort_by(|a, b| b.0.total_cmp(&a.0));
        offers.first()?;

        let mut room = self.legality.room(kernel.id).ok()?;
        room.free = room
            .free
            .min(self.profile.affordable_shared_bytes(kernel.warps));
        let mut staging = Staging::new();
        for (saving, copy, reads) in offers {
            if staging
                .copies
                .iter()
                .all(|(made, _)| made.table != copy.table)
            {
                staging.add(copy, reads, saving, room);
            }
        }
        let reads = kernel
            .reads
            .iter()
            .map(|read| self.cycles(read, placement(read)));
        let time = self
            .profile
            .warp_cycles(reads.sum(), kernel.instructions, kernel.warps);
        let enough = self.profile.caution.staging_margin * time;
        (staging.saving >= enough).then_some(staging)
    }

    fn forced_staging(
        &self,
        kernel: &Kernel,
        placement: Placement,
        choices: &mut Choices,
    ) -> Option<Staging> {
        let room = self.legality.room(kernel.id);
        let mut refuse = |read: &Read, obstacle| {
            let choice = choices.loads.entry(read.site());
            choice.and_modify(|(_, why)| *why = Why::Illegal(placement, obstacle));
        };
        let mut by_table: BTreeMap<Table, Vec<&Read>> = BTreeMap::new();
        for read in kernel.reads.iter().filter(|read| read.indexed) {
            match self
                .legality
                .stageable_table(read)
                .and_then(|table| room.map(|_| table))
            {
                Ok(table) => by_table.entry(table).or_default().push(read),
                Err(obstacle) => refuse(read, obstacle),
            }
        }
        let mut tables: Vec<_> = by_table.into_iter().collect();
        let weight = |reads: &[&Read]| {
            reads
                .iter()
                .map(|it| self.cycles(it, Placement::Constant))
                .sum::<f64>()
        };
        tables.sort_by(|a, b| weight(&b.1).total_cmp(&weight(&a.1)));
        let mut staging = Staging::new();
        for (table, reads) in tables {
            let copy = self.legality.copy(table, placement, &reads);
            if !staging.add(copy, &reads, self.saving(kernel, copy, &reads), room.ok()?) {
                reads.iter().for_each(|read| refuse(read, Obstacle::NoRoom));
            }
        }
        (!staging.copies.is_empty()).then_some(staging)
    }

    fn saving(&self, kernel: &Kernel, copy: TableCopy, reads: &[&Read]) -> f64 {
        let saved = |read: &&Read| {
            self.cycles(read, Placement::Global) - self.cycles(read, copy.placement())
        };
        let staging = self.profile.staging_cycles(copy.shared_bytes()) / f64::from(kernel.warps);
        reads.iter().map(saved).sum::<f64>() - staging
    }

    /// Records a staging, or why it was given up.
    fn stage(
        &self,
        kernel: &Kernel,
        staging: Staging,
        place: Place,
        retreat: Option<&Retreat>,
        choices: &mut Choices,
    ) {
        let runs: FxHashMap<Site, f64> = kernel
            .reads
            .iter()
            .map(|it| (it.site(), it.runs.estimate))
            .collect();
        for (copy, sites) in &staging.copies {
            let repays = Why::Staged {
                bytes: copy.shared_bytes(),
                runs: sites.iter().map(|site| runs[site]).sum(),
            };
            for site in sites {
                choices
                    .loads
                    .entry(*site)
                    .and_modify(|choice| match retreat {
                        Some(Retreat::NoStaging(why) | Retreat::NoMoves(why)) => choice.1 = *why,
                        None if place == Place::Fast => *choice = (copy.placement(), repays),
                        None => *choice = (copy.placement(), Why::Forced),
                    });
            }
        }
        if retreat.is_none() {
            choices.stagings.insert(kernel.id, staging);
        }
    }
}

impl Staging {
    fn new() -> Self {
        Self {
            copies: Vec::new(),
            shared_bytes: 0,
            saving: 0.0,
        }
    }

    /// Adds a copy if it fits.
    fn add(&mut self, copy: TableCopy, reads: &[&Read], saving: f64, room: Room) -> bool {
        let so_far: u64 = self
            .copies
            .iter()
            .map(|(made, _)| made.shared_bytes())
            .sum();
        let total = (so_far + copy.shared_bytes()).next_multiple_of(room.padding);
        if total > room.free {
            return false;
        }
        self.copies
            .push((copy, reads.iter().map(|read| read.site()).collect()));
        self.shared_bytes = total;
        self.saving += saving;
        true
    }
}
