//! ptxas reads past a 16-bit constant at a known address if its zero extension is split into halves.

use cbank_opt::Placement;

use crate::common::{checked, module, options, outcome};
use crate::same_bits::assemble;
use crate::{compile, effects, folding, refusal};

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
fn no_fold_takes_that_fault_away() {
    for read in [
        "ld.const.u16 %r3, [table+2];",
        "ld.const.s16 %low, [table+2]; cvt.u32.u16 %r3, %low;",
        "ld.const.u16 %low, [table+2]; mul.wide.u16 %r3, %low, 1;",
        "ld.const.u32 %r4, [table]; mov.b32 {%low, %high}, %r4; cvt.u32.u16 %r3, %high;",
        "ld.const.u16 %r4, [table+2]; st.local.u32 [slot], %r4; ld.local.u32 %r3, [slot];",
    ] {
        for ptx in SPLITS.map(|split| kernel(read, split)) {
            assert!(assemble(&ptx).0.contains("c[0x3][0x4]"), "{ptx}");
            let optimized = checked(&ptx, &folding(&["param1=7"]));
            assert!(refusal(&optimized).contains("might merge"), "{ptx}");
        }
    }
}

#[test]
fn no_fold_brings_it() {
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
    for ptx in [unrolled, kernel(copied, SPLITS[0])] {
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

#[test]
fn other_ways_to_fill_the_halves_are_folded() {
    for read in [
        "ld.const.u32 %r3, [table+4];",
        "ld.const.s16 %r3, [table+2];",
        "ld.const.u8 %r3, [table+2];",
        "ld.const.u16 %low, [table+2]; mov.b32 %r3, {%low, %low};",
        "ld.global.u16 %r3, [%rd0+2];",
    ] {
        for split in SPLITS {
            effects(&checked(&kernel(read, split), &folding(&["param1=7"])));
        }
    }
}

#[test]
fn a_read_at_an_address_that_ptxas_cannot_know_is_still_moved() {
    let read = "and.b32 %r4, %r2, 511; mov.u64 %a, table; mad.wide.u32 %a, %r4, 2, %a;
        ld.const.u16 %r3, [%a];";
    for split in SPLITS {
        let optimized = checked(&kernel(read, split), &options("safe"));
        assert_eq!(outcome(&optimized).0, Placement::Global, "{split}");
    }
}
