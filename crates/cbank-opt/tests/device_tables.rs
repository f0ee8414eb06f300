//! When a `__device__` table is staged, and what protects its copy. `cbank-verify` checks the values.

mod common;

use cbank_opt::Placement::{Banked, Constant, Global, Shared};
use cbank_opt::tuning::{KernelChoice, TableChoice, preview};
use cbank_opt::{Decision, Options};
use cbank_testkit::{compile_to_ptx, repository_path};
use common::{REGISTERS, checked, module, options, outcome};

const DATA: &str = ".global .align 16 .b8 data[1024];";
/// Leaves the address of `data[%r2 & 255]` in `%a`.
const ADDRESS: &str = "and.b32 %r3, %r2, 255; mov.u64 %a, data; mad.wide.u32 %a, %r3, 4, %a;";
const LOAD: &str = "ld.global.u32 %v, [%a];";
const FALLBACK: &str = "$cbank_copies_original:";

/// A kernel that does `before`, and then reads `data`.
fn reading(declarations: &str, before: &str) -> String {
    module(
        &format!("{DATA} {declarations}"),
        &format!("{before}\n{ADDRESS} {LOAD}"),
    )
}

/// The parameter words that the alias test compares.
fn tested(ptx: &str) -> Vec<&str> {
    let loads = ptx.split("ld.param.u64 %cbank_pointer, [").skip(1);
    loads.map(|it| it.split_once(']').unwrap().0).collect()
}

fn with_plan(table: &str, place: &str) -> Options {
    let per_lane = Some(place.parse().unwrap());
    let mut choice = KernelChoice::default();
    (choice.tables).insert(
        table.to_owned(),
        TableChoice {
            per_lane,
            uniform: None,
        },
    );
    let mut options = Options::default();
    options.tuning.insert("k".to_owned(), choice);
    options
}

#[test]
fn only_staging_looks_at_a_device_table() {
    let ptx = reading("", "");
    for place in ["safe", "global", "constant"] {
        let optimized = checked(&ptx, &options(place));
        assert_eq!((optimized.plan.reads.len(), &optimized.ptx), (0, &ptx));
    }
    for place in ["safe", "global", "constant"] {
        let optimized = checked(&ptx, &with_plan("data", place));
        let read = &optimized.plan.reads[0];
        assert_eq!(
            (read.home, read.decision, &optimized.ptx),
            (Global, Decision::Keep, &ptx)
        );
    }
    assert_eq!(
        outcome(&checked(&ptx, &with_plan("data", "banked"))).0,
        Banked
    );
    // `tune` starts from entries that name no table.
    let mut options = Options::default();
    (options.tuning).insert("k".to_owned(), KernelChoice::default());
    let read = &preview(&ptx, &options).unwrap().reads[0];
    assert_eq!((&*read.table, read.addresses.likely), ("data", 32));
}

#[test]
fn device_tables_get_the_layouts_of_constant_ones() {
    for name in ["rounds", "aes", "crc"] {
        let path = repository_path(&format!("benchmarks/workloads/{name}.cu"));
        let constant = compile_to_ptx(&path, &["-arch=sm_90"]);
        let device = constant.replace(".const", ".global");
        for place in ["shared", "banked"] {
            let [constant, device] = [&constant, &device].map(|it| checked(it, &options(place)));
            assert!(!device.plan.shared_bytes.is_empty(), "{name} {place}");
            assert_eq!(
                device.plan.shared_bytes, constant.plan.shared_bytes,
                "{name} {place}"
            );
            for text in ["dp4a", "%cbank_swap"] {
                let [a, b] = [&device, &constant].map(|it| it.ptx.matches(text).count());
                assert_eq!(a, b, "{name} {place} {text}");
            }
        }
    }
}

#[test]
fn under_fast_uniform_reads_join_a_staging_and_never_start_one() {
    let path = repository_path("benchmarks/workloads/rounds.cu");
    let ptx = compile_to_ptx(&path, &["-arch=sm_90"]).replace(".const", ".global");
    let optimized = checked(&ptx, &options("fast"));
    for read in &optimized.plan.reads {
        assert_eq!(
            read.placement,
            if read.addresses.likely > 1 {
                Banked
            } else {
                Shared
            }
        );
    }
    assert_eq!(optimized.ptx.matches("ld.shared.v4").count(), 1);
    let uniform = ADDRESS.replace("%r2", "%r5");
    let body = format!(
        "mov.u32 %r5, 0; more: {uniform} {LOAD} add.s32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 4000; @%p0 bra more;"
    );
    let ptx = module(DATA, &body);
    assert_eq!(checked(&ptx, &options("fast")).ptx, ptx);
}

