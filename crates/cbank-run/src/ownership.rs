//! Tells NVIDIA's modules from the user's. NVIDIA's licence forbids modifying its libraries.

use std::fs::File;
use std::path::Path;

use object::read::elf::ElfFile64;
use object::{Endianness, Object, ObjectSymbol};

/// What the names of the libraries, and of their functions, start with.
const PRODUCTS: [&str; 24] = [
    "cublas",
    "cudensitymat",
    "cudnn",
    "cudss",
    "cufft",
    "cufile",
    "cupti",
    "curand",
    "cusolver",
    "cusparse",
    "custatevec",
    "cutensor",
    "mathdx",
    "nccl",
    "npp",
    "nvblas",
    "nvcomp",
    "nvcuvid",
    "nvimgcodec",
    "nvinfer",
    "nvjpeg",
    "nvoptix",
    "nvshmem",
    "nvtiff",
];

/// Whether a file is one of NVIDIA's libraries. The CUDA runtime is not, since it loads what others give it.
pub fn is_nvidias(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let Some(name) = name
        .strip_prefix("lib")
        .filter(|it| !it.starts_with("cudart"))
    else {
        return false;
    };
    let is_in_wheel =
        |it: &Path| it.ends_with("site-packages/nvidia") || it.ends_with("dist-packages/nvidia");
    let mut prefixes = PRODUCTS.iter().chain(&["cuda.so", "nvidia-"]);
    prefixes.any(|it| name.starts_with(it)) || file.ancestors().any(is_in_wheel)
}

/// Whether one of those libraries is linked statically into a file, as far as its symbols tell.
pub fn holds_nvidias(file: &Path) -> bool {
    let is_of_library = |name: &str| {
        let mut rests = PRODUCTS.iter().filter_map(|it| name.strip_prefix(it));
        // As in `cublasCreate`, and in `nppiAdd` and `nppsAdd`.
        rests.any(|it| {
            it.trim_start_matches(['i', 's'])
                .starts_with(char::is_uppercase)
        })
    };
    let search = || {
        // SAFETY: the program has this file loaded. If it changes even so, only this worker fails.
        let bytes = unsafe { memmap2::Mmap::map(&File::open(file).ok()?) }.ok()?;
        let elf = ElfFile64::<Endianness>::parse(&*bytes).ok()?;
        let mut symbols = elf.symbols().chain(elf.dynamic_symbols());
        Some(symbols.any(|it| it.is_definition() && it.name().is_ok_and(is_of_library)))
    };
    search().unwrap_or(false)
}

/// Whether a kernel is named as theirs are, which is all that shows in a stripped file.
pub fn is_nvidias_kernel(name: &str) -> bool {
    // Users' kernels take cuRAND's states and cuFFT's complex numbers, and `npp` is in too many words.
    let is_telling = |it: &&&str| !["curand", "cufft", "npp"].contains(it);
    let others = [
        "Nppi",
        "Npp8u",
        "gen_sequenced",
        "gen_quasi",
        "generate_seed_pseudo",
    ];
    (PRODUCTS.iter().filter(is_telling).chain(&others)).any(|it| name.contains(it))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn libraries_are_known_by_name_or_by_wheel_and_the_runtime_is_none() {
        for (path, is_theirs) in [
            ("/usr/local/cuda/lib64/libcublasLt.so.13", true),
            ("torch/lib/libcudnn_ops-1a2b.so.9", true),
            ("/env/site-packages/nvidia/cu13/lib/libnew.so", true),
            ("/env/site-packages/nvidia/cu13/lib/libcudart.so.13", false),
            ("/home/nvidia/app/lib/libfilter.so", false),
            ("/srv/cublas_demo", false),
        ] {
            assert_eq!(is_nvidias(path.as_ref()), is_theirs, "{path}");
        }
    }
}
