//! `stack-copy`, beyond `param-on-stack.cu`.

use crate::{SOURCE, Workshop};

const CURVE: &str = "struct Curve { float y[64]; };
__device__ __noinline__ float get(const Curve &c, int k) { return c.y[k]; }\n";

fn suggests_grid_constant(workshop: &Workshop, arguments: &str) -> bool {
    let findings = workshop.findings(arguments);
    assert!(
        findings.len() == 1 && findings[0]["rule"] == "stack-copy",
        "{findings:?}"
    );
    findings[0].to_string().contains("__grid_constant__")
}

#[test]
fn writes_are_followed_into_callees() {
    for (callee, is_suggested) in [
        ("{ return get(c, k) + 1; }", true),
        ("{ c.y[k] = 1; return get(c, 2); }", false),
        (
            "{ atomicExch(&kept, (unsigned long long)&c); return 0; }",
            false,
        ),
        (";", false),
    ] {
        let workshop = Workshop::with_source(&format!(
            "{CURVE} __device__ unsigned long long kept;
             __device__ __noinline__ float f(Curve &c, int k) {callee}
             __global__ void k(Curve c, float *x) {{ *x = f(c, threadIdx.x); }}"
        ));
        let arguments = format!("{SOURCE} -rdc=true");
        assert_eq!(
            suggests_grid_constant(&workshop, &arguments),
            is_suggested,
            "{callee}"
        );
    }
}

#[test]
fn a_write_at_a_fixed_place_is_a_write() {
    for write in ["c.y[3] = 0;", "c.y[3] = c.y[4];"] {
        let kernel =
            format!("__global__ void k(Curve c, float *x) {{ {write} *x = get(c, threadIdx.x); }}");
        assert!(!suggests_grid_constant(
            &Workshop::with_source(&(CURVE.to_owned() + &kernel)),
            SOURCE
        ));
    }
}

#[test]
fn an_old_target_has_no_grid_constant() {
    let workshop = Workshop::with_source(&format!(
        "{CURVE} __global__ void k(Curve c, float *x) {{ *x = get(c, threadIdx.x); }}"
    ));
    workshop.nvcc("-ptx case.cu");
    assert!(suggests_grid_constant(&workshop, "case.ptx"));
    let ptx = std::fs::read_to_string(workshop.0.path().join("case.ptx")).unwrap();
    workshop.write("case.ptx", ptx.replace("sm_90", "sm_61"));
    assert!(!suggests_grid_constant(&workshop, "case.ptx"));
}

#[test]
fn read_only_tables_are_reported_and_working_arrays_are_not() {
    let workshop = Workshop::with_source(
        r#"#include <cstdio>
        #define KERNEL(name) extern "C" __global__ void name(int *x)
        #define PRIMES {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53}
        __constant__ int seed[32];
        KERNEL(copied) { int w[32]; for (int i = 0; i < 32; i++) w[i] = seed[i]; *x = w[*x]; }
        KERNEL(literals) { const int w[16] = PRIMES; *x = w[*x]; }
        KERNEL(mended) { static const int w[16] = PRIMES; *x = w[*x]; }
        KERNEL(state) { int w[32]; for (int i = 0; i < 32; i++) w[i] = seed[i]; w[x[1]]++; *x = w[*x]; }
        KERNEL(flags) { int w[16] = {}; w[x[1]] = 1; *x = w[*x]; }
        __global__ void prints(int a, int b, double c) { printf("%d %d %f %f %d", a, b, c, c, 1); }"#,
    );
    assert_eq!(
        workshop.brief(SOURCE, "kernel severity table"),
        ["copied warning seed", "literals warning null"]
    );
}

/// The one finding of a source, as text.
fn finding(source: &str, flags: &str) -> String {
    let findings = Workshop::with_source(source).findings(format!("{SOURCE} {flags}").trim_end());
    assert!(
        findings.len() == 1 && findings[0]["rule"] == "stack-copy",
        "{findings:?}"
    );
    findings[0].to_string()
}

