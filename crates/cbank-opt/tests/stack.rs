//! The removal of stack copies. `cbank-verify` checks the values.

mod common;

use cbank_opt::{CopyReason, CopySource, Optimized, Placement, optimize_unvalidated};
use cbank_testkit::compile_to_ptx;
use common::{checked, module, options};

const PRELUDE: &str = "
#define PRIMES {2, 3, 5, 7, 11, 13, 17, 19, 23, 29, 31, 37, 41, 43, 47, 53, 59, 61, 67, 71, 73, 79, 83, 89, 97, 101, 103, 107, 109, 113, 127, 131}
#define KERNEL(...) extern \"C\" __global__ void k(int *x, ##__VA_ARGS__)
struct Curve { int y[64]; };
__device__ __noinline__ int get(const Curve &c, int k) { return c.y[k & 63]; }
__device__ __noinline__ int bump(int *y, int k) { return k > 99 ? ++y[3] : y[k & 31]; }
__device__ const int *kept;
__constant__ Curve shape;
";

fn compiled(source: &str, flags: &[&str]) -> String {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("case.cu");
    std::fs::write(&path, PRELUDE.to_owned() + source).unwrap();
    compile_to_ptx(&path, &[&["-arch=sm_90"], flags].concat())
}

fn optimized(source: &str) -> Optimized {
    checked(&compiled(source, &[]), &options("safe"))
}

/// The bytes of the first table that the pass made.
fn table(optimized: &Optimized) -> Vec<u8> {
    let (_, rest) = optimized.ptx.split_once(".b8 __cbank_table0").unwrap();
    let values = rest.split(['{', '}']).nth(1).unwrap().split(", ");
    values.map(|it| it.parse().unwrap()).collect()
}

#[test]
fn a_copy_that_never_changes_goes_with_its_frame() {
    for (source, kind) in [
        ("KERNEL() { const int t[] = PRIMES; x[threadIdx.x] = t[x[threadIdx.x] & 31]; }", CopySource::Literals),
        ("KERNEL() { int t[] = PRIMES; x[threadIdx.x] = t[x[threadIdx.x]]; }", CopySource::Literals),
        (
            "struct P { char a; double b; short c; };
             KERNEL() { const P t[] = {{1, 2, 3}, {4, 5, 6}, {7, 8, 9}, {1, 3, 5}, {2, 4, 6}, {9, 8, 7}, {6, 5, 4}, {3, 2, 1}};
                        P p = t[x[threadIdx.x] & 7]; *x = p.a + p.b + p.c; }",
            CopySource::Literals,
        ),
        ("KERNEL(Curve c) { *x = get(c, threadIdx.x); }", CopySource::Parameter(1)),
        ("KERNEL(Curve c) { Curve own = c; auto f = [&](int k) { return get(own, k); }; *x = f(*x); }", CopySource::Parameter(1)),
        ("KERNEL() { Curve c = shape; *x = get(c, threadIdx.x); }", CopySource::Variable("shape".into())),
    ] {
        let optimized = optimized(source);
        let [copy] = &optimized.plan.copies[..] else {
            panic!("{source}: {:?}", optimized.plan.copies);
        };
        assert_eq!((&copy.source, copy.is_removed), (&kind, true), "{source}: {}", copy.reason);
        assert!(!optimized.ptx.contains(".local ."), "{source}");
    }
}

#[test]
fn a_new_table_holds_the_literals_outside_the_bank() {
    let source = "KERNEL() { const short t[] = PRIMES; for (int i = 0; i < x[0]; i++) x[i + 1] = t[x[i + 1] & 31]; }";
    for flags in [&[][..], &["-rdc=true"]] {
        let mut options = options("safe");
        options.relocatable = !flags.is_empty();
        let ptx = compiled(source, flags);
        let optimized = checked(&ptx, &options);
        let bytes = table(&optimized);
        assert_eq!(
            (&bytes[..6], &bytes[62..]),
            (&[2, 0, 3, 0, 5, 0][..], &[131, 0][..])
        );
        assert_eq!(
            optimized.ptx.matches(".const .").count(),
            ptx.matches(".const .").count()
        );
    }
}

