//! Staging for the reads of functions that were not inlined. `cbank-verify` checks the values.

mod common;

use cbank_opt::Placement::{Banked, Global, Shared};
use cbank_opt::tuning::{KernelChoice, TableChoice, preview};
use cbank_opt::{Assembler, Assembly, Optimized, Options, Step, optimize_with};
use common::{HEADER, READ, REGISTERS, TABLE, checked, options, outcome, ptxas};

/// A module in which `g` reads `table`.
fn with_callee(rest: &str) -> String {
    format!(
        "{HEADER}{TABLE}.func (.param .b32 r) g(.param .b32 x)
{{
{REGISTERS}ld.param.u32 %i, [x]; and.b32 %i, %i, 255; {READ} st.param.b32 [r], %v; ret;
}}
{rest}"
    )
}

const CALL: &str = "{ .param .b32 a; .param .b32 b; st.param.b32 [a], %v; call (b), g, (a); ld.param.b32 %v, [b]; }";

fn kernel(name: &str, body: &str) -> String {
    format!(
        ".entry {name}(.param .u64 out)
{{
{REGISTERS}mov.u32 %i, %tid.x; ld.param.u64 %rd0, [out]; mad.wide.u32 %rd0, %i, 4, %rd0;
ld.global.u32 %v, [%rd0];
{body}
st.global.u32 [%rd0], %v;
}}
"
    )
}

fn two_callers(first: &str, second: &str) -> String {
    with_callee(
        &(kernel("k", &format!("{first} {CALL}")) + &kernel("j", &format!("{second} {CALL}"))),
    )
}

fn copiers(optimized: &Optimized) -> Vec<(&str, u64)> {
    let bytes = optimized.plan.shared_bytes.iter();
    bytes.map(|(name, &bytes)| (&**name, bytes)).collect()
}

#[test]
fn every_caller_makes_the_copy_in_one_buffer() {
    let own = format!("and.b32 %i, %v, 255; {READ}");
    let ptx = two_callers(&own, "") + &kernel("bystander", "");
    let optimized = checked(&ptx, &options("banked"));
    assert!(optimized.plan.reads.iter().all(|it| it.placement == Banked));
    assert_eq!(copiers(&optimized), [("j", 32 << 10), ("k", 32 << 10)]);
    let count = |text| optimized.ptx.matches(text).count();
    assert_eq!([count(".b8 __cbank_copies"), count("bar.sync 0;")], [1, 2]);
}

#[test]
fn the_copy_fits_beside_the_shared_variables_of_every_caller() {
    let tile =
        |bytes| format!(".shared .align 4 .b8 tile[{bytes}]; st.volatile.shared.u32 [tile], %v;");
    let optimized = checked(&two_callers(&tile(100), &tile(30000)), &options("banked"));
    assert_eq!(copiers(&optimized), [("j", 16 << 10), ("k", 16 << 10)]);
}

#[test]
fn fast_stages_a_callee_only_if_that_pays_in_every_caller() {
    let looping = |name| {
        kernel(
            name,
            &format!(
                "mov.u32 %r5, 0; more: {CALL} add.s32 %r5, %r5, 1; setp.lt.u32 %p0, %r5, 4000; @%p0 bra more;"
            ),
        )
    };
    let both = checked(
        &with_callee(&(looping("k") + &looping("j"))),
        &options("fast"),
    );
    assert_eq!(copiers(&both).len(), 2);
    let once = checked(
        &with_callee(&(looping("k") + &kernel("j", CALL))),
        &options("fast"),
    );
    assert_eq!((copiers(&once).len(), outcome(&once).0), (0, Global));
}

