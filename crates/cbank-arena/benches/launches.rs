//! What a launch costs from Rust, with resident tables and with new values each time, against plain cudarc.

use std::error::Error;
use std::process::ExitCode;
use std::time::Instant;

use cbank_arena::{Arena, HEADER, Table};
use cudarc::driver::{CudaContext, CudaStream, LaunchConfig, PushKernelArg};

const KERNELS: &str = r#"
__constant__ unsigned char symbol[32768];
CBANK_ARENA(tables, 32768);
extern "C" __global__ void on_symbol(unsigned char *out) { out[0] = symbol[0]; }
extern "C" __global__ void on_view(cbank::view<unsigned char, tables> table, unsigned char *out) { out[1] = table[0]; }
"#;
const ONE_THREAD: LaunchConfig = LaunchConfig {
    grid_dim: (1, 1, 1),
    block_dim: (1, 1, 1),
    shared_mem_bytes: 0,
};
const LAUNCHES: u32 = 500;
const SAMPLES: usize = 41;

type Outcome<T> = Result<T, Box<dyn Error>>;

/// Microseconds for each of a row of launches, until the last has finished. The two take turns.
fn medians(
    stream: &CudaStream,
    mut contenders: [&mut dyn FnMut() -> Outcome<()>; 2],
) -> Outcome<[f64; 2]> {
    let mut times = [Vec::new(), Vec::new()];
    for _ in 0..SAMPLES {
        for (launch, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            (0..LAUNCHES).try_for_each(|_| launch())?;
            stream.synchronize()?;
            times.push(start.elapsed().as_secs_f64() * 1e6 / f64::from(LAUNCHES));
        }
    }
    Ok(times.map(|mut times| *times.select_nth_unstable_by(SAMPLES / 2, f64::total_cmp).1))
}

fn main() -> Outcome<ExitCode> {
    let source = tempfile::Builder::new().suffix(".cu").tempfile()?;
    std::fs::write(&source, [HEADER, KERNELS].concat())?;
    let context = CudaContext::new(0)?;
    // SAFETY: there is one stream. cudarc's own events would pad the baseline.
    unsafe { context.disable_event_tracking() };
    let module = context.load_module(cbank_testkit::compile_to_ptx(source.path(), &[]).into())?;
    let (on_symbol, on_view) = (
        module.load_function("on_symbol")?,
        module.load_function("on_view")?,
    );
    let (stream, arena) = (
        context.new_stream()?,
        Arena::new(&context, &module, "tables")?,
    );
    let (mut symbol, out) = (
        module.get_global("symbol", &stream)?,
        stream.alloc_zeros::<u8>(2)?,
    );

    let mut all_met = true;
    for (bytes, updates) in [
        (64, true),
        (1024, true),
        (4096, true),
        (8192, true),
        (32768, true),
        (64, false),
    ] {
        let values = vec![fastrand::u8(1..); bytes];
        let mut table = Table::new(&values);
        stream.memcpy_htod(&values, &mut symbol)?;
        let mut plain = || {
            if updates {
                stream.memcpy_htod(&values, &mut symbol)?;
            }
            // SAFETY: the argument is that of the kernel.
            unsafe {
                stream
                    .launch_builder(&on_symbol)
                    .arg(&out)
                    .launch(ONE_THREAD)
            }?;
            Ok(())
        };
        let mut on_arena = || {
            if updates {
                table.update(0, &values)?;
            }
            let bound = arena.bind(&stream, &[&table])?;
            // SAFETY: the arguments are those of the kernel.
            unsafe {
                stream
                    .launch_builder(&on_view)
                    .arg(&bound.view(&table)?)
                    .arg(&out)
                    .launch(ONE_THREAD)
            }?;
            Ok(())
        };
        let [baseline, own] = medians(&stream, [&mut plain, &mut on_arena])?;
        assert_eq!(
            stream.clone_dtoh(&out)?,
            values[..2],
            "a kernel read other values"
        );

        let (label, target) = match updates {
            true => (format!("copy {bytes} B to a symbol and launch"), 1.25),
            false => ("bare launch".to_owned(), 1.3),
        };
        let (ratio, is_met) = (own / baseline, own <= target * baseline);
        let verdict = if is_met { "met" } else { "MISSED" };
        println!(
            "{label:44} {baseline:9.2} us, arena {own:9.2} us, {ratio:.2}x of {target:.2}x: {verdict}"
        );
        all_met &= is_met;
    }
    Ok(ExitCode::from(u8::from(!all_met)))
}
