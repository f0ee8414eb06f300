//! Writes an event for each thing that the program does with constant memory, or for what tuning measures.

mod call;
mod callbacks;
mod catalogue;
mod copies;
mod cupti;
mod driver;
mod failures;
mod graphs;
mod handlers;
mod launches;
mod log;
mod mode;
mod modules;
mod nested;
mod placeholders;
mod runtime;
mod sources;
mod timing;
mod tuning;
mod versions;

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
    if !mode::is_tuning() {
        callbacks::start(&cupti)?;
        versions::compare(&cupti);
        // The times only rank the notes about speed, so a run is whole without them.
        let _ = timing::start(&cupti);
        return Ok(());
    }
    timing::start(&cupti)?;
    // Placements can be tuned by times alone, also with a driver that is too old for the rest.
    if let Err(cause) = callbacks::start(&cupti) {
        log::write(&Event::CallsUnseen { cause });
    }
    Ok(())
}