#[test]
fn one_caller_that_cannot_copy_keeps_the_callee_from_staging() {
    let caller = kernel("k", CALL);
    let wrapper = |linkage| format!("{linkage} .func w() {{ {REGISTERS} {CALL} }} {caller}");
    for (ptx, cause) in [
        (two_callers("", "griddepcontrol.wait;"), "earlier one"),
        (
            two_callers("mov.u32 %r3, %dynamic_smem_size;", ""),
            "dynamic shared",
        ),
        (
            two_callers("", ".shared .b8 own[48500]; st.shared.u8 [own], 1;"),
            "another kernel",
        ),
        (
            with_callee(&(caller.clone() + &kernel("j", "mov.u64 %rd5, g;"))),
            "not all known",
        ),
        (
            with_callee(&format!(".global .u64 pointer = g; {caller}")),
            "not all known",
        ),
        (
            with_callee(&(wrapper("") + &kernel("j", "mov.u64 %rd5, w;"))),
            "not all known",
        ),
        (with_callee(&wrapper(".visible")), "not all known"),
        (with_callee(&wrapper(".weak")), "not all known"),
        (
            with_callee(&format!(
                ".func (.param .b32 r) h(.param .b32 x); .alias h, g; {caller}"
            )),
            "not all known",
        ),
    ] {
        let plan = preview(&ptx, &options("shared")).unwrap();
        let read = plan.reads.last().unwrap();
        let reason = read.reason.to_string();
        assert!(
            read.placement == Global && reason.contains(cause),
            "{ptx}: {reason}"
        );
        assert!(plan.shared_bytes.is_empty());
    }
}

#[test]
fn a_plan_adds_no_shared_memory_to_a_caller_that_it_does_not_name() {
    let mut options = Options::default();
    for (kernel, staged) in [("k", 0), ("j", 2)] {
        let (per_lane, uniform) = (Some("shared".parse().unwrap()), None);
        let mut choice = KernelChoice::default();
        (choice.tables).insert("table".to_owned(), TableChoice { per_lane, uniform });
        options.tuning.insert(kernel.to_owned(), choice);
        assert_eq!(
            copiers(&checked(&two_callers("", ""), &options)).len(),
            staged
        );
    }
}

#[test]
fn a_callee_that_reads_a_device_table_follows_its_kernels_alias_test() {
    let device = |ptx: String| ptx.replace(".const", ".global");
    let optimized = checked(&device(two_callers("", "")), &options("shared"));
    assert_eq!(copiers(&optimized), [("j", 1040), ("k", 1040)]);
    let count = |text| optimized.ptx.matches(text).count();
    assert_eq!(
        count("st.shared.u32 [__cbank_copies0+1024], %cbank_flag;"),
        2
    );
    assert_eq!(
        count("ld.shared.u32 %cbank_flag, [__cbank_copies0+1024];"),
        1
    );
    assert_eq!(count("$cbank_copies_original:"), 1);
    let written = device(two_callers("", "st.global.u32 [table], 1;"));
    let optimized = checked(&written, &options("shared"));
    assert!(optimized.ptx == written && outcome(&optimized).1.contains("may write the table"));
}

/// ptxas, with more stack in `j` whenever the module declares a buffer.
struct HarmsOneCaller;

impl Assembler for HarmsOneCaller {
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        let stack = ".local .b32 s[64]; mov.u64 %rd5, s; mad.wide.u32 %rd5, %v, 4, %rd5; \
            st.local.u32 [%rd5], %v; ld.local.u32 %v, [%rd5+4];";
        let harm = if ptx.contains("__cbank_copies0") {
            stack
        } else {
            ""
        };
        ptxas(&["-arch=sm_90"]).assemble(&ptx.replace("/* harm */", harm))
    }
}

#[test]
fn harm_to_one_caller_rolls_the_callee_back_for_all() {
    let ptx = two_callers(&format!("and.b32 %i, %v, 255; {READ}"), "/* harm */");
    let optimized = optimize_with(&ptx, &options("shared"), &HarmsOneCaller).unwrap();
    let rollbacks = Vec::from_iter(
        optimized
            .plan
            .rollbacks
            .iter()
            .map(|it| (&*it.function, it.step)),
    );
    assert_eq!(rollbacks, [("j", Step::Staging)]);
    let placements = Vec::from_iter(optimized.plan.reads.iter().map(|it| it.placement));
    assert_eq!(
        (placements, copiers(&optimized)),
        (vec![Global, Shared, Global], vec![("k", 1024)])
    );
}
