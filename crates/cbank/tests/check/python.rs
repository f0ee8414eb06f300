//! Advice for kernels from Python.

use std::fs;

use cbank_testkit::repository_path;

use crate::workshop::{Workshop, assert_has};

#[track_caller]
fn assert_advice(workshop: &Workshop, input: &str, parts: &[&str]) -> String {
    let text = workshop.cbank(&format!("check {input}")).out;
    assert_has(&text, parts);
    for foreign in ["cbank nvcc", "__device__", "[abi:"] {
        assert!(!text.contains(foreign), "`{foreign}` in\n{text}");
    }
    text
}

#[test]
fn numba_is_told_of_device_arrays_and_of_cbank_run() {
    let workshop = Workshop::new();
    let ptx = fs::read_to_string(repository_path("tests/producers/numba.ptx")).unwrap();
    workshop.write("slow.ptx", &ptx);
    let parts = [
        "`__main__::substitute`",
        "as a device array",
        "start the program with `cbank run`, which serves",
    ];
    assert_advice(&workshop, "slow.ptx", &parts);

    workshop.write(
        "large.ptx",
        ptx.replace("_cudapy_cmem_$_1[64]", "_cudapy_cmem_$_1[400000]"),
    );
    let text = assert_advice(
        &workshop,
        "large.ptx",
        &["bank-overflow", "as a device array"],
    );
    assert!(!text.contains("makes room"), "{text}");
}

#[test]
fn a_kernel_in_cupys_cache_is_told_of_arguments_and_of_cbank_run() {
    let workshop = Workshop::new();
    workshop.write(
        "case.cu",
        fs::read(repository_path("examples/substitute.cu")).unwrap(),
    );
    for phase in ["-cubin", "-ptx"] {
        workshop.nvcc(&format!("{phase} case.cu -o made"));
        let made = fs::read(workshop.0.path().join("made")).unwrap();
        workshop.write("cached.cubin", [b"0a".repeat(20), made].concat());
        assert_advice(
            &workshop,
            "cached.cubin",
            &["as an array argument", "`cbank run`"],
        );
    }
}
