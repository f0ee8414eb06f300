//! The only code that talks to the CUDA driver: loading a program, and launching it.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use cudarc::driver::{
    CudaContext, CudaFunction, CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig,
    PushKernelArg,
};
use cudarc::nvrtc::Ptx;
use serde::{Deserialize, Serialize};

use crate::kernels::{ENTRY, PARAMETER_WORDS, Program, Source, TABLE};

/// What the driver says of a GPU.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Device {
    pub name: String,
    pub arch: u32,
    pub sms: u32,
    pub threads_per_sm: u32,
    pub shared_bytes_per_sm: u32,
}

/// A GPU that is open for measuring.
pub struct Gpu {
    pub(crate) device: Device,
    stream: Arc<CudaStream>,
    /// By their PTX, which many experiments share.
    modules: HashMap<String, Arc<CudaModule>>,
}

impl Gpu {
    /// Opens the GPU that CUDA gives this number.
    pub fn open(number: usize) -> Result<Self> {
        // SAFETY: this only loads NVIDIA's driver library, whose initialisers have no preconditions.
        let has_driver = unsafe { sys::is_culib_present() };
        ensure!(
            has_driver,
            "measuring needs an NVIDIA GPU, and there is no CUDA driver"
        );
        let count = CudaContext::device_count().context("measuring needs an NVIDIA GPU")?;
        ensure!(
            number < count as usize,
            "there is no GPU {number}: CUDA sees {count}, numbered from 0"
        );
        let context = CudaContext::new(number).context("cannot open the GPU")?;
        // SAFETY: one stream does all the work, so its order alone keeps the buffers' uses apart.
        unsafe { context.disable_event_tracking() };
        let attribute = |which| context.attribute(which).map(i32::unsigned_abs);
        let (major, minor) = context.compute_capability()?;
        let device = Device {
            name: context.name()?,
            arch: (10 * major + minor).unsigned_abs(),
            sms: attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
            threads_per_sm: attribute(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?,
            shared_bytes_per_sm: attribute(
                CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR,
            )?,
        };
        Ok(Self {
            device,
            stream: context.default_stream(),
            modules: HashMap::new(),
        })
    }

    /// Compiles a program, and gives it its inputs and an output of zeros that is as long as it needs.
    pub(crate) fn load<'p>(
        &mut self,
        program: &'p Program,
        output_words: usize,
    ) -> Result<Loaded<'p>> {
        let module = match self.modules.entry(program.ptx.clone()) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(new) => {
                let module = self
                    .stream
                    .context()
                    .load_module(Ptx::from_src(&program.ptx));
                new.insert(module.context("the driver cannot compile a benchmark")?)
            }
        };
        let texture =
            (program.source == Source::Texture).then(|| Texture::new(&self.stream, &program.table));
        let mut loaded = Loaded {
            program,
            function: module.load_function(ENTRY)?,
            module: module.clone(),
            input: self.stream.clone_htod(&program.input)?,
            output: self.stream.alloc_zeros(output_words)?,
            texture: texture.transpose()?,
            parameter: [0; PARAMETER_WORDS],
            stream: self.stream.clone(),
        };
        loaded.set_table(&program.table)?;
        Ok(loaded)
    }
}

/// A program that is ready to launch.
pub(crate) struct Loaded<'p> {
    program: &'p Program,
    stream: Arc<CudaStream>,
    module: Arc<CudaModule>,
    function: CudaFunction,
    input: CudaSlice<u32>,
    output: CudaSlice<u32>,
    texture: Option<Texture>,
    parameter: [u32; PARAMETER_WORDS],
}

