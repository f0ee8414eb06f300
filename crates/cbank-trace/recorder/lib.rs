//! The library that the CUDA driver loads into a watched program. It only writes events.
//!
//! It uses nothing but `std`, so that one call of rustc builds it. It declares the few layouts and
//! numbers of CUPTI and the driver that it needs, and finds both libraries at run time. It lives in
//! someone else's process, so it prints nothing and never fails a call.

mod calls;
mod copies;
mod driver;
#[allow(
    dead_code,
    clippy::enum_variant_names,
    reason = "it is cbank-trace's public API"
)]
#[path = "../src/event.rs"]
mod event;
mod graphs;
#[path = "../src/handover.rs"]
mod handover;
mod library;
mod log;
mod modules;
mod raw;
mod timing;
mod watch;
#[allow(dead_code, reason = "the recorder never reads")]
#[path = "../src/wire.rs"]
mod wire;

use std::env;
use std::ffi::c_int;

use event::Event;
use library::Library;

/// What the driver calls, once in each process, as it starts.
#[unsafe(no_mangle)]
pub extern "C" fn InitializeInjection() -> c_int {
    let folder = env::var_os(handover::FOLDER_VARIABLE);
    if folder.is_some_and(|folder| log::open(folder.as_ref()).is_ok()) {
        let path = env::current_exe().unwrap_or_default();
        let program = path.file_name().unwrap_or_default().to_string_lossy();
        log::write(&Event::Process {
            id: std::process::id(),
            program: program.into(),
        });
        if let Err(cause) = attach() {
            log::write(&Event::Refused { cause });
        }
    }
    1
}

fn attach() -> Result<(), String> {
    let path = env::var_os(handover::CUPTI_VARIABLE).unwrap_or_default();
    let cupti = Library::open(path.as_ref())?;
    match env::var_os(handover::TIMING_VARIABLE).is_some_and(|it| it == "1") {
        true => timing::start(&cupti),
        false => watch::start(&cupti),
    }
}

/// Puts a result of CUPTI's into words.
fn check(result: c_int) -> Result<(), String> {
    const MULTIPLE_SUBSCRIBERS: c_int = 39;
    match result {
        0 => Ok(()),
        MULTIPLE_SUBSCRIBERS => Err("a profiler or a sanitizer already holds CUPTI".into()),
        _ => Err(format!(
            "CUPTI gave error {result}: check that there is a GPU and that no profiler is running, \
             or set CBANK_CUPTI to a libcupti.so of the driver's CUDA version"
        )),
    }
}
