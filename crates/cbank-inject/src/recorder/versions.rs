//! Whether CUPTI is as new as the driver. An older one has no callback for the newer calls.

use std::ffi::{CStr, c_int};

use super::log;
use crate::event::Event;
use crate::library::Library;

pub fn compare(cupti: &Library) {
    let driver = Library::open("libcuda.so.1".as_ref()).ok();
    if let Some(cupti) = version(cupti, c"cuptiGetVersion").map(cuda_release)
        && let Some(driver) = driver.and_then(|it| version(&it, c"cuDriverGetVersion"))
        && cupti < driver
    {
        log::write(&Event::OldCupti { cupti, driver });
    }
}

fn version(library: &Library, function: &CStr) -> Option<u32> {
    // SAFETY: both functions have this signature.
    let get: extern "C" fn(&mut u32) -> c_int = unsafe { library.function(function) }.ok()?;
    let mut version = 0;
    (get(&mut version) == 0).then_some(version)
}

/// From the list in `cupti_version.h`, to a number as the driver gives it.
fn cuda_release(cupti: u32) -> u32 {
    let (major, minor) = match cupti {
        ..=18 => (11, 8),
        19 => (12, 0),
        20..=26 => (12, cupti - 18),
        27..130_000 => (12, 9),
        _ => (cupti / 10_000, cupti / 100 % 100),
    };
    1000 * major + 10 * minor
}

#[cfg(test)]
mod tests {
    #[test]
    fn both_of_cuptis_numberings_give_the_release() {
        assert_eq!(
            [22, 24, 26, 28, 130_001, 130_501].map(super::cuda_release),
            [12_040, 12_060, 12_080, 12_090, 13_000, 13_050]
        );
    }
}