#[test]
fn a_copy_that_the_source_makes_needs_a_reference_and_no_annotation() {
    for annotation in ["", "const __grid_constant__"] {
        for (read, is_passed_on) in [("own.y[*x & 63]", false), ("get(own, *x)", true)] {
            let kernel = format!(
                "struct Holder {{ Curve c; __device__ Holder(const Curve &c) : c(c) {{}} }};
                 __global__ void k({annotation} Curve c, int *x) {{
                   Holder h(c); Curve &own = h.c;
                   for (int i = 0; i < x[1]; i++) *x += {read}; }}"
            );
            let text = finding(&(CURVE.to_owned() + &kernel), "");
            assert!(
                text.contains("const reference")
                    && text.contains("__grid_constant__") == is_passed_on,
                "{text}"
            );
            assert!(text.contains("which removes the copy"), "{text}");
        }
    }
}

#[test]
fn an_argument_that_is_passed_on_by_value_is_a_copy() {
    let text = finding(
        "struct Curve { float y[256]; };
         __device__ __noinline__ float sample(Curve c, int k) { return c.y[k & 255]; }
         __global__ void k(Curve c, float *x) { *x = sample(c, threadIdx.x); }",
        "",
    );
    for part in ["by const reference", "__grid_constant__", "does not remove"] {
        assert!(text.contains(part), "{text}");
    }
}

#[test]
fn the_machine_code_says_whether_there_is_a_frame() {
    let workshop = Workshop::with_source(
        "__device__ float decode(unsigned n) {
           const float v[16] = {0, .5f, 1, 1.5f, 2, 3, 4, 6, -0.f, -.5f, -1, -1.5f, -2, -3, -4, -6};
           return v[n & 15]; }
         extern \"C\" __global__ void once(const unsigned *in, float *out) { out[threadIdx.x] = decode(in[threadIdx.x]); }
         extern \"C\" __global__ void often(const unsigned *in, float *out) { float sum = 0;
           for (int k = 0; k < 8; k++) for (int j = 0; j < 8; j++) sum += decode(in[k * 64 + threadIdx.x] >> 4 * j);
           out[threadIdx.x] = sum; }",
    );
    workshop.nvcc("-c case.cu");
    for input in [SOURCE, "case.o"] {
        assert_eq!(workshop.brief(input, "kernel"), ["often"]);
    }
}

#[test]
fn an_array_that_a_constant_table_keeps_out_of_registers_is_named() {
    let scaled = "__constant__ float level[16];
        __global__ void k(const unsigned *in, float *out) { float sum = 0, norm = *out, scaled[16];
          for (int c = 0; c < 16; c++) scaled[c] = level[c] * norm;
          for (int k = 0; k < 64; k++) sum += scaled[in[k * 64 + threadIdx.x] & 15];
          out[threadIdx.x] = sum; }";
    assert!(finding(scaled, "").contains("computes an array from `level`"));

    let permuted = "SPACE int order[16] = {3, 5, 7, 1, 0, 2, 4, 6, 9, 11, 13, 15, 8, 10, 12, 14};
        __global__ void k(unsigned *x) { unsigned s[16];
          for (int i = 0; i < 16; i++) s[i] = x[i * 64 + threadIdx.x];
          for (int r = 0; r < 8; r++) { unsigned t = s[1];
            for (int i = 0; i < 16; i++) { unsigned u = s[order[i]]; s[order[i]] = t * 3 + r; t = u; } }
          for (int i = 0; i < 16; i++) x[i * 64 + threadIdx.x] = s[i]; }";
    assert!(finding(permuted, "-DSPACE=__constant__").contains("`__device__ const`"));
    let advised = Workshop::with_source(&permuted.replace("SPACE", "__device__ const"));
    assert!(advised.findings(SOURCE).is_empty());
}
