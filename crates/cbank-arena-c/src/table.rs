//! `cbank_table`.

use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::Arc;

use cbank_arena::raw;
use parking_lot::lock_api::GetThreadId;
use parking_lot::{Mutex, RawThreadId, RwLock};

use crate::status::{Failure, Status, report};
use crate::{create, destroy, elements, required};

pub type Thread = std::num::NonZeroUsize;

/// Unlike `std::thread::current`, it also works in the destructors that run as a thread ends.
pub fn this_thread() -> Thread {
    RawThreadId.nonzero_thread_id()
}

/// C has no borrow checker to keep an update and a binding apart, so this has a lock.
pub struct Shared {
    pub values: RwLock<raw::Table>,
    /// The threads that have it bound, once for each binding.
    pub binders: Mutex<Vec<Thread>>,
}

/// A binding shares it, so the caller may destroy its own handle at any time.
pub type Table = Arc<Shared>;

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_table_create(
    values: *const c_void,
    count: usize,
    element_size: usize,
    out: *mut *mut Table,
) -> Status {
    let make = || {
        let size = count.checked_mul(element_size).filter(|_| element_size > 0);
        let impossible = || {
            Failure::invalid(format!(
                "no table has {count} elements of {element_size} bytes"
            ))
        };
        // SAFETY: the header asks for that many elements.
        let bytes = unsafe {
            elements(
                values.cast::<MaybeUninit<u8>>(),
                size.ok_or_else(impossible)?,
                "values",
            )
        }?;
        let mut copy = Vec::new();
        copy.try_reserve_exact(bytes.len())
            .map_err(|_| impossible())?;
        copy.extend_from_slice(bytes);
        Ok(Arc::new(Shared {
            values: RwLock::new(raw::Table::new(copy.into(), element_size)),
            binders: Mutex::default(),
        }))
    };
    // SAFETY: the header asks for a place to write to.
    unsafe { create(out, make) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_table_update(
    table: *mut Table,
    start: usize,
    values: *const c_void,
    count: usize,
) -> Status {
    report(|| {
        // SAFETY: the header asks for a live handle.
        let table = unsafe { required(table, "table") }?;
        if values.is_null() && count > 0 {
            return Err(Failure::null("values"));
        }
        if table.binders.lock().contains(&this_thread()) {
            let message = "this thread has the table bound, so its launch would miss the update: update, then bind";
            return Err(Failure(Status::InvalidState, message.to_owned()));
        }
        let mut table = table.values.write();
        let target = table.edit(start, count)?;
        // SAFETY: the header asks for `count` elements, which is the length of `target`.
        target.copy_from_slice(unsafe { elements(values.cast(), target.len(), "values") }?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_table_destroy(table: *mut Table) -> Status {
    // SAFETY: the header asks for a live handle.
    unsafe { destroy(table, |_| Ok(())) }
}
