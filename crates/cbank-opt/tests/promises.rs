//! What the optimizer does with ptxas's answers: register limits, rollbacks, sweeps and rounding.

mod common;

use cbank_binary::Cubin;
use cbank_opt::Placement::{Banked, Constant, Global, Shared};
use cbank_opt::{
    Assembler, Assembly, Decision, ErrorKind, Placement, Plan, Step, optimize_unvalidated,
    optimize_with,
};
use cbank_testkit::{compile_to_ptx, repository_path, run, tool};
use common::{READ, checked, module, options, outcome, program, ptxas, without_limit};

fn registers(ptx: &str, flags: &[&str]) -> u32 {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("m.ptx"), ptx).unwrap();
    let mut command = std::process::Command::new(tool("ptxas"));
    run(command
        .current_dir(&folder)
        .args(flags)
        .args(["m.ptx", "-o", "m.cubin"]));
    let bytes = std::fs::read(folder.path().join("m.cubin")).unwrap();
    Cubin::parse(&bytes)
        .unwrap()
        .functions()
        .iter()
        .map(|it| it.registers)
        .max()
        .unwrap()
}

#[test]
fn each_workload_gets_its_best_placement() {
    let expected: [(&str, &[&str], Placement, Placement); 10] = [
        ("chase", &[], Global, Banked),
        ("rounds", &[], Global, Banked),
        ("codebook", &[], Global, Shared),
        ("grid", &[], Global, Shared),
        ("remap", &[], Global, Global),
        ("argument", &[], Global, Global),
        ("polynomial", &[], Global, Global),
        ("sweep", &[], Global, Global),
        ("sweep", &["-DSOURCES=512"], Constant, Constant),
        ("filter", &[], Constant, Constant),
    ];
    for (name, flags, safe, fast) in expected {
        let ptx = program(&format!("benchmarks/workloads/{name}.cu"), flags);
        for (place, placement) in [("safe", safe), ("fast", fast)] {
            let optimized = checked(&ptx, &options(place));
            assert_eq!(
                optimized.plan.reads[0].placement, placement,
                "{name} under {place}"
            );
            assert_eq!(optimized.ptx == ptx, placement == Constant);
            let recommends = optimized
                .plan
                .notes
                .iter()
                .any(|note| note.recommends_fast());
            assert_eq!(
                recommends,
                place == "safe" && ["chase", "rounds", "grid"].contains(&name)
            );
        }
    }
}

#[test]
fn each_read_of_a_symbol_is_placed_on_its_own() {
    let plan = checked(
        &program("tests/cases/dynamic-shared.cu", &[]),
        &options("fast"),
    )
    .plan;
    let placed: Vec<_> = plan
        .reads
        .iter()
        .map(|it| (it.addresses.worst, it.placement))
        .collect();
    assert_eq!(
        placed,
        [
            (32, Global),
            (32, Global),
            (32, Global),
            (32, Global),
            (1, Constant)
        ]
    );

    let plan = checked(&program("tests/cases/full-bank.cu", &[]), &options("fast")).plan;
    let placed: Vec<_> = plan
        .reads
        .iter()
        .map(|it| (it.addresses.likely, it.placement))
        .collect();
    assert_eq!(placed, [(1, Constant), (2, Global), (32, Global)]);
    assert!(plan.spilled.is_empty());
}

#[test]
fn a_sweep_moves_only_where_the_cliff_is_seen() {
    let ptx = program("benchmarks/workloads/polynomial.cu", &[]);
    let blind = optimize_unvalidated(&ptx, &options("safe")).unwrap();
    assert_eq!(blind.ptx, ptx);
    assert!(!blind.plan.reads[0].sweep.unwrap().is_confirmed);

    let older = ptx.replace("sm_90", "sm_80");
    let moves = |assembler| {
        optimize_with(&older, &options("safe"), &assembler)
            .unwrap()
            .ptx
            != older
    };
    assert!(moves(ptxas(&["-arch=sm_90"])));
    assert!(!moves(ptxas(&["-arch=sm_90"]).target(["-arch=sm_80"])));
}

