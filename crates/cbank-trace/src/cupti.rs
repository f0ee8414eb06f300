//! Finds CUPTI's library.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::Error;

/// `CBANK_CUPTI`, or else the first library in a toolkit, a Python environment or the system.
pub(crate) fn find() -> Result<PathBuf, Error> {
    let found = match env::var_os("CBANK_CUPTI").filter(|it| !it.is_empty()) {
        Some(named) if Path::new(&named).is_file() => named.into(),
        Some(named) => library_in(named.as_ref()).ok_or(Error::NotCupti(named.into()))?,
        None => (toolkit_folders().chain(loader_folders()))
            .chain(std::iter::once_with(|| wheel_folders(&mut Command::new("python3"))).flatten())
            .find_map(|folder| library_in(&folder))
            .ok_or(Error::NoCupti)?,
    };
    // The program may change its working folder before it starts CUDA.
    Ok(std::path::absolute(found)?)
}

/// Of several, the one with the highest major version.
fn library_in(folder: &Path) -> Option<PathBuf> {
    let versions = fs::read_dir(folder).ok()?.flatten().filter_map(|entry| {
        let name = entry.file_name().into_string().ok()?;
        let major = name.strip_prefix("libcupti.so.")?.parse::<u32>().ok()?;
        Some((major, entry.path()))
    });
    versions.max().map(|(_, path)| path)
}

fn toolkit_folders() -> impl Iterator<Item = PathBuf> {
    let named = ["CUDA_HOME", "CUDA_PATH"].map(|name| env::var_os(name).map(PathBuf::from));
    let nvcc = which::which("nvcc")
        .ok()
        .and_then(|it| it.canonicalize().ok());
    let around_nvcc = nvcc.and_then(|it| Some(it.parent()?.parent()?.to_owned()));
    (named.into_iter().chain([around_nvcc]).flatten())
        .chain(["/usr/local/cuda".into()])
        .flat_map(|root| ["lib64", "lib", "extras/CUPTI/lib64"].map(|folder| root.join(folder)))
}

fn loader_folders() -> Vec<PathBuf> {
    let listed = env::var_os("LD_LIBRARY_PATH").unwrap_or_default();
    let system = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    (env::split_paths(&listed).chain([system.into(), "/usr/lib64".into()])).collect()
}

fn wheel_folders(python: &mut Command) -> Vec<PathBuf> {
    python.args(["-c", "import sys; print(*sys.path, sep='\\n')"]);
    let listing = python.stdin(Stdio::null()).output();
    let listing = listing.map(|it| it.stdout).unwrap_or_default();
    (String::from_utf8_lossy(&listing).lines())
        // An empty entry means the working folder, which must not supply a library by accident.
        .filter(|site| !site.is_empty())
        .flat_map(|site| fs::read_dir(Path::new(site).join("nvidia")))
        .flat_map(|packages| packages.flatten().map(|it| it.path().join("lib")))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_newest_library_of_a_wheel_is_found() {
        let site = tempfile::tempdir().unwrap();
        let folder = site.path().join("nvidia/cuda_cupti/lib");
        fs::create_dir_all(&folder).unwrap();
        for name in ["libcupti.so.9", "libcupti.so.12", "libcupti.so.2024.3.2"] {
            fs::write(folder.join(name), "").unwrap();
        }
        let folders = wheel_folders(Command::new("python3").env("PYTHONPATH", site.path()));
        assert_eq!(library_in(&folders[0]), Some(folder.join("libcupti.so.12")));
    }
}
