//! Every decision of an arena. It reaches the GPU only through [`Device`], which the tests simulate.

mod device;
mod history;
mod order;
mod packing;
#[cfg(test)]
mod properties;
#[cfg(test)]
mod simulator;
mod slots;
mod staging;

use crate::error::Result;
pub use device::{Device, Stream};
pub use history::{History, Identity, Source};
use order::Order;
pub use slots::{GRANULE, LINE_BYTES, Offsets, Pin};
use slots::{Purpose, Slots};
use staging::Staging;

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
