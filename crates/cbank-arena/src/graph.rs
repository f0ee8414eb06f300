//! Captured graphs that read tables.

use std::ptr;

use cudarc::driver::{CudaStream, result, sys};

use crate::arena::{Arena, Snapshot};
use crate::error::{Error, Result};
use crate::table::AnyTable;

/// A captured graph, and the values that its tables held at the capture. They stay pinned until it is dropped.
pub struct Graph {
    executable: sys::CUgraphExec,
    snapshot: Snapshot,
}

// SAFETY: any thread may use an executable graph, one at a time.
unsafe impl Send for Graph {}
// SAFETY: its only shared use is `launch`, which holds the arena's lock.
unsafe impl Sync for Graph {}

impl Arena {
    /// Pins the tables, and captures what `record` enqueues on `stream`, with views from the snapshot that it is given.
    ///
    /// # Safety
    /// Each replay repeats the captured work, so all the memory and modules that it uses must outlive the graph's last
    /// launch. Nothing else may use that memory during a replay, as cudarc does not track it there.
    pub unsafe fn capture<E: From<Error>>(
        &self,
        stream: &CudaStream,
        tables: &[&dyn AnyTable],
        record: impl FnOnce(&Snapshot) -> Result<(), E>,
    ) -> Result<Graph, E> {
        let snapshot = self.pin(stream, tables)?;
        let mut capture = Capture::begin(stream)?;
        record(&snapshot)?;
        Ok(Graph {
            executable: capture.instantiate()?,
            snapshot,
        })
    }
}

impl Graph {
    /// Replays the graph on any stream of its context.
    pub fn launch(&self, stream: &CudaStream) -> Result<()> {
        let _bound = self.snapshot.bind(stream)?;
        // SAFETY: the graph and the stream are alive. The caller of `capture` vouched for every replay.
        Ok(unsafe { result::graph::launch(self.executable, stream.cu_stream()) }?)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        let context = self.snapshot.context();
        context.record_err(context.bind_to_thread());
        // SAFETY: this is its only owner, and the driver lets a replay in flight finish.
        context.record_err(unsafe { result::graph::exec_destroy(self.executable) });
    }
}

/// A capture that is ended even if recording fails or panics, so that the stream can be used again.
struct Capture<'a> {
    stream: &'a CudaStream,
    is_open: bool,
}

impl<'a> Capture<'a> {
    fn begin(stream: &'a CudaStream) -> Result<Self> {
        stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_THREAD_LOCAL)?;
        Ok(Self {
            stream,
            is_open: true,
        })
    }

    fn end<T>(&mut self, keep: impl FnOnce(sys::CUgraph) -> T) -> Result<T> {
        self.is_open = false;
        // SAFETY: this thread began the capture.
        let graph = unsafe { result::stream::end_capture(self.stream.cu_stream()) }?;
        let kept = keep(graph);
        // SAFETY: this is its only owner, and an executable graph does not need its template.
        unsafe { sys::cuGraphDestroy(graph) };
        Ok(kept)
    }

    fn instantiate(&mut self) -> Result<sys::CUgraphExec> {
        let mut executable = ptr::null_mut();
        // SAFETY: the graph is alive during the call.
        self.end(|graph| unsafe { sys::cuGraphInstantiateWithFlags(&mut executable, graph, 0) })?
            .result()?;
        Ok(executable)
    }
}

impl Drop for Capture<'_> {
    fn drop(&mut self) {
        if self.is_open {
            // The failure that led here is the one to report.
            drop(self.end(|_| ()));
        }
    }
}
