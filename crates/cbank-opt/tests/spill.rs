//! Tables that leave the bank.

mod common;

use cbank_opt::{ErrorKind, Optimized, Options, optimize_unvalidated};
use common::{READ, REGISTERS, checked, module, options, program};

fn spilling(names: &str) -> Options {
    let mut options = options("constant");
    options.spill = names.split(',').map(String::from).collect();
    options
}

fn spilled(optimized: &Optimized) -> Vec<&str> {
    optimized
        .plan
        .spilled
        .iter()
        .map(|it| it.table.as_str())
        .collect()
}

#[test]
fn an_overflowing_module_keeps_the_tables_that_gain_most() {
    let optimized = checked(
        &program("tests/cases/bank-overflow.cu", &[]),
        &options("safe"),
    );
    assert_eq!(spilled(&optimized), ["rates"]);
    assert!(optimized.ptx.contains(".const .align 4 .b8 knobs"));

    let tables = ".const .align 4 .b8 hot[40000]; .const .align 4 .b8 scattered[30000];";
    let body = format!(
        "ld.const.u32 %r3, [hot+8]; {}",
        READ.replace("table", "scattered")
    );
    assert_eq!(
        spilled(&checked(&module(tables, &body), &options("safe"))),
        ["scattered"]
    );
}

#[test]
fn padding_counts_towards_the_limit() {
    let tables = |first| {
        module(
            &format!(".const .b8 odd[{first}]; .const .align 16 .b8 rest[64496];"),
            "",
        )
    };
    assert!(spilled(&checked(&tables(16), &options("safe"))).is_empty());
    let tight = tables(1).replace("64496", "64497");
    assert_eq!(spilled(&checked(&tight, &options("safe"))), ["rest"]);
}

#[test]
fn in_relocatable_code_only_named_symbols_leave() {
    let both = program("tests/cases/bank-overflow.cu", &["-rdc=true"]);
    let mut options = spilling("absent");
    options.relocatable = true;
    let error = optimize_unvalidated(&both, &options).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CannotSpill);
    assert!(error.message().contains("CBANK_SPILL=links"), "{error}");

    options.spill = vec!["table".to_owned(), "salts<4>".to_owned()];
    let user = program(
        "tests/cases/extern-table-unknown-size.cu",
        &["-rdc=true", "-DUNIT=1"],
    );
    let ptx = checked(&user, &options).ptx;
    assert!(ptx.contains(".extern .global") && !ptx.contains(".const"));
}

#[test]
fn a_table_that_meets_a_spilled_one_is_addressed_generically() {
    let choice = "mov.u64 %rd1, table; mov.u64 %rd2, other; setp.eq.u32 %p0, %r2, 0;
        selp.b64 %a, %rd1, %rd2, %p0; ld.const.u32 %v, [%a]; ld.const.u32 %r3, [other];";
    let ptx = checked(
        &module(".const .align 4 .b8 other[64];", choice),
        &spilling("table"),
    )
    .ptx;
    for expected in [
        "cvta.global.u64 %rd1, table",
        "cvta.const.u64 %rd2, other",
        "ld.L1::evict_normal.u32 %v, [%cbank_from]",
        "ld.const.u32 %r3",
    ] {
        assert!(ptx.contains(expected), "{expected} is not in {ptx}");
    }
}

#[test]
fn a_pointer_passed_to_a_function_follows_its_table() {
    let function = format!(
        ".func f(.param .b64 p) {{ {REGISTERS} ld.param.b64 %a, [p];
        cvta.to.const.u64 %a, %a; ld.const.u32 %v, [%a]; ret; }}"
    );
    let call = "mov.u64 %a, table; cvta.const.u64 %a, %a; { .param .b64 p; st.param.b64 [p], %a; call f, (p); }";
    let optimized = checked(&module(&function, call), &spilling("table"));
    assert!(!optimized.ptx.contains(".const"), "{}", optimized.ptx);
    assert_eq!(optimized.plan.reads[0].table, "table");
}

