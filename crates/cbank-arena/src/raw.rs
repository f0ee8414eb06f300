//! The low-level interface: arenas on the driver's own handles. The safe API and the C ABI are built on it.
//!
//! Unlike the rest of the crate, it may change in any release.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::mem::{ManuallyDrop, MaybeUninit};
use std::sync::{Arc, Weak};

use cudarc::driver::sys;
use parking_lot::{ArcReentrantMutexGuard, Condvar, Mutex, RawMutex, RawThreadId, ReentrantMutex};
use smallvec::SmallVec;

use crate::driver::{Context, Gpu};
use crate::engine::{Engine, GRANULE, History, Pin, Source, Stream};
use crate::error::{Error, Result};
use crate::table::{AnyTable, AsSource};
use crate::view::{Places, View};

const BANK_BYTES: usize = 64 << 10;

/// The lock is reentrant only so that a thread's second binding is an error, and not a deadlock.
type Shared = ReentrantMutex<State>;
type Guard = ArcReentrantMutexGuard<RawMutex, RawThreadId, State>;

/// Every arena, by context and address. Two engines for one variable would overwrite each other's tables.
static ARENAS: Mutex<BTreeMap<(u64, sys::CUdeviceptr), Weak<Shared>>> = Mutex::new(BTreeMap::new());
static ARENA_CLOSED: Condvar = Condvar::new();

struct State {
    gpu: Gpu,
    engine: ManuallyDrop<RefCell<Engine<Gpu>>>,
}

impl Drop for State {
    fn drop(&mut self) {
        // A context that is gone has taken the engine's events and buffers with it, so they must not be freed again.
        self.gpu.context.visit(|| {
            // SAFETY: the field is not used again.
            let engine = unsafe { ManuallyDrop::take(&mut self.engine) }.into_inner();
            // The variable's next arena cannot order its uploads after this work, so wait. An error ends it too.
            engine
                .outstanding()
                .for_each(|event| drop(event.synchronize()));
        });
        ARENAS
            .lock()
            .remove(&(self.gpu.context.id, self.gpu.address));
        ARENA_CLOSED.notify_all();
    }
}

/// A number for the calling thread's context that no other context ever has.
pub fn context_id() -> Result<u64> {
    Context::current_id()
}

/// One arena in one context.
#[derive(Clone)]
pub struct Arena(Arc<Shared>);

impl Arena {
    /// The arena whose variable is at `address` in the current context.
    ///
    /// # Safety
    /// The variable has that many bytes. It stays loaded while the arena is used, and unless its context is a
    /// primary one, that outlives the arena.
    pub unsafe fn open(address: sys::CUdeviceptr, bytes: usize) -> Result<Self> {
        if bytes > BANK_BYTES
            || !bytes.is_multiple_of(GRANULE)
            || !address.is_multiple_of(GRANULE as u64)
        {
            return Err(Error::NotAnArena(bytes));
        }
        let context = Context::current()?;
        let mut arenas = ARENAS.lock();
        while let Some(known) = arenas.get(&(context.id, address)) {
            match known.upgrade() {
                Some(shared) => return Ok(Self(shared)),
                None => ARENA_CLOSED.wait(&mut arenas),
            }
        }
        let shared = Arc::new(Shared::new(State {
            gpu: Gpu {
                context,
                address,
                own_stream: Cell::default(),
            },
            engine: ManuallyDrop::new(RefCell::new(Engine::new(bytes))),
        }));
        arenas.insert((context.id, address), Arc::downgrade(&shared));
        Ok(Self(shared))
    }

    /// Waits for other threads' bindings to end.
    pub fn lock(&self) -> Result<Locked> {
        if self.0.is_owned_by_current_thread() {
            return Err(Error::AlreadyBound);
        }
        Ok(Locked(self.0.lock_arc()))
    }
}

/// The turn to use an arena.
pub struct Locked(Guard);

