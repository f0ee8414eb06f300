//! The arena's views under `cbank nvcc`.

use std::process::Command;

use cbank_testkit::arena::build_case;
use cbank_testkit::{repository_path, run, stdout_of, tool};

fn cbank_nvcc(place: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cbank"));
    command.env("CBANK_PLACE", place).arg(tool("nvcc"));
    command
}

#[test]
fn a_uniform_read_of_a_view_stays_in_the_bank() {
    let folder = tempfile::tempdir().unwrap();
    let cubin = folder.path().join("kernels.cubin");
    for place in ["safe", "fast"] {
        run(cbank_nvcc(place)
            .args(["-arch=sm_90", "-cubin", "-include"])
            .arg(repository_path("crates/cbank-arena/include/cbank/view.cuh"))
            .arg(repository_path("tests/cases/arena/kernels.cu"))
            .arg("-o")
            .arg(&cubin));
        let mut cuobjdump = Command::new(tool("cuobjdump"));
        let sass = stdout_of(cuobjdump.args(["-sass", "-fun", "uniform"]).arg(&cubin));
        assert!(sass.contains("c[0x3]"), "{place}: {sass}");
    }
}

#[test]
#[ignore = "needs a GPU"]
fn every_read_of_a_view_gives_the_table_under_each_placement() {
    std::thread::scope(|scope| {
        for place in ["safe", "fast", "global", "shared"] {
            scope.spawn(move || {
                let folder = tempfile::tempdir().unwrap();
                let program = build_case(
                    cbank_nvcc(place).arg("-arch=native"),
                    "views",
                    folder.path(),
                );
                assert_eq!(stdout_of(&mut Command::new(program)), "ok\n", "{place}");
            });
        }
    });
}