#[test]
fn a_pointer_from_another_unit_may_lead_to_a_spilled_table() {
    let ptx = module("", "cvta.to.const.u64 %a, %rd0; ld.const.u32 %v, [%a];");
    let mut options = spilling("elsewhere");
    assert_eq!(checked(&ptx, &options).ptx, ptx);
    options.relocatable = true;
    assert!(!checked(&ptx, &options).ptx.contains("ld.const"));
    let asks = module("", "isspacep.const %p0, %rd0;");
    assert_eq!(
        optimize_unvalidated(&asks, &options).unwrap_err().kind(),
        ErrorKind::CannotSpill
    );
}

#[test]
fn differences_of_addresses_do_not_pin_a_table() {
    let body = "and.b32 %i, %i, 15; mov.u64 %rd1, table; mad.wide.u32 %a, %i, 4, %rd1; sub.s64 %rd2, 64, %a; add.s64 %rd2, %rd1, %rd2;
        st.global.u64 [%rd0], %rd2; setp.lt.u64 %p0, %rd1, %a; ld.const.u32 %v, [%a];";
    assert!(
        checked(&module("", body), &spilling("table"))
            .ptx
            .contains("ld.global.nc.u32 %v")
    );
}

#[test]
fn a_table_whose_address_cannot_be_followed_stays() {
    for (declarations, body) in [
        ("", "mov.u64 %a, table;\nst.global.u64 [%rd0], %a; // here"),
        ("", "mov.u32 %r3, table; // here\nld.const.u32 %v, [%r3];"),
        (
            "",
            "mov.u64 %a, table;\nand.b64 %a, %a, -4; // here\nld.const.u32 %v, [%a];",
        ),
        ("", "mov.u64 %a, table;\nsetp.eq.u64 %p0, %a, 0; // here"),
        (".global .u64 pointer = table; // here", ""),
        (
            "",
            "cvta.const.u64 %a, table;\nisspacep.const %p0, %a; // here",
        ),
        (
            ".func (.reg .b64 r) f() {\nmov.u64 r, table; // here\nret; }",
            "",
        ),
    ] {
        let ptx = module(declarations, body);
        let error = optimize_unvalidated(&ptx, &spilling("table")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::CannotSpill);
        assert!(
            ptx.lines()
                .nth(error.line().unwrap() as usize - 1)
                .unwrap()
                .ends_with("// here"),
            "{error}"
        );
    }
}

#[test]
fn a_table_that_is_read_beside_recursion_stays() {
    let recursive = ".func f() { call f; ret; }";
    let body = format!("call f; {READ}");
    let error = optimize_unvalidated(&module(recursive, &body), &spilling("table")).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::CannotSpill);
    assert!(error.message().contains("recurses"), "{error}");

    // Its per-lane read would otherwise make `table` the first to leave.
    let other =
        ".const .align 4 .b8 hot[30000]; .entry j() { .reg .b32 %v; ld.const.u32 %v, [hot]; ret; }";
    let crowded = |body| module(&format!("{recursive} {other}"), body).replace("[1024]", "[40000]");
    for (body, leaves) in [(READ, "table"), (&body, "hot")] {
        let optimized = optimize_unvalidated(&crowded(body), &options("safe")).unwrap();
        assert_eq!(spilled(&optimized), [leaves]);
    }
}

