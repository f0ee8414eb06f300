//! Sums in half precision keep the rounding of nvcc's build.

use crate::common::checked;
use crate::{compile, effects, folded_body, folding, refusal};

const TYPES: [(&str, &str); 4] = [
    ("__half", "f16"),
    ("__half2", "f16x2"),
    ("__nv_bfloat16", "bf16"),
    ("__nv_bfloat162", "bf16x2"),
];

/// How many sums of the folded body are fused, stand alone, and are left to ptxas. ptxas gives some copies of a
/// statement to another pipe, as another instruction, so there are six.
fn sums(statement: &str) -> Vec<[usize; 3]> {
    let of_type = |(name, ty): (&str, &str)| {
        let source = format!(
            "#include <cuda_bf16.h>
            #include <cuda_fp16.h>
            using T = {name};
            __global__ void k(T *data, int n) {{
              #pragma unroll
              for (int row = 0; row < 6; ++row) {{
                T *own = data + threadIdx.x / n + 4096 * row;
                T a = own[0], b = own[64], c = own[128];
                {statement}
              }}
            }}"
        );
        let optimized = checked(&compile(&source, &[]), &folding(&["param1=7"]));
        effects(&optimized);
        let count = |opcode| {
            folded_body(&optimized)
                .matches(&format!("{opcode}.{ty} "))
                .count()
        };
        [
            count("fma.rn"),
            count("add.rn") + count("sub.rn"),
            count("add") + count("sub"),
        ]
    };
    TYPES.map(of_type).into()
}

#[test]
fn a_fused_sum_stays_fused() {
    assert_eq!(sums("*own = c - a * b;"), [[6, 0, 0]; 4]);
}

#[test]
fn only_the_product_that_ptxas_fused_is_fused() {
    assert_eq!(sums("*own = a * b + b * c;"), [[6, 0, 0]; 4]);
}

#[test]
fn a_branch_that_is_gone_brings_no_fusion() {
    let statement = "T m = a * b; if (n > 9) { __syncthreads(); m = own[192]; } *own = m + c;";
    assert_eq!(sums(statement), [[0, 6, 0]; 4]);
}

#[test]
fn two_sums_that_ptxas_packs_into_one_instruction_stop_the_fold() {
    let source = "
        #include <cuda_fp16.h>
        __global__ void k(__half2 *pairs, const __half *bias, int n) {
          __half2 u = pairs[threadIdx.x], v = pairs[threadIdx.x + 64];
          pairs[threadIdx.x] = __half2(u.x * v.x + bias[threadIdx.x], u.y * v.y + bias[threadIdx.x + n]);
        }";
    let optimized = checked(&compile(source, &[]), &folding(&["param2=1"]));
    assert!(refusal(&optimized).contains("might round the sum"));
}
