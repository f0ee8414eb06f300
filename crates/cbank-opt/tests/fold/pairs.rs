//! Pairs of instructions that ptxas merges into code with another result: a rewrite merges those that nvcc's build does.

use cbank_opt::optimize_unvalidated;
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::common::{READ, checked, module, options};
use crate::same_bits::assemble;
use crate::{effects, folding, refusal};

/// Each pair goes from `%f4` to `%f4` and on to `%f0`. The text is in its machine code only while it stays apart.
const PAIRS: [(&str, &str, &str); 7] = [
    (
        "ex2.approx.ftz.f32 %f4, %f4;",
        "div.approx.ftz.f32 %f0, %f2, %f4;",
        "MUFU.RCP",
    ),
    (
        "ex2.approx.ftz.f32 %f4, %f4;",
        "rcp.approx.ftz.f32 %f0, %f4;",
        "MUFU.RCP",
    ),
    (
        "rcp.approx.ftz.f32 %f4, %f4;",
        "rcp.approx.ftz.f32 %f0, %f4;",
        "MUFU.RCP",
    ),
    (
        "min.f32 %f4, %f4, 0f3F800000;",
        "max.f32 %f0, %f4, 0f00000000;",
        "FMNMX",
    ),
    (
        "abs.f32 %f4, %f4;",
        "setp.ge.f32 %p2, %f4, 0f00000000; selp.f32 %f0, %f2, 0f40400000, %p2;",
        "FSETP",
    ),
    (
        "sin.approx.f32 %f4, %f4;",
        "setp.gt.f32 %p2, %f4, 0f40000000; selp.f32 %f0, %f2, 0f40400000, %p2;",
        "FSETP",
    ),
    (
        "div.approx.ftz.f32 %f4, %f4, %f2;",
        "mul.ftz.f32 %f0, %f4, 0f3F000000;",
        "FMUL.FTZ ",
    ),
];

/// `%f4` and `%f2` start as data, and `%p1` says whether the parameter is 1.
fn kernel(body: &str) -> String {
    let start =
        "ld.global.f32 %f4, [%rd0+4]; ld.global.f32 %f2, [%rd0+8]; setp.eq.u32 %p1, %r1, 1;";
    module("", &format!("{start}\n{body}\nmov.b32 %v, %f0;"))
}

/// How often nvcc's build has the text, and how often the folded kernel does.
fn before_and_after(body: &str, text: &str) -> [usize; 2] {
    let ptx = kernel(body);
    let optimized = checked(&ptx, &folding(&["param1=1"]));
    assert!(optimized.plan.folds[0].outcome.is_ok(), "{body}");
    [ptx, optimized.ptx].map(|it| assemble(&it).0.matches(text).count())
}

#[test]
fn a_removed_branch_does_not_join_a_pair() {
    for (first, second, text) in PAIRS {
        let body = format!("@!%p1 bra skip;\n{first}\nskip:\n{second}");
        let [before, after] = before_and_after(&body, text);
        assert!(
            before > 0 && after == 2 * before,
            "{body}: {before}, {after}"
        );
    }
}

#[test]
fn hiding_a_constant_does_not_split_one() {
    let padded = "setp.eq.u32 %p2, %r2, %r1; selp.f32 %f4, %f4, 0f3E99999A, %p2;";
    let folded = "cvt.rn.f32.u32 %f4, %r1;";
    for (start, pair) in [
        (folded, 0),
        (folded, 1),
        (folded, 2),
        (padded, 3),
        (padded, 4),
        (folded, 5),
        (padded, 6),
    ] {
        let (first, second, text) = PAIRS[pair];
        let body = format!("{start}\n{first}\n{second}");
        assert_eq!(before_and_after(&body, text), [0, 0], "{body}");
    }
}

#[test]
fn a_folded_factor_is_not_taken_into_a_reciprocal() {
    let body = "rcp.approx.f32 %f4, %f4; cvt.rn.f32.u32 %f1, %r1; add.rn.f32 %f1, %f1, %f1;\nmul.f32 %f0, %f4, %f1;";
    assert_eq!(before_and_after(body, ".M2"), [0, 0]);
}

#[test]
fn a_product_that_ptxas_multiplies_by_one_stops_the_fold_and_is_not_pinned_to_that_factor() {
    let read = format!("mov.u32 %i, %laneid; {READ}");
    for one in [
        "lg2.approx.ftz.f32 %f1, 0f3F000000;",
        "mul.f32 %f1, 0f3F800000, 0f3F800000;",
        "cvt.rmi.f32.f32 %f1, 0f3FC00000;",
        "mov.b32 %r3, 1; cvt.rn.f32.s32 %f1, %r3;",
    ] {
        let ptx = kernel(&format!(
            "{one}\nmul.f32 %f3, %f4, %f2;\nmul.f32 %f5, %f3, %f1;\n{read}\nadd.f32 %f0, %f2, %f5; st.global.u32 [%rd0+4], %v;"
        ));
        assert!(refusal(&checked(&ptx, &folding(&["param1=1"]))).contains("might merge"));
        assert!(!checked(&ptx, &options("global")).ptx.contains("fma.rn"));
    }
}

