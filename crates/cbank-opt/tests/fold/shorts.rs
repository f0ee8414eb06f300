//! ptxas can give a wrong upper half of a word that was extended from 8 or 16 bits: the next bytes of the bank, or
//! the lower half, or no sign.

use cbank_opt::Placement;

use crate::common::{checked, module, options, outcome};
use crate::same_bits::assemble;
use crate::{compile, effects, folded_body, folding, refusal};

const SPLITS: [&str; 3] = [
    "max.s16x2 %v, %r3, %r2;",
    "mul.f16x2 %v, %r3, %r2;",
    "mov.b32 {%low, %high}, %r3; cvt.u32.u16 %v, %high;",
];

fn kernel(read: &str, split: &str) -> String {
    let declarations = "{\n.reg .b16 %low, %high; .local .align 4 .b8 slot[4];\n";
    let body = format!("{read}\n{split}\ndiv.u32 %v, %v, %r1;");
    module("", &body).replacen("{\n", declarations, 1)
}

#[test]
fn no_fold_takes_away_a_read_past_a_constant() {
    for read in [
        "ld.const.u16 %r3, [table+2];",
        "ld.const.s16 %low, [table+2]; cvt.u32.u16 %r3, %low;",
        "ld.const.u16 %low, [table+2]; mul.wide.u16 %r3, %low, 1;",
        "ld.const.u32 %r4, [table]; mov.b32 {%low, %high}, %r4; cvt.u32.u16 %r3, %high;",
        "ld.const.u16 %r4, [table+2]; st.local.u32 [slot], %r4; ld.local.u32 %r3, [slot];",
        "ld.const.u16 %r4, [table+2]; mov.b64 %rd1, {%r4, %r2}; mov.b64 {%r3, %r5}, %rd1;",
        "ld.const.u16 %r4, [table+2]; mul.f32 %r3, %r4, 0f3F800000;",
    ] {
        for ptx in SPLITS.map(|split| kernel(read, split)) {
            assert!(assemble(&ptx).0.contains("c[0x3][0x4]"), "{ptx}");
            let optimized = checked(&ptx, &folding(&["param1=7"]));
            assert!(refusal(&optimized).contains("wrong upper half"), "{ptx}");
        }
    }
}

#[test]
fn no_fold_brings_one() {
    let unrolled = compile(
        "__constant__ unsigned short gaps[8];
        __global__ void k(unsigned *out, int n) {
          unsigned score = out[threadIdx.x];
          for (int i = 0; i < n; i++) score = __vmaxs2(score, gaps[i]) + 1;
          out[threadIdx.x] = score;
        }",
        &[],
    );
    let copied = "ld.const.u16 %r4, [table+2]; sub.u32 %r5, %r1, 2; mad.lo.u32 %r3, %r5, %r2, %r4;";
    let through_the_stack = compile(
        "__constant__ unsigned short gaps[8];
        __global__ void k(unsigned *out, int n) {
          union { unsigned words[8]; ushort2 pairs[8]; } own;
          for (int i = 0; i < 8; i++) own.words[i] = i < 2 ? gaps[i] : out[i];
          ushort2 pair = own.pairs[n - 1];
          out[threadIdx.x] = pair.x * out[threadIdx.x] + pair.y;
        }",
        &[],
    );
    for ptx in [unrolled, kernel(copied, SPLITS[0]), through_the_stack] {
        let optimized = checked(&ptx, &folding(&["param1=2"]));
        assert!(!assemble(&optimized.ptx).0.contains("c[0x3][0x4]"), "{ptx}");
    }
}

#[test]
fn nor_does_the_removal_of_a_stack_copy() {
    let ptx = compile(
        r#"struct Gaps { unsigned short of[64]; };
        __constant__ Gaps gaps;
        __device__ __noinline__ unsigned pick(const Gaps &own, unsigned i) { return own.of[i & 63]; }
        __global__ void k(unsigned *out) {
          Gaps own = gaps;
          unsigned score = pick(own, out[threadIdx.x]), gap;
          asm volatile("ld.u16 %0, [%1+126];" : "=r"(gap) : "l"(&own));
          out[threadIdx.x] = __vmaxs2(score, gap);
        }"#,
        &[],
    );
    let optimized = checked(&ptx, &options("safe"));
    assert_eq!(optimized.plan.copies.len(), 1);
    assert!(!assemble(&optimized.ptx).0.contains("c[0x3][0x80]"));
}

const ADD_TO_A_DISTANCE: &str =
    "cvt.u16.u32 %high, %r2; sad.s16 %low, %high, 7, %low; cvt.u32.u16 %v, %low;";

/// Whether the machine code masks a word down to its first byte.
fn drops_a_sign(ptx: &str) -> bool {
    assemble(ptx).0.contains(", 0xff, RZ, 0xc0")
}

