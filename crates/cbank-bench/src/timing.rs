//! Runs one experiment several times, checks its output, and summarizes it.

use std::time::Instant;

use anyhow::{Result, ensure};
use cbank_model::WARP_SIZE;

use crate::Gpu;
use crate::kernels::{Delivery, Periodic, Probe, Update};
use crate::latency::Latency;
use crate::statistics::{Sample, median};

const REPEATS: usize = 7;
/// A grid grows until it takes this long, so that the launch overhead is negligible.
const LEAST_MICROSECONDS: f64 = 1000.0;
const LAUNCHES_IN_A_BATCH: u32 = 500;

fn repeat<T>(mut measure: impl FnMut() -> Result<T>) -> Result<Vec<T>> {
    (0..REPEATS).map(|_| measure()).collect()
}

impl Gpu {
    /// The SM's cycles in a microsecond. It takes long enough to bring an idle GPU up to speed.
    pub(crate) fn megahertz(&mut self) -> Result<f64> {
        let probe = Probe::CLOCK;
        let program = probe.program()?;
        let mut loaded = self.load(&program, probe.output_words())?;
        let launches = repeat(|| {
            let microseconds = loaded.time(probe.blocks)?;
            let visits = probe.visits(&loaded.take_output()?)?;
            Ok(f64::from(visits[0].span) / microseconds)
        });
        launches.map(median)
    }

    /// The SM cycles that each warp takes, in a grid that keeps the GPU full.
    pub(crate) fn cycles_per_warp(&mut self, kernel: &Periodic, megahertz: f64) -> Result<Sample> {
        let (sms, threads) = (self.device.sms, kernel.0.threads);
        let mut blocks = (sms * (self.device.threads_per_sm / threads)).max(Periodic::PERIOD);
        let expected = kernel.expected();
        let mut loaded = self.load(&kernel.0, expected.len())?;
        let mut time = |blocks| {
            let microseconds = loaded.time(blocks)?;
            ensure!(
                loaded.take_output()? == expected,
                "the GPU's result differs from the host's"
            );
            Ok(microseconds)
        };
        // A kernel's first launch also moves its code to the GPU.
        time(blocks)?;
        while time(blocks)?.min(time(blocks)?) < LEAST_MICROSECONDS {
            blocks *= 2;
        }
        let warps_per_sm = f64::from(blocks) * f64::from(threads / WARP_SIZE) / f64::from(sms);
        Ok(Sample::of(&repeat(|| {
            Ok(time(blocks)? * megahertz / warps_per_sm)
        })?))
    }

    pub(crate) fn latency(&mut self, latency: Latency) -> Result<Sample> {
        let probe = latency.probe(self.device.sms);
        let program = probe.program()?;
        let mut loaded = self.load(&program, probe.output_words())?;
        let launches = repeat(|| {
            // After an upload, no cache of an SM can hold the table.
            loaded.set_table(&program.table)?;
            loaded.launch(probe.blocks)?;
            let visits = probe.visits(&loaded.take_output()?)?;
            Ok(latency.cycles(&visits))
        })?;
        Ok(Sample::of(&launches))
    }

    /// The host's microseconds for each of many launches in a row.
    pub(crate) fn microseconds_per_launch(&mut self, update: Update) -> Result<Sample> {
        let program = update.program()?;
        let tables = Vec::from_iter((0..LAUNCHES_IN_A_BATCH).map(|launch| update.table(launch)));
        let mut loaded = self.load(&program, 1)?;
        let batches = repeat(|| {
            let start = Instant::now();
            for table in &tables {
                if update.delivery != Delivery::Unchanged {
                    loaded.set_table(table)?;
                }
                loaded.launch(1)?;
            }
            let output = loaded.take_output()?;
            let microseconds = start.elapsed().as_secs_f64() * 1e6;
            ensure!(
                output == [Update::expected(&tables)],
                "a launch saw the wrong values in {update:?}"
            );
            Ok(microseconds / f64::from(LAUNCHES_IN_A_BATCH))
        })?;
        Ok(Sample::of(&batches))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::{Form, Source, Sweep};
    use crate::plan;

    #[test]
    #[ignore = "needs a GPU"]
    fn every_kind_of_kernel_computes_what_the_host_does() -> Result<()> {
        let mut gpu = Gpu::open(0)?;
        let megahertz = gpu.megahertz()?;
        for chase in plan::from_every_source(plan::CHASE) {
            gpu.cycles_per_warp(&chase.program()?, megahertz)?;
        }
        for form in Form::ALL {
            gpu.cycles_per_warp(
                &Sweep {
                    form,
                    bytes: 512,
                    work: 3,
                }
                .program()?,
                megahertz,
            )?;
        }
        gpu.latency(Latency::Follower {
            is_on_same_sm: true,
        })?;
        gpu.latency(Latency::Hit {
            source: Source::Shared,
            addresses: 5,
        })?;
        for update in plan::updates() {
            gpu.microseconds_per_launch(update)?;
        }
        Ok(())
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn one_wrong_word_in_a_table_fails_the_run() {
        let mut gpu = Gpu::open(0).unwrap();
        for chase in plan::from_every_source(plan::CHASE) {
            let mut kernel = chase.program().unwrap();
            kernel.0.table[7] ^= 1;
            let error = gpu.cycles_per_warp(&kernel, 1.0).unwrap_err();
            assert!(error.to_string().contains("differs"), "{error}");
        }
    }
}
