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
}

#[derive(Serialize, Deserialize)]
pub enum Compilation {
    /// The one input is the PTX that this NVRTC made with the cubin.
    Nvrtc(PathBuf),
    Link(Link),
    /// One of NVIDIA's libraries asked for it, and no input is kept.
    ForNvidia,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Link {
    pub library: PathBuf,
    pub options: Vec<String>,
    /// The `nvJitLinkInputType` of each input.
    pub kinds: Vec<u32>,
}

impl Source {
    pub fn write(&self, mut output: impl Write) -> io::Result<()> {
        output.put_json(&self.compiler)?;
        output.put_list(&self.inputs)
    }

    pub fn read(mut input: impl Read) -> io::Result<Self> {
        Ok(Self {
            compiler: input.json()?,
            inputs: input.list()?,
        })
    }
}
