//! The calls to the CUDA driver. Nothing is decided here.

use std::cell::Cell;
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::ptr;

use cudarc::driver::{result, sys};

use crate::engine::{Device, Stream};
use crate::error::{Error, Result};

/// A context, and the number that tells it from the next one at its address, as after `cudaDeviceReset`.
#[derive(Clone, Copy, PartialEq)]
pub struct Context {
    handle: sys::CUcontext,
    pub id: u64,
}

impl Context {
    /// The calling thread's context.
    pub fn current() -> Result<Self> {
        let handle = result::ctx::get_current()?.unwrap_or(ptr::null_mut());
        Ok(Self {
            handle,
            id: Self::current_id()?,
        })
    }

    pub fn current_id() -> Result<u64> {
        let mut id = 0;
        // SAFETY: null stands for the current context.
        unsafe { sys::cuCtxGetId(ptr::null_mut(), &mut id) }.result()?;
        Ok(id)
    }

    /// Runs `work` in this context, if that still exists. Returns whether it did.
    pub fn visit(self, work: impl FnOnce()) -> bool {
        // SAFETY: an arena's context outlives it, or is a primary one, whose handle outlasts a reset.
        if unsafe { sys::cuCtxPushCurrent_v2(self.handle) }
            .result()
            .is_err()
        {
            return false;
        }
        let exists = Self::current().is_ok_and(|current| current == self);
        if exists {
            despite_captures(work);
        }
        // SAFETY: this pops what was pushed above.
        unsafe { sys::cuCtxPopCurrent_v2(&mut ptr::null_mut()) };
        exists
    }
}

/// While any stream is captured, the driver forbids queries and allocations by default. Ours are in no graph.
fn despite_captures<T>(work: impl FnOnce() -> T) -> T {
    let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;
    // SAFETY: it only swaps `mode` with the thread's setting.
    let mut swap = || unsafe { sys::cuThreadExchangeStreamCaptureMode(&mut mode) };
    swap();
    let outcome = work();
    swap();
    outcome
}

/// An arena's variable in one context, which is current whenever a method of `Device` is called.
pub struct Gpu {
    pub context: Context,
    pub address: sys::CUdeviceptr,
    /// The latest stream that was found to be in the context. Asking again would slow every launch.
    pub own_stream: Cell<Option<u64>>,
}

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Gpu {
    /// Checks that the stream can be ordered against the arena's others.
    ///
    /// # Safety
    /// `handle` is a stream, and stays one for as long as the result is used.
    pub unsafe fn stream(&self, handle: sys::CUstream) -> Result<Stream<Self>> {
        // SAFETY: the caller vouches for the handle, and the other arguments are places to write to.
        unsafe {
            if result::stream::is_capturing(handle)?
                != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE
            {
                return Err(Error::Capturing);
            }
            let (mut context, mut id) = (ptr::null_mut(), 0);
            sys::cuStreamGetId(handle, &mut id).result()?;
            if self.own_stream.get() != Some(id) {
                sys::cuStreamGetCtx(handle, &mut context).result()?;
                if context != self.context.handle {
                    return Err(Error::WrongContext);
                }
                self.own_stream.set(Some(id));
            }
            Ok(Stream { handle, id })
        }
    }
}

/// It has to be dropped while its context exists, and forgotten otherwise.
pub struct Event(sys::CUevent);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Event {}

impl Event {
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the event is alive.
        Ok(unsafe { result::event::synchronize(self.0) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: this is the event's only owner.
        unsafe { sys::cuEventDestroy_v2(self.0) };
    }
}

/// Page-locked memory of `BUFFER_BYTES`. It is dropped as an `Event` is, once no copy reads it.
pub struct Buffer(*mut c_void);

// SAFETY: it is plain memory with one owner.
unsafe impl Send for Buffer {}

impl Drop for Buffer {
    fn drop(&mut self) {
        // SAFETY: this is the memory's only owner.
        unsafe { sys::cuMemFreeHost(self.0) };
    }
}

impl Device for Gpu {
    type Stream = sys::CUstream;
    type Event = Event;
    type Buffer = Buffer;
    const BUFFER_BYTES: usize = 256 << 10;
    const SMALL_UPLOAD_BYTES: usize = 4 << 10;

    fn new_event(&self) -> Result<Event> {
        Ok(Event(result::event::create(
            sys::CUevent_flags::CU_EVENT_DISABLE_TIMING,
        )?))
    }

    fn record(&self, event: &Event, stream: sys::CUstream) -> Result<()> {
        // SAFETY: the event is alive, and the stream came from `Gpu::stream`.
        Ok(unsafe { result::event::record(event.0, stream) }?)
    }

    fn wait(&self, stream: sys::CUstream, event: &Event) -> Result<()> {
        // SAFETY: as in `record`.
        Ok(unsafe { sys::cuStreamWaitEvent(stream, event.0, 0) }.result()?)
    }

    fn is_done(&self, event: &Event) -> bool {
        // SAFETY: the event is alive.
        despite_captures(|| unsafe { result::event::query(event.0) }.is_ok())
    }

    fn new_buffer(&self) -> Result<Buffer> {
        // SAFETY: the memory is written before it is read.
        Ok(Buffer(despite_captures(|| unsafe {
            result::malloc_host(Self::BUFFER_BYTES, 0)
        })?))
    }

    fn copy(&self, stream: sys::CUstream, offset: usize, bytes: &[MaybeUninit<u8>]) -> Result<()> {
        let target = self.address + offset as u64;
        // SAFETY: slots lie within the arena. Pageable bytes are read before the call returns, and the staging
        // keeps page-locked ones until the copy has run.
        Ok(
            unsafe {
                sys::cuMemcpyHtoDAsync_v2(target, bytes.as_ptr().cast(), bytes.len(), stream)
            }
            .result()?,
        )
    }

    fn copy_through(
        &self,
        stream: sys::CUstream,
        offset: usize,
        bytes: &[MaybeUninit<u8>],
        buffer: &mut Buffer,
        start: usize,
    ) -> Result<()> {
        assert!(start + bytes.len() <= Self::BUFFER_BYTES);
        // SAFETY: the range is within the buffer, and no copy that is still to run reads it.
        let staged =
            unsafe { std::slice::from_raw_parts_mut(buffer.0.byte_add(start).cast(), bytes.len()) };
        staged.copy_from_slice(bytes);
        self.copy(stream, offset, staged)
    }
}
