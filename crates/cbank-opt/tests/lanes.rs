//! How many addresses a warp presents, what makes them differ, and how often a read runs.

mod common;

use cbank_opt::{Options, PlannedRead, optimize_unvalidated};
use common::{READ, REGISTERS, module};

fn last_read(ptx: &str, block: Option<&str>) -> PlannedRead {
    let mut options = Options::default();
    options.block = block.map(|block| block.parse().unwrap());
    let reads = optimize_unvalidated(ptx, &options).unwrap().plan.reads;
    reads.into_iter().max_by_key(|read| read.line).unwrap()
}

/// The likely and the worst count for `table[%i]` after this code.
fn addresses(code: &str) -> (u32, u32) {
    let addresses = last_read(&module("", &format!("{code}\n{READ}")), None).addresses;
    (addresses.likely, addresses.worst)
}

fn in_block(block: &str, code: &str) -> u32 {
    let addresses = last_read(&module("", &format!("{code}\n{READ}")), Some(block)).addresses;
    assert_eq!(addresses.likely, addresses.worst);
    addresses.worst
}

const GLOBAL_INDEX: &str =
    "mov.u32 %r3, %ctaid.x; mov.u32 %r4, %ntid.x; mad.lo.s32 %i, %r3, %r4, %i;";

#[test]
fn arithmetic_keeps_count_of_the_addresses() {
    for (code, expected) in [
        ("", (32, 32)),
        ("mov.u32 %i, %ctaid.x;", (1, 1)),
        ("mov.u32 %i, %r1;", (1, 1)),
        ("shr.u32 %i, %i, 5;", (1, 3)),
        ("shr.u32 %i, %i, 4;", (2, 4)),
        ("mov.u32 %i, %tid.y;", (1, 32)),
        ("and.b32 %i, %r2, 15;", (16, 16)),
        ("bfe.u32 %i, %r2, 9, 3;", (8, 8)),
        ("rem.u32 %i, %r2, 5;", (5, 5)),
        ("min.u32 %i, %r2, 2;", (3, 3)),
        ("and.b32 %i, %r2, 3; mad.lo.s32 %i, %i, 7, %r1;", (4, 4)),
        ("add.s32 %i, %i, %r1; shr.u32 %i, %i, 5;", (2, 32)),
        ("shfl.sync.idx.b32 %i, %r2, 0, 31, -1;", (1, 1)),
        ("shfl.sync.idx.b32 %i, %r2, 0, 0x101f, -1;", (32, 32)),
        (
            "setp.eq.u32 %p0, %r2, 0; vote.sync.ballot.b32 %i, %p0, -1;",
            (1, 1),
        ),
        (
            "ld.param.u64 %rd1, [out]; ld.global.u32 %i, [%rd1];",
            (1, 1),
        ),
        (
            "ld.param.u64 %rd1, [out]; atom.add.u32 %i, [%rd1], 1;",
            (32, 32),
        ),
        (
            "setp.eq.u32 %p0, %r2, 0; bar.red.popc.u32 %i, 0, %p0;",
            (1, 1),
        ),
        (".local .b32 own; ld.local.u32 %i, [own];", (32, 32)),
        ("future.op.u32 %i, %r1;", (32, 32)),
        (&format!("{GLOBAL_INDEX} shr.u32 %i, %i, 5;"), (1, 32)),
        (
            &format!(
                "{GLOBAL_INDEX} cvt.u64.u32 %rd1, %i; shr.u64 %rd1, %rd1, 3; cvt.u32.u64 %i, %rd1;"
            ),
            (4, 32),
        ),
    ] {
        assert_eq!(addresses(code), expected, "{code}");
    }
}

#[test]
fn the_block_shape_decides_where_it_is_known() {
    let row = "mov.u32 %i, %tid.y;";
    assert_eq!(
        ["32,8", "16,16", "8,8", "33,2", "1"].map(|it| in_block(it, row)),
        [1, 2, 4, 2, 1]
    );
    let warp = "mov.u32 %r3, %tid.y; mov.u32 %r4, %ntid.x; mad.lo.s32 %i, %r3, %r4, %i; shr.u32 %i, %i, 5;";
    assert_eq!(in_block("7,9", warp), 1);
    assert_eq!(in_block("66,3", "shr.u32 %i, %i, 5;"), 3);
    assert_eq!(in_block("3,5,7", ""), 3);

    let required = module("", &format!("{row}{READ}")).replace("n)\n", "n) .reqntid 4, 8\n");
    assert_eq!(last_read(&required, Some("32")).addresses.worst, 8);
}

#[test]
fn a_branch_makes_a_merge_vary_only_if_lanes_can_part_there() {
    let choose = |on: &str| {
        format!("setp.eq.u32 %p0, {on}, 0; mov.u32 %i, 4; @%p0 bra join; mov.u32 %i, 9; join:")
    };
    assert_eq!(addresses(&choose("%r1")), (1, 1));
    assert_eq!(addresses(&choose("%r2")), (2, 2));
    assert_eq!(
        addresses("setp.eq.u32 %p0, %r2, 0; mov.u32 %i, 4; @%p0 mov.u32 %i, 9;"),
        (2, 2)
    );
    assert_eq!(
        addresses(&format!("shr.u32 %r3, %i, 5; {}", choose("%r3"))),
        (1, 2)
    );
    let early_return = "setp.eq.u32 %p0, %r1, 0; mov.u32 %i, 4; @%p0 bra join;
        setp.eq.u32 %p1, %r2, 0; @%p1 bra end; mov.u32 %i, 9; join:";
    assert_eq!(addresses(early_return), (1, 1));
    assert_eq!(addresses("setp.ge.u32 %p0, %i, 3; @%p0 bra end;").0, 3);
}

