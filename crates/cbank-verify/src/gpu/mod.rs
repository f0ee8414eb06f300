//! Runs kernels in worker processes, so that a fault or a hang costs one kernel and not the run.
//!
//! A CUDA fault poisons its process for good. The parent therefore never touches the driver: it
//! sends each worker one line of JSON for each kernel, and replaces a worker that fails or stalls.

mod device;
mod worker;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::generate::{Kernel, OUTPUT_WORDS};
pub use device::serve;
use worker::Worker;

/// Enough that restarting one does not stall every core, and few enough to start quickly.
const WORKERS: usize = 4;

#[derive(Serialize, Deserialize)]
struct Request {
    cubin: PathBuf,
    seed: u64,
    /// A `.global` array of words to read after the launches.
    counters: Option<String>,
}

/// What a kernel wrote.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Output {
    /// The two launches differ only in what was uploaded before them.
    pub launches: [Vec<u32>; 2],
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
    /// The architecture's number: 90 for sm_90.
    pub arch: u32,
}

impl Gpu {
    /// The argument that makes the worker program call [`serve`].
    pub const WORKER_ARGUMENT: &str = "gpu-worker";

    /// Starts the first worker, and fails if that finds no GPU.
    pub fn open(program: &Path) -> Result<Self> {
        let first = Worker::start(program)?;
        let mut gpu = Self {
            program: program.to_owned(),
            workers: Default::default(),
            arch: first.arch,
        };
        gpu.workers[0] = Mutex::new(Some(first));
        Ok(gpu)
    }

    /// Launches each of the kernels twice. The outer error is the harness's, the inner a kernel's.
    pub(crate) fn run<'k>(
        &self,
        cubin: &[u8],
        kernels: impl IntoIterator<Item = &'k Kernel>,
        counters: Option<&str>,
    ) -> Result<Vec<Result<Output, String>>> {
        let mut file = tempfile::NamedTempFile::new()?;
        file.write_all(cubin)?;
        let slot = &self.workers[rayon::current_thread_index().unwrap_or(0) % WORKERS];
        let mut slot = slot.lock().expect("nothing panics while it holds a worker");
        let mut outputs = Vec::new();
        for kernel in kernels {
            let mut worker = slot
                .take()
                .map_or_else(|| Worker::start(&self.program), Ok)?;
            let counters = counters.map(str::to_owned);
            let output = worker.ask(&Request {
                cubin: file.path().to_owned(),
                seed: kernel.seed,
                counters,
            });
            if output.is_ok() {
                *slot = Some(worker);
            }
            outputs.push(output.map_err(|error| format!("{error:#}")));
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
            launches: [vec![7; 8], vec![9; 8]],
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
