//! Turns measurements into a profile.
//!
//! A figure that one experiment isolates is read from it. The others are those with which the cost
//! model best predicts all the chases.

mod caches;
mod cliff;
#[cfg(test)]
mod tests;

use cbank_model::{Cliff, Profile};

use crate::kernels::{Chase, Form, Source, Sweep};
use crate::plan::{self, CHASE, CONFLICT_FREE, LONG_CHASE, SWEEP_BYTES, TABLE_BYTES};
use crate::statistics::slope;
use crate::{Measurements, predict};

/// The figures that only show in sums with others.
const ENTANGLED: [fn(&mut Profile) -> &mut f64; 5] = [
    |profile| &mut profile.constant_miss_cycles,
    |profile| &mut profile.global_line_cycles,
    |profile| &mut profile.conflict_passes_per_address,
    |profile| &mut profile.staging_start_cycles,
    |profile| &mut profile.staging_row_cycles,
];

/// More digits would only record noise.
fn rounded(value: f64) -> f64 {
    format!("{value:.2e}")
        .parse()
        .expect("Rust reads the numbers that it writes")
}

impl Measurements {
    /// The profile of the GPU. Its `caution` is policy, and is that of the built-in profile.
    pub fn profile(&self) -> Profile {
        let mut profile = self.isolated_figures();
        // Coordinate descent: scale each figure in turn if that lowers the error, with shrinking steps.
        let mut least = self.misfit(&profile);
        for step in (0..40).map(|iteration| 1.0 + 0.85_f64.powi(iteration)) {
            for figure in ENTANGLED {
                for factor in [step, 1.0 / step] {
                    let mut trial = profile.clone();
                    *figure(&mut trial) = rounded(*figure(&mut trial) * factor);
                    let misfit = self.misfit(&trial);
                    if misfit < least {
                        (profile, least) = (trial, misfit);
                    }
                }
            }
        }
        profile
    }

    fn misfit(&self, profile: &Profile) -> f64 {
        let placed = self
            .chases
            .0
            .iter()
            .filter(|(chase, _)| chase.source.placement().is_some() && chase.map == CHASE.map);
        placed
            .map(|(chase, sample)| {
                (predict::cycles(profile, *chase) / sample.median)
                    .ln()
                    .powi(2)
            })
            .sum()
    }

    /// A profile in which the figures that no experiment isolates are only a first guess.
    fn isolated_figures(&self) -> Profile {
        let caution = Profile::hopper().caution;
        let [first, second] = self.constant_levels();
        let pass_cycles = self.chase(LONG_CHASE) / f64::from(LONG_CHASE.addresses);
        let arithmetic = Sweep {
            form: Form::Operand,
            bytes: SWEEP_BYTES[0],
            work: 16,
        };
        let briefest = Chase {
            source: Source::Global,
            bytes: TABLE_BYTES[1],
            reads: 1,
            ..CHASE
        };
        let cheapest_read = |source| {
            slope(&CONFLICT_FREE.map(|chase| {
                (
                    chase.reads.into(),
                    self.chases.of(Chase { source, ..chase }),
                )
            }))
        };
        Profile {
            device: self.device.name.clone(),
            arch: self.device.arch,
            is_borrowed: false,
            issue_rate: rounded(f64::from(arithmetic.work) / self.sweep(arithmetic)),
            block_cycles: rounded(self.chases.of(briefest) * f64::from(briefest.warps())),
            constant_uniform_cycles: rounded(self.sweep(plan::uniform_sweep(SWEEP_BYTES[0], 1))),
            constant_pass_cycles: rounded(pass_cycles),
            constant_miss_cycles: 10.0,
            constant_cache_bytes: first.bytes.into(),
            constant_line_bytes: first.line_bytes.into(),
            constant_latency_cycles: rounded(first.latency),
            constant_pass_latency_cycles: rounded(self.pass_latency()),
            constant_miss_latency_cycles: rounded(second.latency),
            constant_cold_latency_cycles: rounded(self.cold_latency(Source::Constant)),
            cliff: self.cliff(caution.move_margin).map(|cliff| Cliff {
                steepness: rounded(cliff.steepness),
                cycles: rounded(cliff.cycles),
                ..cliff
            }),
            global_uniform_cycles: rounded(self.sweep(plan::global_sweep(1))),
            global_scattered_cycles: rounded(cheapest_read(Source::Global)),
            global_line_cycles: 1.0,
            global_line_bytes: self.global_line_bytes().into(),
            global_latency_cycles: rounded(self.hit_latency(Source::Global, 1)),
            global_cold_latency_cycles: rounded(self.cold_latency(Source::Global)),
            shared_cycles: rounded(cheapest_read(Source::Shared)),
            shared_latency_cycles: rounded(self.hit_latency(Source::Shared, 1)),
            conflict_passes_per_address: 0.1,
            shared_bytes_per_sm: self.device.shared_bytes_per_sm.into(),
            staging_start_cycles: 10.0,
            staging_row_cycles: 1.0,
            caution,
        }
    }
}
