//! Calls NVRTC and nvJitLink, as nvrtc.h and nvJitLink.h declare them.

use std::ffi::{CString, c_char, c_int, c_uint, c_void};
use std::mem::ManuallyDrop;
use std::path::Path;
use std::ptr::{null, null_mut};

use anyhow::{Context, Result, ensure};
use libloading::Library;

type Handle = *mut c_void;
type Words = *const *const c_char;

/// A cubin if there is one, and the compiler's log.
pub type Made = (Option<Vec<u8>>, String);

/// It is never unloaded, since the process is about to end.
pub struct Compiler(ManuallyDrop<Library>);

macro_rules! call {
    ($compiler:expr, $name:expr, $($argument:expr => $type:ty),*) => {
        $compiler.0.get::<unsafe extern "C" fn($($type),*) -> c_int>($name.as_bytes())?($($argument),*) == 0
    };
}

impl Compiler {
    pub fn open(path: &Path) -> Result<Self> {
        // SAFETY: it is a part of NVRTC or nvJitLink, whose initialisers may run in any process.
        Ok(Self(ManuallyDrop::new(unsafe { Library::new(path) }?)))
    }

    /// Calls `nvrtcVersion` or `nvJitLinkVersion`.
    pub fn version(&self, function: &str) -> Result<(c_uint, c_uint)> {
        let (mut major, mut minor) = (0, 0);
        // SAFETY: both write two 32-bit numbers.
        let is_known = unsafe {
            call!(self, function, &raw mut major => *mut c_uint, &raw mut minor => *mut c_uint)
        };
        is_known
            .then_some((major, minor))
            .context("it has no version")
    }

    /// What a pair of functions such as `nvrtcGetCUBINSize` and `nvrtcGetCUBIN` gives.
    fn fetch(&self, function: &str, handle: Handle) -> Result<Option<Vec<u8>>> {
        let mut size = 0;
        // SAFETY: the handle is live, and the buffer has the size that the library asked for.
        unsafe {
            if !call!(self, format!("{function}Size"), handle => Handle, &raw mut size => *mut usize)
                || size == 0
            {
                return Ok(None);
            }
            let mut bytes = vec![0; size + 1];
            let is_filled = call!(self, function, handle => Handle, bytes.as_mut_ptr() => *mut u8);
            bytes.truncate(size);
            Ok(is_filled.then_some(bytes))
        }
    }

    fn log(&self, function: &str, handle: Handle) -> Result<String> {
        let bytes = self.fetch(function, handle)?.unwrap_or_default();
        Ok(String::from_utf8_lossy(&bytes).replace('\0', ""))
    }

    /// Has NVRTC compile an empty source.
    pub fn compile_nothing(&self, options: &[String]) -> Result<Made> {
        let ((_texts, options), mut program) = (c_strings(options)?, null_mut());
        // SAFETY: each string ends in a NUL and outlives the calls, and there are no headers.
        let is_compiled = unsafe {
            let is_created = call!(self, "nvrtcCreateProgram", &raw mut program => *mut Handle,
                c"".as_ptr() => *const c_char, null() => *const c_char, 0 => c_int, null() => Words, null() => Words);
            ensure!(is_created, "NVRTC does not start");
            call!(self, "nvrtcCompileProgram", program => Handle, options.len() as c_int => c_int, options.as_ptr() => Words)
        };
        let cubin = self
            .fetch("nvrtcGetCUBIN", program)?
            .filter(|_| is_compiled);
        Ok((cubin, self.log("nvrtcGetProgramLog", program)?))
    }

    /// Links the inputs, and takes the result with `getter`.
    pub fn link(&self, options: &[String], inputs: &[(u32, &[u8])], getter: &str) -> Result<Made> {
        let ((_texts, options), mut link) = (c_strings(options)?, null_mut());
        // SAFETY: each string ends in a NUL, and each input has its size and outlives its call.
        let is_linked = unsafe {
            let mut is_fine = call!(self, "nvJitLinkCreate", &raw mut link => *mut Handle,
                options.len() as c_uint => c_uint, options.as_ptr() => Words);
            if !is_fine {
                return Ok((None, "nvJitLink refuses its options".into()));
            }
            for &(kind, input) in inputs {
                let terminated = [input, b"\0"].concat();
                is_fine &= call!(self, "nvJitLinkAddData", link => Handle, kind => c_uint,
                    terminated.as_ptr() => *const u8, input.len() => usize, c"in.ptx".as_ptr() => *const c_char);
            }
            is_fine && call!(self, "nvJitLinkComplete", link => Handle)
        };
        let result = is_linked
            .then(|| self.fetch(getter, link))
            .transpose()?
            .flatten();
        Ok((
            result,
            self.log("nvJitLinkGetErrorLog", link)? + &self.log("nvJitLinkGetInfoLog", link)?,
        ))
    }
}

fn c_strings(words: &[String]) -> Result<(Vec<CString>, Vec<*const c_char>)> {
    let texts: Vec<_> = words
        .iter()
        .map(|it| CString::new(&**it))
        .collect::<Result<_, _>>()?;
    let pointers = texts.iter().map(|it| it.as_ptr()).collect();
    Ok((texts, pointers))
}
