//! The CUDA driver's own compiler, for a machine that has a GPU and no ptxas.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::ptr::null_mut;
use std::sync::OnceLock;

use cbank_binary::Cubin;
use libloading::Library;

use crate::assembler::assembly::{Assembler, Assembly, as_ascii};

type Handle = *mut c_void;
type Status = c_int;

// From `CUjit_option`, `CUjitInputType` and `CUfunction_attribute` in cuda.h.
const INFO_LOG_BUFFER: c_int = 3;
const INFO_LOG_BUFFER_SIZE_BYTES: c_int = 4;
const ERROR_LOG_BUFFER: c_int = 5;
const ERROR_LOG_BUFFER_SIZE_BYTES: c_int = 6;
const LOG_VERBOSE: c_int = 12;
const GENERATE_LINE_INFO: c_int = 13;
const INPUT_PTX: c_int = 1;
const NUM_REGS: c_int = 4;

const ERROR_LOG_BYTES: usize = 16 << 10;

/// The CUDA driver's compiler as an [`Assembler`].
///
/// It compiles for the GPU of the calling thread's context. A thread with no context gets the primary
/// context of the first GPU, which is released with the `Driver`. Nothing is loaded before the first use.
#[derive(Debug, Default)]
pub struct Driver(OnceLock<Result<Session, String>>);

#[derive(Debug)]
struct Session {
    /// It is never unloaded, since the driver starts threads of its own.
    library: ManuallyDrop<Library>,
    /// The first GPU and its primary context, if that had to be retained.
    primary: OnceLock<(c_int, usize)>,
}

/// Calls a function of the driver API, whose argument types are given as cuda.h declares them.
macro_rules! call {
    ($session:expr, $name:ident($($argument:expr => $type:ty),*)) => {
        match $session.library.get::<unsafe extern "C" fn($($type),*) -> Status>(stringify!($name).as_bytes()) {
            Err(error) => Err(error.to_string()),
            Ok(function) => match function($($argument),*) {
                0 => Ok(()),
                status => Err(format!("{} failed with error {status}", stringify!($name))),
            },
        }
    };
}

impl Driver {
    fn session(&self) -> Result<&Session, String> {
        self.0
            .get_or_init(Session::open)
            .as_ref()
            .map_err(Clone::clone)
    }
}

impl Assembler for Driver {
    /// Programs hand PTX to the driver's linker or to its loader, which may give a kernel different
    /// registers. Only the linker returns machine code, so the loader's counts are put on a copy of that.
    fn assemble(&self, ptx: &str) -> Result<Vec<Assembly>, String> {
        let (session, ptx) = (self.session()?, as_ascii(ptx));
        session.in_context(|| {
            let mut linked = session.link(&ptx)?;
            if !linked.log.contains("Function properties") {
                // The driver's cache had the code, and keeps no log. A new comment makes it compile.
                linked = session.link(&format!("{ptx}\n// {:?}", std::time::SystemTime::now()))?;
            }
            let registers = session.registers_when_loaded(&ptx, &linked.cubin)?;
            Ok(vec![
                Assembly {
                    registers,
                    ..linked.clone()
                },
                linked,
            ])
        })
    }
}

impl Session {
    fn open() -> Result<Self, String> {
        // SAFETY: this is the name under which the driver installs its library, whose initialisers
        // may run in any process.
        let library = unsafe { Library::new("libcuda.so.1") }.map_err(|it| it.to_string())?;
        let (library, primary) = (ManuallyDrop::new(library), OnceLock::new());
        let session = Self { library, primary };
        // SAFETY: the signature is cuda.h's, and the flags must be 0.
        unsafe { call!(session, cuInit(0 => c_uint)) }?;
        Ok(session)
    }

    fn in_context<T>(&self, work: impl FnOnce() -> Result<T, String>) -> Result<T, String> {
        let (mut context, mut device) = (null_mut(), 0);
        // SAFETY: the signatures are cuda.h's, each pointer is to a local that outlives its call, and
        // the context that is pushed stays retained until `self` is dropped.
        unsafe {
            call!(self, cuCtxGetCurrent(&raw mut context => *mut Handle))?;
            if !context.is_null() {
                return work();
            }
            if self.primary.get().is_none() {
                call!(self, cuDeviceGet(&raw mut device => *mut c_int, 0 => c_int))?;
                call!(self, cuDevicePrimaryCtxRetain(&raw mut context => *mut Handle, device => c_int))?;
                if self.primary.set((device, context as usize)).is_err() {
                    call!(self, cuDevicePrimaryCtxRelease_v2(device => c_int))?;
                }
            }
            let context_address = self.primary.get().map_or(0, |it| it.1);
            call!(self, cuCtxPushCurrent_v2(context_address as Handle => Handle))?;
            let result = work();
            call!(self, cuCtxPopCurrent_v2(&raw mut context => *mut Handle))?;
            result
        }
    }