#[test]
fn reads_of_a_ring_are_merged_only_if_it_cannot_wrap_between_them() {
    for (counter, steps, masks, vectors) in [
        ("shl.b32 %r5, %r1, 2;", [0, 1, 2, 3], [15; 4], [1, 0]),
        (
            "shl.b32 %r5, %r1, 2;",
            [3, 1, 0, 2],
            [15, 13, 12, 14],
            [1, 0],
        ),
        ("shl.b32 %r5, %r1, 1;", [0, 1, 2, 3], [15; 4], [0, 1]),
        ("shl.b32 %r5, %r1, 2;", [1, 2, 3, 4], [15; 4], [0, 1]),
        (
            "shl.b32 %r5, %r1, 2;",
            [0, 1, 2, 3],
            [15, 31, 63, 127],
            [0, 0],
        ),
        ("shl.b32 %r5, %r1, 2;", [0, 1, 2, 3], [14; 4], [0, 0]),
        ("mov.u32 %r5, %r1;", [0, 1, 2, 3], [15; 4], [0, 0]),
    ] {
        let read = |(step, mask)| {
            format!(
                "add.s32 %r6, %r5, {step}; and.b32 %r6, %r6, {mask}; mul.wide.u32 %rd5, %r6, 4;
                add.s64 %a, %rd4, %rd5; ld.global.u32 %r7, [%a]; mad.lo.u32 %v, %v, 3, %r7;"
            )
        };
        let reads: String = steps.into_iter().zip(masks).map(read).collect();
        let ptx = module(
            DATA,
            &format!("mov.u32 %v, 0; mov.u64 %rd4, data; {counter} {reads}"),
        );
        let rewritten = checked(&ptx, &options("shared")).ptx;
        let found = [4, 2].map(|it| rewritten.matches(&format!("ld.shared.v{it}")).count());
        assert_eq!(found, vectors, "{counter} {steps:?} {masks:?}");
    }
}

#[test]
fn the_original_code_runs_if_an_output_points_at_the_table() {
    let ptx = reading("", "st.shared.u32 [own], 1;");
    let ptx = ptx.replace(REGISTERS, &format!("{REGISTERS} .shared .b32 own;"));
    let rewritten = checked(&ptx, &options("shared")).ptx;
    assert_eq!(tested(&rewritten), ["out+0"]);
    assert!(rewritten.contains("%cbank_distance, 9216,"), "{rewritten}");
    let (first, second) = rewritten.split_once(FALLBACK).unwrap();
    assert!(first.contains("ld.shared.u32 %v") && !first.contains(LOAD));
    let (_, body) = ptx.split_once(".shared .b32 own;").unwrap();
    assert!(
        second.contains(body.trim_end().trim_end_matches('}')),
        "{second}"
    );
    assert!(!second.contains(".shared .b32 own;"));
}

#[test]
fn every_parameter_that_a_store_is_based_on_is_tested() {
    let store = "st.global.u32 [%rd5], 1;";
    let callee = format!(
        ".func g(.param .align 8 .b8 p[16]) {{ {REGISTERS} ld.param.u64 %rd5, [p+8]; {store} }}"
    );
    let call = "{ .param .align 8 .b8 q[16]; st.param.b64 [q], %rd7; st.param.b64 [q+8], %rd6; call g, (q); }";
    for (before, expected) in [
        ("ld.global.u32 %r5, [%rd6];".to_owned(), &[][..]),
        (
            format!("cvta.to.global.u64 %rd5, %rd6; {store}"),
            &["more+0"],
        ),
        (
            format!("add.s64 %rd5, %rd6, %rd7; {store}"),
            &["more+0", "more+8"],
        ),
        (
            format!("selp.b64 %rd5, %rd6, %rd7, %p0; {store}"),
            &["more+0", "more+8"],
        ),
        (format!("and.b64 %rd5, %rd7, -16; {store}"), &["more+8"]),
        (
            format!("mov.u64 %rd4, more; ld.param.u64 %rd5, [%rd4+8]; {store}"),
            &["more+8"],
        ),
        (
            format!("ld.global.u64 %rd4, [%rd7]; mad.lo.s64 %rd5, %rd4, 4, %rd6; {store}"),
            &["more+0"],
        ),
        (
            "atom.global.add.u32 %r5, [%rd7], 1;".to_owned(),
            &["more+8"],
        ),
        ("red.add.u32 [%rd6], 1;".to_owned(), &["more+0"]),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [%rd6], [%r1], 16;".to_owned(),
            &["more+0"],
        ),
        (call.to_owned(), &["more+0"]),
    ] {
        let start =
            "ld.param.u64 %rd6, [more]; ld.param.u64 %rd7, [more+8]; setp.eq.u32 %p0, %r1, 0;";
        let ptx = reading(&callee, &format!("{start} {before}")).replace(
            ".param .u32 n)",
            ".param .u32 n, .param .align 8 .b8 more[16])",
        );
        let optimized = checked(&ptx, &options("shared"));
        assert_eq!(
            tested(&optimized.ptx),
            [&["out+0"], expected].concat(),
            "{before}"
        );
    }
}

