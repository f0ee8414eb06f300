//! `cbank_arena`, and its bindings and snapshots.

use std::ffi::{CStr, c_char, c_void};
use std::sync::{Arc, LazyLock};

use cbank_arena::{AnyTable, Error, View, raw};
use cudarc::driver::sys;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::status::{Failure, Outcome, Status, report};
use crate::table::{Table, Thread, this_thread};
use crate::{create, destroy, elements, required};

/// `cbank_locate`.
type Locate = unsafe extern "C" fn(*const c_void, *mut *mut c_void, *mut usize) -> *const c_char;

/// One variable, which has a copy in each context.
pub struct Variable {
    locate: Locate,
    symbol: *const c_void,
    by_context: Mutex<Vec<(u64, raw::Arena)>>,
}

// SAFETY: `symbol` is only handed back to `locate`, which any thread may call.
unsafe impl Send for Variable {}
// SAFETY: as above.
unsafe impl Sync for Variable {}

/// Snapshots share it, so the caller may destroy its own handle at any time.
pub type Arena = Arc<Variable>;

impl Variable {
    fn in_current_context(&self) -> Outcome<raw::Arena> {
        // SAFETY: it only tries to load the driver, whose absence would make any other call panic.
        static HAS_DRIVER: LazyLock<bool> = LazyLock::new(|| unsafe { sys::is_culib_present() });
        if !*HAS_DRIVER {
            return Err(Failure(
                Status::Cuda,
                "no NVIDIA driver is installed".to_owned(),
            ));
        }
        let mut by_context = self.by_context.lock();
        let find = |context| {
            by_context
                .iter()
                .find(|(id, _)| *id == context)
                .map(|(_, arena)| arena.clone())
        };
        if let Some(arena) = raw::context_id().ok().and_then(find) {
            return Ok(arena);
        }

        // In a new thread, this is also what makes the CUDA runtime set a context.
        let (mut address, mut bytes) = (std::ptr::null_mut(), 0);
        // SAFETY: the header asks for a function that takes these, and returns null or a string.
        let problem = unsafe {
            (self.locate)(self.symbol, &mut address, &mut bytes)
                .as_ref()
                .map(|it| CStr::from_ptr(it))
        };
        if let Some(problem) = problem {
            let message = format!(
                "cannot find the arena's variable: {}",
                problem.to_string_lossy()
            );
            return Err(Failure(Status::Cuda, message));
        }
        let context = raw::context_id()?;
        if let Some(arena) = find(context) {
            return Ok(arena);
        }
        // SAFETY: the header asks that the variable and its context outlive the arena.
        let arena = unsafe { raw::Arena::open(address as sys::CUdeviceptr, bytes) }?;
        by_context.push((context, arena.clone()));
        Ok(arena)
    }
}

/// Some tables, without repeats, in the order in which every thread locks them.
struct Tables(SmallVec<[Table; 4]>);

impl Tables {
    /// # Safety
    /// `handles` points to `count` live handles.
    unsafe fn new(handles: *const *const Table, count: usize) -> Outcome<Self> {
        // SAFETY: the caller vouches for the array and its handles.
        let mut tables: SmallVec<[Table; 4]> = unsafe {
            let handles = elements(handles, count, "tables")?.iter();
            handles
                .map(|&it| required(it, "a table").cloned())
                .collect::<Outcome<_>>()?
        };
        tables.sort_by_key(Table::as_ptr);
        tables.dedup_by_key(|table| Table::as_ptr(table));
        Ok(Self(tables))
    }

    /// Holds updates off during `work`, which takes the arena's turn.
    fn hold<T>(&self, work: impl FnOnce(&[&dyn AnyTable]) -> Result<T, Error>) -> Outcome<T> {
        let guards: SmallVec<[_; 4]> = self.0.iter().map(|table| table.values.read()).collect();
        let tables: SmallVec<[&dyn AnyTable; 4]> =
            guards.iter().map(|guard| &**guard as _).collect();
        Ok(work(&tables)?)
    }
}

pub struct Binding {
    raw: raw::Binding,
    tables: Tables,
    thread: Thread,
}

