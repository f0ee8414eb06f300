//! Shared libraries, opened at run time and never closed.

use std::ffi::{CStr, CString, OsStr, c_void};
use std::path::Path;

use libc::{RTLD_NOLOAD, RTLD_NOW, dlerror, dlopen, dlsym};

pub struct Library(*mut c_void);

impl Library {
    /// Prefers a library of the same name that the program has loaded: two copies of CUPTI conflict.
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
