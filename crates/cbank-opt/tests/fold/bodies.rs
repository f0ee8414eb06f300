//! What a folded body looks like, and which kernels get one.

use cbank_opt::tuning::preview;
use cbank_opt::{Placement, Plan, optimize_unvalidated};

use crate::common::{READ, checked, module, program};
use crate::{compile, effects, folded_body, folding, refusal};

fn count(text: &str, part: &str) -> usize {
    text.matches(part).count()
}

#[test]
fn a_stencil_loses_its_loops_branches_and_divisions() {
    let mut options = folding(&["settings=4000, settings+4=3000, settings+8=2, settings+12=1"]);
    let choice = options.tuning.remove("k").unwrap();
    options.tuning.insert("blur".to_owned(), choice);
    let optimized = checked(
        &program("benchmarks/workloads/settings.cu", &["-lineinfo"]),
        &options,
    );
    let body = folded_body(&optimized);
    assert_eq!(
        [" div.", "\tdiv.", "\trem."].map(|it| count(body, it)),
        [0; 3]
    );
    assert_eq!((count(body, "ld.global"), count(body, "@%p")), (25, 1));
    assert!(optimized.plan.rollbacks.is_empty());
}

#[test]
fn a_64_bit_division_of_a_small_number_takes_32_bits_and_no_test() {
    let source = "__global__ void k(long *out, long count, long rows) {
        long i = long(blockIdx.x) * blockDim.x + threadIdx.x;
        if (i < count) out[i] = i / rows; }";
    let ptx = compile(source, &[]);
    let optimized = checked(&ptx, &folding(&["param1=1000000, param2=56"]));
    let body = folded_body(&optimized);
    assert_eq!(
        ["mul.hi.u32", "mul.hi.u64", "@%p"].map(|it| count(body, it)),
        [1, 0, 1]
    );
    let optimized = checked(&ptx, &folding(&["param2=56"]));
    assert_eq!(
        ["mul.hi.u64", "div."].map(|it| count(folded_body(&optimized), it)),
        [1, 0]
    );
}

/// Numba computes in 64 bits, and rounds towards minus infinity.
#[test]
fn a_stencil_with_pythons_arithmetic_unrolls_both_loops() {
    let source = "__device__ long wrapped(long a, long b) {
          if (b == 0) return 0;
          long rest = a % b; return rest != 0 && (rest ^ b) < 0 ? rest + b : rest; }
        __global__ void k(float *in, long width, long height, long radius) {
          long x = threadIdx.x, y = blockIdx.x;
          float sum = 0;
          for (long dy = -radius; dy <= radius; dy++)
            for (long dx = -radius; dx <= radius; dx++)
              sum += in[wrapped(y + dy + height, height) * width + wrapped(x + dx + width, width)];
          in[y * width + x] = sum; }";
    let options = folding(&["param1=1000, param2=3000, param3=3"]);
    let optimized = optimize_unvalidated(&compile(source, &[]), &options).unwrap();
    assert_eq!(count(folded_body(&optimized), "ld.global"), 49);
}

#[test]
fn a_reduction_unrolls_with_its_barriers_and_shares_its_memory() {
    let source = r#"__global__ void k(int *out) {
        __shared__ int sums[1024];
        sums[threadIdx.x] = out[threadIdx.x];
        for (int half = blockDim.x / 2; half > 0; half /= 2) {
          __syncthreads();
          asm volatile("{ .reg .pred p; setp.eq.u32 p, %0, 0; @p bra SKIP; nanosleep.u32 1; SKIP: }" :: "r"(threadIdx.x));
          if (threadIdx.x < half) sums[threadIdx.x] += sums[threadIdx.x + half];
        }
        out[0] = sums[0]; }"#;
    let optimized = checked(&compile(source, &[]), &folding(&["blockDim.x=1024"]));
    assert_eq!(count(folded_body(&optimized), "bar.sync"), 10);
    assert_eq!(count(&optimized.ptx, ".shared .align"), 1);
}