#[test]
fn a_kernel_at_the_edge_of_a_register_step_is_capped() {
    for (case, limit) in [
        ("registers-full-block", 64),
        ("cooperative-full-occupancy", 32),
    ] {
        let ptx = program(&format!("tests/cases/{case}.cu"), &[]);
        let unchecked = optimize_unvalidated(&ptx, &options("safe")).unwrap();
        assert!(registers(&unchecked.ptx, &["-arch=sm_90"]) <= limit);
        let unlimited = without_limit(&checked(&ptx, &options("safe")).ptx);
        assert!(
            registers(&unlimited, &["-arch=sm_90"]) > limit,
            "{case} needs no cap"
        );
        for place in ["safe", "fast", "shared"] {
            let optimized = checked(&ptx, &options(place));
            assert_ne!(outcome(&optimized).0, Constant);
            assert!(
                registers(&optimized.ptx, &["-arch=sm_90"]) <= limit,
                "{case} under {place}"
            );
        }
    }
}

#[test]
fn a_linked_function_that_would_gain_registers_stays_as_it_was() {
    let mut options = options("global");
    options.relocatable = true;
    for flags in [&["-rdc=true", "-DUNIT=2"][..], &["-rdc=true"]] {
        let ptx = program("tests/cases/linked-callee-registers.cu", flags);
        let optimized = checked(&ptx, &options);
        assert_eq!(optimized.ptx, ptx);
        let reason = outcome(&optimized).1;
        assert!(
            reason.contains("registers become") && reason.contains(" on sm_"),
            "{reason}"
        );
    }
}

#[test]
fn new_spills_count_against_a_move() {
    // One cheap read, before a long loop whose values only just fit in their registers.
    let values = 0..26;
    let each = |line: &dyn Fn(usize) -> String| values.clone().map(line).collect::<String>();
    let body = format!(
        ".reg .b32 %w<26>; {} mov.u32 %r3, 0; again: .pragma \"nounroll\"; and.b32 %i, %w0, 1; {READ} {}
        add.s32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 100; @%p0 bra again; {}",
        each(&|at| format!("ld.global.u32 %w{at}, [%rd0+{}];\n", 4 * at)),
        each(&|at| format!("mad.lo.s32 %w{at}, %w{at}, %w{}, %v;\n", (at + 1) % 26)),
        each(&|at| format!("xor.b32 %v, %v, %w{at};\n")),
    );
    let ptx = module("", &body);
    let tight = ptxas(&["-arch=sm_90", "-maxrregcount=24"]);
    // A gain of two cycles a read, in any calibration, is too little for one spilled word.
    let mut costs = cbank_model::Profile::hopper().clone();
    (costs.constant_pass_cycles, costs.global_scattered_cycles) = (2.0, 2.0);
    let placed = |place| {
        let mut options = options(place);
        options.profile = Some(costs.to_json().parse().unwrap());
        outcome(&optimize_with(&ptx, &options, &tight).unwrap())
    };
    let (placement, reason) = placed("safe");
    assert!(
        placement == Constant && reason.contains("more of"),
        "{reason}"
    );
    assert_eq!(placed("global").0, Global);
}

/// A product from one round is added in the next, so ptxas fuses them only within an unrolled group.
fn carried_product(rounding: &str) -> String {
    let body = format!(
        "mov.b32 %f0, %r2; mov.f32 %f1, 0f00000000; mov.u32 %r3, 0; {}
        again: add{rounding}.f32 %f0, %f1, %f0; ld.const.f32 %f2, [%a]; mul{rounding}.f32 %f1, %f0, %f2;
        st.global.f32 [%rd0], %f0; add.s32 %r3, %r3, 1; setp.lt.s32 %p0, %r3, %r1; @%p0 bra again;
        mov.b32 %v, %f0;",
        "mov.u64 %a, table; mad.wide.u32 %a, %i, 4, %a;",
    );
    module("", &body.replace("; ", ";\n"))
}

#[test]
fn a_move_that_could_change_rounding_is_rolled_back() {
    let open = carried_product("");
    let blind = optimize_unvalidated(&open, &options("global")).unwrap();
    assert!(blind.ptx == open && outcome(&blind).1.contains("might round"));
    let unrolls_less = Tampering("again:", "again: .pragma \"nounroll\";");
    let seen = optimize_with(&open, &options("global"), &unrolls_less).unwrap();
    assert!(seen.ptx == open && outcome(&seen).1.contains("ptxas rounds"));

    let mut spilling = options("safe");
    spilling.spill = vec!["table".to_owned()];
    let refusal = optimize_unvalidated(&open, &spilling).unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::CannotSpill);
    assert!(
        open.lines()
            .nth(refusal.line().unwrap() as usize - 1)
            .unwrap()
            .contains("add.f32")
    );

    assert_eq!(
        outcome(&checked(&carried_product(".rn"), &options("global"))).0,
        Global
    );
    let local = module(
        "",
        &format!(
            "and.b32 %i, %i, 255; {READ} mov.b32 %f0, %v; mul.f32 %f1, %f0, %f0;\nadd.f32 %f1, %f1, %f0; mov.b32 %v, %f1;"
        ),
    );
    assert_eq!(
        outcome(&optimize_unvalidated(&local, &options("safe")).unwrap()).0,
        Global
    );
}

