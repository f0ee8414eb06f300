//! What the engine needs from a GPU.

use std::mem::MaybeUninit;

use crate::error::Result;

/// One arena's bytes on a GPU. No method waits for the GPU.
pub trait Device {
    type Stream: Copy;
    type Event;
    /// Page-locked memory.
    type Buffer;
    /// The size of a buffer, which is no less than that of the arena.
    const BUFFER_BYTES: usize;
    /// An upload up to this size takes no more room in a stream's queue than a launch does.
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