#[test]
fn a_table_that_may_change_is_not_staged() {
    let callee = format!(
        ".func g(.param .b64 p) {{ {REGISTERS} ld.param.u64 %rd5, [p]; st.u32 [%rd5], 1; }}
        .func h() {{ st.global.u32 [data+8], 1; }}"
    );
    let call = "{ .param .b64 q; st.param.b64 [q], %rd4; call g, (q); }";
    let loaded = "ld.global.u64 %rd4, [%rd0];";
    for (before, cause) in [
        (
            "st.global.u32 [data+4], 1;".to_owned(),
            "may write the table",
        ),
        (
            format!("{ADDRESS} setp.eq.u32 %p0, %r1, 7; @%p0 red.global.add.u32 [%a], 1;"),
            "may write the table",
        ),
        (
            format!("{ADDRESS} and.b64 %a, %a, -8; cvta.global.u64 %a, %a; st.u32 [%a], 1;"),
            "may write the table",
        ),
        (
            format!("{ADDRESS} ld.volatile.global.u32 %r5, [%a];"),
            "volatile",
        ),
        ("call h;".to_owned(), "may write the table"),
        (
            format!("cvta.global.u64 %rd4, data; {call}"),
            "may write the table",
        ),
        (format!("{loaded} {call}"), "may write anywhere"),
        (format!("{loaded} shr.u64 %rd4, %rd4, 16; add.s64 %rd4, %rd4, %rd0; st.u32 [%rd4], 1;"), "may write anywhere"),
        ("cvt.u64.u32 %rd4, %r1; shl.b64 %rd4, %rd4, 32; add.s64 %rd4, %rd4, %rd0; st.u32 [%rd4], 1;".to_owned(), "may write anywhere"),
        (format!("{loaded} st.u32 [%rd4], 1;"), "may write anywhere"),
        (
            format!("{loaded} add.s64 %rd4, %rd4, %rd0; st.u32 [%rd4], 1;"),
            "may write anywhere",
        ),
        (
            "mov.b64 %rd4, {%r1, %r2}; st.u32 [%rd4], 1;".to_owned(),
            "may write anywhere",
        ),
        (
            "cvt.u64.u32 %rd4, %r2; shl.b64 %rd4, %rd4, 8; st.u32 [%rd4], 1;".to_owned(),
            "may write anywhere",
        ),
        ("scribble.b32 %r5;".to_owned(), "may write anywhere"),
        (
            "ld.acquire.gpu.global.u32 %r5, [%rd0];".to_owned(),
            "outside the grid",
        ),
        (
            "atom.global.or.b32 %r5, [%rd0], 0; add.s32 %r2, %r2, %r5;".to_owned(),
            "outside the grid",
        ),
        ("membar.sys;".to_owned(), "outside the grid"),
        ("griddepcontrol.wait;".to_owned(), "earlier one"),
        (".shared .b32 late;".to_owned(), "second version"),
    ] {
        for place in ["fast", "banked"] {
            let plan = preview(&reading(&callee, &before), &options(place)).unwrap();
            let read = plan.reads.last().unwrap();
            let reason = read.reason.to_string();
            assert!(
                read.decision == Decision::Keep && reason.contains(cause),
                "{before}: {reason}"
            );
        }
    }
    for (declaration, cause) in [
        (".global .attribute(.managed) .align 16", "managed"),
        (".extern .global .align 16", "size"),
        (".weak .global .align 16", "size"),
    ] {
        let ptx = reading("", "").replace(".global .align 16", declaration);
        let read = &preview(&ptx, &options("shared")).unwrap().reads[0];
        assert!(read.placement == Global && read.reason.to_string().contains(cause));
    }
}

#[test]
fn another_kernel_may_fill_the_table() {
    let ptx = reading(".entry fill() { st.global.u32 [data], 1; }", "");
    assert_eq!(outcome(&checked(&ptx, &options("shared"))).0, Shared);
}

#[test]
fn plain_global_and_generic_loads_are_staged() {
    for (load, is_staged) in [
        ("ld.global.nc.u32 %v, [%a];", true),
        ("cvta.global.u64 %a, %a; ld.u32 %v, [%a];", true),
        (
            "cvta.global.u64 %a, %a; cvta.to.global.u64 %a, %a; ld.global.u32 %v, [%a];",
            true,
        ),
        ("ld.global.cg.u32 %v, [%a];", false),
        ("ld.relaxed.gpu.global.u32 %v, [%a];", false),
        (
            "setp.eq.u32 %p0, %r1, 0; selp.b64 %a, %a, %rd0, %p0; ld.u32 %v, [%a];",
            false,
        ),
    ] {
        let ptx = module(DATA, &format!("{ADDRESS} {load}"));
        let rewritten = checked(&ptx, &options("banked")).ptx;
        assert_eq!(rewritten.contains("ld.shared.u32 %v"), is_staged, "{load}");
        assert!(!rewritten.contains("setp.lt.u64"), "{load} is in range");
    }
}