fn counting(start: &str, inside: &str, limit: &str) -> String {
    format!(
        "mov.u32 %i, {start}; again: {inside} add.s32 %i, %i, 1; setp.lt.u32 %p0, %i, {limit}; @%p0 bra again;"
    )
}

#[test]
fn a_counter_is_uniform_in_its_loop_and_after_it_only_if_lanes_leave_together() {
    let inside = last_read(&module("", &counting("0", READ, "%r2")), None);
    assert_eq!(inside.addresses.worst, 1);
    assert_eq!(addresses(&counting("0", "", "%r1")), (1, 1));
    assert_eq!(addresses(&counting("0", "", "%r2")), (32, 32));
    let from_own_start = |limit| format!("and.b32 %r3, %r2, 3; {}", counting("%r3", "", limit));
    assert_eq!(addresses(&from_own_start("7")), (1, 1));
    assert!(addresses(&from_own_start("2")).0 >= 3);
    let two_entries = "mov.u32 %i, 0; setp.eq.u32 %p0, %r2, 0; @%p0 bra b;
        a: add.s32 %i, %i, 1; b: setp.lt.u32 %p1, %i, %r1; @%p1 bra a;";
    assert_eq!(addresses(two_entries), (32, 32));
}

#[test]
fn runs_follow_the_loops() {
    let runs = |code: &str| {
        let runs = last_read(&module("", code), None).runs;
        (runs.estimate, runs.is_known)
    };
    assert_eq!(runs(READ), (1.0, true));
    assert_eq!(runs(&counting("2", READ, "100")), (98.0, true));
    assert_eq!(runs(&counting("0", READ, "%r1")), (16.0, false));
    let down = format!(
        "mov.u32 %r5, 30; outer: {} add.s32 %r5, %r5, -10; setp.ne.s32 %p1, %r5, 0; @%p1 bra outer;",
        counting("0", READ, "8")
    );
    assert_eq!(runs(&down), (24.0, true));
    let block_stride = format!(
        "mov.u32 %r4, %ntid.x; again: {READ} add.s32 %i, %i, %r4; setp.lt.u32 %p0, %i, 256; @%p0 bra again;"
    );
    assert_eq!(runs(&block_stride), (1.0, false));
}

fn function(body: &str) -> String {
    format!(
        ".func (.param .b32 r) f(.param .b32 x) {{ {REGISTERS} ld.param.b32 %i, [x];\n{body} st.param.b32 [r], %v; ret; }}"
    )
}

fn call(argument: &str, result: &str) -> String {
    format!(
        "{{ .param .b32 p; .param .b32 q; st.param.b32 [p+0], {argument}; call.uni (q), f, (p); ld.param.b32 {result}, [q+0]; }}\n"
    )
}

#[test]
fn facts_cross_calls_in_both_directions() {
    let reading = function(READ);
    assert_eq!(
        last_read(&module(&reading, &call("%r1", "%v")), None)
            .addresses
            .worst,
        1
    );
    let twice = last_read(
        &module(&reading, &(call("%r1", "%v") + &call("%r2", "%v"))),
        None,
    );
    assert_eq!(
        (
            twice.kernel.as_str(),
            twice.addresses.worst,
            twice.runs.estimate
        ),
        ("k", 32, 2.0)
    );

    let halving = function("and.b32 %v, %i, 1;");
    let after = |argument| {
        module(
            &halving,
            &(call("%r2", "%r9") + &call(argument, "%i") + READ),
        )
    };
    assert_eq!(
        ["%r1", "%r2"].map(|it| last_read(&after(it), None).addresses.worst),
        [1, 2]
    );

    let exported = module(&format!(".visible {reading}"), "");
    assert_eq!(last_read(&exported, None).addresses.worst, 32);
}

#[test]
fn lanes_that_recurse_to_different_depths_meet_again() {
    let recursion = |stop: &str| {
        let deeper = call("%r3", "%r4");
        let body = format!("{stop} @%p0 bra read; add.s32 %r3, %i, 1; {deeper} read: {READ}");
        last_read(&module(&function(&body), &call("%r1", "%v")), None)
            .addresses
            .worst
    };
    assert_eq!(recursion("setp.gt.u32 %p0, %i, 9;"), 1);
    assert_eq!(
        recursion("mov.u32 %r5, %tid.x; setp.gt.u32 %p0, %i, %r5;"),
        32
    );
}

#[test]
fn the_culprit_is_where_the_index_starts_to_vary() {
    for (code, cause, text) in [
        ("add.s32 %i, %i, %r1;", "threadIdx.x", "%tid.x"),
        ("and.b32 %i, %r2, 255;", "loaded data", "ld.global"),
        (
            "setp.eq.u32 %p0, %r2, 0; mov.u32 %i, 4;\n@%p0 bra join;\nmov.u32 %i, 9; join:",
            "a branch",
            "bra join",
        ),
    ] {
        let ptx = module("", &format!("{code}\n{READ}"));
        let culprit = last_read(&ptx, None).culprit.unwrap();
        assert_eq!(culprit.cause, cause);
        assert!(
            ptx.lines()
                .nth(culprit.line as usize - 1)
                .unwrap()
                .contains(text),
            "{code}"
        );
    }
}

#[test]
fn a_choice_between_tables_counts_and_names_both() {
    let choice = "mov.u64 %rd1, table; mov.u64 %rd2, other; setp.eq.u32 %p0, %r2, 0;
        selp.b64 %a, %rd1, %rd2, %p0; ld.const.u32 %v, [%a];";
    let read = last_read(&module(".const .align 4 .b8 other[64];", choice), None);
    assert_eq!(
        (read.table.as_str(), read.addresses.worst),
        ("table|other", 2)
    );
}
