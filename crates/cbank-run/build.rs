//! Builds `cbank-hook` as a shared library for this crate to embed. It has no dependencies, and does not even
//! link the C library, so one run of rustc makes it.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).expect("cargo sets it for build scripts");
    let library = Path::new(&variable("OUT_DIR")).join("hook.so");
    if variable("TARGET") != "x86_64-unknown-linux-gnu" {
        // `cbank run` then says that it cannot work here.
        return fs::write(library, "").expect("the folder is writable");
    }
    let flags = "--crate-name=cbank_hook --crate-type=cdylib --edition=2024 --cfg=standalone \
        -O -Clto -Cpanic=abort -Cstrip=symbols -Clink-arg=-nostdlib -Clink-arg=-Wl,-z,defs";
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.args(flags.split_whitespace());
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args([
        "--target",
        &variable("TARGET"),
        cbank_hook::SOURCE_PATH,
        "-o",
    ]);
    let status = rustc.arg(library).status().expect("rustc runs");
    assert!(status.success(), "cbank-hook did not compile");
}