#[test]
fn a_new_table_is_staged_like_any_other() {
    let source = "KERNEL() { const int t[] = PRIMES; int v = x[threadIdx.x];
        _Pragma(\"unroll 4\") for (int i = 0; i < 4096; i++) v += t[v & 31]; x[threadIdx.x] = v; }";
    let plan = checked(&compiled(source, &[]), &options("banked")).plan;
    let reads = Vec::from_iter(plan.reads.iter().filter(|it| it.table == "__cbank_table0"));
    assert!(!reads.is_empty() && reads.iter().all(|it| it.placement == Placement::Banked));
}

#[test]
fn a_copy_that_may_change_stays_and_says_why() {
    for (statements, reason) in [
        ("if (x[1] == 12345) t[7] = 0;", CopyReason::Written),
        ("t[x[1] & 31] = 0;", CopyReason::Written),
        ("t[4] = x[1];", CopyReason::Written),
        ("x[2] = bump(t, x[1]);", CopyReason::Written),
        ("int *p = x[1] ? t : x; p[3] = 1;", CopyReason::Written),
        (
            "asm volatile(\"red.add.u32 [%0], 1;\" :: \"l\"(t) : \"memory\");",
            CopyReason::Written,
        ),
        ("kept = t; __threadfence();", CopyReason::Escapes),
    ] {
        let source = format!("KERNEL() {{ int t[] = PRIMES; {statements} *x = t[*x & 31]; }}");
        let optimized = optimized(&source);
        let reasons = Vec::from_iter(optimized.plan.copies.iter().map(|it| it.reason));
        assert_eq!(reasons, [reason], "{statements}");
        assert!(!optimized.ptx.contains("__cbank"), "{statements}");
    }
}

#[test]
fn a_copy_that_costs_nothing_or_cannot_go_stays() {
    for (source, reason) in [
        (
            "KERNEL() { const float t[] = {0, .5f, 1, 1.5f, 2, 3, 4, 6, -0.f, -.5f, -1, -1.5f, -2, -3, -4, -6};
                        ((float *)x)[threadIdx.x] = t[x[threadIdx.x] & 15]; }",
            CopyReason::InRegisters,
        ),
        (
            "__device__ __noinline__ int own(Curve c, int k) { return c.y[k & 63]; } KERNEL(Curve c) { *x = own(c, *x); }",
            CopyReason::PassedByValue,
        ),
    ] {
        let copies = optimized(source).plan.copies;
        assert_eq!(Vec::from_iter(copies.iter().map(|it| (it.reason, it.is_removed))), [(reason, false)]);
    }
}

/// Fills 32 bytes of a frame with `first`, `first + 1` and so on, and reads one word of it into `result`.
fn filled_and_read(first: u32, result: &str) -> String {
    let stores = (0..8).map(|it| format!("st.local.u32 [%rd1+{}], {};\n", 4 * it, first + it));
    String::from_iter(stores) + &format!("ld.local.u32 {result}, [%rd2];\n")
}

fn with_frame(index: &str, rest: &str) -> String {
    let frame = ".local .align 4 .b8 frame[32]; mov.u64 %rd1, frame;";
    module(
        "",
        &format!("{frame} {index} mad.wide.u32 %rd2, %r2, 4, %rd1;\n{rest}"),
    )
}

#[test]
fn tables_that_take_turns_in_one_slot_each_get_an_image() {
    let both = filled_and_read(10, "%v") + &filled_and_read(50, "%r3") + "add.s32 %v, %v, %r3;";
    let ptx = with_frame("and.b32 %r2, %r2, 7;", &both);
    let optimized = optimize_unvalidated(&ptx, &options("safe")).unwrap();
    let words = Vec::from_iter(table(&optimized).into_iter().step_by(4));
    assert_eq!(words, Vec::from_iter((10..18).chain(50..58)));
    assert!(optimized.ptx.contains("%v, [%rd2+0]") && optimized.ptx.contains("%r3, [%rd2+32]"));

    // On the second trip, the first read finds the second table.
    let stores = filled_and_read(10, "%v");
    let again = format!(
        "{stores} again: ld.local.u32 %r4, [%rd2]; {} setp.ne.u32 %p0, %r4, %r1; @%p0 bra again;",
        filled_and_read(50, "%r3")
    );
    let ptx = with_frame("and.b32 %r2, %r2, 7;", &again);
    assert_eq!(
        optimize_unvalidated(&ptx, &options("safe")).unwrap().ptx,
        ptx
    );
}

#[test]
fn an_index_that_is_not_proved_cannot_leave_the_new_table() {
    let is_clamped = |index| {
        let ptx = with_frame(index, &filled_and_read(10, "%v"));
        let optimized = optimize_unvalidated(&ptx, &options("safe")).unwrap();
        assert!(optimized.plan.copies[0].is_removed);
        optimized.ptx.contains("min.u32 %cbank_at, %cbank_at, 28;")
    };
    assert_eq!(
        [is_clamped(""), is_clamped("and.b32 %r2, %r2, 7;")],
        [true, false]
    );
}