#[test]
fn no_fold_gives_a_constant_byte_the_sign_that_it_lost() {
    for read in [
        "ld.const.s8 %low, [table+4];",
        "ld.const.s8 %high, [table+4]; mov.b16 %low, %high;",
        "ld.const.u16 %high, [table+4]; cvt.s16.s8 %low, %high;",
        "ld.const.u32 %r3, [table+4]; cvt.s16.s8 %low, %r3;",
        "ld.const.v2.s8 {%low, %high}, [table+4];",
    ] {
        let ptx = kernel(read, ADD_TO_A_DISTANCE);
        assert!(drops_a_sign(&ptx), "{ptx}");
        let optimized = checked(&ptx, &folding(&["param1=7"]));
        assert!(refusal(&optimized).contains("wrong upper half"), "{ptx}");
    }
}

#[test]
fn no_fold_takes_a_bytes_sign_by_fixing_its_address() {
    let read = "mov.u64 %rd1, table; cvt.u64.u32 %rd2, %r1; add.u64 %rd1, %rd1, %rd2;
                ld.const.s8 %low, [%rd1];";
    let ptx = kernel(read, ADD_TO_A_DISTANCE);
    let optimized = checked(&ptx, &folding(&["param1=4"]));
    assert!(!drops_a_sign(&ptx) && !drops_a_sign(&optimized.ptx));
}

/// Each converts the upper half of `%r3` to a float.
const UPPER_HALVES: [&str; 2] = [
    "mov.b32 {%low, %high}, %r3; cvt.f32.f16 %v, %high;",
    "shr.u32 %r6, %r3, 16; cvt.u16.u32 %high, %r6; cvt.f32.f16 %v, %high;",
];

/// Whether the machine code converts a lower half.
fn takes_lower_half(ptx: &str) -> bool {
    assemble(ptx).0.contains(".H0_H0")
}

#[test]
fn no_fold_takes_away_a_lower_half_that_stands_for_the_upper() {
    for read in [
        "ld.global.u8 %r3, [%rd0+2];",
        "ld.global.s16 %r3, [%rd0+2];",
        "cvt.rn.f16.f32 %low, %r2; cvt.u32.u16 %r3, %low;",
    ] {
        for ptx in UPPER_HALVES.map(|split| kernel(read, split)) {
            assert!(takes_lower_half(&ptx), "{ptx}");
            let optimized = checked(&ptx, &folding(&["param1=7"]));
            assert!(refusal(&optimized).contains("wrong upper half"), "{ptx}");
        }
    }
}

#[test]
fn a_fold_that_makes_a_sum_a_copy_still_takes_the_upper_half() {
    let read = "ld.global.u16 %r4, [%rd0+2]; sub.u32 %r5, %r1, 2; mad.lo.u32 %r3, %r5, %r2, %r4;";
    for ptx in UPPER_HALVES.map(|split| kernel(read, split)) {
        let optimized = checked(&ptx, &folding(&["param1=2"]));
        assert!(folded_body(&optimized).contains("%cbank_opaque"), "{ptx}");
    }
    let optimized = checked(&kernel(read, UPPER_HALVES[0]), &folding(&["param1=2"]));
    assert!(!takes_lower_half(&optimized.ptx));
}

#[test]
fn no_default_rewrite_changes_which_half_is_taken() {
    for source in [
        "struct Bytes { unsigned char of[32]; };
        __global__ void k(float *out, const unsigned char *in, Bytes bytes) {
          unsigned word = bytes.of[4];
          out[threadIdx.x] = __high2float(*(__half2 *)&word) + bytes.of[in[threadIdx.x] & 31];
        }",
        "__constant__ ushort2 pairs[256];
        __global__ void k(float *out, const unsigned char *in, unsigned short *second) {
          ushort2 pair = pairs[in[threadIdx.x]];
          unsigned word = pair.x;
          out[threadIdx.x] = __high2float(*(__half2 *)&word);
          second[threadIdx.x] = pair.y;
        }",
    ] {
        let ptx = compile(&format!("#include <cuda_fp16.h>\n{source}"), &[]);
        let optimized = checked(&ptx, &options("safe"));
        assert_eq!(
            takes_lower_half(&optimized.ptx),
            takes_lower_half(&ptx),
            "{source}"
        );
    }
}

#[test]
fn other_ways_to_fill_the_halves_are_folded() {
    for read in [
        "ld.const.u32 %r3, [table+4];",
        "ld.const.u16 %low, [table+2]; mov.b32 %r3, {%low, %low};",
        "ld.const.u16 %r4, [table+2]; mul.lo.u32 %r3, %r4, 0x10001;",
        "ld.global.u8 %r4, [%rd0+2]; mad.lo.u32 %r3, %r4, %r1, %r2;",
    ] {
        for split in SPLITS.into_iter().chain(UPPER_HALVES) {
            effects(&checked(&kernel(read, split), &folding(&["param1=7"])));
        }
    }
}

#[test]
fn a_short_from_an_address_that_ptxas_cannot_know_is_still_moved() {
    let ptx = compile(
        "__constant__ unsigned short scores[1024];
        __global__ void k(unsigned *out, int n) {
          unsigned best = 0;
          for (int i = threadIdx.x; i < n; i += blockDim.x) best = __vmaxs2(best + 1, scores[i]);
          out[threadIdx.x] = best;
        }",
        &[],
    );
    assert_eq!(
        outcome(&checked(&ptx, &options("safe"))).0,
        Placement::Global
    );
}
