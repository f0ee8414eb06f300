//! The C ABI of `cbank-arena`. `include/cbank/arena.h` declares each function and states what it asks of its caller.

#![allow(clippy::missing_safety_doc, reason = "the header is the contract")]

mod arena;
mod status;
mod table;

use status::{Failure, Outcome};

/// What a pointer from the caller points to.
///
/// # Safety
/// It is null, or points to a `T` that outlives the result.
unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Outcome<&'a T> {
    // SAFETY: the caller vouches for it.
    unsafe { pointer.as_ref() }.ok_or_else(|| Failure::null(name))
}

/// The `count` elements that a pointer from the caller points to.
///
/// # Safety
/// It is null, or points to that many that outlive the result.
unsafe fn elements<'a, T>(pointer: *const T, count: usize, name: &str) -> Outcome<&'a [T]> {
    if count == 0 {
        return Ok(&[]);
    }
    if pointer.is_null() {
        return Err(Failure::null(name));
    }
    if count > isize::MAX as usize / size_of::<T>() {
        return Err(Failure::invalid(format!("`{name}` cannot be {count} long")));
    }
    // SAFETY: the caller vouches for it.
    Ok(unsafe { std::slice::from_raw_parts(pointer, count) })
}

/// Gives the caller a handle to what `make` returns, or null if that fails.
///
/// # Safety
/// `out` is null, or a place to write to.
unsafe fn create<T>(out: *mut *mut T, make: impl FnOnce() -> Outcome<T>) -> status::Status {
    status::report(|| {
        if out.is_null() {
            return Err(Failure::null("out"));
        }
        // SAFETY: the caller vouches for it.
        let give = |handle| unsafe { out.write(handle) };
        give(std::ptr::null_mut());
        give(Box::into_raw(Box::new(make()?)));
        Ok(())
    })
}

/// Takes a handle back, and drops it after `finish`.
///
/// # Safety
/// It is null, or came from `create` and is not used again.
unsafe fn destroy<T>(handle: *mut T, finish: impl FnOnce(&mut T) -> Outcome<()>) -> status::Status {
    status::report(|| {
        if handle.is_null() {
            return Ok(());
        }
        // SAFETY: the caller vouches for it.
        let mut owned = unsafe { Box::from_raw(handle) };
        finish(&mut owned)
    })
}
