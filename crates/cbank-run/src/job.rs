//! One module for a worker to rewrite, and what a run-time compiler made it from.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::PathBuf;

use cbank_compile::Settings;
use serde::{Deserialize, Serialize};

use crate::assemblers::Assembler;
use crate::wire::{Receive, Transmit};

/// What is the same for all the modules of a command.
#[derive(Clone, Serialize, Deserialize)]
pub struct Setup {
    pub settings: Settings,
    /// The plan file's path and text, as they were when the command started.
    pub plan: (OsString, String),
    /// The script or executable that a plan entry names for a kernel which is compiled at run time.
    pub program: OsString,
    /// The folder of the trial that `cbank tune` is making.
    pub trial: Option<OsString>,
}

/// How a module is being loaded.
#[derive(Clone, Serialize, Deserialize)]
pub struct Load {
    /// The file that holds the image, or none if it was made at run time.
    pub file: Option<OsString>,
    /// Those of the visible GPUs, such as 90.
    pub architectures: Vec<u32>,
    /// Such as 13000.
    pub driver_version: u64,
    /// The `CUjit_option`s that can change the code, with their values.
    pub jit_options: Vec<(u32, u32)>,
    /// Whether `CUDA_FORCE_PTX_JIT` makes the driver ignore a fatbin's machine code.
    pub is_jit_forced: bool,
    pub assemblers: Vec<Assembler>,
    /// Each nvJitLink that could repeat a link of the driver's.
    pub linkers: Vec<Assembler>,
}

impl Load {
    /// Such as `13.0`.
    pub fn driver_release(&self) -> String {
        format!(
            "{}.{}",
            self.driver_version / 1000,
            self.driver_version % 1000 / 10
        )
    }
}

pub struct Job {
    pub load: Load,
    pub image: Vec<u8>,
    /// The fatbins that nvlink made the image of, if it did.
    pub units: Vec<Vec<u8>>,
}

/// What a cubin was made from.
pub struct Source {
    pub compiler: Compilation,
    pub inputs: Vec<Vec<u8>>,
    /// For each input of a link, its own `Source` as that is written, or no bytes.
    pub origins: Vec<Vec<u8>>,
}

#[derive(Serialize, Deserialize)]
pub enum Compilation {
    /// The one input is the PTX that this NVRTC made with the cubin.
    Nvrtc(PathBuf),
    Link(Link),
    /// One of NVIDIA's libraries asked for it, and no input is kept.
    ForNvidia,
}

/// Values of `CUjit_option`.
pub mod jit_option {
    pub const MAX_REGISTERS: u32 = 0;
    pub const OPTIMIZATION_LEVEL: u32 = 7;
    pub const TARGET: u32 = 9;
    pub const FALLBACK_STRATEGY: u32 = 10;
    pub const DEBUG_INFO: u32 = 11;
    pub const LINE_INFO: u32 = 13;
    pub const CACHE_MODE: u32 = 14;
}

/// Values of `nvJitLinkInputType`.
pub mod input_kind {
    pub const CUBIN: u32 = 1;
    pub const PTX: u32 = 2;
    pub const LTO_IR: u32 = 3;
    pub const FATBIN: u32 = 4;
    pub const OBJECT: u32 = 5;
    pub const LIBRARY: u32 = 6;
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Link {
    /// The nvJitLink that made it, or none if the driver did.
    pub library: Option<PathBuf>,
    /// As nvJitLink takes them.
    pub options: Vec<String>,
    /// The `nvJitLinkInputType` of each input.
    pub kinds: Vec<u32>,
}

impl Source {
    pub fn new(compiler: Compilation, inputs: Vec<Vec<u8>>) -> Self {
        Self {
            compiler,
            inputs,
            origins: Vec::new(),
        }
    }

    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        output.put_json(&self.compiler)?;
        output.put_list(&self.inputs)?;
        output.put_list(&self.origins)
    }

    pub fn read(mut input: impl Read) -> io::Result<Self> {
        Ok(Self {
            compiler: input.json()?,
            inputs: input.list()?,
            origins: input.list()?,
        })
    }
}
