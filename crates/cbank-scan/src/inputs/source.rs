//! A CUDA source and its flags, and how files are told by their names.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;
use cbank_compile::toolkit::Nvcc;

/// A source, and how to compile it.
pub(crate) struct Source {
    pub path: PathBuf,
    pub flags: Vec<OsString>,
    /// Where nvcc runs. It is empty for the working folder.
    pub folder: PathBuf,
    /// The nvcc that a build named. Otherwise the toolkit's is used.
    pub program: Option<PathBuf>,
}

/// Whether nvcc compiles a file as CUDA. In a folder, `-x cu` does not extend to headers and other files.
pub(super) fn is_cuda(path: &Path, flags: &[OsString], is_named: bool) -> bool {
    let is_forced = flags
        .windows(2)
        .any(|it| (it[0] == "-x" || it[0] == "--x") && it[1] == "cu")
        || flags.iter().any(|it| it == "-x=cu" || it == "--x=cu");
    has_extension(path, &["cu"])
        || (is_forced && (is_named || has_extension(path, &["c", "cc", "cpp", "cxx"])))
}

impl Source {
    pub fn new(path: &Path, flags: &[OsString]) -> Self {
        Self {
            path: path.to_owned(),
            flags: flags.to_vec(),
            folder: PathBuf::new(),
            program: None,
        }
    }

    pub fn nvcc(&self) -> Result<Nvcc> {
        let nvcc = self
            .program
            .clone()
            .map_or_else(Nvcc::find, |it| Ok(Nvcc::at(it)))?;
        Ok(nvcc.in_folder(&self.folder))
    }

    /// The source as nvcc has to be given it.
    pub fn argument(&self) -> io::Result<PathBuf> {
        match self.folder.as_os_str().is_empty() {
            true => Ok(self.path.clone()),
            false => std::path::absolute(&self.path),
        }
    }
}

pub(super) fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

pub(super) fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|&extension| own == extension))
}