#[test]
fn a_loop_that_the_programmer_kept_rolled_stays_so() {
    let source = "__global__ void k(int *out, int n) {
        _Pragma(\"unroll 1\") for (int i = 0; i < 8; i++) out[i * 64] /= n; }";
    let optimized = checked(&compile(source, &[]), &folding(&["param1=7"]));
    assert_eq!(count(folded_body(&optimized), "nounroll"), 1);
    assert_eq!(
        (effects(&optimized).loops, effects(&optimized).divisions),
        (0, 1)
    );
}

#[test]
fn unless_the_plan_asks_for_more_unrolling() {
    let source = "__global__ void k(int *out, int n) {
        _Pragma(\"unroll 1\") for (int i = 0; i < 8; i++) out[i * 64] /= n;
        _Pragma(\"unroll 1\") for (int i = 0; i < threadIdx.x; i++) out[i] += n; }";
    let mut options = folding(&["param1=7"]);
    options.tuning.get_mut("k").unwrap().unroll = true;
    let optimized = checked(&compile(source, &[]), &options);
    let body = folded_body(&optimized);
    assert_eq!([count(body, "nounroll"), count(body, "st.global")], [0, 9]);
    assert_eq!(count(&optimized.ptx, "nounroll"), 2);
    let account = optimized.plan.folds[0].to_string();
    assert!(
        account.ends_with("2 rolled loops free to unroll"),
        "{account}"
    );
}

#[test]
fn the_indices_are_read_once_and_before_the_guard() {
    let source = "__global__ void k(int *out, int n) { out[blockIdx.x * 64 + threadIdx.x] /= n; }";
    let optimized = checked(&compile(source, &[]), &folding(&["param1=7", "param1=9"]));
    let (start, rest) = optimized.ptx.split_once("// cbank: fold 0").unwrap();
    for index in ["%tid.x", "%ctaid.x"] {
        assert_eq!([count(start, index), count(rest, index)], [1, 0]);
    }
}

#[test]
fn other_sizes_pass_all_guards_in_one_branch() {
    let source = "__global__ void k(int *out, int n, int a, int b) { *out = *out / n / a / b; }";
    let before_the_guards = |folds: &[&str]| {
        let optimized = checked(&compile(source, &[]), &folding(folds));
        let (start, _) = optimized.ptx.split_once("// cbank: fold 0").unwrap();
        let keys = start.split("setp.ne.and.b32 %cbank_unlike, %cbank_key, ");
        let keys = keys.skip(1).map(|it| it.split_once(',').unwrap().0);
        (Vec::from_iter(keys).join(" "), count(start, "bra.uni"))
    };
    // The two largest values are the same in both, so the third tells them apart.
    let folds = [3, 5].map(|it| format!("param1=4096,param2=256,param3={it}"));
    let expected = ("0x1103 0x1105".to_owned(), 1);
    assert_eq!(before_the_guards(&[&folds[0], &folds[1]]), expected);
    for folds in [&["param1=7", "param2=9"][..], &["param1=7"]] {
        assert_eq!(before_the_guards(folds), (String::new(), 0));
    }
}

#[test]
fn machine_code_that_needs_no_register_limit_gets_none() {
    let ptx = compile("__global__ void k(int *out, int n) { *out /= n; }", &[]);
    let mut options = folding(&["param1=7"]);
    assert_eq!(count(&checked(&ptx, &options).ptx, ".maxnreg"), 1);
    options.only_assembled = true;
    assert_eq!(count(&checked(&ptx, &options).ptx, ".maxnreg"), 0);
    let unvalidated = optimize_unvalidated(&ptx, &options).unwrap();
    assert_eq!(count(&unvalidated.ptx, ".maxnreg"), 1);
}

#[test]
fn a_stack_copy_that_ptxas_avoids_does_not_come_back_behind_the_guard() {
    let source = "struct Step { int block, octant, is_active; }; struct Steps { Step all[8]; };
        __global__ void k(int *out, int n, Steps steps) {
          for (int i = threadIdx.x; i < 8; i += 2) out[i] = steps.all[i].block / n; }";
    let optimized = checked(&compile(source, &[]), &folding(&["param1=7"]));
    assert!(effects(&optimized).divisions > 0);
    assert_eq!(count(&optimized.ptx, "st.local"), 0);
}

#[test]
fn an_indexed_shape_and_a_local_array_become_constants_and_registers() {
    let source = "struct Shape { int rank, sizes[6]; };
        __global__ void k(Shape shape, int *out) {
          int rest = out[threadIdx.x], digits[6];
          for (int d = 0; d < shape.rank; d++) digits[d] = rest % shape.sizes[d], rest /= shape.sizes[d];
          for (int d = 0; d < shape.rank; d++) out[d * 64 + threadIdx.x] = digits[shape.rank - 1 - d]; }";
    let optimized = checked(
        &compile(source, &[]),
        &folding(&["param0=3, param0+4=5, param0+8=7, param0+12=9"]),
    );
    let body = folded_body(&optimized);
    assert_eq!(
        ["div.s32", "ld.local", "st.local", ".local .align"].map(|it| count(body, it)),
        [0; 4]
    );
    assert_eq!(effects(&optimized).stack_frames, 1);
}

const CALLER: &str = "__constant__ int width;
    __device__ __noinline__ int wrap(int i, int n) { return i % n + i / width; }
    __global__ void k(int *out, int n) { out[0] = wrap(out[1], n) + wrap(out[2], n) + wrap(out[3], out[4]); }";

#[test]
fn a_callee_is_copied_once_for_each_set_of_known_values() {
    let ptx = compile(CALLER, &[]);
    let callees = |fold| effects(&checked(&ptx, &folding(&[fold]))).callees;
    assert_eq!(
        [
            callees("param1=7"),
            callees("width=9"),
            callees("param1=7, width=9")
        ],
        [1, 1, 2]
    );
}

#[test]
fn no_callee_is_copied_where_the_linker_counts_the_registers() {
    let mut options = folding(&["param1=7"]);
    options.relocatable = true;
    assert_eq!(
        effects(&checked(&compile(CALLER, &["-rdc=true"]), &options)).callees,
        0
    );
}

#[test]
fn folded_values_decide_a_reads_placement_and_its_line_stays_the_inputs() {
    let ptx = module("", &format!("and.b32 %i, %r2, %r1;\n{READ}"));
    let line = 1 + ptx.lines().position(|it| it.contains("ld.const")).unwrap() as u32;
    let indexed = |plan: &Plan| {
        let reads = plan.reads.iter().filter(|it| it.table == "table");
        Vec::from_iter(reads.map(|it| (it.fold, it.line, it.placement)))
    };
    let options = folding(&["param1=0", "param1=255"]);
    let plan = checked(&ptx, &options).plan;
    let expected = [
        (Some(0), line, Placement::Constant),
        (Some(1), line, Placement::Global),
        (None, line, Placement::Global),
    ];
    assert_eq!(indexed(&plan), expected);
    assert_eq!(indexed(&preview(&ptx, &options).unwrap()), expected);
    let read: Plan = serde_json::from_str(&serde_json::to_string(&plan).unwrap()).unwrap();
    assert_eq!(read.folds, plan.folds);
}

#[test]
fn the_original_body_stays_byte_for_byte_but_for_its_index() {
    let ptx = module("", "div.u32 %v, %r2, %r1;");
    let optimized = checked(&ptx, &folding(&["param1=7"]));
    let original = &ptx[ptx.find("mov.u32 %i").unwrap()..ptx.rfind('}').unwrap()];
    let with_own_index = optimized.ptx.replace("%cbank_tid_x", "%tid.x");
    assert!(with_own_index.contains(original));
    let sentence = "folded param1 = 7 into k: 1 division reduced";
    assert_eq!(optimized.plan.folds[0].to_string(), sentence);
}

#[test]
fn each_refusal_says_why() {
    let plain = module("", "div.u32 %v, %r2, %r1;");
    let recursive = module(".func again() { call again; ret; }", "call again;");
    let rewritten = optimize_unvalidated(&plain, &folding(&["param1=2"]))
        .unwrap()
        .ptx;
    for (ptx, why) in [
        (
            module("", "brand.new.u32 %v, %r1;"),
            "does not understand PTX line 12",
        ),
        (
            module("", ".shared .b32 late; st.shared.b32 [late], %r1;"),
            "declarations do not allow",
        ),
        (plain.replace("sm_90", "sm_90, debug"), "debug build"),
        (recursive, "recurses"),
        (rewritten, "already rewritten"),
    ] {
        let optimized = optimize_unvalidated(&ptx, &folding(&["param1=7"])).unwrap();
        assert!(refusal(&optimized).contains(why), "{}", refusal(&optimized));
        assert_eq!(optimized.ptx, ptx);
    }
    let shadowed = optimize_unvalidated(&plain, &folding(&["param1=7", "param1=7, blockDim.x=32"]));
    assert_eq!(
        refusal(&shadowed.unwrap()),
        "an earlier fold takes all its launches"
    );
    let nine = Vec::from_iter((1..=9).map(|it| format!("param1={it}")));
    let crowded = optimize_unvalidated(
        &plain,
        &folding(&Vec::from_iter(nine.iter().map(String::as_str))),
    );
    assert_eq!(
        refusal(&crowded.unwrap()),
        "a kernel gets at most 8 folded bodies"
    );
}

#[test]
fn only_an_original_that_ptxas_would_slow_gets_a_counterweight() {
    let has_counterweight = |workload: &str, kernel: &str, fold: &str| {
        let mut options = folding(&[fold]);
        let choice = options.tuning.remove("k").unwrap();
        options.tuning.insert(kernel.to_owned(), choice);
        let ptx = crate::common::program(&format!("benchmarks/workloads/{workload}.cu"), &[]);
        let optimized = checked(&ptx, &options);
        assert!(optimized.plan.folds[0].outcome.is_ok());
        optimized.ptx.contains("shf.l.wrap")
    };
    let sizes = "settings=4000,settings+4=3000,settings+8=2,settings+12=1";
    assert!(has_counterweight("settings", "blur", sizes));
    assert!(!has_counterweight("settings", "blur", "blockDim.x=256"));
}
