//! Throughput of indexed reads: in a full GPU, each word that a thread reads is its next index.

use anyhow::Result;
use cbank_model::{Access, WARP_SIZE};
use serde::{Deserialize, Serialize};

use super::{Periodic, Program, Source, WORD_BYTES};
use crate::random::Random;

/// What the table holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Map {
    /// Lanes that start apart stay apart.
    Permutation,
    /// Lanes merge after a few hops.
    Random,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Chase {
    pub source: Source,
    pub map: Map,
    pub bytes: u32,
    /// The distinct words that a warp starts at, if the table has that many.
    pub addresses: u32,
    /// The reads of each thread. More than [`Self::UNROLL`] must be a multiple of it.
    pub reads: u32,
    /// The multiply-adds after each read.
    pub work: u32,
    pub threads: u32,
}

/// Just under one, so that the work neither overflows nor converges.
const DECAY: f32 = 0.9999;

impl Chase {
    pub const UNROLL: u32 = 8;

    pub fn access(self) -> Access {
        Access {
            addresses: self.addresses.min(self.bytes / WORD_BYTES),
            width: WORD_BYTES,
            footprint: self.bytes.into(),
        }
    }

    pub fn warps(self) -> u32 {
        self.threads / WARP_SIZE
    }

    /// The instructions of a thread's loop: for each read a shift, a mask, itself and its work, and for
    /// each iteration a count, a test and a branch.
    pub fn instructions(self) -> f64 {
        f64::from(self.reads * (3 + self.work) + 3 * self.iterations())
    }

    pub fn program(self) -> Result<Periodic> {
        let mut random = Random(self.bytes.into());
        let words = self.bytes / WORD_BYTES;
        let mut indices = Vec::from_iter(0..words);
        let table = match self.map {
            Map::Permutation => random.draw(&mut indices, words as usize).to_vec(),
            Map::Random => (0..words).map(|_| random.below(words)).collect(),
        };
        let ends = repeated(&table, self.reads);
        let worked = Vec::from_iter((0..WARP_SIZE).map(|lane| self.worked(lane)));
        let mut input = Vec::new();
        for _ in 0..Periodic::PERIOD * self.threads / WARP_SIZE {
            let starts = random.draw(&mut indices, self.access().addresses as usize);
            for (&start, worked) in starts.iter().cycle().zip(&worked) {
                input.extend([start, ends[start as usize] ^ worked]);
            }
        }
        Ok(Periodic(Program {
            ptx: Periodic::module(self.source, self.bytes, self.threads, &self.body())?,
            source: self.source,
            table,
            input,
            threads: self.threads,
            scalars: [self.iterations(), 0],
        }))
    }

    fn iterations(self) -> u32 {
        self.reads.div_ceil(Self::UNROLL)
    }

    fn body(self) -> String {
        let work = format!("fma.rn.f32 %sum, %sum, 0f{:08X}, %lane;\n", DECAY.to_bits());
        // What nvcc makes of `table[index & mask]`, the usual lookup. From global, its 64-bit addition
        // takes two instructions that the other placements do not need.
        let last = self.bytes - WORD_BYTES;
        let widen = "shl.b32 %t0, %t0, 2;\ncvt.u64.u32 %offset, %t0;";
        // A mask that leaves the table would earn the read a guard, which the model does not price.
        let offset = match self.bytes.is_power_of_two() {
            true => format!("mov.u32 %t0, %index;\n{widen}\nand.b64 %offset, %offset, {last};"),
            false => format!("min.u32 %t0, %index, {};\n{widen}", last / WORD_BYTES),
        };
        let step = self.source.hop(&offset) + &work.repeat(self.work as usize);
        let steps = step.repeat(self.reads.min(Self::UNROLL) as usize);
        format!(
            ".reg .f32 %sum, %lane;
            and.b32 %t0, %thread, 31;
            cvt.rn.f32.u32 %lane, %t0;
            mov.f32 %sum, %lane;
            iteration:
            .pragma \"nounroll\";
            {steps}
            sub.u32 %count, %count, 1;
            setp.ne.u32 %p, %count, 0;
            @%p bra iteration;
            mov.b32 %t0, %sum;
            xor.b32 %index, %index, %t0;"
        )
    }

    fn worked(self, lane: u32) -> u32 {
        let lane = lane as f32;
        let steps = 0..self.reads * self.work;
        steps
            .fold(lane, |sum, _| sum.mul_add(DECAY, lane))
            .to_bits()
    }
}

/// Where each index ends after this many hops, by repeated squaring.
pub(super) fn repeated(table: &[u32], hops: u32) -> Vec<u32> {
    if hops == 0 {
        return (0..table.len() as u32).collect();
    }
    let half = repeated(table, hops / 2);
    let twice = half.iter().map(|&index| half[index as usize]);
    match hops % 2 {
        0 => twice.collect(),
        _ => twice.map(|index| table[index as usize]).collect(),
    }
}