#[test]
fn a_product_that_ptxas_scales_is_scaled_in_the_folded_body_too() {
    let factors = [
        "mov.f32 %f1, 0f40800000;",
        "add.f32 %f1, 0f40000000, 0f40000000;",
        "cvt.rmi.f32.f32 %f1, 0f40900000;",
        "cvt.rn.f32.s32 %f1, 4;",
    ];
    for factor in factors {
        for (scaling, text) in [("mul.rn", "FMUL.M4"), ("div.approx", "FMUL.D4")] {
            let body = format!("{factor}\nmul.f32 %f3, %f4, %f2;\n{scaling}.f32 %f0, %f3, %f1;");
            assert_eq!(before_and_after(&body, text), [1, 2], "{body}");
            let unvalidated = optimize_unvalidated(&kernel(&body), &folding(&["param1=1"]));
            let (code, _) = assemble(&unvalidated.unwrap().ptx);
            assert_eq!(code.matches(text).count(), 2, "{body}");
        }
    }
}

#[test]
fn also_with_a_division_between_the_two() {
    let body = "mul.f32 %f3, %f4, %f2;\ndiv.rn.f32 %f5, %f2, %f4; st.global.f32 [%rd0+8], %f5;\nmul.f32 %f0, %f3, 0f3F000000;";
    assert_eq!(before_and_after(body, "FMUL.D2"), [1, 2]);
}

#[test]
fn a_counter_that_scales_a_product_once_ptxas_unrolls_stops_the_fold() {
    let ptx = kernel(
        "mov.u32 %r3, 1; mov.f32 %f0, 0f00000000;
        again: ld.volatile.global.f32 %f4, [%rd0+4]; cvt.rn.f32.u32 %f1, %r3;
        mul.f32 %f3, %f4, %f2;
        mul.rn.f32 %f5, %f3, %f1;
        max.f32 %f0, %f0, %f5; add.u32 %r3, %r3, 1; setp.le.u32 %p2, %r3, 4; @%p2 bra again;",
    );
    assert!(assemble(&ptx).0.contains("FMUL.M4"));
    assert!(refusal(&checked(&ptx, &folding(&["param1=1"]))).contains("might merge"));
}

fn repeated(pragma: &str, read: &str) -> String {
    format!(
        "mov.u32 %r3, 0; again: {pragma}\nrcp.approx.ftz.f32 %f4, %f4;\n{read}
        add.u32 %r3, %r3, 1; setp.le.u32 %p2, %r3, %r1; @%p2 bra again; add.rn.f32 %f0, %f4, %v;"
    )
}

#[test]
fn nor_does_unrolling_join_one() {
    let rolled = repeated(".pragma \"nounroll\";", "");
    assert_eq!(before_and_after(&rolled, "MUFU.RCP"), [1, 3]);
}

#[test]
fn a_pair_around_a_loop_that_ptxas_may_unroll_stops_every_rewrite() {
    let read = format!("mov.u32 %i, %laneid; {READ}");
    let ptx = kernel(&repeated("", &read));
    assert!(refusal(&checked(&ptx, &folding(&["param1=1"]))).contains("might merge PTX line"));
    assert_eq!(checked(&ptx, &options("global")).ptx, ptx);
    assert_eq!(
        optimize_unvalidated(&ptx, &options("global")).unwrap().ptx,
        ptx
    );
}

#[test]
fn without_machine_code_only_a_pair_that_folding_cannot_reach_is_folded() {
    let (first, second, _) = PAIRS[3];
    let blind =
        |body: String| optimize_unvalidated(&kernel(&body), &folding(&["param1=1"])).unwrap();
    effects(&blind(format!("{first}\n{second}")));
    let apart = blind(format!("@!%p1 bra skip;\n{first}\nskip:\n{second}"));
    assert!(refusal(&apart).contains("might merge"));
}

#[test]
#[ignore = "needs a GPU"]
fn every_pair_gives_nvccs_bits_apart_and_together() {
    let context = CudaContext::new(0).unwrap();
    let stream = context.default_stream();
    let values = [
        f32::NAN,
        f32::INFINITY,
        f32::MAX,
        -0.0,
        0.3,
        0.5,
        1.7,
        -11.3,
    ];
    let results = |ptx: &str| {
        let kernel = context.load_module(Ptx::from_src(ptx)).unwrap();
        let kernel = kernel.load_function("k").unwrap();
        let inputs = values.iter().flat_map(|&x| values.map(|y| [0.0, x, y]));
        Vec::from_iter(inputs.map(|input| {
            let mut data = stream.clone_htod(&input).unwrap();
            let one_thread = LaunchConfig {
                grid_dim: (1, 1, 1),
                block_dim: (1, 1, 1),
                shared_mem_bytes: 0,
            };
            let mut launch = stream.launch_builder(&kernel);
            // SAFETY: the one thread touches only the three words of `data`.
            unsafe { launch.arg(&mut data).arg(&1u32).launch(one_thread) }.unwrap();
            stream.clone_dtoh(&data).unwrap()[0].to_bits()
        }))
    };
    for (first, second, _) in PAIRS {
        for guard in [
            "@!%p1 bra skip;",
            "setp.eq.u32 %p2, %r2, %r1; @%p2 bra end;",
        ] {
            let label = if guard.ends_with("skip;") {
                "skip:"
            } else {
                ""
            };
            let ptx = kernel(&format!("{guard}\n{first}\n{label}\n{second}"));
            let optimized = checked(&ptx, &folding(&["param1=1"]));
            effects(&optimized);
            assert_eq!(
                results(&optimized.ptx),
                results(&ptx),
                "{guard} {first} {second}"
            );
        }
    }
}
