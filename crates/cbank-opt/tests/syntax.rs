//! PTX that is newer than the pinned ptxas, or that cbank does not know.

mod common;

use cbank_opt::{Placement, optimize_unvalidated};
use common::{READ, module, options, outcome};

/// What a module becomes under a placement, which has to be carried out.
fn rewritten(ptx: &str, place: &str) -> String {
    let optimized = optimize_unvalidated(ptx, &options(place)).unwrap();
    let (placement, reason) = outcome(&optimized);
    assert_ne!(placement, Placement::Constant, "{reason}");
    optimized.ptx
}

#[test]
fn a_line_directive_changes_nothing_about_the_statement_after_it() {
    const DIRECTIVE: &str = ".loc_intermediate 2 1 1";
    let body = format!(
        "mov.u64 %a, table; and.b32 %i, %i, 63; mad.wide.u32 %a, %i, 4, %a;
        .loc 1 3 1\n{DIRECTIVE}\nadd.s64 %a, %a, 512;\nld.const.u32 %v, [%a];"
    );
    let ptx = module("", &body);
    for place in ["global", "shared", "banked"] {
        let plain = rewritten(&ptx.replace(DIRECTIVE, ""), place);
        assert_eq!(rewritten(&ptx, place).replace(DIRECTIVE, ""), plain);
    }
}

#[test]
fn the_table_after_a_block_directive_is_moved() {
    const BLOCK: &str = ".metadata_section { .metadata_domain 1 .metadata 0 { \"a\", .b32 0 } }";
    let body = READ.replace("table", "later");
    let ptx = module(&format!("{BLOCK} .const .align 4 .b8 later[4096];"), &body);
    let plain = rewritten(&ptx.replace(BLOCK, ""), "global");
    assert_eq!(rewritten(&ptx, "global").replace(BLOCK, ""), plain);
}

#[test]
fn an_index_that_an_instruction_may_write_loses_its_bound() {
    let staged_bytes = |instruction: &str| -> u64 {
        let body = format!("and.b32 %i, %r2, 15; {instruction}; {READ}");
        let optimized = optimize_unvalidated(&module("", &body), &options("shared")).unwrap();
        optimized.plan.shared_bytes.values().sum()
    };
    assert_eq!(staged_bytes("add.u32 %r3, %i, 1"), 64);
    let unbounded = staged_bytes("mov.u32 %i, %r2");
    assert!(unbounded >= 1024);
    for instruction in [
        "tcgen05.ld.red.sync.aligned.32x32b.x2.max.u32 {%r3, %r4}, %i, [%r1]",
        "new.u32 %r3, %i",
        "new.u32 [%i], %r3",
    ] {
        assert_eq!(staged_bytes(instruction), unbounded, "{instruction}");
    }
}
