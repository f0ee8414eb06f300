//! What keeps a folded body's results and launches those of nvcc's build, as far as ptxas shows it.

use std::process::Command;

use cbank_opt::optimize_unvalidated;
use cbank_testkit::{stdout_of, tool};

use crate::common::{checked, module};
use crate::{compile, effects, folded_body, folding, refusal};

/// The machine code for sm_90, and the registers of the last kernel.
pub fn assemble(ptx: &str) -> (String, u32) {
    let folder = tempfile::tempdir().unwrap();
    let [input, output] = ["in.ptx", "out.cubin"].map(|it| folder.path().join(it));
    std::fs::write(&input, ptx).unwrap();
    stdout_of(
        Command::new(tool("ptxas"))
            .args(["-arch=sm_90", "-o"])
            .args([&output, &input]),
    );
    let cubin = std::fs::read(&output).unwrap();
    let registers = cbank_binary::Cubin::parse(&cubin)
        .unwrap()
        .functions()
        .last()
        .unwrap()
        .registers;
    (
        stdout_of(Command::new(tool("nvdisasm")).arg(output)),
        registers,
    )
}

/// How often the folded kernel's machine code has each of these.
fn counts<const N: usize>(body: &str, fold: &str, parts: [&str; N]) -> [usize; N] {
    let body = format!(
        "mov.b32 %f1, %r1; mov.b32 %f2, %r2; ld.global.f32 %f3, [%rd0+4];\n{body}\nmov.b32 %v, %f0;"
    );
    let optimized = checked(&module("", &body), &folding(&[fold]));
    effects(&optimized);
    let (code, _) = assemble(&optimized.ptx);
    parts.map(|it| code.matches(it).count())
}

#[test]
fn ptxas_never_evaluates_an_approximation_of_a_folded_value() {
    for (operation, machine) in [
        ("ex2.approx.ftz.f32 %f0, %f1;", "MUFU.EX2"),
        (
            "mul.f32 %f4, %f1, %f1;\nsin.approx.f32 %f0, %f4;",
            "MUFU.SIN",
        ),
        ("div.approx.ftz.f32 %f0, %f2, %f1;", "MUFU.RCP"),
        ("div.full.ftz.f32 %f0, %f2, %f1;", "MUFU.RCP"),
    ] {
        assert_eq!(
            counts(operation, "param1=1.2f", [machine]),
            [2],
            "{operation}"
        );
    }
}

