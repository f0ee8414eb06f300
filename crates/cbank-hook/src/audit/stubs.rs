//! Which function each stub stands in for.
//!
//! A process may hold several copies of a library, so each function of each copy gets a stub of its own.

use core::ffi::c_uint;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::SeqCst;

use super::objects::LinkMap;
use super::symbols::invoke;

pub const COUNT: usize = 512;
pub const STUB_BYTES: usize = 16;

/// What a redirected function does, and how it takes its arguments.
#[derive(Clone, Copy, PartialEq)]
pub enum Function {
    GetProcAddress,
    LoadModule,
    LoadModuleWithOptions,
    LoadModuleFile,
    LoadLibrary,
    LoadLibraryFile,
    GetCubin,
    LinkCreate,
    LinkAddData,
    LinkAddFile,
    LinkGetCubin,
    LinkDestroy,
    DriverLinkCreate,
    DriverLinkComplete,
    DriverLinkDestroy,
}

impl Function {
    const ALL: [Self; 15] = [
        Self::GetProcAddress,
        Self::LoadModule,
        Self::LoadModuleWithOptions,
        Self::LoadModuleFile,
        Self::LoadLibrary,
        Self::LoadLibraryFile,
        Self::GetCubin,
        Self::LinkCreate,
        Self::LinkAddData,
        Self::LinkAddFile,
        Self::LinkGetCubin,
        Self::LinkDestroy,
        Self::DriverLinkCreate,
        Self::DriverLinkComplete,
        Self::DriverLinkDestroy,
    ];
}

struct Slot {
    /// The link map of the function's library, or 0 if the slot is free.
    library: AtomicUsize,
    function: AtomicUsize,
    real: AtomicUsize,
}

static SLOTS: [Slot; COUNT] = [const {
    Slot {
        library: AtomicUsize::new(0),
        function: AtomicUsize::new(0),
        real: AtomicUsize::new(0),
    }
}; COUNT];

/// The stack, as a stub leaves it for `dispatch`.
#[repr(C)]
pub struct Frame {
    in_registers: [usize; 6],
    slot: usize,
    return_address: usize,
    on_stack: [usize; 2],
}

unsafe extern "C" {
    fn cbank_stubs();
}

fn first_stub() -> usize {
    cbank_stubs as *const () as usize
}

/// A stub that stands in for the function at `real`, unless all are taken.
pub fn claim(function: Function, real: usize, library: &LinkMap) -> Option<usize> {
    let serves = |it: &Slot| {
        (it.library.load(SeqCst), it.real.load(SeqCst)) == (library.address(), real)
            && it.function.load(SeqCst) == function as usize
    };
    let take = |it: &Slot| {
        let is_free = (it.library).compare_exchange(0, library.address(), SeqCst, SeqCst);
        if is_free.is_ok() {
            it.function.store(function as usize, SeqCst);
            it.real.store(real, SeqCst);
        }
        is_free.is_ok()
    };
    let index = (SLOTS.iter().position(serves)).or_else(|| SLOTS.iter().position(take))?;
    Some(first_stub() + index * STUB_BYTES)
}

/// Frees a library's stubs. They still forward, since at exit a library is reported closed and stays in use.
pub fn release(library: usize) {
    for slot in SLOTS.iter().filter(|it| it.library.load(SeqCst) == library) {
        slot.library.store(0, SeqCst);
    }
}

/// The function that an address stands for: itself, unless it is a stub's.
pub fn real(address: usize) -> usize {
    let slot = SLOTS.get(address.wrapping_sub(first_stub()) / STUB_BYTES);
    slot.map_or(address, |it| it.real.load(SeqCst))
}

/// One call of a redirected function.
pub struct Call {
    /// Those that the function does not take hold anything.
    pub arguments: [usize; 8],
    pub return_address: usize,
    pub real: usize,
    slot: usize,
}

impl Call {
    pub fn of(frame: &Frame) -> Self {
        let ([a, b, c, d, e, f], [g, h]) = (frame.in_registers, frame.on_stack);
        Self {
            arguments: [a, b, c, d, e, f, g, h],
            return_address: frame.return_address,
            real: real(first_stub() + frame.slot * STUB_BYTES),
            slot: frame.slot,
        }
    }

    /// What was called, unless its library was reported closed.
    pub fn target(&self) -> Option<(Function, &'static LinkMap)> {
        let slot = SLOTS.get(self.slot)?;
        // SAFETY: a library stays loaded while one of its functions is being called.
        let library = unsafe { (slot.library.load(SeqCst) as *const LinkMap).as_ref() }?;
        Some((*Function::ALL.get(slot.function.load(SeqCst))?, library))
    }

    /// Makes the call as the program made it.
    pub fn forward(&self) -> c_uint {
        // SAFETY: these are the program's own arguments for that function.
        unsafe { invoke(self.real, self.arguments) }
    }
}
