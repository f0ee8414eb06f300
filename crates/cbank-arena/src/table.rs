//! Typed tables.

use std::fmt;
use std::ops::Deref;

use cudarc::driver::DeviceRepr;

use crate::engine::{GRANULE, History, Source};
use crate::error::Result;

/// Values for kernels to read from constant memory. It dereferences to a slice of them.
///
/// A table lives on the host and belongs to no arena or device. Making, updating and dropping one never calls the
/// driver, and never affects a launch that is already enqueued.
pub struct Table<T> {
    values: Box<[T]>,
    history: History,
}

impl<T: DeviceRepr + Copy> Table<T> {
    /// A table that holds a copy of `values`.
    pub fn new(values: &[T]) -> Self {
        const {
            assert!(
                align_of::<T>() <= GRANULE,
                "a table is aligned to only 16 bytes"
            );
            assert!(size_of::<T>() > 0, "CUDA has no types without a size");
        }
        Self {
            values: values.into(),
            history: History::default(),
        }
    }

    /// Overwrites the elements from `start` on with `values`, for the launches that are bound from now on.
    pub fn update(&mut self, start: usize, values: &[T]) -> Result<()> {
        self.history
            .edit(start, values.len(), self.len(), size_of::<T>())?;
        self.values[start..][..values.len()].copy_from_slice(values);
        Ok(())
    }
}

impl<T> Deref for Table<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        &self.values
    }
}

impl<T: DeviceRepr + Copy> Clone for Table<T> {
    fn clone(&self) -> Self {
        Self::new(self)
    }
}

impl<T: fmt::Debug> fmt::Debug for Table<T> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.values.fmt(formatter)
    }
}

/// A [`Table`] of any element type, so that one launch can mix them. Only tables implement it.
pub trait AnyTable: AsSource {}

impl<T> AnyTable for Table<T> {}

/// The crate does not export this trait, which seals [`AnyTable`].
pub trait AsSource {
    fn source(&self) -> Source<'_>;
}

impl<T> AsSource for Table<T> {
    fn source(&self) -> Source<'_> {
        Source::new(&self.values, &self.history)
    }
}