#[test]
fn forcing_the_bank_leaves_copies_alone() {
    let ptx = with_frame("", &filled_and_read(10, "%v"));
    assert_eq!(
        optimize_unvalidated(&ptx, &options("constant"))
            .unwrap()
            .ptx,
        ptx
    );
}

#[test]
fn a_copy_stays_if_its_source_cannot_stand_in_for_it() {
    let chase = "for (int i = 0; i < x[1]; i++) *x = w[*x];";
    for (source, reason) in [
        (
            format!("__constant__ __align__(4) char odd[30]; KERNEL() {{ int w[8]; memcpy(w, odd, 30); {chase} }}"),
            "more room than its source",
        ),
        (
            format!("KERNEL(Curve c) {{ int w[1024]; for (int i = 0; i < 64; i++) w[512 + i] = c.y[i]; {chase} }}"),
            "more room than its source",
        ),
        (
            format!(
                "__device__ int state[32]; KERNEL() {{ int w[32]; for (int i = 0; i < 32; i++) w[i] = __ldg(state + i);
                 __syncthreads(); state[threadIdx.x] = 0; {chase} }}"
            ),
            "global memory, which may change",
        ),
        (
            "__device__ __noinline__ int flip(const int *p, int i) { return *(int *)((size_t)p ^ 4 * (i & 3)); }
             KERNEL(int pad, Curve c) { __align__(16) int w[64]; for (int i = 0; i < 64; i++) w[i] = c.y[i]; *x = flip(w, *x); }".into(),
            "mixed with another",
        ),
    ] {
        let copies = optimized(&source).plan.copies;
        assert!(copies.len() == 1 && copies[0].reason.to_string().contains(reason), "{source}: {copies:?}");
    }
}

#[test]
fn a_pointer_that_walks_back_past_the_start_does_not_wrap() {
    let source = "KERNEL(int n, int step) { Curve c = shape; int sum = 0;
        _Pragma(\"unroll 1\") for (const int *p = c.y + n; p >= c.y; p -= step) sum = sum * 3 + *p; *x = sum; }";
    let optimized = optimized(source);
    assert!(optimized.plan.copies[0].is_removed && optimized.ptx.contains("cvta.const.u64"));
}

#[test]
fn a_callee_must_take_a_whole_generic_pointer() {
    let reason = |address: &str, callee: &str| {
        let callee = format!(
            ".func g(.param .b64 p) {{ .reg .b32 %a, %b; .reg .b64 %q; {callee} ret; }}\n.entry"
        );
        let call = format!("{address} {{ .param .b64 a; st.param.b64 [a], %rd3; call g, (a); }}");
        let ptx = with_frame("", &(filled_and_read(10, "%v") + &call)).replace(".entry", &callee);
        optimize_unvalidated(&ptx, &options("safe"))
            .unwrap()
            .plan
            .copies[0]
            .reason
    };
    let (generic, local) = ("cvta.local.u64 %rd3, %rd1;", "mov.u64 %rd3, %rd1;");
    let reasons = [
        reason(
            generic,
            "ld.param.u64 %q, [p]; cvta.to.local.u64 %q, %q; ld.local.u32 %a, [%q];",
        ),
        reason(local, "ld.param.u64 %q, [p]; ld.local.u32 %a, [%q];"),
        reason(
            generic,
            "ld.param.v2.u32 {%a, %b}, [p]; mov.b64 %q, {%a, %b}; st.u32 [%q], 0;",
        ),
    ];
    assert_eq!(
        reasons,
        [
            CopyReason::NeverChanges,
            CopyReason::Irregular,
            CopyReason::Escapes
        ]
    );
}

#[test]
fn a_small_copy_stays_if_a_long_loop_reads_it_uniformly() {
    let is_removed = |trips: u32, index: &str| {
        let source = format!(
            "KERNEL(int n) {{ const int t[] = PRIMES; int v = x[threadIdx.x];
             _Pragma(\"unroll 4\") for (int i = 0; i < {trips}; i++) v = v * 3 + t[({index}) & 31]; x[threadIdx.x] = v; }}"
        );
        optimized(&source).plan.copies[0].is_removed
    };
    assert_eq!(
        [
            is_removed(64, "i * n"),
            is_removed(4096, "i * n"),
            is_removed(4096, "v")
        ],
        [true, false, true]
    );
}
