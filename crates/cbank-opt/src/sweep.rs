//! Finds the loops that are on the sweep cliff.
//!
//! The PTX shows only that a loop walks a table with one address a warp. Whether that is slow depends
//! on whether ptxas unrolls it to fixed offsets, so each suspect is confirmed in the machine code.

use std::collections::BTreeMap;

use cbank_model::Cliff;
use cbank_ptx::Space;
use rustc_hash::FxHashMap;

use crate::Sweep;
use crate::program::{Program, Site};
use crate::survey::{Kernel, Read};
use crate::verify::Machine;

/// What is known of the uniform sweeps.
#[derive(Default)]
pub(crate) struct Sweeps {
    pub loads: FxHashMap<Site, Sweep>,
    /// What one read costs on the cliff.
    pub cycles: f64,
}

impl Sweeps {
    /// The bytes that a load's loop sweeps, if it is on the cliff.
    pub fn on_cliff(&self, site: Site) -> Option<u64> {
        let sweep = self.loads.get(&site).filter(|sweep| sweep.is_confirmed)?;
        Some(sweep.bytes)
    }
}

/// The uniform indexed reads of one innermost loop.
pub(crate) struct Suspect {
    pub sites: Vec<Site>,
    pub bytes: u64,
}

/// The loops that would be on the cliff if ptxas read them through a uniform register.
pub(crate) fn suspects(
    program: &Program,
    kernels: &[Kernel],
    cliff: Cliff,
    assumed_rounds: f64,
) -> Vec<Suspect> {
    let mut found = Vec::new();
    for kernel in kernels {
        let mut loops: BTreeMap<_, Vec<&Read>> = BTreeMap::new();
        for read in &kernel.reads {
            let flow = &program.body(read.function).flow;
            if read.indexed
                && read.access.addresses == 1
                && read.load.space == Space::Const
                && let Some(block) = flow.block_of(read.load.instruction)
                && let Some(innermost) = flow.loops_around(block).next()
            {
                loops
                    .entry((read.function, innermost))
                    .or_default()
                    .push(read);
            }
        }
        for ((function, innermost), reads) in loops {
            let flow = &program.body(function).flow;
            let blocks = flow.loops()[innermost].blocks.iter();
            let instructions: usize = blocks.map(|&block| flow.instructions(block).len()).sum();
            let bytes = swept_bytes(&reads, assumed_rounds);
            if bytes as f64 >= cliff.edge(instructions as f64 / reads.len() as f64) {
                let sites = reads.iter().map(|read| read.site()).collect();
                found.push(Suspect { sites, bytes });
            }
        }
    }
    found
}

/// A loop of unknown length is taken to walk all that its addresses can reach.
fn swept_bytes(reads: &[&Read], assumed_rounds: f64) -> u64 {
    let mut tables = BTreeMap::new();
    for read in reads {
        let is_bounded = read.runs.is_known || read.runs.estimate < assumed_rounds;
        let runs = if is_bounded {
            read.runs.estimate
        } else {
            f64::INFINITY
        };
        let (walked, reachable) = tables.entry(&read.tables).or_insert((0.0, 0));
        *walked += runs * f64::from(read.load.width);
        *reachable = read.access.footprint.max(*reachable);
    }
    let swept = |&(walked, reachable): &(f64, u64)| reachable.min(walked as u64);
    tables.values().map(swept).sum()
}

impl Suspect {
    /// One PTX feeds every architecture that is built, so a move has to pay on all of them.
    pub fn is_confirmed(&self, program: &Program, cliff_arch: u32, machines: &[Machine]) -> bool {
        machines
            .iter()
            .filter(|machine| !machine.is_jit)
            .all(|machine| {
                let mut lines = self
                    .sites
                    .iter()
                    .map(|&site| program.instruction(site).line);
                machine.arch == cliff_arch
                    && lines.any(|line| machine.reads_through_uniform_register(line))
            })
    }
}
