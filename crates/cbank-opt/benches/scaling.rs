//! Whether ten times the input takes about ten times the time and the memory, for several ways to grow.
//!
//! `cargo bench -p cbank-opt --bench scaling`

use std::alloc::{GlobalAlloc, Layout, System};
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use cbank_opt::{Options, Place, optimize_unvalidated};

const SMALL: usize = 2_000;
/// Caches and sorting cost a little more than linear. Anything quadratic comes out near 100.
const MOST_GROWTH: f64 = 20.0;
const REPEATS: usize = 5;

static LIVE_BYTES: AtomicUsize = AtomicUsize::new(0);
static PEAK_BYTES: AtomicUsize = AtomicUsize::new(0);

struct Counting;

// SAFETY: Every call goes to the system allocator unchanged. Only the counters are added.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        PEAK_BYTES.fetch_max(
            LIVE_BYTES.fetch_add(layout.size(), Relaxed) + layout.size(),
            Relaxed,
        );
        // SAFETY: The caller keeps the contract of `alloc`.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE_BYTES.fetch_sub(layout.size(), Relaxed);
        // SAFETY: The pointer came from `alloc` above, and so from the system allocator.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

const HEADER: &str =
    ".version 8.0\n.target sm_90\n.address_size 64\n.const .align 4 .b8 table[1024];\n";

fn kernel(name: &str, body: &str) -> String {
    format!(
        ".entry {name}(.param .u64 out) {{
        .reg .b32 %r<1000000>; .reg .b64 %rd<1000000>; .reg .pred %p<1000000>;
        mov.u64 %rd0, table; mov.u32 %r0, %tid.x;
        {body}
        done: ld.param.u64 %rd0, [out]; st.u32 [%rd0], %r0; ret;\n}}\n"
    )
}

/// A read whose index and result are both `%r0`.
fn read(step: usize) -> String {
    format!(
        "and.b32 %r{step}, %r0, 255; mad.wide.u32 %rd{step}, %r{step}, 4, %rd0;
        ld.const.u32 %r0, [%rd{step}]; setp.lt.u32 %p{step}, %r0, {step};\n"
    )
}

fn repeat(count: usize, piece: impl Fn(usize) -> String) -> String {
    (1..=count).map(piece).collect()
}

fn one_kernel(count: usize, piece: impl Fn(usize) -> String) -> String {
    HEADER.to_owned() + &kernel("k", &repeat(count, piece))
}

fn call(step: usize) -> String {
    format!(
        "{{ .param .b32 a; .param .b32 r; st.param.b32 [a], %r0;
        call (r), f{step}, (a); ld.param.b32 %r0, [r]; }}\n"
    )
}

fn function(step: usize, body: &str) -> String {
    format!(
        ".func (.param .b32 r) f{step}(.param .b32 a) {{
        .reg .b32 %r<2>; .reg .b64 %rd<2>; .reg .pred %p1;
        mov.u64 %rd0, table; ld.param.b32 %r0, [a]; {body} st.param.b32 [r], %r0; ret; }}\n"
    )
}

type Shape = (&'static str, fn(usize) -> String);

const SHAPES: &[Shape] = &[
    ("straight line", |count| one_kernel(count, read)),
    ("branches", |count| {
        one_kernel(count, |at| {
            format!("@%p{} bra s{at}; {} s{at}:\n", at - 1, read(at))
        })
    }),
    ("early exits", |count| {
        one_kernel(count, |at| format!("{} @%p{at} bra done;\n", read(at)))
    }),
    ("loops", |count| {
        one_kernel(count, |at| {
            format!("l{at}: {} @%p{at} bra l{at};\n", read(at))
        })
    }),
    ("one long loop", |count| {
        let body = repeat(count, |at| format!("{} @%p{at} bra done;\n", read(at)));
        HEADER.to_owned() + &kernel("k", &format!("again: {body} bra again;"))
    }),
    ("pointer exits", |count| {
        let exits = repeat(count, |_| {
            "add.s64 %rd0, %rd0, 16; @%p0 bra left;\n".to_owned()
        });
        let body = format!(
            "setp.eq.u32 %p0, %r0, 7; again: {exits} bra again; left: ld.const.u32 %r0, [%rd0];"
        );
        HEADER.to_owned() + &kernel("k", &body)
    }),
    ("kernels", |count| {
        HEADER.to_owned() + &repeat(count, |at| kernel(&format!("k{at}"), &read(1)))
    }),
    ("callees", |count| {
        HEADER.to_owned()
            + &repeat(count, |at| function(at, &read(1)))
            + &kernel("k", &repeat(count, call))
    }),
    ("call chain", |count| {
        let chain = repeat(count, |at| function(at, &(read(1) + &call(at - 1))));
        HEADER.to_owned() + &function(0, "") + &chain + &kernel("k", &call(count))
    }),
    ("tables", |count| {
        let tables = repeat(count, |at| format!(".const .align 4 .b8 t{at}[1024];\n"));
        let body = repeat(count, |at| format!("mov.u64 %rd0, t{at}; {}", read(at)));
        HEADER.to_owned() + &tables + &kernel("k", &body)
    }),
];

/// The least time of several runs, in milliseconds, and the peak memory in megabytes.
fn measure(ptx: &str) -> [f64; 2] {
    let mut options = Options::default();
    options.place = Place::Fast;
    let before = LIVE_BYTES.load(Relaxed);
    PEAK_BYTES.store(before, Relaxed);
    let run = |_| {
        let start = Instant::now();
        let optimized = optimize_unvalidated(ptx, &options).expect("the module is valid");
        let elapsed = start.elapsed();
        assert_ne!(optimized.ptx, ptx, "every shape has reads to move");
        elapsed.as_secs_f64() * 1e3
    };
    let time = (0..REPEATS).map(run).fold(f64::INFINITY, f64::min);
    [time, (PEAK_BYTES.load(Relaxed) - before) as f64 / 1e6]
}

fn main() -> ExitCode {
    println!(
        "{:16}{:>10}{:>10}{:>8}{:>10}{:>10}{:>8}",
        "grows by", "1x, ms", "10x, ms", "ratio", "1x, MB", "10x, MB", "ratio"
    );
    let mut is_linear = true;
    for (name, build) in SHAPES {
        let [small, large] = [SMALL, 10 * SMALL].map(|count| measure(&build(count)));
        let cells = [0, 1].map(|at| {
            format!(
                "{:10.1}{:10.1}{:8.1}",
                small[at],
                large[at],
                large[at] / small[at]
            )
        });
        println!("{name:16}{}", cells.concat());
        is_linear &= [0, 1]
            .iter()
            .all(|&at| large[at] / small[at] <= MOST_GROWTH);
    }
    ExitCode::from(u8::from(!is_linear))
}
