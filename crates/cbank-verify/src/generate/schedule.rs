//! What changes from one launch of a kernel to the next, and which of that is to be folded.

use super::family::Family;
use super::launch::Launch;
use super::settings::Setting;
use crate::rng::Rng;

/// Blocks on both sides of each test of a shape. All fit in [`WIDEST_BLOCK`].
const SHAPES: [[u32; 3]; 14] = [
    [1, 1, 1],
    [2, 1, 1],
    [1, 2, 1],
    [3, 1, 1],
    [32, 1, 1],
    [64, 1, 1],
    [64, 4, 1],
    [32, 4, 2],
    [33, 2, 1],
    [16, 4, 1],
    [16, 2, 4],
    [8, 4, 4],
    [5, 3, 3],
    [1, 1, 4],
];
pub(super) const WIDEST_BLOCK: [u32; 3] = [64, 4, 4];
/// The grids of a kernel whose shape varies. None has more than [`MOST_BLOCKS`].
const GRIDS: [[u32; 3]; 7] = [
    [4, 1, 1],
    [3, 1, 1],
    [2, 1, 1],
    [1, 1, 1],
    [2, 2, 1],
    [1, 3, 1],
    [2, 1, 2],
];
pub(super) const MOST_BLOCKS: u32 = 4;

/// One launch.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trial {
    /// The shape of its grid.
    pub grid: [u32; 3],
    /// The shape of its blocks.
    pub block: [u32; 3],
    /// The bits of each setting.
    pub(super) values: Vec<u64>,
}

impl Trial {
    /// The number of threads in its grid.
    pub fn threads(&self) -> u32 {
        self.grid.iter().chain(&self.block).product()
    }
}

/// What one folded body is to be compiled for.
#[derive(Clone, Debug)]
pub(super) struct Wish {
    /// The launch that has its values.
    pub launch: usize,
    /// For each setting, whether it is folded.
    pub settings: Vec<bool>,
    pub block: bool,
    pub grid: bool,
    /// Of all else that can be folded, such as `count` or a table's element, so many in four are.
    pub others: u32,
}

#[derive(Clone, Debug)]
pub(super) struct Schedule {
    pub trials: Vec<Trial>,
    pub wishes: Vec<Wish>,
}

pub(super) struct Scheduler<'s> {
    pub family: Family,
    pub launch: Launch,
    /// Whether the kernel works in any block and grid that fit in its launch's.
    pub shape_varies: bool,
    pub settings: &'s [Setting],
    pub rng: Rng,
}

impl Scheduler<'_> {
    /// Launch 0 has other tables than the rest. Launches 1 to 3 give the folded bodies their values, 4
    /// changes what is not folded, 5 to 7 miss a body by one value, 8 is ordinary and 9 is all edges.
    pub fn schedule(mut self) -> Schedule {
        let first = self.trial(1);
        let mut trials = vec![first; 2];
        let mut wishes = vec![self.wish(1)];
        if self.family == Family::Tables {
            return Schedule { trials, wishes };
        }
        let bodies = self.rng.weighted(&[(6, 1), (3, 2), (1, 3)]);
        for launch in 2..=3 {
            let trial = match (launch <= bodies, self.rng.one_in(2)) {
                (true, true) => self.near_miss(&trials[1], &wishes[0]),
                (true, false) => self.trial(2),
                (false, _) => self.hit(&trials[1], &wishes[0], 1),
            };
            trials.push(trial);
            wishes.extend((launch <= bodies).then(|| self.wish(launch)));
        }
        trials.push(self.hit(&trials[1], &wishes[0], 4));
        for wish in wishes.iter().cycle().take(3) {
            trials.push(self.near_miss(&trials[wish.launch], wish));
        }
        trials.extend([self.trial(0), self.trial(4)]);
        // Few settings decide what such a kernel does, so its launches have to differ more.
        if self.family == Family::Versions {
            for launch in [0, 4, 6, 7] {
                trials[launch] = self.trial(2);
            }
        }
        Schedule { trials, wishes }
    }

    /// So many of four values are edges.
    fn trial(&mut self, edges: u32) -> Trial {
        let rng = &mut self.rng;
        let value = |it: &Setting| it.value(rng.below(4) < edges, rng);
        let values = self.settings.iter().map(value).collect();
        let (grid, block) = (self.grid(), self.block());
        Trial {
            grid,
            block,
            values,
        }
    }

    fn grid(&mut self) -> [u32; 3] {
        match self.shape_varies {
            true => self.rng.pick(&GRIDS),
            false => [self.launch.blocks, 1, 1],
        }
    }

    fn block(&mut self) -> [u32; 3] {
        match self.family {
            Family::Versions => self.rng.pick(&SHAPES),
            _ if self.shape_varies && self.rng.one_in(3) => self.narrower(self.launch.block),
            _ => self.launch.block,
        }
    }

    fn narrower(&mut self, mut block: [u32; 3]) -> [u32; 3] {
        let axes = Vec::from_iter((0..3).filter(|&it| block[it] > 1));
        if !axes.is_empty() {
            let extent = &mut block[self.rng.pick(&axes)];
            *extent = self.rng.pick(&[*extent - 1, *extent / 2]);
        }
        block
    }

    fn wish(&mut self, launch: usize) -> Wish {
        let (share, rng) = (self.rng.pick(&[2, 3, 4, 4]), &mut self.rng);
        Wish {
            launch,
            settings: self.settings.iter().map(|_| rng.below(4) < share).collect(),
            block: rng.below(4) < share,
            grid: rng.one_in(2),
            others: rng.pick(&[0, 2, 4, 4]),
        }
    }

    /// A launch that has a body's values, and new ones for the rest.
    fn hit(&mut self, folded: &Trial, wish: &Wish, edges: u32) -> Trial {
        let mut trial = self.trial(edges);
        for setting in (0..wish.settings.len()).filter(|&it| wish.settings[it]) {
            trial.values[setting] = folded.values[setting];
        }
        if wish.block {
            trial.block = folded.block;
        }
        if wish.grid {
            trial.grid = folded.grid;
        }
        trial
    }

    fn near_miss(&mut self, folded: &Trial, wish: &Wish) -> Trial {
        let mut trial = folded.clone();
        let settings = Vec::from_iter((0..wish.settings.len()).filter(|&it| wish.settings[it]));
        match self.rng.below(8) {
            0 if self.shape_varies && wish.block => trial.block = self.narrower(trial.block),
            1 if self.shape_varies && wish.grid => trial.grid = self.grid(),
            _ if settings.is_empty() => {}
            _ => {
                let is_zero = |&it: &usize| self.settings[it].is_float_zero(trial.values[it]);
                let zero = settings.iter().copied().find(is_zero);
                let it = (zero.filter(|_| self.rng.one_in(2)))
                    .unwrap_or_else(|| self.rng.pick(&settings));
                trial.values[it] = self.settings[it].near(trial.values[it], &mut self.rng);
            }
        }
        trial
    }
}
