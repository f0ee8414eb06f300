//! Errors and panics, as C sees them.

use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

use cbank_arena::Error;

/// `cbank_status`.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C)]
pub enum Status {
    Ok = 0,
    InvalidArgument = 1,
    DoesNotFit = 2,
    InvalidState = 3,
    Cuda = 4,
    Internal = 5,
}

pub struct Failure(pub Status, pub String);

pub type Outcome<T> = Result<T, Failure>;

impl Failure {
    pub fn invalid(message: String) -> Self {
        Self(Status::InvalidArgument, message)
    }

    pub fn null(name: &str) -> Self {
        Self::invalid(format!("`{name}` is null"))
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        let status = match error {
            Error::DoesNotFit { .. } => Status::DoesNotFit,
            Error::AlreadyBound | Error::Capturing => Status::InvalidState,
            Error::Driver(_) => Status::Cuda,
            _ => Status::InvalidArgument,
        };
        Self(status, error.to_string())
    }
}

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

/// Runs the body of an exported function. Nothing unwinds out of it.
pub fn report(body: impl FnOnce() -> Outcome<()>) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str);
        let text = text.or(panic.downcast_ref::<&str>().copied());
        Err(Failure(
            Status::Internal,
            format!("cbank failed: {}", text.unwrap_or("a panic")),
        ))
    });
    let Err(Failure(status, message)) = outcome else {
        return Status::Ok;
    };
    // A destructor of a static object may get here when the thread's variables are gone.
    _ = LAST_ERROR.try_with(|last| last.replace(CString::new(message).unwrap_or_default()));
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn cbank_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_ptr())
        .unwrap_or(c"".as_ptr())
}

#[cfg(test)]
mod tests {
    use std::ffi::CStr;

    use super::*;

    #[test]
    fn a_panic_becomes_a_status_and_a_message() {
        assert_eq!(report(|| panic!("slot {}", 7)), Status::Internal);
        // SAFETY: the message lasts until this thread's next failure.
        let message = unsafe { CStr::from_ptr(cbank_last_error()) };
        assert_eq!(message, c"cbank failed: slot 7");
    }
}
