//! The safe API, on cudarc's contexts, modules and streams.

use std::marker::PhantomData;
use std::sync::Arc;

use cudarc::driver::{
    CudaContext, CudaModule, CudaStream, DevicePtr, DeviceSlice, DriverError, sys,
};

use crate::error::{Error, Result};
use crate::raw;
use crate::table::{AnyTable, Table};
use crate::view::View;

/// The part of one loaded module's constant bank that `CBANK_ARENA` set aside.
///
/// Threads may share it. Its clones, and all that are opened on the same variable, are one arena. Dropping the last
/// of them waits for the arena's launches.
#[derive(Clone)]
pub struct Arena {
    // First, so that it is dropped before its module and its context.
    raw: raw::Arena,
    capacity: usize,
    _module: Arc<CudaModule>,
    context: Arc<CudaContext>,
}

impl Arena {
    /// Opens `CBANK_ARENA(name, ...)` in a module that `context` has loaded.
    pub fn new(context: &Arc<CudaContext>, module: &Arc<CudaModule>, name: &str) -> Result<Self> {
        context.bind_to_thread()?;
        let stream = context.default_stream();
        let variable = module
            .get_global(name, &stream)
            .map_err(|error| match error {
                DriverError(sys::CUresult::CUDA_ERROR_NOT_FOUND) => {
                    Error::NoSuchArena(name.to_owned())
                }
                other => other.into(),
            })?;
        let (address, capacity) = (variable.device_ptr(&stream).0, variable.num_bytes());
        Ok(Self {
            // SAFETY: the driver gave the address and the size, and the arena keeps the module and the context.
            raw: unsafe { raw::Arena::open(address, capacity) }?,
            capacity,
            _module: module.clone(),
            context: context.clone(),
        })
    }

    /// The arena's size in bytes. The tables of one launch, each rounded up to 16 bytes, can total this much.
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    /// Brings the tables into the bank for launches on `stream`, evicting others as needed.
    ///
    /// Launch, and then drop the binding: other threads cannot bind until then. Like a mutex's guard, one that is
    /// leaked locks the variable's address for good.
    pub fn bind<'a>(
        &'a self,
        stream: &'a CudaStream,
        tables: &[&'a dyn AnyTable],
    ) -> Result<Binding<'a>> {
        // SAFETY: `lock` makes the context current, and the binding borrows the stream.
        let raw = unsafe { self.lock(stream)?.bind(stream.cu_stream(), tables) }?;
        Ok(Binding {
            raw,
            context: &self.context,
            tables: PhantomData,
        })
    }

    /// Pins the tables' present values, for a graph that you capture and replay yourself.
    ///
    /// Call it before the capture begins. [`Arena::capture`] does the whole job for a graph that uses one arena.
    pub fn pin(&self, stream: &CudaStream, tables: &[&dyn AnyTable]) -> Result<Snapshot> {
        // SAFETY: `lock` makes the context current, and the stream is borrowed.
        let raw = unsafe { self.lock(stream)?.pin(stream.cu_stream(), tables) }?;
        Ok(Snapshot {
            raw,
            arena: self.clone(),
        })
    }

    fn lock(&self, stream: &CudaStream) -> Result<raw::Locked> {
        // The driver cannot tell, because every context's default stream has the same handle.
        if stream.context().cu_ctx() != self.context.cu_ctx() {
            return Err(Error::WrongContext);
        }
        self.context.bind_to_thread()?;
        self.raw.lock()
    }
}

/// The time in which launches on one stream may read some tables.
///
/// It borrows the tables, so they cannot change before the launch is enqueued:
///
/// ```compile_fail,E0502
/// # fn launch(arena: &cbank_arena::Arena, stream: &cudarc::driver::CudaStream) -> cbank_arena::Result<()> {
/// let mut taps = cbank_arena::Table::new(&[1.0f32]);
/// let bound = arena.bind(stream, &[&taps])?;
/// taps.update(0, &[2.0])
/// # }
/// ```
#[must_use = "the tables may be evicted as soon as the binding is dropped"]
pub struct Binding<'a> {
    raw: raw::Binding,
    context: &'a CudaContext,
    tables: PhantomData<&'a dyn AnyTable>,
}

impl Binding<'_> {
    /// The kernel's argument for one of the bound tables. It is good only for launches on the binding's stream.
    pub fn view<T>(&self, table: &Table<T>) -> Result<View<'_, T>> {
        self.raw.view(table)
    }
}

impl Drop for Binding<'_> {
    fn drop(&mut self) {
        // As with cudarc's own types, the context's next call reports it.
        if let Err(Error::Driver(error)) = self.raw.end() {
            self.context.record_err::<()>(Err(error));
        }
    }
}

/// Copies of some tables that stay in place, with the values that they had when pinned, until this is dropped.
pub struct Snapshot {
    raw: raw::Snapshot,
    arena: Arena,
}

impl Snapshot {
    /// The argument for one of the pinned tables, for a launch that is being captured or is within [`Self::bind`].
    pub fn view<T>(&self, table: &Table<T>) -> Result<View<'_, T>> {
        self.raw.view(table)
    }

    /// Orders a replay on `stream` against the arena's uploads. Launch the graph, and then drop the binding.
    pub fn bind<'a>(&'a self, stream: &'a CudaStream) -> Result<Binding<'a>> {
        self.arena.bind(stream, &[])
    }

    pub(crate) fn context(&self) -> &CudaContext {
        &self.arena.context
    }
}
