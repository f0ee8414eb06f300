//! PTX from each compiler. `tests/producers` says how the files were made.

use cbank_testkit::{compile_to_ptx, repository_path};

use crate::workshop::{Workshop, assert_has};

fn with_ptx(name: &str) -> Workshop {
    let workshop = Workshop::new();
    workshop.copy(&format!("tests/producers/{name}.ptx"), "in.ptx");
    workshop
}

/// Returns the default plan, with single spaces.
fn check_optimize_and_assemble(workshop: &Workshop) -> String {
    assert_has(&workshop.says("cbank check in.ptx", 1), &["divergent-read"]);
    let plans = ["banked", "safe"].map(|place| {
        let plan = workshop.says(
            &format!("cbank optimize in.ptx --place {place} -o out.ptx"),
            0,
        );
        assert!(
            plan.contains(" global ") || place == "banked" && plan.contains(" banked "),
            "{plan}"
        );
        assert!(!plan.contains("not checked"), "{plan}");
        workshop.says("ptxas -arch=sm_90 out.ptx -o out.cubin", 0);
        plan
    });
    assert_has(&workshop.says("cbank check out.ptx", 0), &["no findings"]);
    Vec::from_iter(plans[1].split_whitespace()).join(" ")
}

#[test]
fn one_source_gets_one_plan_from_every_compiler() {
    let pinned = Workshop::new();
    let source = repository_path("tests/producers/tables.cu");
    pinned.write("in.ptx", compile_to_ptx(&source, &["-arch=sm_90"]));
    let others = [
        "nvcc-12.6",
        "nvrtc-13.0",
        "clang-19",
        "clang-19-short-pointers",
    ];
    for workshop in others.map(with_ptx).iter().chain([&pinned]) {
        assert_has(
            &check_optimize_and_assemble(workshop),
            &[
                "substitute bytes 32 addresses, from loaded data 1 global",
                "substitute keys uniform 1 constant",
                "decode levels 8 addresses, from loaded data 1 global",
                "measure pairs 32 addresses, from loaded data 1 global",
                "paint parameter 1 32 addresses, from loaded data 1 global",
            ],
        );
    }
}

#[test]
fn numbas_constant_arrays_are_tables() {
    let plan = check_optimize_and_assemble(&with_ptx("numba"));
    assert_has(
        &plan,
        &[
            "_cudapy_cmem 32 addresses",
            "1 global",
            "uniform 1 constant",
        ],
    );
}

/// ptxas refuses this module as a relocatable unit, and takes it as the whole program that it is.
#[test]
fn the_functions_that_clang_exports_do_not_make_a_module_relocatable() {
    let workshop = with_ptx("clang-19-linked-callee-registers");
    assert_has(
        &check_optimize_and_assemble(&workshop),
        &["stir table", "18 global"],
    );
    assert_has(
        &workshop.says("cbank optimize --relocatable in.ptx", 2),
        &["regcount"],
    );
}

#[test]
fn a_unit_that_imports_a_table_is_assembled_as_relocatable() {
    let workshop = Workshop::new();
    let source = repository_path("examples/builds/lookup.cu");
    workshop.write(
        "in.ptx",
        compile_to_ptx(&source, &["-arch=sm_90", "-rdc=true"]),
    );
    assert_has(&workshop.says("cbank optimize in.ptx", 0), &["1 global"]);
}