#[test]
fn nor_one_of_a_counter_that_unrolling_makes_constant() {
    let source = "__global__ void k(float *out, int n) {
        _Pragma(\"unroll 1\") for (int i = 0; i < n; i++) out[i] = __log2f(i + 3); }";
    let optimized = checked(&compile(source, &[]), &folding(&["param1=5"]));
    assert_eq!(
        assemble(&optimized.ptx).0.matches("MUFU.LG2").count(),
        5 + 1
    );
}

#[test]
fn a_kernel_in_which_it_evaluated_some_by_unrolling_is_not_folded() {
    // In the first, each iteration's operand is a constant. In the second, only the first one's is.
    for next in [
        "add.f32 %f1, %f1, 0f3F99999A;",
        "ld.volatile.global.f32 %f1, [%rd0];",
    ] {
        let body = format!(
            "mov.f32 %f1, 0f3F99999A; mov.u32 %r3, 0; again:
            ex2.approx.ftz.f32 %f0, %f1;
            st.volatile.global.f32 [%rd0], %f0; {next}
            add.u32 %r3, %r3, 1; setp.lt.u32 %p1, %r3, 4; @%p1 bra again;
            div.u32 %v, %r2, %r1;"
        );
        let optimized = checked(&module("", &body), &folding(&["param1=7"]));
        assert!(refusal(&optimized).contains("may evaluate the approximation"));
    }
}

#[test]
fn it_still_evaluates_one_of_a_literal() {
    let body = "mov.f32 %f4, 0f3F99999A; ex2.approx.ftz.f32 %f5, %f4;\nmul.rn.f32 %f0, %f5, %f1;";
    assert_eq!(counts(body, "param1=1.2f", ["MUFU"]), [0]);
}

#[test]
fn nor_does_it_learn_more_of_literals_than_it_works_out_itself() {
    let body = "sqrt.rn.f32 %f4, 0f3F99999A;\nmov.b32 %r3, %f4;\nex2.approx.ftz.f32 %f5, %r3;\nmul.rn.f32 %f0, %f5, %f1;";
    assert_eq!(counts(body, "param1=1.2f", ["MUFU.EX2"]), [2]);
}

#[test]
fn a_count_of_bits_that_passes_the_top_stays_in_a_register() {
    let short = |shift| {
        format!("{{ .reg .b16 %h; cvt.u16.u32 %h, %r2; {shift} %h, %h, %r1; cvt.u32.u16 %v, %h; }}")
    };
    for (body, inside, outside) in [
        ("bfe.s32 %v, %r2, %r1, %r1;".to_owned(), 16, 40),
        ("bfe.s32 %v, %r2, %r1, 1;".to_owned(), 31, 32),
        ("bfi.b32 %v, %r2, %r2, 8, %r1;".to_owned(), 24, 25),
        (
            "mul.lo.s32 %r3, %r2, 43; shl.b32 %v, %r3, %r1;".to_owned(),
            31,
            255,
        ),
        (short("shl.b16"), 15, 65537),
        (short("shr.s16"), 15, -1),
    ] {
        let is_hidden = |count: i32| {
            let optimized = checked(&module("", &body), &folding(&[&format!("param1={count}")]));
            effects(&optimized);
            optimized.ptx.contains("%cbank_opaque")
        };
        assert!(is_hidden(outside) && !is_hidden(inside), "{body}");
    }
    // As a constant -1, it would need no sign extension.
    assert_eq!(
        counts(
            "bfe.s32 %r3, %r2, %r1, %r1; mov.b32 %f0, %r3;",
            "param1=40",
            ["SGXT"]
        ),
        [2]
    );
}

#[test]
fn an_instruction_that_seldom_has_an_immediate_gets_none() {
    let is_hidden = |opcode: &str| {
        let body = format!("{opcode} %v, %r2, %r1, %r2;");
        let optimized = checked(&module("", &body), &folding(&["param1=77"]));
        folded_body(&optimized).contains("%cbank_opaque")
    };
    let rare = [
        "dp4a.s32.s32",
        "mad24.hi.s32",
        "prmt.b32.rc8",
        "mad.hi.s32",
        "vabsdiff4.u32.u32.u32",
    ];
    assert_eq!(rare.map(is_hidden), [true; 5]);
    assert_eq!(["mad.lo.s32", "prmt.b32"].map(is_hidden), [false; 2]);
}

/// Eight sums of one high product and an immediate became two instructions in ptxas 13.0, where they need eight or one.
#[test]
fn a_high_product_is_not_merged_into_its_sums() {
    let sums = String::from_iter((1..=8).map(|addend| {
        format!(
            "mad.lo.s32 %r4, %r1, {addend}, %r3; shr.u32 %r5, %r4, 2; mad.lo.s32 %r4, %r5, -4, %r4;
            shr.u32 %r5, %v, 15; xor.b32 %v, %v, %r5; mad.lo.s32 %v, %v, 739982445, %r4;\n"
        )
    }));
    for product in ["div.u32 %r3, %i, %r1;", "mul.hi.u32 %r3, %r2, %r1;"] {
        let body = format!("mov.u32 %v, %r2; {product}\n{sums}");
        let optimized = checked(&module("", &body), &folding(&["param1=7"]));
        let (code, _) = assemble(
            &optimized
                .ptx
                .replace("@%cbank_unlike bra.uni $cbank_unlike0;", ""),
        );
        assert_eq!(code.matches("IMAD.HI").count(), 1, "{product}");
    }
}

#[test]
fn a_callee_that_widens_a_signed_byte_to_a_short_is_not_copied() {
    let copies = |ty: &str| {
        let source = format!(
            "__device__ __noinline__ unsigned f(unsigned y, unsigned short n) {{ return (unsigned short)({ty} char)y / n; }}
            __global__ void k(unsigned *data, unsigned short n) {{ *data = f(*data, n); }}"
        );
        effects(&checked(&compile(&source, &[]), &folding(&["param1=31"]))).callees
    };
    assert_eq!(["signed", "unsigned"].map(copies), [0, 1]);
}

#[test]
fn the_least_shorts_magnitude_is_not_wrapped_around_by_hiding_it() {
    let body = "{ .reg .b16 %h<2>, %m; cvt.u16.u32 %h0, %r1; cvt.u16.u32 %h1, %r2;
                abs.s16 %m, %h0; mul.hi.s16 %h1, %h1, %m; cvt.u32.u16 %v, %h1; }";
    let optimized = checked(&module("", body), &folding(&["param1=32768"]));
    let folded = folded_body(&optimized);
    assert!(folded.contains("abs.s16 %m, %cbank_opaque") && folded.contains("%h1, %h1, %m;"));
}