#[test]
fn a_product_is_followed_through_the_stack_and_through_conversions() {
    for copy in [
        ".local .b32 slot; st.local.f32 [slot], %f1; ld.local.f32 %f2, [slot];",
        "cvt.f32.f32 %f2, %f1;",
    ] {
        let body = format!(
            "mov.b32 %f0, %r2; mul.f32 %f1, %f0, %f0; {copy} {READ} add.f32 %f3, %f2, %f0;"
        );
        let blind = optimize_unvalidated(&module("", &body), &options("safe")).unwrap();
        assert!(outcome(&blind).1.contains("might round"), "{copy}");
    }
}

#[test]
fn a_kernel_that_calls_through_an_alias_is_checked() {
    let source =
        std::fs::read_to_string(repository_path("tests/cases/linked-callee-registers.cu")).unwrap();
    let hungrier = tempfile::NamedTempFile::with_suffix(".cu").unwrap();
    std::fs::write(&hungrier, source.replace("WORDS = 18", "WORDS = 57")).unwrap();
    let ptx = compile_to_ptx(hungrier.path(), &["-arch=sm_90"]);
    let (before, after) = ptx.split_once(".visible .entry").unwrap();
    let callee = "_Z8stir_oneji";
    let alias = format!(".func (.param .b32 r) twin(.param .b32 a);\n.alias twin, {callee};\n");
    let ptx = format!(
        "{before}{alias}.visible .entry{}",
        after
            .replace(callee, "twin")
            .replace(".maxntid 1024, 1, 1", "")
    );
    let limit = cbank_model::register_ceiling(90, registers(&ptx, &["-arch=sm_90"]));
    assert_eq!(
        optimize_unvalidated(&ptx, &options("safe")).unwrap().ptx,
        ptx
    );
    let optimized = checked(&ptx, &options("safe")).ptx;
    assert!(registers(&optimized, &["-arch=sm_90"]) <= limit);
    assert!(optimized == ptx || registers(&without_limit(&optimized), &["-arch=sm_90"]) > limit);
}

/// Passes everything to ptxas, after making one replacement in each rewrite.
struct Tampering(&'static str, &'static str);

impl Assembler for Tampering {
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        let replacements = usize::from(ptx.contains(cbank_binary::REWRITE_MARKER));
        ptxas(&["-arch=sm_90"]).assemble(&ptx.replacen(self.0, self.1, replacements))
    }
}

#[test]
fn a_rejection_names_the_line_of_the_input() {
    let ptx = module("", READ);
    let breaking = Tampering("normal.u32 %v", "normal.u32 %missing");
    let load_line = ptx
        .lines()
        .position(|line| line.contains("ld.const"))
        .unwrap() as u32
        + 1;
    let error = optimize_with(&ptx, &options("safe"), &breaking).unwrap_err();
    assert_eq!(
        (error.kind(), error.line()),
        (ErrorKind::RewriteRejected, Some(load_line))
    );

    let invalid = ptx.replace("ld.const.u32 %v", "ld.const.u32 %missing");
    let error = optimize_with(&invalid, &options("safe"), &breaking).unwrap_err();
    assert_eq!(
        (error.kind(), error.line()),
        (ErrorKind::InputRejected, Some(load_line))
    );
}

#[test]
fn ptxas_is_not_run_when_there_is_nothing_to_ask() {
    let ptx = module("", "ld.const.u32 %v, [table];");
    let missing = cbank_opt::Ptxas::new("no-such-ptxas").target(["-arch=sm_90"]);
    assert_eq!(
        optimize_with(&ptx, &options("fast"), &missing).unwrap().ptx,
        ptx
    );
}

