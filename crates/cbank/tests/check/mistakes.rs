//! The rules about programs that do not build, or that compute the wrong thing.

use std::fs;

use cbank_testkit::{repository_path, run};

use crate::workshop::assert_has;
use crate::{SOURCE, Workshop};

#[test]
fn parameters_that_overflow_are_listed_by_size() {
    let workshop = Workshop::with_case("check/parameters-overflow");
    let check = workshop.cbank(&format!("check {SOURCE}"));
    assert_eq!(check.status, 1);
    insta::assert_snapshot!(check.out);
    let inspect = workshop.cbank(&format!("inspect {SOURCE}"));
    assert_eq!(inspect.status, 0);
    assert_has(
        &inspect.out,
        &[
            "scale_all",
            "7,260 over",
            "by pointer",
            "parameter 1, 40,000 bytes",
            "parameter 0, 4 bytes",
        ],
    );

    workshop.write(
        "case.ptx",
        fs::read(repository_path("tests/cases/check/parameters-overflow.ptx")).unwrap(),
    );
    assert_eq!(
        workshop.brief("case.ptx", "severity kernel table"),
        ["error broadcast parameter 1"]
    );
    assert_has(
        &workshop.cbank("check case.ptx").out,
        &["32,764", "7,252 too many"],
    );
}

#[test]
fn the_other_kernels_of_a_refused_file_are_unchecked() {
    for kernel in [
        "extern \"C\" __global__ void big(char tag, Big<int> all) { keep(&all); }",
        "namespace n { template <class T> __global__ void big(char tag, Big<T> all) { keep(&all); } }
         void launch() { n::big<int><<<1, 1>>>(0, {}); }",
        "static __global__ void big(char tag, Big<int> all) { keep(&all); } void launch() { big<<<1, 1>>>(0, {}); }",
    ] {
        let workshop = Workshop::with_source(&format!(
            "template <class T> struct Big {{ T values[9000]; }}; __device__ void keep(void *) {{}}
             __global__ void small() {{}}\n{kernel}"
        ));
        let run = workshop.cbank(&format!("check {SOURCE}"));
        assert_eq!(run.status, 2);
        assert_has(&run.out, &["parameter 1 (`all`) takes 36,000 bytes", "1 kernel checked, 1 not checked"]);
    }
}

#[test]
fn compiler_constants_that_overflow_name_the_largest_functions() {
    let workshop = Workshop::with_case("check/compiler-constants-overflow");
    let compile = |flags: &str| {
        run(&mut workshop.command("nvcc", &format!("-arch=sm_80 {flags} case.cu -o a.o")))
    };
    compile("-dc");
    let check = workshop.cbank("check a.o");
    assert_eq!(check.status, 1);
    assert_has(
        &check.out,
        &[
            "error[compiler-constant-overflow]",
            "`evaluate`",
            "series<0>` has 8,192 bytes",
            "-Xptxas --disable-optimizer-constants",
        ],
    );
    assert_has(
        &workshop.cbank("inspect a.o").out,
        &[
            "evaluate(double*) shares",
            "16,384 over",
            "8,192  double series<9>",
        ],
    );
    compile("-dc -Xptxas --disable-optimizer-constants");
    assert!(workshop.findings("a.o").is_empty());

    // The linker keeps one copy of equal literals.
    let source = fs::read_to_string(workshop.0.path().join("case.cu")).unwrap();
    workshop.write(
        "case.cu",
        source
            .replace("2048 * N", "0")
            .replace("s = x;", "s = x * N;"),
    );
    compile("-dc");
    run(&mut workshop.command("nvcc", "-arch=sm_80 -dlink a.o"));
    assert!(workshop.findings("a.o").is_empty());
}

#[test]
fn an_extern_without_rdc_is_found_in_the_program_and_in_the_source() {
    let workshop = Workshop::with_case("check/extern-without-rdc");
    workshop.compile_units("-c");
    workshop.nvcc("1.o 2.o -o app");
    assert_eq!(
        workshop.brief("app", "rule severity kernel table"),
        ["extern-without-rdc warning convert(float*) factor"]
    );
    assert_has(
        &workshop.cbank("check 1.o 2.o").out,
        &["`convert` reads a zero copy", "2.o", "-rdc=true"],
    );
    assert_eq!(
        workshop.brief(&format!("{SOURCE} -DUNIT=1"), "rule table"),
        ["extern-without-rdc factor"]
    );
    workshop.compile_units("-dc");
    workshop.nvcc("1.o 2.o -o app");
    assert!(workshop.findings("app 1.o 2.o").is_empty());
}

#[test]
fn host_code_that_uses_a_constant_is_found() {
    let workshop = Workshop::with_case("check/host-reads-constant");
    assert_eq!(
        workshop.brief(SOURCE, "rule severity table line"),
        ["host-access warning rounds 12"]
    );
    workshop.write(
        "case.cu",
        "__constant__ int n[2]; extern __device__ int other;\nvoid set() { int unused; n[0] = 1; }",
    );
    assert_eq!(
        workshop.brief(SOURCE, "message"),
        ["host code writes the `__constant__` variable `n`"]
    );
}
