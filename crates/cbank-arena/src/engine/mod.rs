//! Every decision of an arena. It reaches the GPU only through [`Device`], which the tests simulate.

mod history;
mod order;
mod packing;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod simulator;
mod slots;
mod staging;

use std::mem::MaybeUninit;

use smallvec::SmallVec;

use crate::error::Result;
pub use history::{History, Identity, Source};
use order::Order;
pub use slots::Pin;
use slots::{Purpose, Slots};
use staging::Staging;

/// A table starts at a multiple of this many bytes, and takes up a multiple of it.
pub const GRANULE: usize = 16;

/// A line of the constant caches.
pub const LINE_BYTES: usize = 64;

pub type Offsets = SmallVec<[usize; 4]>;

/// One arena's bytes on a GPU. No method waits for the GPU.
pub trait Device {
    type Stream: Copy;
    type Event;
    /// Page-locked memory.
    type Buffer;
    /// The size of a buffer, which is no less than that of the arena.
    const BUFFER_BYTES: usize;
    /// Uploads up to this size fill a stream's queue no sooner than their launches do.
    const SMALL_UPLOAD_BYTES: usize;

    fn new_event(&self) -> Result<Self::Event>;
    fn record(&self, event: &Self::Event, stream: Self::Stream) -> Result<()>;
    /// Holds the stream's later work until the event's latest record, as of this call, is reached.
    fn wait(&self, stream: Self::Stream, event: &Self::Event) -> Result<()>;
    fn is_done(&self, event: &Self::Event) -> bool;
    fn new_buffer(&self) -> Result<Self::Buffer>;
    /// Enqueues a copy to `offset` in the arena, and has read `bytes` when it returns.
    fn copy(&self, stream: Self::Stream, offset: usize, bytes: &[MaybeUninit<u8>]) -> Result<()>;
    /// The same, by way of `buffer` from `start` on, which the GPU reads when the copy runs.
    fn copy_through(
        &self,
        stream: Self::Stream,
        offset: usize,
        bytes: &[MaybeUninit<u8>],
        buffer: &mut Self::Buffer,
        start: usize,
    ) -> Result<()>;
}

pub struct Stream<D: Device> {
    pub handle: D::Stream,
    /// Unlike a handle, it is never reused, and means the same stream in every thread.
    pub id: u64,
}

impl<D: Device> Clone for Stream<D> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<D: Device> Copy for Stream<D> {}

/// Between a `bind` and its `unbind`, the caller enqueues launches and makes no other call.
pub struct Engine<D: Device> {
    slots: Slots,
    order: Order<D>,
    staging: Staging<D>,
}

impl<D: Device> Engine<D> {
    pub fn new(capacity: usize) -> Self {
        Self {
            slots: Slots::new(capacity),
            order: Order::new(),
            staging: Staging::new(),
        }
    }

    /// Makes the tables, and all pinned ones, readable by the stream's next launches. Returns their offsets.
    pub fn bind(
        &mut self,
        device: &D,
        stream: Stream<D>,
        tables: &[Source<'_>],
    ) -> Result<Offsets> {
        self.bring_in(device, stream, tables, Purpose::Launch)
    }

    pub fn unbind(&mut self, device: &D, stream: Stream<D>) -> Result<()> {
        self.order.end_read(device, stream)
    }

    /// Uploads the tables' present values, which then stay at their offsets until the pins are dropped.
    pub fn pin(
        &mut self,
        device: &D,
        stream: Stream<D>,
        tables: &[Source<'_>],
    ) -> Result<(Offsets, Vec<Pin>)> {
        let offsets = self.bring_in(device, stream, tables, Purpose::Pinning)?;
        Ok((offsets, self.slots.pin_latest()))
    }

    /// The events that together follow every launch and upload.
    pub fn outstanding(&self) -> impl Iterator<Item = &D::Event> {
        self.order.outstanding()
    }

    fn bring_in(
        &mut self,
        device: &D,
        stream: Stream<D>,
        tables: &[Source<'_>],
        purpose: Purpose,
    ) -> Result<Offsets> {
        let (offsets, uploads) = self.slots.place(tables, purpose)?;
        let mut outcome = self.order.begin_read(device, stream);
        if outcome.is_ok() && !uploads.is_empty() {
            outcome = self.order.write(device, stream, || {
                uploads.into_iter().try_for_each(|upload| {
                    let offset = offsets[upload.table] + upload.bytes.start;
                    let bytes = &tables[upload.table].bytes[upload.bytes];
                    self.staging.upload(device, stream.handle, offset, bytes)
                })
            });
        }
        outcome.inspect_err(|_| self.slots.forget_unpinned())?;
        Ok(offsets)
    }
}