/// # Safety
/// `table` is a live handle, and `out` a place to write to.
unsafe fn write_view<'a>(
    table: *const Table,
    out: *mut View<'a, ()>,
    view: impl FnOnce(&dyn AnyTable) -> Result<View<'a, ()>, Error>,
) -> Outcome<()> {
    if out.is_null() {
        return Err(Failure::null("out"));
    }
    // SAFETY: the caller vouches for both.
    unsafe { out.write(view(&*required(table, "table")?.values.read())?) };
    Ok(())
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_arena_create(
    locate: Option<Locate>,
    symbol: *const c_void,
    out: *mut *mut Arena,
) -> Status {
    let make = || {
        let locate = locate.ok_or_else(|| Failure::null("locate"))?;
        Ok(Arc::new(Variable {
            locate,
            symbol,
            by_context: Mutex::default(),
        }))
    };
    // SAFETY: the header asks for a place to write to.
    unsafe { create(out, make) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_arena_destroy(arena: *mut Arena) -> Status {
    // SAFETY: the header asks for a live handle.
    unsafe { destroy(arena, |_| Ok(())) }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_bind(
    arena: *const Arena,
    stream: sys::CUstream,
    tables: *const *const Table,
    count: usize,
    out: *mut *mut Binding,
) -> Status {
    // SAFETY: the header asks for live handles, a stream that outlives the binding, and a place to write to.
    // The arena is that of the current context.
    unsafe {
        create(out, || {
            let tables = Tables::new(tables, count)?;
            // The arena is locked first, so that no table is held while this thread waits for its turn.
            let turn = required(arena, "arena")?.in_current_context()?.lock()?;
            let raw = tables.hold(|tables| turn.bind(stream, tables))?;
            let thread = this_thread();
            tables
                .0
                .iter()
                .for_each(|table| table.binders.lock().push(thread));
            Ok(Binding {
                raw,
                tables,
                thread,
            })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_binding_view(
    binding: *const Binding,
    table: *const Table,
    out: *mut View<'_, ()>,
) -> Status {
    // SAFETY: the header asks for live handles and a place to write to.
    report(|| unsafe {
        let binding = required(binding, "binding")?;
        write_view(table, out, |table| binding.raw.view(table))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_unbind(binding: *mut Binding) -> Status {
    let finish = |binding: &mut Binding| {
        for table in &binding.tables.0 {
            let mut binders = table.binders.lock();
            if let Some(index) = binders.iter().position(|&it| it == binding.thread) {
                binders.swap_remove(index);
            }
        }
        Ok(binding.raw.end()?)
    };
    // SAFETY: the header asks for a live handle, in the thread that bound.
    unsafe { destroy(binding, finish) }
}

pub struct Snapshot {
    raw: raw::Snapshot,
    arena: Arena,
    context: u64,
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_pin(
    arena: *const Arena,
    stream: sys::CUstream,
    tables: *const *const Table,
    count: usize,
    out: *mut *mut Snapshot,
) -> Status {
    // SAFETY: as in `cbank_bind`.
    unsafe {
        create(out, || {
            let tables = Tables::new(tables, count)?;
            let arena = required(arena, "arena")?.clone();
            let turn = arena.in_current_context()?.lock()?;
            let raw = tables.hold(|tables| turn.pin(stream, tables))?;
            Ok(Snapshot {
                raw,
                arena,
                context: raw::context_id()?,
            })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_snapshot_view(
    snapshot: *const Snapshot,
    table: *const Table,
    out: *mut View<'_, ()>,
) -> Status {
    // SAFETY: the header asks for live handles and a place to write to.
    report(|| unsafe {
        let snapshot = required(snapshot, "snapshot")?;
        write_view(table, out, |table| snapshot.raw.view(table))
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_snapshot_bind(
    snapshot: *const Snapshot,
    stream: sys::CUstream,
    out: *mut *mut Binding,
) -> Status {
    // SAFETY: as in `cbank_bind`. The context is checked to be the arena's.
    unsafe {
        create(out, || {
            let snapshot = required(snapshot, "snapshot")?;
            let arena = snapshot.arena.in_current_context()?;
            if raw::context_id()? != snapshot.context {
                return Err(Error::WrongContext.into());
            }
            Ok(Binding {
                raw: arena.lock()?.bind(stream, &[])?,
                tables: Tables(SmallVec::new()),
                thread: this_thread(),
            })
        })
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn cbank_snapshot_destroy(snapshot: *mut Snapshot) -> Status {
    // SAFETY: the header asks for a live handle.
    unsafe { destroy(snapshot, |_| Ok(())) }
}
