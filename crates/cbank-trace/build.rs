//! Compiles the recorder into a shared library for this crate to embed, since `cargo install`
//! installs only executables and the driver can inject only a library.

use std::env;
use std::path::Path;
use std::process::Command;

fn main() {
    for source in ["recorder", "src/event.rs", "src/wire.rs", "src/handover.rs"] {
        println!("cargo::rerun-if-changed={source}");
    }
    let variable = |name| env::var(name).expect("cargo sets it for build scripts");
    let status = Command::new(variable("RUSTC"))
        .args(["recorder/lib.rs", "--crate-name=cbank_recorder"])
        .args(["--crate-type=cdylib", "--edition=2024"])
        .args(["-Copt-level=3", "-Cpanic=abort", "-Clto", "-Cstrip=symbols"])
        .args(["--target", &variable("TARGET")])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        .arg("-o")
        .arg(Path::new(&variable("OUT_DIR")).join("recorder.so"))
        .status()
        .expect("rustc runs");
    assert!(status.success(), "the recorder did not compile");
}
