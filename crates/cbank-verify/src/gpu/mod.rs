//! Runs kernels in worker processes, so that a fault or a hang costs one kernel and not the run.
//!
//! A CUDA fault poisons its process for good. The parent therefore never touches the driver: it
//! sends each worker one line of JSON for each launch, and replaces a worker that fails or stalls.

mod device;
mod protocol;
mod worker;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::generate::{Kernel, OUTPUT_WORDS};
use crate::stopwatch;
pub use device::serve;
use protocol::Request;
pub use protocol::WORKER_ARGUMENT;
use worker::Worker;

/// Enough that restarting one does not stall every core, and few enough to start quickly.
const WORKERS: usize = 4;

/// What a kernel wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Output {
    /// The words of each launch.
    pub launches: Vec<Vec<u32>>,
    pub counters: Vec<u32>,
}

impl Output {
    /// Where the launches first differ from those of `expected`, if anywhere.
    pub fn difference_from(&self, expected: &Self) -> Option<String> {
        (1..).zip(self.launches.iter().zip(&expected.launches)).find_map(|(launch, (got, wanted))| {
            let mut wrong = (0..wanted.len()).filter(|&word| got[word] != wanted[word]);
            let first = wrong.next()?;
            let (thread, result) = (first / OUTPUT_WORDS as usize, first % OUTPUT_WORDS as usize);
            Some(format!(
                "launch {launch} differs in {} of {} words, first in `{}` of thread {thread}: {:#010x} for {:#010x}",
                1 + wrong.count(),
                wanted.len(),
                ["h", "f", "g", "d"][result],
                got[first],
                wanted[first],
            ))
        })
    }
}

/// The first GPU, reached through workers.
pub struct Gpu {
    program: PathBuf,
    workers: [Mutex<Option<Worker>>; WORKERS],
    faults: AtomicUsize,
    /// The architecture's number: 90 for sm_90.
    pub arch: u32,
}

impl Gpu {
    /// Starts the first worker, and fails if that finds no GPU.
    pub fn open(program: &Path) -> Result<Self> {
        let first = Worker::start(program)?;
        let mut gpu = Self {
            program: program.to_owned(),
            workers: Default::default(),
            faults: AtomicUsize::new(0),
            arch: first.arch,
        };
        gpu.workers[0] = Mutex::new(Some(first));
        Ok(gpu)
    }

    /// How many launches have cost their worker.
    pub(crate) fn faults(&self) -> usize {
        self.faults.load(Ordering::Relaxed)
    }

    /// Makes all launches of each kernel that is wanted, by its number among the module's `kernels`.
    /// The outer error is the harness's, the inner a kernel's.
    pub(crate) fn run(
        &self,
        cubin: &[u8],
        kernels: &[Kernel],
        is_wanted: impl Fn(usize) -> bool,
        counters: Option<&str>,
    ) -> Result<Vec<Option<Result<Output, String>>>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(cubin)?;
        let idle = self.workers.iter().find_map(|slot| slot.try_lock().ok());
        let mut slot = idle.unwrap_or_else(|| {
            let own = &self.workers[rayon::current_thread_index().unwrap_or(0) % WORKERS];
            let own = stopwatch::time("waits for a worker", || own.lock());
            own.expect("nothing panics while it holds a worker")
        });
        let mut outputs = Vec::from_iter(
            (0..kernels.len()).map(|it| is_wanted(it).then(|| Ok(Output::default()))),
        );
        let family = kernels[0].family;
        for launch in 0..family.launches() {
            for (kernel, outcome) in outputs.iter_mut().enumerate() {
                let Some(Ok(output)) = outcome else { continue };
                let start =
                    || stopwatch::time("starts of a worker", || Worker::start(&self.program));
                let mut worker = slot.take().map_or_else(start, Ok)?;
                let request = Request {
                    cubin: file.path().to_owned(),
                    family,
                    seeds: kernels.iter().map(|it| it.seed).collect(),
                    kernel,
                    launch,
                    counters: counters.map(str::to_owned),
                };
                match stopwatch::time("launches", || worker.ask(&request)) {
                    Ok(reply) => {
                        output.launches.push(reply.words);
                        output.counters = reply.counters;
                        *slot = Some(worker);
                    }
                    Err(error) => {
                        self.faults.fetch_add(1, Ordering::Relaxed);
                        *outcome = Some(Err(format!("{error:#}")));
                    }
                }
            }
        }
        Ok(outputs)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_bit_in_the_second_launch_is_a_difference() {
        let expected = Output {
            launches: vec![vec![7; 8], vec![9; 8]],
            counters: Vec::new(),
        };
        let mut got = expected.clone();
        assert_eq!(got.difference_from(&expected), None);
        got.launches[1][5] ^= 1;
        assert_eq!(
            got.difference_from(&expected).unwrap(),
            "launch 2 differs in 1 of 8 words, first in `f` of thread 1: 0x00000008 for 0x00000009"
        );
    }
}
