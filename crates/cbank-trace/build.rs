//! Builds `cbank-inject` as a shared library for this crate to embed, since `cargo install` installs
//! only executables and the driver can inject only a library.
//!
//! Stable cargo cannot depend on another crate's shared library, so this runs cargo itself.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let variable = |name| env::var(name).expect("cargo sets it for build scripts");
    let (output, target) = (variable("OUT_DIR"), variable("TARGET"));
    let status = Command::new(variable("CARGO"))
        .args([
            "rustc",
            "--locked",
            "--release",
            "--lib",
            "--crate-type=cdylib",
        ])
        .args([
            "--manifest-path",
            cbank_inject::MANIFEST_PATH,
            "--target",
            &target,
        ])
        .args([
            "--config=profile.release.panic='abort'",
            "--config=profile.release.lto=true",
        ])
        .args(["--", "-Cstrip=symbols"])
        .args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")))
        // The outer cargo holds the locks on its own folders.
        .env("CARGO_TARGET_DIR", &output)
        .env("CARGO_BUILD_BUILD_DIR", &output)
        // Flags for cbank itself, such as a sanitizer, do not suit another program's process.
        .env("CARGO_ENCODED_RUSTFLAGS", "")
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .status()
        .expect("cargo runs");
    assert!(status.success(), "cbank-inject did not compile");
    let output = Path::new(&output);
    let built = output.join(target).join("release/libcbank_inject.so");
    fs::copy(built, output.join("inject.so")).expect("cargo built the library");
}
