//! CUPTI's result codes.

use std::ffi::c_int;

/// Puts a result of CUPTI's into words.
pub fn check(result: c_int) -> Result<(), String> {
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