#[test]
fn a_read_only_load_needs_no_alias_test() {
    let read_only = |before| reading("", before).replace(LOAD, "ld.global.nc.u32 %v, [%a];");
    let optimized = checked(
        &read_only("ld.global.u64 %rd4, [%rd0]; st.u32 [%rd4], 1;"),
        &options("shared"),
    );
    assert_eq!(
        (outcome(&optimized).0, optimized.ptx.contains(FALLBACK)),
        (Shared, false)
    );
    let written = read_only("st.global.u32 [data], 1;");
    assert_eq!(checked(&written, &options("shared")).ptx, written);
}

#[test]
fn a_range_test_looks_at_all_64_bits() {
    let at = "mov.u64 %a, data; mad.wide.u32 %a, %r2, 4, %a;";
    let next = "mov.u64 %rd4, data; mad.wide.u32 %a, %v, 4, %rd4;";
    for (body, starts) in [
        (format!("{at} {LOAD}"), &[1021][..]),
        (
            format!("{at} {LOAD} ld.global.u32 %r5, [%a+8]; add.s32 %v, %v, %r5;"),
            &[1013],
        ),
        (
            format!(
                "{at} {LOAD} {} ld.global.u32 %r5, [%rd5]; mov.u32 %v, %r5;",
                next.replace("%a", "%rd5")
            ),
            &[1021, 1021],
        ),
        (
            format!(
                "{at} mov.u32 %r5, 0; more: {LOAD} add.s64 %a, %a, 4; add.s32 %r5, %r5, 1;
                setp.lt.s32 %p0, %r5, %r1; @%p0 bra more;"
            ),
            &[1021],
        ),
        // In a bank this would be in range, since an address wraps there.
        (
            format!("{ADDRESS} add.s64 %a, %a, 0x100000000; {LOAD}"),
            &[1021],
        ),
    ] {
        let optimized = checked(&module(DATA, &body), &options("banked"));
        let tests = optimized
            .ptx
            .lines()
            .filter(|it| it.contains("setp.lt") && it.contains(".u64"));
        let count = |it: &str| it.split([',', ';']).nth(2).unwrap().trim().parse().unwrap();
        assert_eq!(tests.map(count).collect::<Vec<u32>>(), starts, "{body}");
        let (first, _) = optimized.ptx.split_once(FALLBACK).unwrap();
        assert!(
            outcome(&optimized).0 == Banked && first.contains(LOAD),
            "{body}"
        );
    }
}

#[test]
fn a_part_of_a_table_that_no_bank_could_hold_is_staged() {
    let ptx = reading("", "")
        .replace("data[1024]", "data[4000000]")
        .replace("[%a]", "[%a+3000000]");
    assert_eq!(
        checked(&ptx, &options("shared")).plan.shared_bytes["k"],
        1024
    );
}

#[test]
fn a_spilled_table_is_staged_and_listed_once() {
    let read = ADDRESS.replace("data", "table") + "ld.const.u32 %v, [%a];";
    for (place, placement) in [("banked", Banked), ("fast", Global), ("safe", Global)] {
        let mut options = options(place);
        options.spill = vec!["table".to_owned()];
        let plan = checked(&module("", &read), &options).plan;
        let reads = Vec::from_iter(plan.reads.iter().map(|it| (it.home, it.decision)));
        assert_eq!(reads, [(Constant, Decision::Move(placement))]);
    }
}

#[test]
fn an_index_that_is_a_rounded_coordinate_starts_no_staging() {
    let is_staged = |index: &str, place| {
        let body = format!(
            "mov.u32 %r3, 0; again: mul.lo.u32 %i, %r2, %r3; {index} and.b32 %i, %i, 255;
            mov.u64 %a, data; mad.wide.u32 %a, %i, 4, %a; ld.global.nc.u32 %r4, [%a]; add.s32 %v, %v, %r4;
            add.s32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, 4096; @%p0 bra again;"
        );
        let ptx = module(".global .align 4 .b8 data[1024];", &body);
        outcome(&checked(&ptx, &options(place))).0.is_staged()
    };
    let rounded = "mov.b32 %f0, %i; cvt.rzi.s32.f32 %i, %f0;";
    assert_eq!(
        [
            is_staged("", "fast"),
            is_staged(rounded, "fast"),
            is_staged(rounded, "shared")
        ],
        [true, false, true]
    );
}
