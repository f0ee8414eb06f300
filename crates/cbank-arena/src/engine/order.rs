//! A reader-writer lock made of stream events. Launches are its readers, and uploads its writers.

use super::device::{Device, Stream};
use crate::error::Result;

/// Finished readers are looked for once there are this many, so that short-lived streams do not pile up.
const FEWEST_READERS_TO_PRUNE: usize = 32;

/// A stream that is known to be behind the latest upload.
struct Reader<Event> {
    stream: u64,
    /// Recorded after each of its launches. To record it only when an upload needs it would save that call, but
    /// by then the stream may be destroyed, or in a capture.
    done: Event,
}

pub struct Order<D: Device> {
    /// Recorded after the latest upload, and so after every launch before that one.
    uploaded: Option<D::Event>,
    readers: Vec<Reader<D::Event>>,
    prune_at: usize,
    spare: Vec<D::Event>,
}

impl<D: Device> Order<D> {
    pub fn new() -> Self {
        Self {
            uploaded: None,
            readers: Vec::new(),
            prune_at: FEWEST_READERS_TO_PRUNE,
            spare: Vec::new(),
        }
    }

    /// Puts the stream behind the latest upload.
    pub fn begin_read(&mut self, device: &D, stream: Stream<D>) -> Result<()> {
        if self.readers.iter().any(|reader| reader.stream == stream.id) {
            return Ok(());
        }
        if self.readers.len() >= self.prune_at {
            let finished = self
                .readers
                .extract_if(.., |reader| device.is_done(&reader.done));
            self.spare.extend(finished.map(|reader| reader.done));
            self.prune_at = FEWEST_READERS_TO_PRUNE.max(2 * self.readers.len());
        }
        if let Some(uploaded) = &self.uploaded {
            device.wait(stream.handle, uploaded)?;
        }
        // A spare event is complete or precedes the latest upload, so waiting for it delays nothing.
        let done = self.spare.pop().map_or_else(|| device.new_event(), Ok)?;
        self.readers.push(Reader {
            stream: stream.id,
            done,
        });
        Ok(())
    }

    /// Notes that the stream's launches are enqueued.
    pub fn end_read(&mut self, device: &D, stream: Stream<D>) -> Result<()> {
        let mut own = self
            .readers
            .iter()
            .filter(|reader| reader.stream == stream.id);
        own.try_for_each(|reader| device.record(&reader.done, stream.handle))
    }

    /// Runs `upload` behind every earlier launch and upload, on a stream that has begun to read.
    pub fn write(
        &mut self,
        device: &D,
        stream: Stream<D>,
        upload: impl FnOnce() -> Result<()>,
    ) -> Result<()> {
        let is_other = |reader: &Reader<D::Event>| reader.stream != stream.id;
        for reader in self.readers.iter().filter(|reader| is_other(reader)) {
            device.wait(stream.handle, &reader.done)?;
        }
        let uploaded = match &self.uploaded {
            Some(event) => event,
            None => self.uploaded.insert(device.new_event()?),
        };
        // An upload that fails half-way has still enqueued copies that later launches must follow.
        let outcome = upload();
        device.record(uploaded, stream.handle)?;
        let others = self.readers.extract_if(.., |reader| is_other(reader));
        self.spare.extend(others.map(|reader| reader.done));
        outcome
    }

    /// The events that together follow everything that was enqueued.
    pub fn outstanding(&self) -> impl Iterator<Item = &D::Event> {
        self.uploaded
            .iter()
            .chain(self.readers.iter().map(|reader| &reader.done))
    }
}
