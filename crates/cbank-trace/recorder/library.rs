//! Shared libraries, opened at run time and never closed.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::path::Path;

const RTLD_NOW: c_int = 2;
const RTLD_NOLOAD: c_int = 4;

unsafe extern "C" {
    fn dlopen(name: *const c_char, flags: c_int) -> *mut c_void;
    fn dlsym(library: *mut c_void, name: *const c_char) -> *mut c_void;
    safe fn dlerror() -> *const c_char;
}

pub struct Library(*mut c_void);

impl Library {
    /// Prefers a library of the same name that the program has loaded: two CUPTIs would fight.
    pub fn open(path: &Path) -> Result<Self, String> {
        let open = |name: &OsStr, flags| {
            let name = CString::new(name.as_encoded_bytes()).ok()?;
            // SAFETY: the name is a C string.
            Some(unsafe { dlopen(name.as_ptr(), flags) }).filter(|it| !it.is_null())
        };
        let loaded = (path.file_name()).and_then(|name| open(name, RTLD_NOW | RTLD_NOLOAD));
        let handle = loaded.or_else(|| open(path.as_ref(), RTLD_NOW));
        // SAFETY: `dlerror` gives null or a C string.
        (handle.map(Self)).ok_or_else(|| unsafe { crate::raw::text(dlerror() as u64) })
    }

    /// # Safety
    /// `F` is the type of a pointer to that function.
    pub unsafe fn function<F>(&self, name: &CStr) -> Result<F, String> {
        // SAFETY: the library is open, and the name is a C string.
        let address = unsafe { dlsym(self.0, name.as_ptr()) };
        if address.is_null() {
            let name = name.to_string_lossy();
            return Err(format!(
                "CUPTI or the driver has no `{name}`: both must be of CUDA 12.4 or later"
            ));
        }
        // SAFETY: the caller's promise.
        Ok(unsafe { std::mem::transmute_copy(&address) })
    }
}
