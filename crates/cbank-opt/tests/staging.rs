//! What is copied, in which layout, and the instructions that read it. `cbank-verify` checks the values.

mod common;

use cbank_opt::Placement::{Banked, Constant, Global, Shared};
use cbank_opt::tuning::{KernelChoice, Launch, TableChoice};
use cbank_opt::{Block, Optimized, Options, Place, optimize_unvalidated};
use common::{READ, checked, module, options, outcome, program};

fn shared_bytes(optimized: &Optimized) -> u64 {
    optimized.plan.shared_bytes.values().sum()
}

fn count(optimized: &Optimized, text: &str) -> usize {
    optimized.ptx.matches(text).count()
}

/// Reads `big` at the offset in `%rd1`, which `index` works out from `%r2`.
fn read_at(index: &str, load: &str) -> String {
    let body = format!("{index} mov.u64 %a, big; add.s64 %a, %a, %rd1; {load}");
    module(".const .align 16 .b8 big[60000];", &body)
}

#[test]
fn only_the_bytes_that_a_read_can_reach_are_copied() {
    let words = "mul.wide.u32 %rd1, %r3, 4;";
    for (index, bytes) in [
        ("and.b32 %r3, %r2, 255;", Some(1024)),
        ("shr.u32 %r3, %r2, 28;", Some(64)),
        ("and.b32 %r3, %r2, 15; add.s32 %r3, %r3, 14001;", Some(80)),
        ("and.b32 %r3, %r2, 63; sub.s32 %r3, 99, %r3;", Some(256)),
        ("rem.u32 %r3, %r2, 100;", Some(400)),
        ("min.u32 %r3, %r2, 7;", Some(32)),
        ("ld.global.u8 %r3, [%rd0];", Some(1024)),
        ("bfe.u32 %r3, %r2, 3, 5;", Some(128)),
        ("mov.u32 %r3, %laneid; xor.b32 %r3, %r3, 40;", Some(256)),
        // Each of these can be negative, or escape its bound on some path.
        ("shr.s32 %r3, %r2, 28;", None),
        ("min.s32 %r3, %r2, 7;", None),
        ("rem.s32 %r3, %r2, 100;", None),
        ("ld.global.s8 %r3, [%rd0];", None),
        ("and.b32 %r3, %r2, 15; add.s32 %r3, %r3, -1;", None),
        (
            "mov.u32 %r3, %r2; setp.eq.u32 %p0, %r1, 0; @%p0 and.b32 %r3, %r2, 15;",
            None,
        ),
        (
            "and.b32 %r3, %r2, 15; more: add.s32 %r3, %r3, 1; setp.lt.u32 %p0, %r3, %r1; @%p0 bra more;",
            None,
        ),
    ] {
        let ptx = read_at(&format!("{index} {words}"), "ld.const.u32 %v, [%a];");
        let optimized = checked(&ptx, &options("shared"));
        assert_eq!(
            optimized.plan.shared_bytes.get("k").copied(),
            bytes,
            "{index}"
        );
    }
}

#[test]
fn a_byte_of_a_word_is_scaled_and_added_in_one_instruction() {
    let second_byte = "shr.u32 %r3, %r2, 6; cvt.u64.u32 %rd2, %r3; and.b64 %rd1, %rd2, 1020;";
    let ptx = read_at(second_byte, "ld.const.u32 %v, [%a];");
    for (place, factor) in [("banked", ", 0x8000, "), ("shared", ", 0x400, ")] {
        let optimized = checked(&ptx, &options(place));
        let line = optimized
            .ptx
            .lines()
            .find(|it| it.contains("dp4a"))
            .unwrap();
        assert!(line.contains(factor), "{line}");
    }
    let old = optimize_unvalidated(&ptx.replace("sm_90", "sm_60"), &options("banked")).unwrap();
    assert_eq!((outcome(&old).0, count(&old, "dp4a")), (Banked, 0));
}

#[test]
fn a_plain_copy_takes_an_offset_as_the_compiler_masked_it() {
    let nine_bits = "shl.b32 %r3, %r2, 2; cvt.u64.u32 %rd2, %r3; and.b64 %rd1, %rd2, 2044;";
    let ptx = read_at(nine_bits, "ld.const.u32 %v, [%a];");
    for (place, masks_the_index) in [("shared", false), ("banked", true)] {
        let rewritten = checked(&ptx, &options(place)).ptx;
        assert_eq!(
            rewritten.contains(", 0x1ff;"),
            masks_the_index,
            "{rewritten}"
        );
    }
}

