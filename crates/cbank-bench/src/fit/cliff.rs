//! Finds the sweep cliff: where a uniform-indexed sweep is so slow that moving it pays.

use cbank_model::Cliff;

use crate::Measurements;
use crate::kernels::Sweep;
use crate::plan::{SWEEP_BYTES, WORK, global_sweep, uniform_sweep};
use crate::statistics::median;

impl Measurements {
    /// The sizes above which every sweep with this much work is `margin` times slower than global.
    pub(crate) fn slow_sweeps(&self, work: u32, margin: f64) -> &'static [u32] {
        let limit = margin * self.sweep(global_sweep(work));
        let is_fast = |&bytes: &u32| self.sweep(uniform_sweep(bytes, work)) <= limit;
        let last_fast = SWEEP_BYTES.iter().rposition(is_fast);
        &SWEEP_BYTES[last_fast.map_or(0, |position| position + 1)..]
    }

    /// The cliff, if this GPU has one.
    pub(crate) fn cliff(&self, margin: f64) -> Option<Cliff> {
        let edge = |work| Some((work, *self.slow_sweeps(work, margin).first()?));
        let edges: Vec<(u32, u32)> = WORK.into_iter().map_while(edge).collect();
        let ((_, smallest), (most_work, _)) = (*edges.first()?, *edges.last()?);
        let enough_work = WORK.get(edges.len()).copied().unwrap_or(most_work + 1);
        let slow_cycles = edges.iter().flat_map(|&(work, _)| {
            let sizes = self.slow_sweeps(work, margin).iter();
            sizes.map(move |&bytes| self.sweep(uniform_sweep(bytes, work)))
        });
        let unit = Cliff {
            bytes: smallest.into(),
            instructions_per_read: Sweep::instructions_per_read(
                f64::from(most_work + enough_work) / 2.0,
            ),
            steepness: 1.0,
            cycles: median(slow_cycles),
        };
        // On logarithmic axes, the edge is a line through the origin whose slope is the steepness.
        let growth = |bytes: f64| (bytes / f64::from(smallest)).ln();
        let (mut covariance, mut variance) = (0.0, 0.0);
        for &(work, bytes) in &edges {
            let x = growth(unit.edge(Sweep::instructions_per_read(work.into())));
            covariance += x * growth(bytes.into());
            variance += x * x;
        }
        Some(Cliff {
            steepness: (covariance / variance).max(FLATTEST),
            ..unit
        })
    }
}

/// A profile's figures are positive, even for an edge that does not move with the work.
const FLATTEST: f64 = 0.01;
