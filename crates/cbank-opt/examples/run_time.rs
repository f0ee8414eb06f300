//! Compiles a kernel with NVRTC, optimizes its PTX, and runs it. It needs a GPU and NVRTC's library.

use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::{CompileOptions, Ptx, compile_ptx_with_opts};

const SOURCE: &str = r#"
__constant__ unsigned table[256];
extern "C" __global__ void lookup(unsigned *words) {
  words[threadIdx.x] = table[words[threadIdx.x] & 255];
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let (major, minor) = context.compute_capability()?;
    let for_this_gpu = CompileOptions {
        options: vec![format!("-arch=compute_{major}{minor}")],
        ..CompileOptions::default()
    };
    let ptx = compile_ptx_with_opts(SOURCE, for_this_gpu)?.to_src();
    let optimized = cbank_opt::optimize(&ptx, &cbank_opt::Options::default())?;
    let module = context.load_module(Ptx::from_src(optimized.ptx))?;

    let stream = context.default_stream();
    let entries = Vec::from_iter((0..256u32).map(|i| i * i));
    let bytes = Vec::from_iter(entries.iter().flat_map(|entry| entry.to_le_bytes()));
    stream.memcpy_htod(&bytes, &mut module.get_global("table", &stream)?)?;
    let indices = Vec::from_iter((0..256u32).map(|i| i * 77 % 256));
    let mut words = stream.clone_htod(&indices)?;
    let lookup = module.load_function("lookup")?;
    let one_block = LaunchConfig {
        grid_dim: (1, 1, 1),
        block_dim: (256, 1, 1),
        shared_mem_bytes: 0,
    };
    // SAFETY: the kernel takes one pointer, and touches one word for each thread.
    unsafe {
        stream
            .launch_builder(&lookup)
            .arg(&mut words)
            .launch(one_block)
    }?;

    let expected = Vec::from_iter(indices.iter().map(|&i| entries[i as usize]));
    assert_eq!(stream.clone_dtoh(&words)?, expected);
    println!(
        "PASSED, with the table read from {}",
        optimized.plan.reads[0].placement
    );
    Ok(())
}
