//! Where each placement is refused, even when it is forced, and what the rewrites leave untouched.

mod common;

use cbank_opt::Placement::{Banked, Constant, Global, Shared};
use cbank_opt::optimize_unvalidated;
use cbank_opt::tuning::preview;
use common::{HEADER, READ, REGISTERS, checked, module, options, outcome, program};

#[test]
fn a_forced_placement_applies_to_indexed_reads_only() {
    let ptx = module(
        "",
        &format!("ld.const.u32 %r3, [table+8]; add.s32 %i, %r1, %r3;\n{READ}"),
    );
    for placement in [Constant, Global, Shared, Banked] {
        let optimized = checked(&ptx, &options(placement.name()));
        let placements: Vec<_> = optimized.plan.reads.iter().map(|it| it.placement).collect();
        assert_eq!(placements, [Constant, placement]);
        assert_eq!(optimized.ptx.contains(".shared"), placement.is_staged());
    }
    assert_eq!(checked(&ptx, &options("safe")).ptx, ptx);
}

#[test]
fn staging_is_refused_where_it_could_be_wrong() {
    let through = |address: &str| {
        format!("mov.u64 %rd1, table; {address} mad.wide.u32 %a, %i, 4, %a; ld.const.u32 %v, [%a];")
    };
    let other = |name: &str| READ.replace("table", name);
    let dynamic = ".extern .shared .align 4 .b8 tile[];";
    let in_callee = format!("{dynamic} .func g() {{ st.shared.u32 [tile], 1; ret; }}");
    let reader = format!(".func g() {{ {REGISTERS} mov.u32 %i, %tid.x; {READ} ret; }}");
    let either = "setp.eq.u32 %p0, %r1, 0; selp.b64 %a, %rd1, %rd2, %p0;";
    for (declarations, body, cause) in [
        (
            dynamic,
            format!("st.shared.u32 [tile], 1; {READ}"),
            "dynamic shared",
        ),
        (&in_callee, format!("call g; {READ}"), "dynamic shared"),
        (
            "",
            format!("mov.u32 %r3, %total_smem_size; {READ}"),
            "dynamic shared",
        ),
        (
            ".extern .func g();",
            format!("call g; {READ}"),
            "does not fix",
        ),
        (
            ".weak .func g() { ret; }",
            format!("call g; {READ}"),
            "does not fix",
        ),
        (
            "",
            format!("p: .callprototype _ (); call %rd0, p; {READ}"),
            "does not fix",
        ),
        ("", format!("griddepcontrol.wait; {READ}"), "earlier one"),
        (
            &reader,
            "call g; mov.u64 %rd1, g;".to_owned(),
            "not inlined",
        ),
        (
            "",
            through(&format!("ld.global.u64 %rd2, [%rd0]; {either}")),
            "one table",
        ),
        (
            ".const .align 4 .b8 t[64];",
            through(&format!("mov.u64 %rd2, t; {either}")),
            "one table",
        ),
        ("", through("and.b64 %a, %rd1, -16;"), "one table"),
        (".extern .const .align 4 .b8 t[64];", other("t"), "size"),
        (".weak .const .align 4 .b8 t[64];", other("t"), "size"),
        (".const .align 1 .b8 t[64];", other("t"), "alignment"),
        (
            "",
            format!(".shared .b8 own[48500]; st.shared.u8 [own], 1; {READ}"),
            "does not fit",
        ),
    ] {
        for place in ["shared", "banked"] {
            let plan = preview(&module(declarations, &body), &options(place)).unwrap();
            let read = plan.reads.last().unwrap();
            let (placement, reason) = (read.placement, read.reason.to_string());
            assert!(
                placement == Global && reason.contains(cause),
                "{body}: {placement}, {reason}"
            );
        }
    }
}

#[test]
fn staging_is_refused_beside_shared_variables_that_the_linker_places() {
    let ptx = module(
        ".shared .b32 common;",
        &format!("st.shared.u32 [common], 1; {READ}"),
    );
    let mut options = options("shared");
    assert_eq!(outcome(&checked(&ptx, &options)).0, Shared);
    options.relocatable = true;
    assert_eq!(outcome(&checked(&ptx, &options)).0, Global);
}

#[test]
fn the_generic_path_is_refused_where_ptx_lacks_it() {
    let by_value = format!(
        "{HEADER}.entry k(.param .align 4 .b8 table[1024]) {{ {REGISTERS} mov.u32 %i, %tid.x; {} }}",
        READ.replace("ld.const", "ld.param"),
    );
    assert_eq!(outcome(&checked(&by_value, &options("safe"))).0, Global);
    assert_eq!(outcome(&checked(&by_value, &options("banked"))).0, Banked);
    for (ptx, cause) in [
        (
            by_value.replace("8.5", "7.6").replace("sm_90", "sm_80"),
            "lacks",
        ),
        (by_value.replace("sm_90", "sm_61"), "lacks"),
        (
            module(".entry j(.param .u64 .ptr .const p) { ret; }", READ),
            ".ptr .const",
        ),
        (module("", READ).replace("sm_90", "sm_90, debug"), "debug"),
    ] {
        let optimized = optimize_unvalidated(&ptx, &options("global")).unwrap();
        assert_eq!(optimized.ptx, ptx);
        assert!(
            outcome(&optimized).1.contains(cause),
            "{:?}",
            outcome(&optimized)
        );
    }
}

