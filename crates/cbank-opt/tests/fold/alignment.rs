//! Aligned pointers let ptxas merge loads and stores.

use cbank_opt::{Optimized, optimize_unvalidated};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::common::checked;
use crate::same_bits::assemble;
use crate::{compile, effects, folding, refusal};

const ROW_SUMS: &str = r#"
    extern "C" __global__ void k(float *sums, const float *rows, long length) {
      float sum = 0;
      for (long j = 0; j < length; j++) sum += rows[threadIdx.x * length + j];
      sums[threadIdx.x] = sum;
    }"#;

fn folded(source: &str, fold: &str) -> Optimized {
    checked(&compile(source, &[]), &folding(&[fold]))
}

fn count(optimized: &Optimized, instruction: &str) -> usize {
    assemble(&optimized.ptx).0.matches(instruction).count()
}

fn listed(optimized: &Optimized) -> String {
    let values = optimized.plan.folds[0].values.iter();
    Vec::from_iter(values.map(|(source, value)| format!("{source}={value}"))).join(",")
}

#[test]
fn a_row_is_read_in_the_widest_words_that_its_length_allows() {
    for (length, has) in [
        (4096, [true, false]),
        (4098, [false, true]),
        (4097, [false; 2]),
    ] {
        let optimized = folded(ROW_SUMS, &format!("param1=aligned,param2={length}"));
        let found = ["LDG.E.128", "LDG.E.64"].map(|it| count(&optimized, it) > 0);
        assert_eq!(found, has, "{length}");
    }
}

#[test]
fn only_a_pointer_that_lets_accesses_merge_is_tested() {
    let optimized = folded(ROW_SUMS, "param0=aligned,param1=aligned,param2=64");
    assert_eq!(listed(&optimized), "param1=aligned,param2=64");
    assert_eq!(optimized.ptx.matches("or.b32 %cbank_low").count(), 1);
    assert!(optimized.plan.notes.is_empty());

    let optimized = folded(ROW_SUMS, "param0=aligned,param1=aligned");
    assert_eq!(
        refusal(&optimized),
        "alignment lets no loads or stores merge"
    );
    assert!(!optimized.ptx.contains("cbank"));
}

#[test]
fn structs_are_copied_in_words_wherever_their_pointers_come_from() {
    let source = "
        struct Item { float a, b, c, d; };
        struct View { int count; Item *items; };
        __constant__ View source;
        __global__ void k(View target) { target.items[threadIdx.x] = source.items[threadIdx.x]; }";
    let optimized = folded(source, "param0+8=aligned,source+8=aligned");
    assert_eq!(effects(&optimized).aligned_accesses, 8);
    assert_eq!(
        [".E.128", "STG.E.128"].map(|it| count(&optimized, it)),
        [2, 1]
    );
}

#[test]
fn volatile_accesses_stay_apart() {
    let source = "__global__ void k(volatile int *pair) { pair[0] = 1; pair[1] = 2; }";
    assert!(refusal(&folded(source, "param0=aligned")).contains("no loads or stores merge"));
}

#[test]
fn so_do_those_that_go_past_the_cache() {
    let wide = |read: &str, write: &str| {
        let source = format!(
            "__global__ void k(int *p, int n) {{
              int a = p[n], b = {read}(p + n + 1), c = p[8] + p[9];
              p[n + 16] = a + c; {write}(p + n + 17, b);
            }}"
        );
        let optimized = folded(&source, "param0=aligned,param1=4");
        ["LDG.E.64", "STG.E.64"].map(|it| count(&optimized, it))
    };
    assert_eq!(wide("__ldcv", "__stwt"), [1, 0]);
    assert_eq!(wide("__ldcg", "__stcg"), [1, 0]);
    assert_eq!(wide("__ldg", "__stwb")[0], 1);
}

#[test]
fn no_load_moves_ahead_of_an_acquire() {
    let source = r#"
        __global__ void k(int *data, int *flag, int n) {
          __shared__ int cells[1024];
          cells[threadIdx.x] = data[999];
          __syncthreads();
          int early = data[threadIdx.x * n] + cells[threadIdx.x * n], is_ready;
          asm volatile("ld.acquire.gpu.u32 %0, [%1];" : "=r"(is_ready) : "l"(flag) : "memory");
          flag[1] = early * (is_ready ? data[threadIdx.x * n + 1] + cells[threadIdx.x * n + 1] : 1);
        }"#;
    let optimized = folded(source, "param0=aligned,param2=2");
    assert!(effects(&optimized).aligned_accesses > 0);
    assert_eq!(
        ["LDG.E.64", "LDS.64"].map(|it| count(&optimized, it)),
        [0, 0]
    );
}

#[test]
fn a_fold_that_aligns_in_vain_takes_no_launches_from_the_next() {
    let folds = folding(&["param1=aligned", "param1=aligned,param2=64"]);
    let plan = checked(&compile(ROW_SUMS, &[]), &folds).plan;
    assert_eq!(
        [0, 1].map(|it| plan.folds[it].outcome.is_ok()),
        [false, true]
    );
}

#[test]
#[ignore = "needs a GPU"]
fn a_pointer_with_any_offset_gives_the_same_sums() {
    const LENGTH: usize = 200;
    let options = folding(&[&format!("param1=aligned,param2={LENGTH}")]);
    let optimized = optimize_unvalidated(&compile(ROW_SUMS, &[]), &options).unwrap();
    assert!(effects(&optimized).aligned_accesses > 0);
    let context = CudaContext::new(0).unwrap();
    let stream = context.default_stream();
    let module = context.load_module(Ptx::from_src(optimized.ptx)).unwrap();
    let kernel = module.load_function("k").unwrap();
    let numbers = Vec::from_iter((0..33 * LENGTH).map(|it| (it as f32).sqrt()));
    let rows = stream.clone_htod(&numbers).unwrap();
    for offset in 0..=4 {
        let mut sums = stream.alloc_zeros::<f32>(32).unwrap();
        let one_warp = LaunchConfig {
            grid_dim: (1, 1, 1),
            block_dim: (32, 1, 1),
            shared_mem_bytes: 0,
        };
        let (start, length) = (rows.slice(offset..), LENGTH as i64);
        let mut call = stream.launch_builder(&kernel);
        call.arg(&mut sums).arg(&start).arg(&length);
        // SAFETY: each of 32 threads writes one sum and reads one row, and there is a row to spare.
        unsafe { call.launch(one_warp) }.unwrap();
        let expected = numbers[offset..].chunks(LENGTH).take(32);
        let expected = Vec::from_iter(expected.map(|row| row.iter().sum::<f32>()));
        assert_eq!(stream.clone_dtoh(&sums).unwrap(), expected, "{offset}");
    }
}