fn sources<'a>(tables: &[&'a dyn AnyTable]) -> SmallVec<[Source<'a>; 4]> {
    tables.iter().map(|table| table.source()).collect()
}

impl Locked {
    /// Makes the tables, and all pinned ones, readable by the stream's launches until the binding ends.
    ///
    /// # Safety
    /// The arena's context is current, and `stream` is a stream that outlives the binding.
    pub unsafe fn bind(self, stream: sys::CUstream, tables: &[&dyn AnyTable]) -> Result<Binding> {
        let (Self(state), tables) = (self, sources(tables));
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { state.gpu.stream(stream) }?;
        let offsets = state
            .engine
            .borrow_mut()
            .bind(&state.gpu, stream, &tables)?;
        Ok(Binding {
            places: Places::new(&tables, &offsets),
            stream,
            state: Some(state),
        })
    }

    /// Keeps the tables' present values in place until the snapshot is dropped.
    ///
    /// # Safety
    /// The arena's context is current, and `stream` is a stream.
    pub unsafe fn pin(self, stream: sys::CUstream, tables: &[&dyn AnyTable]) -> Result<Snapshot> {
        let (Self(state), tables) = (self, sources(tables));
        // SAFETY: the caller vouches for the stream.
        let stream = unsafe { state.gpu.stream(stream) }?;
        let (offsets, pins) = state.engine.borrow_mut().pin(&state.gpu, stream, &tables)?;
        Ok(Snapshot {
            places: Places::new(&tables, &offsets),
            _pins: pins,
        })
    }
}

/// It holds the arena's lock, because no upload can be ordered behind a launch that is not yet enqueued.
pub struct Binding {
    places: Places,
    stream: Stream<Gpu>,
    state: Option<Guard>,
}

impl Binding {
    /// The view of a table whose elements are `T`.
    pub fn view<T>(&self, table: &dyn AnyTable) -> Result<View<'_, T>> {
        self.places.view(table)
    }

    /// Orders later uploads behind the stream's launches, and unlocks the arena. Only the first call does anything.
    pub fn end(&mut self) -> Result<()> {
        let Some(state) = self.state.take() else {
            return Ok(());
        };
        let unbind = || state.engine.borrow_mut().unbind(&state.gpu, self.stream);
        // What a default stream's handle means depends on the current context, which the caller may have changed.
        let mut outcome = unbind();
        if outcome.is_err() {
            state.gpu.context.visit(|| outcome = unbind());
        }
        outcome
    }
}

impl Drop for Binding {
    fn drop(&mut self) {
        // Whoever can report a failure has called `end` already.
        drop(self.end());
    }
}

/// Pinned copies of some tables.
pub struct Snapshot {
    places: Places,
    _pins: Vec<Pin>,
}

impl Snapshot {
    /// The view of a table whose elements are `T`.
    pub fn view<T>(&self, table: &dyn AnyTable) -> Result<View<'_, T>> {
        self.places.view(table)
    }
}

/// A table whose type is known only by its size.
pub struct Table {
    bytes: Box<[MaybeUninit<u8>]>,
    element_bytes: usize,
    history: History,
}

impl Table {
    /// `bytes` is a whole number of elements, whose size is not zero.
    pub fn new(bytes: Box<[MaybeUninit<u8>]>, element_bytes: usize) -> Self {
        Self {
            bytes,
            element_bytes,
            history: History::default(),
        }
    }

    /// The bytes of `count` elements from `start` on, to be overwritten.
    pub fn edit(&mut self, start: usize, count: usize) -> Result<&mut [MaybeUninit<u8>]> {
        let size = self.element_bytes;
        self.history
            .edit(start, count, self.bytes.len() / size, size)?;
        Ok(&mut self.bytes[start * size..][..count * size])
    }
}

impl AnyTable for Table {}

impl AsSource for Table {
    fn source(&self) -> Source<'_> {
        let mut source = Source::new(&self.bytes, &self.history);
        source.len /= self.element_bytes;
        source
    }
}