#[test]
fn a_clamp_to_folded_limits_gives_a_nan_its_upper_limit() {
    for body in [
        "min.f32 %f4, %f3, %f1; max.f32 %f0, %f4, %f2;",
        "min.f32 %f4, %f3, 0f3F800000; max.f32 %f0, %f2, %f4; st.global.f32 [%rd0+8], %f1;",
        "setp.lt.f32 %p1, %f3, %f1; selp.f32 %f4, %f3, %f1, %p1;
         setp.gt.f32 %p1, %f4, %f2; selp.f32 %f0, %f4, %f2, %p1;",
    ] {
        let body = format!("sub.rn.f32 %f4, %f1, 0f3F800000; mov.f32 %f2, %f4;\n{body}");
        assert_eq!(counts(&body, "param1=1.0f", [".SAT"]), [0], "{body}");
    }
}

#[test]
fn a_magnitude_is_still_compared_with_a_folded_zero_since_it_may_be_a_nan() {
    let body = "abs.f32 %f4, %f3; setp.ge.f32 %p1, %f4, %f1; selp.f32 %f0, %f2, %f3, %p1;";
    for fold in ["param1=0.0f", "param1=-2.0f"] {
        assert_eq!(counts(body, fold, ["FSETP"]), [2], "{fold}");
    }
}

#[test]
fn a_limit_that_passes_through_memory_is_hidden_too() {
    let through_shared =
        "{ .reg .b32 %at; mov.u32 %at, 0; st.shared.f32 [%at], %f1; ld.shared.f32 %f5, [%at]; }";
    let clamp = format!("{through_shared} min.f32 %f4, %f3, %f5; max.f32 %f0, %f4, 0f00000000;");
    let one = format!("param1={}", 1f32.to_bits());
    assert_eq!(counts(&clamp, &one, [".SAT", "FMNMX"]), [0, 4]);
}

#[test]
fn only_a_load_that_can_follow_the_store_is_hidden() {
    let (store, load) = ("st.shared.f32 [%at], %f1;", "ld.shared.f32 %f5, [%at];");
    let one = format!("param1={}", 1f32.to_bits());
    let again = "setp.eq.f32 %p1, %f3, %f2; @%p1 bra again;";
    for (accesses, is_hidden) in [
        (format!("{store} {load}"), true),
        (format!("{load} {store}"), false),
        (format!("again: {load} {store} {again}"), true),
        (format!("{store} bar.sync 0; {load}"), false),
        (format!("{store} bar.warp.sync -1; {load}"), true),
    ] {
        let body = format!(
            "mov.b32 %f1, %r1; mov.b32 %f2, %r2; ld.global.f32 %f3, [%rd0+4];
            {{ .reg .b32 %at; mov.u32 %at, 0; {accesses} }}
            min.f32 %f4, %f3, %f5; max.f32 %f0, %f4, 0f00000000; mov.b32 %v, %f0;"
        );
        let optimized = checked(&module("", &body), &folding(&[&one]));
        effects(&optimized);
        assert_eq!(
            optimized.ptx.contains("%cbank_opaque"),
            is_hidden,
            "{accesses}"
        );
        assert!(!assemble(&optimized.ptx).0.contains(".SAT"), "{accesses}");
    }
}

#[test]
fn a_running_maximum_hides_only_its_first_value() {
    let source = "__global__ void k(float *out, const float *in, int n, int last) {
        float most = 0;
        _Pragma(\"unroll 1\") for (int i = 0; i < n; i++) if (threadIdx.x + i < last) most = fmaxf(most, fminf(in[i], 1));
        *out = most; }";
    let optimized = checked(&compile(source, &[]), &folding(&["param2=9"]));
    let body = folded_body(&optimized);
    assert!(body.contains("%cbank_zero") && !body.contains("%cbank_opaque"));
    assert!(!assemble(&optimized.ptx).0.contains(".SAT"));
}

