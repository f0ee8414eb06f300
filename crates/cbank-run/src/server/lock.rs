//! Locks that outlast a panic.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// A thread that panics leaves only its own module undone.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
