//! Runs nvcc and ptxas for one target.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::product::Product;
use crate::{Cache, stopwatch};

/// nvcc includes `cuda_runtime.h` in every file, which takes longer than compiling eight kernels.
/// Its include guard turns it off, and these are the parts of it that the kernels need.
/// Before sm_90, those parts need much of the rest.
const FEW_HEADERS: [&str; 3] = [
    "-D__CUDA_RUNTIME_H__",
    "-D__CUDA_INCLUDE_COMPILER_INTERNAL_HEADERS__",
    "--pre-include=crt/host_defines.h,device_launch_parameters.h,vector_functions.h,crt/device_functions.h",
];

/// A CUDA compiler, and what to compile for.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The path of nvcc. ptxas is taken from the same folder.
    pub nvcc: PathBuf,
    /// The architecture's number: 90 for sm_90.
    pub arch: u32,
    /// Whether to compile as `-rdc` does.
    pub relocatable: bool,
    /// Where results are kept from one run to the next.
    pub cache: Option<Cache>,
}

impl Toolchain {
    /// For whole programs, with no cache.
    pub fn new(nvcc: PathBuf, arch: u32) -> Self {
        Self {
            nvcc,
            arch,
            relocatable: false,
            cache: None,
        }
    }

    #[cfg(test)]
    pub(crate) fn for_tests() -> Self {
        Self::new(cbank_testkit::tool("nvcc"), 90)
    }

    /// CUDA source to PTX.
    pub(crate) fn compile(&self, source: &str, flags: &[&str]) -> Result<String> {
        let rdc = format!("-rdc={}", self.relocatable);
        let headers: &[_] = if self.arch >= 90 { &FEW_HEADERS } else { &[] };
        let flags = [&["-ptx", "-w", &rdc], headers, flags].concat();
        let product = self.translate(&flags, "kernels.cu", source, &self.nvcc, "runs of nvcc")?;
        Ok(String::from_utf8(product.into_output()?)?)
    }

    /// PTX to a cubin.
    pub(crate) fn assemble(&self, ptx: &str, flags: &[&str]) -> Result<Product> {
        let flags = Vec::from_iter(
            flags
                .iter()
                .copied()
                .chain(self.relocatable.then_some("-c")),
        );
        let ptxas = self.nvcc.with_file_name("ptxas");
        self.translate(&flags, "kernels.ptx", ptx, &ptxas, "runs of ptxas")
    }

    fn translate(
        &self,
        flags: &[&str],
        file: &str,
        input: &str,
        tool: &Path,
        activity: &'static str,
    ) -> Result<Product> {
        let arch = format!("-arch=sm_{}", self.arch);
        let flags = [flags, &[&arch]].concat();
        let make = || stopwatch::time(activity, || run(tool, &flags, file, input));
        match &self.cache {
            Some(cache) => cache.get_or_make(&[&flags[..], &[file, input]].concat(), make),
            None => make(),
        }
    }
}

/// Runs a tool that reads one file and writes another.
fn run(tool: &Path, flags: &[&str], file: &str, input: &str) -> Result<Product> {
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join(file), folder.path().join("output"));
    fs::write(&from, input)?;
    let outcome = Command::new(tool)
        .args(flags)
        .arg(from)
        .arg("-o")
        .arg(&to)
        .output();
    let outcome = outcome.with_context(|| format!("cannot start {}", tool.display()))?;
    let (status, log) = (
        outcome.status,
        String::from_utf8_lossy(&outcome.stderr).into_owned(),
    );
    // A signal says nothing about the input.
    ensure!(
        status.code().is_some(),
        "{} ended with {status}: {log}",
        tool.display()
    );
    let output = status.success().then(|| fs::read(to)).transpose()?;
    Ok(Product { output, log })
}