#[test]
fn each_width_gets_as_many_copies_as_fit() {
    for (entries, load, width, bytes) in [
        (256, "ld.const.u32 %v, [%a];", 4, 32 << 10),
        (512, "ld.const.u32 %v, [%a];", 4, 32 << 10),
        (1024, "ld.const.u32 %v, [%a];", 4, 32 << 10),
        // A byte has a row to itself while there is room, and else shares it with three more.
        (256, "ld.const.s8 %v, [%a];", 1, 32 << 10),
        (1024, "ld.const.u8 %v, [%a];", 1, 32 << 10),
        (128, "ld.const.u16 %v, [%a];", 2, 16 << 10),
        (64, "ld.const.v2.u32 {%v, %r4}, [%a];", 8, 8 << 10),
        (
            64,
            "ld.const.v4.u32 {%v, %r4, %r5, %r6}, [%a];",
            16,
            8 << 10,
        ),
    ] {
        let index = format!(
            "and.b32 %r3, %r2, {}; mul.wide.u32 %rd1, %r3, {width};",
            entries - 1
        );
        let optimized = checked(&read_at(&index, load), &options("banked"));
        assert_eq!(
            (outcome(&optimized).0, shared_bytes(&optimized)),
            (Banked, bytes),
            "{entries} {load}"
        );
    }
}

#[test]
fn four_tables_that_share_an_index_word_share_the_banks() {
    for (name, lookups, bytes) in [("aes", 36, 40 << 10), ("crc", 4, 32 << 10)] {
        let optimized = checked(
            &program(&format!("benchmarks/workloads/{name}.cu"), &[]),
            &options("banked"),
        );
        let mut indexed = optimized.plan.reads.iter().filter(|it| it.indexed);
        assert!(indexed.all(|it| it.placement == Banked));
        assert_eq!(shared_bytes(&optimized), bytes);
        // Each lookup and the set-up's two lists take four selections in the second round.
        assert!(
            count(&optimized, ", %cbank_swap1;") >= 4 * (lookups + 2),
            "{name}"
        );
    }
}

#[test]
fn neighbours_are_merged_only_where_they_fill_an_aligned_piece() {
    let loads = |offsets: &[i32]| -> String {
        let load = |offset| format!("ld.const.u32 %r4, [%a+{offset}]; mad.lo.u32 %v, %v, 3, %r4;");
        offsets.iter().map(load).collect()
    };
    for (stride, body, vectors) in [
        (16, loads(&[8, 0, 12, 4]), [1, 0]),
        (16, loads(&[4, 8, 12, 16]), [0, 1]),
        (8, loads(&[0, 4, 8, 12]), [0, 2]),
        (12, loads(&[0, 4, 8]), [0, 0]),
        (16, loads(&[0, 8]), [0, 0]),
        (
            16,
            format!("{} add.s64 %a, %a, %rd0; {}", loads(&[0]), loads(&[4])),
            [0, 0],
        ),
        (
            16,
            format!(
                "{} setp.eq.u32 %p0, %r1, 0; @%p0 {}",
                loads(&[0]),
                loads(&[4])
            ),
            [0, 0],
        ),
        (
            16,
            format!(
                "more: {} add.s64 %a, %a, 8; setp.ne.u32 %p0, %v, 0; @%p0 bra more;",
                loads(&[0, 4, 8, 12])
            ),
            [0, 2],
        ),
    ] {
        let index = format!("mov.u32 %v, 0; mul.wide.u32 %rd1, %r2, {stride};");
        let ptx = read_at(&index, &body).replace("[60000]", "[4096]");
        for (place, space) in [("global", "ld.L1::evict_normal"), ("shared", "ld.shared")] {
            let optimized = checked(&ptx, &options(place));
            let found = [4, 2].map(|length| count(&optimized, &format!("{space}.v{length}.b32")));
            assert_eq!(found, vectors, "{place}: {stride} {body}");
        }
    }
}

#[test]
fn a_table_is_realigned_only_where_ptxas_confirms_that_no_table_moves() {
    let body = "ld.const.u32 %v, [%a]; ld.const.u32 %r4, [%a+4]; add.s32 %v, %v, %r4;";
    let with = |tables: &str| {
        let ptx = read_at("mul.wide.u32 %rd1, %r2, 8;", body);
        ptx.replace(".const .align 16 .b8 big[60000];", tables)
    };
    let merges = |optimized: &Optimized| (outcome(optimized).0, count(optimized, "normal.v2"));
    let (roomy, mut options) = (with(".const .align 4 .b8 big[4096];"), options("global"));
    let optimized = checked(&roomy, &options);
    assert_eq!(
        (merges(&optimized), count(&optimized, ".align 16 .b8 big")),
        ((Global, 1), 1)
    );
    assert_eq!(
        merges(&optimize_unvalidated(&roomy, &options).unwrap()),
        (Global, 0)
    );
    let full = with(".const .align 4 .b8 first[4]; .const .align 4 .b8 big[4096];");
    assert_eq!(merges(&checked(&full, &options)), (Global, 0));
    options.relocatable = true;
    assert_eq!(merges(&checked(&roomy, &options)), (Global, 0));
}

