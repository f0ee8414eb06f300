//! The benchmark kernels as PTX text, each with the results that the host expects of it.
//!
//! Each is written once, reading constant memory. The optimizer makes the other placements of it.

mod chase;
mod probe;
mod sweep;
mod update;

use anyhow::{Result, ensure};
use cbank_model::{Placement, SHARED_ROW_BYTES, STATIC_SHARED_BYTES};
use cbank_opt::{Options, Place};
use serde::{Deserialize, Serialize};

pub(crate) use chase::{Chase, Map};
pub(crate) use probe::{Probe, Visit};
pub(crate) use sweep::{Form, Sweep};
pub(crate) use update::{Delivery, Update};

/// The name of every module's kernel.
pub(crate) const ENTRY: &str = "bench";
/// The name of its table, whether that is a symbol or a parameter.
pub(crate) const TABLE: &str = "table";
/// The largest table that fits in the 4 KB of parameters that every GPU allows.
pub(crate) const PARAMETER_WORDS: usize = 1000;
pub(crate) const WORD_BYTES: u32 = 4;

/// Where a kernel reads its table from.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Source {
    Constant,
    Global,
    Shared,
    Banked,
    Texture,
    Parameter,
}

impl Source {
    pub const ALL: [Self; 6] = [
        Self::Constant,
        Self::Global,
        Self::Shared,
        Self::Banked,
        Self::Texture,
        Self::Parameter,
    ];

    /// The optimizer's name for it, if the optimizer can choose it.
    pub fn placement(self) -> Option<Placement> {
        match self {
            Self::Constant => Some(Placement::Constant),
            Self::Global => Some(Placement::Global),
            Self::Shared => Some(Placement::Shared),
            Self::Banked => Some(Placement::Banked),
            Self::Texture | Self::Parameter => None,
        }
    }

    pub fn name(self) -> &'static str {
        match self.placement() {
            Some(placement) => placement.name(),
            None if self == Self::Texture => "texture",
            None => "parameter",
        }
    }

    /// The shared memory that a block fills for a table of this size.
    pub fn staged_bytes(self, bytes: u32) -> u64 {
        match self {
            Self::Shared => bytes.into(),
            Self::Banked => u64::from(bytes / WORD_BYTES) * SHARED_ROW_BYTES,
            _ => 0,
        }
    }

    pub fn holds(self, bytes: u32) -> bool {
        match self {
            Self::Parameter => (bytes / WORD_BYTES) as usize <= PARAMETER_WORDS,
            _ => self.staged_bytes(bytes) <= STATIC_SHARED_BYTES,
        }
    }

    /// Replaces `%index` with the word that it selects, given the code that makes `%offset` of it.
    fn hop(self, offset: &str) -> String {
        let space = match self {
            Self::Texture => {
                return "tex.1d.v4.u32.s32 {%index, %t0, %t1, %t2}, [%texture, {%index}];\n".into();
            }
            Self::Parameter => "param",
            _ => "const",
        };
        format!(
            "{offset}
            add.s64 %address, %table, %offset;
            ld.{space}.u32 %index, [%address];\n"
        )
    }
}

/// A kernel and its inputs.
pub(crate) struct Program {
    pub ptx: String,
    pub source: Source,
    pub table: Vec<u32>,
    pub input: Vec<u32>,
    pub threads: u32,
    /// The kernel's `%count` and `%extra`.
    pub scalars: [u32; 2],
}

/// Wraps a body in the one signature that all kernels have, and has the optimizer place its table.
fn module(source: Source, table_bytes: u32, body: &str) -> Result<String> {
    let declaration = format!(".align 16 .b8 {TABLE}[{table_bytes}]");
    let (symbol, parameter) = match source {
        Source::Parameter => (String::new(), format!(", .param {declaration}")),
        _ => (format!(".visible .const {declaration};"), String::new()),
    };
    // Every driver since CUDA 9 compiles this version, for every GPU since Maxwell.
    let ptx = format!(
        ".version 6.0
        .target sm_50
        .address_size 64
        {symbol}
        .visible .entry {ENTRY}(.param .u64 output, .param .u64 input, .param .u64 texture,
            .param .u32 count, .param .u32 extra{parameter})
        {{
            .reg .b64 %output, %input, %texture, %table, %offset, %address;
            .reg .b32 %count, %extra, %thread, %index, %t<3>;
            .reg .pred %p;
            ld.param.u64 %output, [output];
            cvta.to.global.u64 %output, %output;
            ld.param.u64 %input, [input];
            cvta.to.global.u64 %input, %input;
            ld.param.u64 %texture, [texture];
            ld.param.u32 %count, [count];
            ld.param.u32 %extra, [extra];
            mov.u32 %thread, %tid.x;
            mov.u64 %table, {TABLE};
            {body}
            ret;
        }}\n"
    );
    let Some(placement) = source.placement() else {
        return Ok(ptx);
    };
    let mut options = Options::default();
    options.place = Place::Forced(placement);
    let optimized = cbank_opt::optimize_unvalidated(&ptx, &options)?;
    for read in &optimized.plan.reads {
        ensure!(
            read.placement == placement,
            "the optimizer did not move a benchmark's read to {placement}: {}",
            read.reason
        );
    }
    // So old a target gets `.ca`, which is another instruction than the plain load that sm_70 and later get.
    Ok(optimized.ptx.replace("ld.ca.", "ld."))
}

/// A program that runs in a grid of any size, because its blocks repeat after [`Self::PERIOD`].
///
/// The input holds each thread's first value and the result that the host computed for it. Every
/// thread compares its result, and flags a difference in the word after the results. Only the first
/// period stores them, so that the reads under test set the pace, and not the output.
pub(crate) struct Periodic(pub Program);

impl Periodic {
    /// A prime, so that the blocks on one SM differ however many SMs there are.
    pub const PERIOD: u32 = 13;

    /// Wraps a body that turns `%index` from a thread's first value into its result.
    fn module(source: Source, table_bytes: u32, threads: u32, body: &str) -> Result<String> {
        let (period, results_bytes) = (Self::PERIOD, Self::PERIOD * threads * WORD_BYTES);
        let body = format!(
            ".reg .b32 %block, %slot, %expected;
            mov.u32 %block, %ctaid.x;
            rem.u32 %slot, %block, {period};
            mad.lo.u32 %slot, %slot, {threads}, %thread;
            mad.wide.u32 %input, %slot, 8, %input;
            ld.global.v2.u32 {{%index, %expected}}, [%input];
            {body}
            setp.ne.u32 %p, %index, %expected;
            @%p red.global.or.b32 [%output+{results_bytes}], 1;
            setp.lt.u32 %p, %block, {period};
            mad.wide.u32 %output, %slot, {WORD_BYTES}, %output;
            @%p st.global.u32 [%output], %index;"
        );
        module(source, table_bytes, &body)
    }

    /// The output of a correct run.
    pub fn expected(&self) -> Vec<u32> {
        let results = self.0.input.iter().skip(1).step_by(2);
        results.copied().chain([0]).collect()
    }
}

#[cfg(test)]
mod tests;
