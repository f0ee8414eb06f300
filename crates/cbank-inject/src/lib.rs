//! What runs inside the user's process, and the events that it writes. It is a part of cbank, and
//! not an interface for other programs.
//!
//! `cbank-trace` uses this crate in two ways. Its build script has cargo build it as a shared library,
//! which the CUDA driver loads into a program. It also links it, to read what that library wrote.
//!
//! The code lives in someone else's process, so it prints nothing, decides nothing and never fails
//! a call. It finds CUPTI and the driver at run time.

pub mod event;
pub mod handover;
mod host;
mod library;
mod raw;
mod recorder;
pub mod wire;

/// Where this crate's `Cargo.toml` is, for the build script that makes the shared library.
pub const MANIFEST_PATH: &str = env!("CARGO_MANIFEST_PATH");

/// What the driver calls, once in each process, as it starts.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjection() -> std::ffi::c_int {
    recorder::start();
    1
}
