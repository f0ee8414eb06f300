//! What the parent and a worker say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::generate::Family;

/// The argument that makes the worker program call [`serve`](super::serve).
pub const WORKER_ARGUMENT: &str = "gpu-worker";

#[derive(Serialize, Deserialize)]
pub(super) struct Request {
    pub cubin: PathBuf,
    pub family: Family,
    /// All of the module's kernels, since a stray read can hit the tables of any.
    pub seeds: Vec<u64>,
    /// The one to launch, as an index into `seeds`.
    pub kernel: usize,
    /// Which of its launches this is, from 0. It never falls while `cubin` is the same.
    pub launch: usize,
    /// A `.global` array of words to read after the launch.
    pub counters: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Reply {
    pub words: Vec<u32>,
    pub counters: Vec<u32>,
}
