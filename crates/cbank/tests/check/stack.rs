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