fn tuned(place: &str, launch: Option<(u64, bool)>) -> Options {
    let launch = launch.map(|(dynamic_shared, is_cooperative)| Launch {
        block: Block::new(256, 1, 1).unwrap(),
        dynamic_shared,
        is_cooperative,
    });
    let table = TableChoice {
        per_lane: Some(place.parse().unwrap()),
        uniform: None,
    };
    let choice = KernelChoice {
        launches: Vec::from_iter(launch),
        tables: [("table".to_owned(), table)].into(),
        ..KernelChoice::default()
    };
    let mut options = Options::default();
    options.tuning.insert("k".to_owned(), choice);
    options
}

#[test]
fn a_plan_never_stages_beside_dynamic_shared_memory_or_in_a_cooperative_grid() {
    let declared = module(
        ".extern .shared .b8 tile[];",
        &format!("st.shared.u8 [tile], 1; {READ}"),
    );
    let undeclared = module("", READ);
    let syncs_grid = module("", &format!("mov.u32 %r3, %envreg2; {READ}"));
    for (ptx, launch, bytes) in [
        (&declared, None, 0),
        (&declared, Some((0, false)), 0),
        (&declared, Some((4, false)), 0),
        (&declared, Some((24 << 10, false)), 0),
        (&undeclared, Some((40 << 10, false)), 0),
        (&undeclared, Some((0, false)), 32 << 10),
        (&syncs_grid, Some((0, false)), 0),
        (&undeclared, Some(((40 << 10) + 1, false)), 0),
        (&undeclared, Some((200 << 10, false)), 0),
        (&undeclared, Some((0, true)), 0),
    ] {
        let optimized = checked(ptx, &tuned("banked", launch));
        assert_eq!(shared_bytes(&optimized), bytes, "{launch:?}");
        assert_eq!(
            outcome(&optimized).0,
            if bytes > 0 { Banked } else { Global }
        );
    }
}

#[test]
fn a_tuning_overrides_the_model_and_a_forced_placement_overrides_the_tuning() {
    let (ptx, mut options) = (module("", READ), tuned("constant", None));
    let untouched = checked(&ptx, &options);
    assert_eq!((outcome(&untouched).0, &untouched.ptx), (Constant, &ptx));
    options.place = Place::Forced(Shared);
    assert_eq!(outcome(&checked(&ptx, &options)).0, Shared);
}

#[test]
fn no_read_of_a_quartet_moves_above_a_call() {
    let read = |byte: u32| {
        let (shift, row) = (8 * byte, 1024 * byte);
        format!(
            "bfe.u32 %r3, %r2, {shift}, 8; mul.wide.u32 %rd1, %r3, 4; add.s64 %a, %rd2, %rd1;
            ld.const.u32 %r4, [%a+{row}]; mad.lo.u32 %v, %v, 3, %r4;"
        )
    };
    for (between, is_quartet) in [("", true), ("call may_exit;", false)] {
        let [a, b, c, d] = [0, 1, 2, 3].map(read);
        let body = format!("mov.u32 %v, 0; mov.u64 %rd2, big; {a} {b} {c} {between} {d}");
        let ptx = module(
            ".const .align 4 .b8 big[4096]; .func may_exit() { exit; }",
            &body,
        );
        let optimized = optimize_unvalidated(&ptx, &options("banked")).unwrap();
        assert_eq!(
            (outcome(&optimized).0, count(&optimized, "%cbank_swap") > 0),
            (Banked, is_quartet)
        );
    }
}

#[test]
fn a_tuned_kernel_decides_for_a_function_that_it_shares() {
    let shared = format!(
        ".func g() {{ {} mov.u32 %i, %tid.x; {READ} }} .entry other() {{ call g; }}",
        common::REGISTERS
    );
    let ptx = module(&shared, "call g;");
    assert_eq!(
        optimize_unvalidated(&ptx, &tuned("constant", None))
            .unwrap()
            .ptx,
        ptx
    );
    assert_eq!(
        outcome(&optimize_unvalidated(&ptx, &Options::default()).unwrap()).0,
        Global
    );
}
