//! How much of the GPU's time each kernel took, and where its code is.

use std::collections::BTreeMap;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::symbols::Kernel;

/// The kernels of one process or of several, by mangled name.
#[derive(Default)]
pub struct Times(FxHashMap<Rc<str>, TimedKernel>);

/// All of one kernel's runs.
#[derive(Default, Clone)]
#[non_exhaustive]
pub struct TimedKernel {
    /// Its module's image and the GPU's architecture, if its launch was seen.
    pub code: Option<(Rc<[u8]>, u32)>,
    /// How often it ran.
    pub launches: u64,
    /// The nanoseconds that it spent in blocks of each shape.
    pub by_block: BTreeMap<[u32; 3], u64>,
}

impl TimedKernel {
    /// Its whole time.
    pub fn nanoseconds(&self) -> f64 {
        self.by_block.values().map(|&it| it as f64).sum()
    }

    fn add(&mut self, block: [u32; 3], nanoseconds: u64) {
        let time = self.by_block.entry(block).or_default();
        *time = time.saturating_add(nanoseconds);
    }
}

impl Times {
    pub(crate) fn add_code(&mut self, kernel: &Kernel) {
        let timed = self.0.entry(kernel.mangled.clone()).or_default();
        if timed.code.is_none() {
            timed.code = kernel.code.as_ref().map(|it| (it.image.clone(), it.arch));
        }
    }

    pub(crate) fn add(&mut self, name: &str, block: [u32; 3], launches: u64, nanoseconds: u64) {
        let timed = self.0.entry(name.into()).or_default();
        timed.launches = timed.launches.saturating_add(launches);
        timed.add(block, nanoseconds);
    }

    /// Adds another process's times.
    pub fn merge(&mut self, other: &Self) {
        for (name, new) in other.kernels() {
            let timed = self.0.entry(name.clone()).or_default();
            timed.code = timed.code.take().or_else(|| new.code.clone());
            timed.launches = timed.launches.saturating_add(new.launches);
            (new.by_block.iter()).for_each(|(&block, &time)| timed.add(block, time));
        }
    }

    /// Each kernel that has a time.
    pub fn kernels(&self) -> impl Iterator<Item = (&Rc<str>, &TimedKernel)> {
        self.0.iter().filter(|it| !it.1.by_block.is_empty())
    }
}
