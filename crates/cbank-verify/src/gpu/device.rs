//! The worker's side: the only code that talks to the driver.

use std::io::{self, BufRead, Write};
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use cudarc::driver::{
    CudaContext, CudaModule, CudaSlice, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, sys,
};
use cudarc::nvrtc::Ptx;
use serde::Serialize;

use super::protocol::{Reply, Request};
use crate::generate::{DeviceTableSetup, Kernel, Launch, OUTPUT_WORDS};

/// The driver cannot size the stack of a recursive kernel by itself.
const STACK_BYTES: usize = 4096;

/// Announces the GPU's architecture, then answers requests on standard input until it closes.
pub fn serve() -> Result<()> {
    let mut device = match Device::open() {
        Ok(device) => device,
        Err(error) => return reply::<u32>(Err(error)),
    };
    reply(device.arch())?;
    for line in io::stdin().lock().lines() {
        reply(device.run(&serde_json::from_str(&line?)?))?;
    }
    Ok(())
}

fn reply<T: Serialize>(outcome: Result<T>) -> Result<()> {
    let line = serde_json::to_string(&outcome.map_err(|error| format!("{error:#}")))?;
    Ok(writeln!(io::stdout(), "{line}")?)
}

struct Device {
    stream: Arc<CudaStream>,
    /// The last module, which the next request usually names too.
    loaded: Option<Loaded>,
}

struct Loaded {
    cubin: PathBuf,
    module: Arc<CudaModule>,
    kernels: Vec<Kernel>,
    /// How many rounds of uploads its tables have had.
    uploads: usize,
}

impl Device {
    fn open() -> Result<Self> {
        // SAFETY: this only loads NVIDIA's driver library, whose initialisers have no preconditions.
        let has_driver = unsafe { sys::is_culib_present() };
        ensure!(
            has_driver,
            "this check needs a GPU, and there is no CUDA driver"
        );
        let context = CudaContext::new(0).context("cannot open the GPU")?;
        context.set_limit(sys::CUlimit::CU_LIMIT_STACK_SIZE, STACK_BYTES)?;
        Ok(Self {
            stream: context.default_stream(),
            loaded: None,
        })
    }

    fn arch(&self) -> Result<u32> {
        let (major, minor) = self.stream.context().compute_capability()?;
        Ok(u32::try_from(10 * major + minor)?)
    }

    fn load(&self, request: &Request) -> Result<Loaded> {
        let image = Ptx::from_binary(std::fs::read(&request.cubin)?);
        let module = self.stream.context().load_module(image);
        Ok(Loaded {
            cubin: request.cubin.clone(),
            module: module.context("cannot load the cubin")?,
            kernels: request
                .seeds
                .iter()
                .map(|&it| Kernel::of(request.family, it))
                .collect(),
            uploads: 0,
        })
    }

    /// The bank's contents depend on the request alone, and not on which kernels ran or faulted before.
    fn run(&mut self, request: &Request) -> Result<Reply> {
        let loaded = self.loaded.take().filter(|it| it.cubin == request.cubin);
        let mut loaded = loaded.map_or_else(|| self.load(request), Ok)?;
        while loaded.uploads <= request.launch {
            for kernel in &loaded.kernels {
                self.upload(&loaded.module, kernel, loaded.uploads)?;
            }
            loaded.uploads += 1;
        }
        let words = self.launch(
            &loaded.module,
            &loaded.kernels[request.kernel],
            request.launch,
        )?;
        let mut counters = Vec::new();
        if let Some(symbol) = &request.counters {
            let bytes = self
                .stream
                .clone_dtoh(&loaded.module.get_global(symbol, &self.stream)?)?;
            self.stream.synchronize()?;
            counters.extend(bytes.as_chunks().0.iter().copied().map(u32::from_le_bytes));
        }
        self.loaded = Some(loaded);
        Ok(Reply { words, counters })
    }

    /// A copy from pageable memory has read its source by the time that it returns.
    fn upload(&self, module: &Arc<CudaModule>, kernel: &Kernel, round: usize) -> Result<()> {
        for (name, bytes) in kernel.uploads(round) {
            let mut symbol = module
                .get_global(name, &self.stream)
                .with_context(|| format!("cannot find {name}"))?;
            self.stream.memcpy_htod(&bytes, &mut symbol)?;
        }
        Ok(())
    }

    /// Uploads a `__device__` table, and returns the address to give its kernel, which may lie in `zeros`.
    fn set_up(
        &self,
        module: &Arc<CudaModule>,
        setup: &DeviceTableSetup,
        zeros: &CudaSlice<u8>,
    ) -> Result<u64> {
        let find = || {
            let table = module.get_global(&setup.symbol, &self.stream);
            table.with_context(|| format!("cannot find {}", setup.symbol))
        };
        if let Some(bytes) = &setup.upload {
            self.stream.memcpy_htod(bytes, &mut find()?)?;
        }
        let start = match setup.points_at_table {
            true => find()?.device_ptr(&self.stream).0,
            false => zeros.device_ptr(&self.stream).0,
        };
        Ok(start + setup.offset)
    }

    fn launch(&self, module: &Arc<CudaModule>, kernel: &Kernel, number: usize) -> Result<Vec<u32>> {
        let function = module
            .load_function(&kernel.name)
            .context("cannot find the kernel")?;
        let offset = kernel.input_offset(number);
        let allocation = self
            .stream
            .clone_htod(&[vec![0; offset], kernel.input()].concat())?;
        let input = allocation.slice(offset..);
        let Launch {
            count, rounds, key, ..
        } = kernel.launch;
        let (trial, settings) = (kernel.trial(number), kernel.setting_arguments(number));
        let mut output = self
            .stream
            .alloc_zeros::<u32>((trial.threads() * OUTPUT_WORDS) as usize)?;
        let parameter = kernel.parameter();
        let [before, window, after] = kernel.window_and_neighbours();
        let structs_to_copy = kernel.structs_to_copy();
        let pointer = kernel.device_table_setup(number).map(|setup| -> Result<_> {
            let zeros = self.stream.alloc_zeros(setup.bytes)?;
            let words = [0, self.set_up(module, &setup, &zeros)?];
            Ok((words, self.stream.clone_htod(&words)?, zeros))
        });
        let pointer = pointer.transpose()?;
        let shape = LaunchConfig {
            grid_dim: trial.grid.into(),
            block_dim: trial.block.into(),
            shared_mem_bytes: kernel.dynamic_shared_bytes,
        };
        let mut call = self.stream.launch_builder(&function);
        call.arg(&mut output)
            .arg(&input)
            .arg(&before)
            .arg(&window)
            .arg(&after)
            .arg(&count)
            .arg(&rounds)
            .arg(&key)
            .arg(&parameter);
        if let Some([first, second]) = &structs_to_copy {
            call.arg(first).arg(second);
        }
        if let Some((words, buffer, _)) = &pointer {
            call.arg(&words[1]).arg(words).arg(buffer);
        }
        for setting in &settings {
            call.arg(setting);
        }
        // SAFETY: the arguments match the signature that `Kernel` states, and the buffers are sized for
        // this grid and outlive it. A miscompiled kernel reaches only this process's device memory.
        unsafe { call.launch(shape) }.context("cannot launch")?;
        let words = self
            .stream
            .clone_dtoh(&output)
            .context("the kernel faulted")?;
        self.stream.synchronize().context("the kernel faulted")?;
        Ok(words)
    }
}