#[test]
fn a_read_that_may_stray_still_finds_the_neighbours_of_nvccs_bank() {
    let tables = ".const .align 4 .b8 second[64]; .const .align 4 .b8 third[64];";
    let gathers = |body: &str, options: &Options| {
        let ptx = checked(&module(tables, body), options).ptx;
        let gathering = ptx.split_once("$cbank_byte0:").map_or("", |it| it.1);
        [
            "const.u64 %cbank_start, table",
            "global.u64 %cbank_start, second",
            "%cbank_at, 1088",
        ]
        .map(|it| gathering.contains(it))
    };
    let mut options = spilling("second");
    let from_spilled = READ.replace("table", "second");
    assert_eq!(gathers(READ, &options), [true; 3]);
    assert_eq!(gathers(&from_spilled, &options), [true; 3]);
    assert_eq!(
        gathers("ld.const.v2.s16 {%v, %r3}, [table+1024];", &options),
        [true; 3]
    );
    assert_eq!(
        gathers(&format!("and.b32 %i, %i, 15; {from_spilled}"), &options),
        [false; 3]
    );

    // Only the linker knows the neighbours.
    options.relocatable = true;
    assert_eq!(gathers(READ, &options), [false; 3]);
    assert_eq!(gathers(&from_spilled, &options), [false, true, false]);

    let masked = module(
        tables,
        "mov.u64 %a, table; and.b64 %a, %a, -4; ld.const.u32 %v, [%a];",
    );
    let skipped = optimize_unvalidated(&masked, &spilling("second")).unwrap();
    assert!(
        skipped.ptx == masked
            && skipped.plan.notes[0]
                .to_string()
                .contains("nothing was spilled")
    );
}

#[test]
fn a_table_that_stays_is_not_read_misaligned_after_it_shifts() {
    let tables =
        ".const .align 4 .b8 three[12]; .const .align 4 .b8 one[4]; .const .align 4 .b8 wide[256];";
    let body = "and.b32 %r1, %r1, 15; mov.u64 %a, wide; mad.wide.u32 %a, %r1, 8, %a;
        ld.const.u64 %rd1, [%a]; cvt.u32.u64 %v, %rd1;";
    let ptx = checked(&module(tables, body), &spilling("one")).ptx;
    assert!(
        ptx.contains("and.b64 %cbank_start, %cbank_from, 7;")
            && ptx.contains("@%cbank_found ld.const.u64")
    );
}

#[test]
fn a_stray_read_is_gathered_into_any_destination() {
    for (load, last) in [
        (
            ".reg .v4 .b32 w; ld.const.v4.b32 w, [%a]; mov.b32 %v, w.z;",
            "mov.v4.b32 w, {%cbank_part0, %cbank_part1,",
        ),
        (
            ".reg .b128 w; ld.const.b128 w, [%a]; mov.b128 {%rd1, %rd2}, w; cvt.u32.u64 %v, %rd2;",
            "mov.b128 w, {%cbank_part0, %cbank_part1}",
        ),
        (
            "ld.const.v2.u32 {%r3, // low\n %v}, [%a];",
            "mov.b32 %v, %cbank_element;",
        ),
    ] {
        let body = format!("mov.u64 %a, table; mad.wide.u32 %a, %r2, 16, %a; {load}");
        assert!(
            checked(&module("", &body), &spilling("table"))
                .ptx
                .contains(last),
            "{load}"
        );
    }
}

#[test]
fn a_note_names_an_address_whose_neighbours_cannot_be_kept() {
    let has_note = |body: &str, relocatable| {
        let mut options = spilling("second");
        options.relocatable = relocatable;
        let plan = checked(&module(".const .align 4 .b8 second[64];", body), &options).plan;
        plan.notes
            .iter()
            .any(|it| it.to_string().contains("neighbours"))
    };
    let generic = "cvta.const.u64 %a, table; mad.wide.u32 %a, %r2, 4, %a; ld.u32 %v, [%a];";
    assert_eq!(
        [
            has_note(READ, false),
            has_note(READ, true),
            has_note(generic, false)
        ],
        [false, true, true]
    );
}

#[test]
fn a_rewritten_module_is_not_spilled() {
    let moved = checked(&module("", READ), &options("global")).ptx;
    let again = optimize_unvalidated(&moved, &spilling("table")).unwrap();
    assert_eq!(again.ptx, moved);
    assert!(
        again.plan.notes[0]
            .to_string()
            .contains("start from the original")
    );
}