#[test]
fn a_kernel_that_would_lose_registers_keeps_its_occupancy() {
    let ptx = program("tests/cases/occupancy-sum.cu", &[]);
    let step = |ptx: &str| cbank_model::register_ceiling(90, registers(ptx, &["-arch=sm_90"]));
    assert_eq!(step(&ptx), 40);
    let optimized = checked(&ptx, &options("safe"));
    assert_eq!((outcome(&optimized).0, step(&optimized.ptx)), (Global, 40));

    // Here the rewrite takes away the code that needed the registers.
    let each = |line: &dyn Fn(usize) -> String| (0..44).map(line).collect::<String>();
    let hungry = format!(
        "/*<*/ .reg .b32 %w<44>; {} {} over:",
        each(&|at| format!("ld.volatile.global.u32 %w{at}, [%rd0];")),
        each(&|at| format!("st.volatile.global.u32 [%rd0], %w{at};")),
    );
    let ptx = module("", &format!("{hungry}\n{READ}"));
    let optimized =
        optimize_with(&ptx, &options("safe"), &Tampering("/*<*/", "bra over;")).unwrap();
    let slimmer = optimized.ptx.replace("/*<*/", "bra over;");
    assert_eq!(
        (outcome(&optimized).0, step(&slimmer)),
        (Global, step(&ptx))
    );
}

#[test]
fn with_no_assembler_a_kernel_is_limited_or_left_alone() {
    let stir = program("tests/cases/no-ptxas.cu", &[]);
    let summing = program("tests/cases/occupancy-sum.cu", &[]);
    let syncing = module("", &format!("mov.u32 %r3, %envreg1; {READ}"));
    let exported = format!(
        "{}{}.visible .func f() {{ {} mov.u32 %i, %tid.x; {READ} ret; }}",
        common::HEADER,
        common::TABLE,
        common::REGISTERS
    );
    for (ptx, cause) in [
        (stir, "more than 64"),
        (summing, "grid's size"),
        (syncing, "resident"),
        (exported, "other units"),
    ] {
        let optimized = optimize_unvalidated(&ptx, &options("safe")).unwrap();
        assert!(
            optimized.ptx == ptx && outcome(&optimized).1.contains(cause),
            "{:?}",
            outcome(&optimized)
        );
    }
    let small = optimize_unvalidated(&module("", READ), &options("safe")).unwrap();
    assert!(small.ptx.contains(".maxnreg 32"));
    assert!(small.plan.notes[0].to_string().contains("not checked"));
}

#[test]
fn a_sum_that_a_guard_separates_from_its_product_keeps_its_rounding() {
    for (sum, uses, pinned) in [
        ("add.f32 %f2, %f1, %f3;", "", "fma.rn.f32 %f2"),
        ("sub.f32 %f2, %f3, %f1;", "", "fma.rn.f32 %f2"),
        (
            "add.f32 %f2, %f1, %f3;",
            "bar.sync 0; setp.eq.u32 %p0, %r1, 0; st.global.f32 [%rd0], %f1; @%p0 bra end;",
            "add.rn.f32 %f2",
        ),
    ] {
        let body = format!(
            "mov.b32 %f0, %r2;\nmul.f32 %f1, %f0, %f0;\n{uses} {READ} mov.b32 %f3, %v;\n{sum}\nmov.b32 %v, %f2;"
        );
        let optimized = checked(&module("", &body), &options("safe"));
        assert!(
            outcome(&optimized).0 == Global && optimized.ptx.contains(pinned),
            "{}",
            optimized.ptx
        );
    }
}

#[test]
fn a_plan_records_its_rollbacks_and_survives_serialization() {
    let unrolls_less = Tampering("again:", "again: .pragma \"nounroll\";");
    let plan = optimize_with(&carried_product(""), &options("shared"), &unrolls_less)
        .unwrap()
        .plan;
    let steps: Vec<Step> = plan.rollbacks.iter().map(|it| it.step).collect();
    assert_eq!(steps, [Step::SharedGuards, Step::Staging, Step::Moves]);
    assert_eq!(plan.reads[0].decision, Decision::Keep);
    let last = plan.rollbacks.last().unwrap().to_string();
    assert!(
        last.starts_with("rolled back the moves in k: ptxas rounds"),
        "{last}"
    );

    let read: Plan = serde_json::from_str(&serde_json::to_string(&plan).unwrap()).unwrap();
    assert_eq!(format!("{read:?}"), format!("{plan:?}"));
}