    fn link(&self, ptx: &str) -> Result<Assembly, String> {
        let text = CString::new(ptx).map_err(|it| it.to_string())?;
        // The log names each function a few times, and so does the PTX.
        let (mut log, mut errors) = (
            vec![0u8; 4 * ptx.len() + ERROR_LOG_BYTES],
            vec![0u8; ERROR_LOG_BYTES],
        );
        let (mut options, mut values): (Vec<c_int>, Vec<Handle>) = [
            (INFO_LOG_BUFFER, log.as_mut_ptr().cast()),
            (INFO_LOG_BUFFER_SIZE_BYTES, log.len() as Handle),
            (ERROR_LOG_BUFFER, errors.as_mut_ptr().cast()),
            (ERROR_LOG_BUFFER_SIZE_BYTES, errors.len() as Handle),
            (LOG_VERBOSE, 1usize as Handle),
            (GENERATE_LINE_INFO, 1usize as Handle),
        ]
        .into_iter()
        .unzip();
        let (mut state, mut image, mut size) = (null_mut(), null_mut(), 0usize);
        // SAFETY: the signatures are cuda.h's. The options, the logs and the text outlive the link state,
        // and the image, which that state owns, is copied before the state is destroyed.
        let cubin = unsafe {
            call!(self, cuLinkCreate_v2(
                options.len() as c_uint => c_uint, options.as_mut_ptr() => *mut c_int,
                values.as_mut_ptr() => *mut Handle, &raw mut state => *mut Handle
            ))?;
            let cubin = call!(self, cuLinkAddData_v2(
                state => Handle, INPUT_PTX => c_int, text.as_ptr() => *const c_char, ptx.len() + 1 => usize,
                c"in.ptx".as_ptr() => *const c_char, 0 => c_uint, null_mut() => *mut c_int, null_mut() => *mut Handle
            ))
            .and_then(|()| call!(self, cuLinkComplete(
                state => Handle, &raw mut image => *mut Handle, &raw mut size => *mut usize
            )))
            .map(|()| std::slice::from_raw_parts(image.cast::<u8>(), size).to_vec());
            call!(self, cuLinkDestroy(state => Handle))?;
            cubin
        };
        let read = |log: &[u8]| {
            String::from_utf8_lossy(log.split(|&it| it == 0).next().unwrap_or(log)).into_owned()
        };
        let cubin = cubin.map_err(|error| format!("{}\n{error}", read(&errors)))?;
        Ok(Assembly::new(cubin, read(&log)))
    }

    fn registers_when_loaded(&self, ptx: &str, cubin: &[u8]) -> Result<Vec<(String, u32)>, String> {
        let text = CString::new(ptx).map_err(|it| it.to_string())?;
        let cubin = Cubin::parse(cubin).map_err(|it| it.to_string())?;
        let mut module = null_mut();
        // SAFETY: the signature is cuda.h's, and the text ends in a NUL.
        unsafe {
            call!(self, cuModuleLoadData(&raw mut module => *mut Handle, text.as_ptr() => *const c_char))
        }?;
        let count = |kernel: &cbank_binary::Function| {
            let name = CString::new(kernel.name.to_string()).map_err(|it| it.to_string())?;
            let (mut function, mut registers) = (null_mut(), 0);
            // SAFETY: the signatures are cuda.h's, the module is loaded, and the results go to locals.
            unsafe {
                call!(self, cuModuleGetFunction(
                    &raw mut function => *mut Handle, module => Handle, name.as_ptr() => *const c_char
                ))?;
                call!(self, cuFuncGetAttribute(&raw mut registers => *mut c_int, NUM_REGS => c_int, function => Handle))?;
            }
            Ok((kernel.name.to_string(), registers as u32))
        };
        let counts = cubin
            .functions()
            .iter()
            .filter(|it| it.is_kernel)
            .map(count)
            .collect();
        // SAFETY: the signature is cuda.h's, and nothing of the module is used after this.
        unsafe { call!(self, cuModuleUnload(module => Handle)) }?;
        counts
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Some(&(device, _)) = self.primary.get() {
            // SAFETY: the signature is cuda.h's, and this undoes the session's own retain.
            _ = unsafe { call!(self, cuDevicePrimaryCtxRelease_v2(device => c_int)) };
        }
    }
}
