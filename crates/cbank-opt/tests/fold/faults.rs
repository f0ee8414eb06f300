//! No rewrite brings or takes away a mistake that ptxas makes only in some surroundings.

use crate::common::{checked, module, options, outcome};
use crate::same_bits::assemble;
use crate::{compile, effects, folded_body, folding, refusal};

/// Adds one high product to `count` elements of a table.
fn sums_of_a_high_product(unroll: &str, count: &str) -> String {
    let source = format!(
        "__constant__ unsigned offsets[1024];
        __global__ void k(unsigned *data, int n) {{
          unsigned high = __umulhi(data[0], data[1]), row = data[threadIdx.x] & 15;
          #pragma unroll {unroll}
          for (int i = 0; i < {count}; i++)
            data[64 * i + threadIdx.x] = high + ((offsets[(16 * i + row) & 1023] ^ data[64 * i + 32]) >> 1);
        }}"
    );
    compile(&source, &[])
}

#[test]
fn no_fold_separates_the_sums_that_nvccs_build_confuses() {
    let sums = String::from_iter((1..=8).map(|it| {
        let offset = 64 * it;
        format!(
            "ld.global.u32 %r4, [%rd0+{offset}]; mad.hi.u32 %v, %r2, %r3, %r4; st.global.u32 [%rd1+{offset}], %v;\n"
        )
    }));
    let start = "ld.global.u32 %r3, [%rd0+4]; ld.param.u64 %rd1, [out];";
    let ptx = module("", &format!("{start}\n{sums} mul.lo.u32 %v, %r2, %r1;"));
    assert!(assemble(&ptx).0.matches("IMAD.HI").count() < 8);
    let optimized = checked(&ptx, &folding(&["param1=7"]));
    assert!(refusal(&optimized).contains("two sums of the high product"));
}

#[test]
fn no_table_is_moved_that_is_added_to_one_high_product_several_times() {
    for (unroll, count) in [("8", "8"), ("1", "n")] {
        let ptx = sums_of_a_high_product(unroll, count);
        let optimized = checked(&ptx, &options("global"));
        assert_eq!(optimized.ptx, ptx);
        assert!(
            outcome(&optimized)
                .1
                .contains("two sums of the high product")
        );
    }
}

#[test]
fn nor_is_one_that_is_added_to_the_upper_half_of_a_wide_product() {
    for ty in ["unsigned long long", "long long"] {
        let source = format!(
            "__constant__ int offsets[256];
            __global__ void k(int *out, const int *in) {{
              {ty} product = {};
              #pragma unroll
              for (int i = 0; i < 8; i++)
                out[32 * i + threadIdx.x] = product + (({ty})offsets[32 * i + threadIdx.x] << 32) >> 32;
            }}",
            if ty == "long long" { "1ll * in[0] * in[1]" } else { "1ull * unsigned(in[0]) * unsigned(in[1])" }
        );
        let optimized = checked(&compile(&source, &[]), &options("global"));
        assert!(
            outcome(&optimized)
                .1
                .contains("two sums of the high product"),
            "{ty}"
        );
    }
}

#[test]
fn high_products_with_one_sum_each_are_rewritten() {
    let once = sums_of_a_high_product("1", "1");
    assert_ne!(checked(&once, &options("global")).ptx, once);
    let ptx = compile(
        "__global__ void k(int *data, int n) {
          for (int i = 0; i < n; i++) {
            int value = data[i], third = data[n] / 3, seventh = value / 7;
            data[i] = __mulhi(value, n) + data[i + 1] + third;
            data[i + 2] = third + seventh;
          }
        }",
        &[],
    );
    assert!(effects(&checked(&ptx, &folding(&["param1=4"]))).branches > 0);
}