#[test]
fn a_formula_of_a_counter_hides_only_the_counter() {
    let source = "__global__ void k(float *out, int n) {
        for (int i = 1; i < n; i++) out[i * 64] = fmaxf(i * i * 0.5f + 2, out[0]) + (i * 0.25f > 3) + __logf(i); }";
    let optimized = checked(&compile(source, &[]), &folding(&["param1=1001"]));
    let body = folded_body(&optimized);
    assert!(
        body.contains("%cbank_zero") && !body.contains("%cbank_opaque"),
        "{body}"
    );
}

#[test]
fn a_clamp_in_double_precision_keeps_its_order() {
    let body = "{ .reg .f64 %d<3>; cvt.f64.f32 %d0, %f3; cvt.f64.f32 %d1, %f1;
        add.rn.f64 %d2, %d1, 0d3FF0000000000000; min.f64 %d0, %d0, %d2; max.f64 %d0, %d0, %d1;
        cvt.rn.f32.f64 %f0, %d0; }";
    let body = format!("mov.b32 %f1, %r1; ld.global.f32 %f3, [%rd0+4]; {body} mov.b32 %v, %f0;");
    for fold in ["param1=0.0f", "param1=-0.0f"] {
        let optimized = checked(&module("", &body), &folding(&[fold]));
        effects(&optimized);
        let (code, _) = assemble(&optimized.ptx);
        let order = code.split("DSETP.").skip(1).map(|it| &it[..3]);
        assert_eq!(
            Vec::from_iter(order),
            ["MIN", "MAX", "MIN", "MAX"],
            "{fold}"
        );
    }
}

#[test]
fn the_least_short_is_negated_as_ptxas_does_it() {
    let body = "{ .reg .b16 %h<2>; cvt.u16.u32 %h0, %r1; abs.s16 %h1, %h0; cvt.s32.s16 %r4, %h1; } mov.b32 %f0, %r4;";
    assert_eq!(counts(body, "param1=32768", ["IABS"]), [2]);
    assert_eq!(counts(body, "param1=32769", ["IABS"]), [1]);
}

#[test]
fn a_short_maximum_is_not_also_its_own_comparison() {
    let body = "{ .reg .b16 %h<3>; cvt.u16.u32 %h0, %r1; cvt.u16.u32 %h1, %r2;
        max.s16 %h2, %h0, %h1; setp.eq.s16 %p1, %h2, %h0; st.global.u16 [%rd0+8], %h2; } selp.f32 %f0, %f3, %f2, %p1;";
    assert_eq!(counts(body, "param1=700", ["S16x2 R", "P0, P0, R"]), [2, 0]);
}

#[test]
fn a_branch_that_wraps_the_least_short_around_is_not_removed() {
    let body = "{ .reg .b16 %h; cvt.u16.u32 %h, %r2; setp.eq.u32 %p1, %r1, 1; @!%p1 bra skip;
        neg.s16 %h, %h; skip: cvt.s32.s16 %v, %h; }";
    let optimized = checked(&module("", body), &folding(&["param1=1"]));
    assert!(refusal(&optimized).contains("might merge"));
}

#[test]
fn the_least_integers_magnitude_is_divided_and_compared_as_ptxas_does_it() {
    let folded = |body: &str| checked(&module("", body), &folding(&["param1=7"]));
    for operation in [
        "rem.s32 %v, %r3, %r1;",
        "setp.lt.s32 %p1, %r1, %r3; selp.b32 %v, 3, 4, %p1;",
    ] {
        let any = folded(&format!("abs.s32 %r3, %r2;\n{operation}"));
        assert!(
            effects(&any).divisions == 0 && any.ptx.contains("%cbank_opaque"),
            "{operation}"
        );
        let small = folded(&format!(
            "shr.s32 %r4, %r2, 1; abs.s32 %r3, %r4;\n{operation}"
        ));
        assert!(!small.ptx.contains("%cbank_opaque"), "{operation}");
    }
}

#[test]
fn a_nan_is_made_by_the_gpu() {
    assert_eq!(
        counts("sub.rn.f32 %f0, %f1, %f1;", "param1=0f7F800000", ["FADD"]),
        [2]
    );
    let body = "or.b32 %f4, %r1, 0x400000; min.f32 %f0, %f1, %f4;";
    assert_eq!(counts(body, "param1=0f7FC00000", ["FMNMX"]), [2]);
}

