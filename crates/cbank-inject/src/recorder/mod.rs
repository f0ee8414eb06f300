//! Writes an event for each thing that the program does with constant memory, or for each kernel's time.

mod call;
mod copies;
mod cupti;
mod driver;
mod graphs;
mod handlers;
mod log;
mod modules;
mod timing;
mod watch;

use std::env;

use crate::event::Event;
use crate::handover;
use crate::library::Library;

/// Starts recording, if cbank asked for it in the environment.
pub fn start() {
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
}

fn attach() -> Result<(), String> {
    let path = env::var_os(handover::CUPTI_VARIABLE).unwrap_or_default();
    let cupti = Library::open(path.as_ref())?;
    match env::var_os(handover::TIMING_VARIABLE).is_some_and(|it| it == "1") {
        true => timing::start(&cupti),
        false => watch::start(&cupti),
    }
}