impl Loaded<'_> {
    /// Sets the symbol or the parameter for the launches that follow.
    pub fn set_table(&mut self, words: &[u32]) -> Result<()> {
        if self.program.source == Source::Parameter {
            self.parameter[..words.len()].copy_from_slice(words);
            return Ok(());
        }
        let mut symbol = self.module.get_global(TABLE, &self.stream)?;
        // SAFETY: the symbol is declared with an alignment of 16, and any bytes are valid words.
        let symbol = unsafe { symbol.transmute_mut::<u32>(words.len()) };
        let mut symbol = symbol.context("a table is larger than its symbol")?;
        Ok(self.stream.memcpy_htod(words, &mut symbol)?)
    }

    /// Queues a launch.
    pub fn launch(&mut self, blocks: u32) -> Result<()> {
        let shape = LaunchConfig {
            grid_dim: (blocks, 1, 1),
            block_dim: (self.program.threads, 1, 1),
            shared_mem_bytes: 0,
        };
        let texture = self.texture.as_ref().map_or(0, |texture| texture.handle);
        let [count, extra] = &self.program.scalars;
        let mut call = self.stream.launch_builder(&self.function);
        call.arg(&mut self.output)
            .arg(&self.input)
            .arg(&texture)
            .arg(count)
            .arg(extra);
        if self.program.source == Source::Parameter {
            call.arg(&self.parameter);
        }
        // SAFETY: the arguments match the one signature that all kernels have, and the driver copies
        // only the declared start of `parameter`. Each kernel's own module sizes its buffers.
        unsafe { call.launch(shape) }.context("cannot launch a benchmark")?;
        Ok(())
    }

    /// Launches, waits, and returns the microseconds that the GPU took.
    pub fn time(&mut self, blocks: u32) -> Result<f64> {
        let with_timing = Some(sys::CUevent_flags::CU_EVENT_DEFAULT);
        let start = self.stream.record_event(with_timing)?;
        self.launch(blocks)?;
        let end = self.stream.record_event(with_timing)?;
        Ok(f64::from(start.elapsed_ms(&end)?) * 1e3)
    }

    /// Waits for the launches, returns their output, and clears it.
    pub fn take_output(&mut self) -> Result<Vec<u32>> {
        let words = self.stream.clone_dtoh(&self.output)?;
        self.stream.memset_zeros(&mut self.output)?;
        self.stream.synchronize()?;
        Ok(words)
    }
}

/// A one-dimensional texture of words.
struct Texture {
    handle: sys::CUtexObject,
    room: CudaSlice<u32>,
}

impl Texture {
    fn new(stream: &Arc<CudaStream>, table: &[u32]) -> Result<Self> {
        // A texture has to be aligned more strictly than an allocation is promised to be.
        let alignment = stream
            .context()
            .attribute(CU_DEVICE_ATTRIBUTE_TEXTURE_ALIGNMENT)?;
        let alignment = alignment.unsigned_abs() as usize;
        let mut room = stream.alloc_zeros::<u32>(table.len() + alignment / size_of::<u32>())?;
        let start = room.device_ptr(stream).0 as usize;
        let skipped = (start.next_multiple_of(alignment) - start) / size_of::<u32>();
        let mut words = room.slice_mut(skipped..skipped + table.len());
        stream.memcpy_htod(table, &mut words)?;
        // SAFETY: both are plain C structs, and 0 is a value of each enum in them outside a union.
        let (mut resource, mut sampling): (sys::CUDA_RESOURCE_DESC, sys::CUDA_TEXTURE_DESC) =
            unsafe { std::mem::zeroed() };
        resource.resType = sys::CUresourcetype::CU_RESOURCE_TYPE_LINEAR;
        resource.res.linear.devPtr = words.device_ptr(stream).0;
        resource.res.linear.format = sys::CUarray_format::CU_AD_FORMAT_UNSIGNED_INT32;
        resource.res.linear.numChannels = 1;
        resource.res.linear.sizeInBytes = size_of_val(table);
        sampling.flags = sys::CU_TRSF_READ_AS_INTEGER;
        let mut handle = 0;
        // SAFETY: the pointers are valid for the call, and the words live as long as the handle.
        unsafe { sys::cuTexObjectCreate(&mut handle, &resource, &sampling, std::ptr::null()) }
            .result()
            .context("cannot make a texture")?;
        Ok(Self { handle, room })
    }
}

impl Drop for Texture {
    fn drop(&mut self) {
        // After an error, a launch may still be queued.
        _ = self.room.stream().synchronize();
        // SAFETY: the handle is this texture's own, and each launch that used it was waited for.
        unsafe { sys::cuTexObjectDestroy(self.handle) };
    }
}