#[test]
fn nothing_moves_in_a_launch_that_recurses() {
    let reader = format!(".func reader() {{ {REGISTERS} mov.u32 %i, %tid.x; {READ} ret; }}");
    let own = ".func f() { call f; ret; }";
    let mutual = ".func g(); .func f() { call g; ret; } .func g() { call f; ret; }";
    let aliased = ".func g(); .func f() { call g; ret; } .alias g, f;";
    let below = format!("{own} .func g() {{ call f; ret; }}");
    let shares_reader = format!("{reader} {own} .entry j() {{ call f; call reader; ret; }}");
    let within = format!("{reader} .func f() {{ call reader; call f; ret; }}");
    for (declarations, body) in [
        (own, format!("call f; {READ}")),
        (own, format!("{READ} call f;")),
        (mutual, format!("call f; {READ}")),
        (aliased, format!("call g; {READ}")),
        (&below, format!("call g; {READ}")),
        (&shares_reader, "call reader;".to_owned()),
        (&within, "call f;".to_owned()),
    ] {
        let ptx = module(declarations, &body);
        for place in ["safe", "fast", "global", "shared", "banked"] {
            let optimized = optimize_unvalidated(&ptx, &options(place)).unwrap();
            let reason = outcome(&optimized).1;
            assert!(reason.contains("recurses"), "{place}: {reason}, in {ptx}");
            assert_eq!(optimized.ptx, ptx);
        }
    }

    let compiled = program("tests/cases/recursion-splits-warp.cu", &[]);
    assert_eq!(checked(&compiled, &options("fast")).ptx, compiled);

    let in_another_kernel = format!("{own} .entry j() {{ call f; ret; }}");
    let diamond =
        ".func e() { ret; } .func f() { call e; call e; ret; } .func g() { call e; call f; ret; }";
    for (declarations, calls) in [(&*in_another_kernel, ""), (diamond, "call f; call g;")] {
        let ptx = module(declarations, &format!("{calls} {READ}"));
        assert_eq!(
            outcome(&optimize_unvalidated(&ptx, &options("safe")).unwrap()).0,
            Global
        );
    }
}

#[test]
fn every_way_to_form_an_address_assembles_in_every_placement() {
    for body in [
        "mov.u32 %r3, table; shl.b32 %r4, %i, 2; add.s32 %r3, %r4, %r3; ld.const.u32 %v, [%r3+-4];",
        ".reg .v2 .b64 %q; mul.wide.u32 %rd1, %i, 4; mov.b64 %q.x, %rd1; mov.u64 %a, table; add.s64 %a, %a, %q.x; ld.const.u32 %v, [%a];",
        "mov.u64 %a, table+1024; mul.wide.u32 %rd1, %i, 4; sub.s64 %a, %a, %rd1; ld.const.s8 %v, [%a+-3];",
        "mov.u64 %a, table; setp.eq.u32 %p0, %r2, 0; @!%p0 add.s64 %a, %a, 16; mov.u32 %v, 0; @%p0 ld.const.v2.u32 {%v, _}, [%a];",
        "mov.u64 %rd1, table; add.s64 %rd2, %rd1, 32; setp.eq.u32 %p0, %r2, 0; selp.b64 %a, %rd1, %rd2, %p0; ld.const.v4.u32 {%v, %r3, %r4, %r5}, [%a];",
        "{ .reg .b64 %a; mov.u64 %a, table; again: ld.const.u16 %v, [%a]; add.s64 %a, %a, 2; setp.ne.u32 %p0, %v, %i; @%p0 bra again; }",
    ] {
        for placement in [Global, Shared, Banked] {
            let optimized = checked(&module("", body), &options(placement.name()));
            assert_eq!(outcome(&optimized).0, placement, "{body}");
            // Only a guard's fallback may still read the bank.
            let originals = optimized.ptx.matches("ld.const").count();
            assert_eq!(
                originals,
                usize::from(optimized.ptx.contains("%cbank_in0")),
                "{body}"
            );
        }
    }
}

#[test]
fn the_copy_comes_before_any_return_and_keeps_the_kernels_own_shared_offsets() {
    let body = format!(
        ".shared .b8 own[40]; st.shared.u8 [own], 1; setp.eq.u32 %p0, %r2, 0; @%p0 ret; {READ}"
    );
    let ptx = checked(
        &module("", &body).replace("[1024]", "[400]"),
        &options("shared"),
    )
    .ptx;
    assert!(ptx.find("bar.sync").unwrap() < ptx.find("ret;").unwrap());
    assert!(ptx.contains("__cbank_copies[1024]"));
}

#[test]
fn text_that_is_not_rewritten_stays_byte_for_byte() {
    let untouched = "// caf\u{e9} \t\r\n.entry other() {  future.op.v9   a ,{b} ; /* ; */ }\r\n";
    let ptx = format!("\u{feff}{}\0", module(untouched, READ));
    let optimized = optimize_unvalidated(&ptx, &options("safe")).unwrap();
    assert_eq!(outcome(&optimized).0, Global);
    let (before, after) = ptx.split_once("ld.const.u32 %v, [%a]").unwrap();
    assert!(optimized.ptx.starts_with('\u{feff}') && optimized.ptx.contains(untouched));
    assert!(optimized.ptx.ends_with(after));
    let mut remaining = optimized.ptx.chars();
    assert!(
        before.chars().all(|kept| remaining.any(|it| it == kept)),
        "only insertions"
    );
}