#[test]
fn a_multiplication_by_1_that_ptxas_drops_does_not_come_back() {
    assert_eq!(
        counts("mul.f32 %f0, %f3, 0f3F800000;", "param1=5", ["FMUL"]),
        [0]
    );
}

#[test]
fn a_product_and_a_sum_that_a_branch_kept_apart_are_not_fused_once_it_is_gone() {
    let body = "mul.f32 %f4, %f2, %f2;\nsetp.eq.u32 %p1, %r1, 0; @%p1 bra same;
                bar.sync 0; ld.global.f32 %f4, [%rd0+8];\nsame:\nadd.f32 %f0, %f4, %f3;";
    assert_eq!(counts(body, "param1=0", ["FFMA", "FADD"]), [0, 2]);
}

#[test]
fn a_fused_sum_stays_fused_when_both_factors_are_known() {
    let body = "mul.f32 %f4, %f1, %f1;\nadd.f32 %f0, %f4, %f3;";
    assert_eq!(counts(body, "param1=1.1f", ["FFMA", "FADD"]), [2, 0]);
    let optimized = optimize_unvalidated(
        &module("", &format!("mov.b32 %f1, %r1;\n{body}")),
        &folding(&["param1=1.1f"]),
    );
    assert!(refusal(&optimized.unwrap()).contains("might round the sum"));
}

#[test]
fn a_product_is_scaled_in_one_instruction_only_where_it_was() {
    for product in ["mul.f32", "div.approx.f32"] {
        let body = format!("{product} %f4, %f2, %f3;\nmul.f32 %f0, %f4, %f1;");
        assert_eq!(counts(&body, "param1=4.0f", ["FMUL.M4"]), [0]);
    }
    let body = "mul.f32 %f4, %f2, %f1;\nmul.f32 %f0, %f4, 0f40800000;";
    assert_eq!(counts(body, "param1=1.1f", ["FMUL.M4"]), [2]);
}

#[test]
fn a_read_that_is_known_to_stray_keeps_its_address_in_a_register() {
    let ptx = module(
        "",
        "mov.u64 %a, table; mad.wide.u32 %a, %r1, 4, %a; ld.const.u32 %v, [%a];",
    );
    let is_hidden =
        |fold| folded_body(&checked(&ptx, &folding(&[fold]))).contains("[%cbank_opaque");
    assert_eq!(
        [is_hidden("param1=255"), is_hidden("param1=100000")],
        [false, true]
    );
}

#[test]
fn a_loop_that_would_spill_is_kept_rolled_in_ptxas_too() {
    let source = "__global__ void k(int *__restrict__ out, const int *__restrict__ a, int n) {
        a += threadIdx.x, out += threadIdx.x;
        _Pragma(\"unroll 1\") for (int i = 0; i < n; i++)
          _Pragma(\"unroll 1\") for (int j = 0; j < n; j++)
            out[(i * n + j) * 64] = a[i * 128] * a[j * 192] + a[j * 320]; }";
    let optimized = checked(&compile(source, &[]), &folding(&["param2=20"]));
    assert_eq!(effects(&optimized).loops, 2);
    assert!(
        optimized.plan.rollbacks[0]
            .to_string()
            .contains("unrolling")
    );
    assert_eq!(folded_body(&optimized).matches("nounroll").count(), 2);
}

#[test]
fn unrolling_leaves_the_registers_in_their_occupancy_step() {
    let source = "__global__ void k(float *out, const float *__restrict__ in, int n) {
        float kept[64];
        _Pragma(\"unroll 1\") for (int i = 0; i < n; i++) kept[i] = in[i * 64 + threadIdx.x];
        __syncthreads();
        _Pragma(\"unroll 1\") for (int i = 0; i < n; i++) out[i * 64 + threadIdx.x] = kept[n - 1 - i]; }";
    let ptx = compile(source, &[]);
    let optimized = checked(&ptx, &folding(&["param2=32"]));
    assert!(assemble(&ptx).1 <= 32 && assemble(&optimized.ptx).1 <= 32);
    assert_eq!(
        (effects(&optimized).loops, effects(&optimized).stack_frames),
        (2, 0)
    );
    assert!(
        optimized.plan.rollbacks[0]
            .to_string()
            .contains("keeping local arrays in registers")
    );
}