/// `%a` is an operand of the first of two operations, and a branch that folding removes lies between them.
fn two_operations(opcode: &str, selection: &str) -> String {
    let body = format!(
        "{{ .reg .b16 %a, %b, %c, %d, %first, %second, %other, %chosen; .reg .pred %keeps;
        ld.global.u16 %a, [%rd0+64]; ld.global.u16 %b, [%rd0+128];
        ld.global.u16 %c, [%rd0+192]; ld.global.u16 %d, [%rd0+256];
        {opcode} %first, %a, %b;
        setp.gt.u32 %p1, %r1, 9; @%p1 bra end;
        setp.lt.u32 %keeps, %r2, 5; cvt.u16.u32 %other, %r2; add.s16 %other, %other, 3;
        {selection}
        {opcode} %second, %c, %d;
        mov.b32 %v, {{%first, %second}}; st.global.u16 [%rd0+320], %chosen; }}"
    );
    module("", &body)
}

#[test]
fn no_fold_lets_a_selection_overwrite_the_operand_of_a_packed_operation() {
    for opcode in ["mul.rn.f16", "add.rn.bf16", "max.f16", "min.s16"] {
        for selection in [
            "selp.b16 %chosen, %a, %other, %keeps;",
            "mov.u32 %r4, %tid.y; cvt.u16.u32 %other, %r4; selp.b16 %chosen, %a, %other, %keeps;",
            "mov.b16 %chosen, %a; @!%keeps add.s16 %chosen, %other, 1;",
            "cvt.u32.u16 %r3, %a; add.u32 %r4, %r2, 3; selp.b32 %r5, %r3, %r4, %keeps; cvt.u16.u32 %chosen, %r5;",
        ] {
            let ptx = two_operations(opcode, selection);
            let optimized = checked(&ptx, &folding(&["param1=7"]));
            assert!(
                refusal(&optimized).contains("overwrite an operand"),
                "{ptx}"
            );
        }
    }
}

#[test]
fn selections_that_cannot_overwrite_a_delayed_operand_are_folded() {
    for selection in [
        "selp.b16 %chosen, %a, 0, %keeps;",
        "selp.b16 %chosen, %a, %first, %keeps;",
        "selp.b16 %chosen, %c, %other, %keeps;",
        "mov.b16 %chosen, %a; @!%keeps ld.global.u16 %chosen, [%rd0+384];",
    ] {
        let ptx = two_operations("mul.rn.f16", selection);
        let optimized = checked(&ptx, &folding(&["param1=7"]));
        assert_eq!(effects(&optimized).branches, 1, "{ptx}");
    }
}

fn folded_loop_of_halves(statements: &str) -> cbank_opt::Optimized {
    let source = format!(
        "#include <cuda_fp16.h>
        __global__ void k(__half *data, int n) {{
          __half kept = data[0], scale = data[1];
          for (int i = 0; i < n; i++) {{ __half x = data[32 * i + threadIdx.x]; {statements} }}
          data[threadIdx.x] = kept;
        }}"
    );
    checked(&compile(&source, &[]), &folding(&["param1=4"]))
}

#[test]
fn a_selection_by_a_comparison_of_its_own_operands_is_folded() {
    let running_maximum = folded_loop_of_halves("kept = x > kept ? x : kept;");
    assert!(effects(&running_maximum).branches > 0);
}

#[test]
fn no_loop_is_unrolled_whose_selection_keeps_the_last_rounds_operand() {
    let statements = "kept = __half_as_short(x) & 1 ? x : kept; data[32 * i + threadIdx.x] = __hmul_rn(kept, scale);";
    assert!(refusal(&folded_loop_of_halves(statements)).contains("overwrite an operand"));
}

#[test]
fn a_word_is_hidden_whose_literal_field_lies_past_its_top() {
    let ptx = module("", "bfe.s32 %v, %r1, 179, 52; div.u32 %v, %v, %r1;");
    let optimized = checked(&ptx, &folding(&["param1=65"]));
    assert!(folded_body(&optimized).contains("bfe.s32 %v, %cbank_opaque"));
}
