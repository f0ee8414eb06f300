//! The kernel caches of CuPy and of PyTorch's jiterator. A cubin that they cached earlier comes with no PTX.
//! So under cbank each gets a folder of its own, whose cubins were all compiled while cbank watched.

use std::io;
use std::path::{Path, PathBuf};

use cbank_system::Cache;

/// The variable that names each framework's folder, and that folder in cbank's cache.
pub fn folders(cache: &Cache) -> io::Result<Vec<(&'static str, PathBuf)>> {
    let caches = [
        ("CUPY_CACHE_DIR", "cupy"),
        ("PYTORCH_KERNEL_CACHE_PATH", "torch"),
    ];
    let folder = |(variable, name)| Ok((variable, std::path::absolute(cache.folder(name)?)?));
    caches.into_iter().map(folder).collect()
}

/// Where the PTX of their cubins is filed. They never drop a cubin, so this never drops its PTX.
pub fn sources(cache: &Cache) -> io::Result<Cache> {
    Ok(Cache::at(cache.folder("sources")?, u64::MAX))
}

/// Whether a library that calls NVRTC is theirs.
pub fn keeps_cubins(caller: &Path) -> bool {
    let is_theirs = |it: &[u8]| it == b"cupy_backends" || it.starts_with(b"libtorch");
    caller.iter().any(|it| is_theirs(it.as_encoded_bytes()))
}
