//! Evaluates a polynomial whose coefficients change between launches. Prints 11, then 14.
use cbank_arena::{Arena, HEADER, Table};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};

const KERNEL: &str = r#"CBANK_ARENA(tables, 4096);
extern "C" __global__ void evaluate(cbank::view<float, tables> coefficients, float x) {
  float sum = 0;
  coefficients.for_each([&](float coefficient) { sum = sum * x + coefficient; });
  if (threadIdx.x == 0) printf("%g\n", sum);
}"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = CudaContext::new(0)?;
    let module = context.load_module(cudarc::nvrtc::compile_ptx([HEADER, KERNEL].concat())?)?;
    let (stream, evaluate) = (context.new_stream()?, module.load_function("evaluate")?);
    let arena = Arena::new(&context, &module, "tables")?;
    let mut coefficients = Table::new(&[1.0f32, 2.0, 0.0]);
    for constant in [3.0, 6.0] {
        coefficients.update(2, &[constant])?;
        let bound = arena.bind(&stream, &[&coefficients])?;
        let (view, shape) = (bound.view(&coefficients)?, LaunchConfig::for_num_elems(1));
        let mut launch = stream.launch_builder(&evaluate);
        // SAFETY: the arguments are those of the kernel.
        unsafe { launch.arg(&view).arg(&2.0f32).launch(shape) }?;
    }
    Ok(stream.synchronize()?)
}
