//! Where an upload's bytes wait for their stream.
//!
//! The driver takes a copy of pageable bytes into the stream's own queue. That is the fastest way, but a few dozen
//! large tables fill the queue of a busy stream, and then the host waits. So a backlog goes to page-locked buffers.

use std::collections::VecDeque;
use std::mem::MaybeUninit;

use super::device::Device;
use crate::error::Result;

/// The driver's queue was measured to hold about 14 batches.
const MOST_BATCHES_IN_QUEUE: usize = 2;

/// Large uploads in a row, of up to a buffer's size in all.
struct Batch<D: Device> {
    /// `None` if they are in the driver's queue.
    buffer: Option<D::Buffer>,
    bytes: usize,
}

pub struct Staging<D: Device> {
    open: Option<Batch<D>>,
    /// Each with an event behind its copies. Uploads follow one another, so the oldest ends first.
    closed: VecDeque<(Batch<D>, D::Event)>,
    spare_buffers: Vec<D::Buffer>,
    spare_events: Vec<D::Event>,
}

impl<D: Device> Staging<D> {
    pub fn new() -> Self {
        Self {
            open: None,
            closed: VecDeque::new(),
            spare_buffers: Vec::new(),
            spare_events: Vec::new(),
        }
    }

    /// Enqueues a copy of `bytes` as they are now. The stream is already behind all earlier uploads.
    pub fn upload(
        &mut self,
        device: &D,
        stream: D::Stream,
        offset: usize,
        bytes: &[MaybeUninit<u8>],
    ) -> Result<()> {
        if bytes.len() <= D::SMALL_UPLOAD_BYTES {
            return device.copy(stream, offset, bytes);
        }
        if self
            .open
            .as_ref()
            .is_some_and(|batch| batch.bytes + bytes.len() > D::BUFFER_BYTES)
        {
            let done = self
                .spare_events
                .pop()
                .map_or_else(|| device.new_event(), Ok)?;
            device.record(&done, stream)?;
            self.closed.extend(self.open.take().zip(Some(done)));
        }
        let batch = match self.open.take() {
            Some(batch) => batch,
            None => self.new_batch(device)?,
        };
        let batch = self.open.insert(batch);
        let start = batch.bytes;
        batch.bytes += bytes.len();
        match &mut batch.buffer {
            Some(buffer) => device.copy_through(stream, offset, bytes, buffer, start),
            None => device.copy(stream, offset, bytes),
        }
    }

    fn new_batch(&mut self, device: &D) -> Result<Batch<D>> {
        let ended = self
            .closed
            .iter()
            .take_while(|(_, done)| device.is_done(done))
            .count();
        for (batch, done) in self.closed.drain(..ended) {
            self.spare_buffers.extend(batch.buffer);
            self.spare_events.push(done);
        }
        let in_queue = self
            .closed
            .iter()
            .filter(|(batch, _)| batch.buffer.is_none())
            .count();
        let buffer = (in_queue >= MOST_BATCHES_IN_QUEUE).then(|| {
            self.spare_buffers
                .pop()
                .map_or_else(|| device.new_buffer(), Ok)
        });
        Ok(Batch {
            buffer: buffer.transpose()?,
            bytes: 0,
        })
    }
}
