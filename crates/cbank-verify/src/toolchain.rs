//! Runs nvcc and ptxas for one target.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cbank_opt::Ptxas;

use crate::batch::Batch;

/// A CUDA compiler, and what to compile for.
#[derive(Clone, Debug)]
pub struct Toolchain {
    /// The path of nvcc. ptxas is taken from the same folder.
    pub nvcc: PathBuf,
    /// The architecture's number: 90 for sm_90.
    pub arch: u32,
    /// Whether to compile as `-rdc` does.
    pub relocatable: bool,
    /// Whether ptxas may fuse products into sums, as it does by default.
    pub fuses: bool,
}

impl Toolchain {
    #[cfg(test)]
    pub(crate) fn for_tests() -> Self {
        Self {
            nvcc: cbank_testkit::tool("nvcc"),
            arch: 90,
            relocatable: false,
            fuses: true,
        }
    }

    /// nvcc has no build of a module that overflows the bank, so its reference is a different module,
    /// which ptxas is free to round differently. With fusing off, the two have to agree bit for bit.
    pub(crate) fn suited_to(&self, batch: &Batch) -> Self {
        Self {
            fuses: self.fuses && !batch.overflows_the_bank(),
            ..self.clone()
        }
    }

    /// CUDA source to PTX.
    pub(crate) fn compile(&self, source: &str, flags: &[&str]) -> Result<String> {
        let mut nvcc = Command::new(&self.nvcc);
        nvcc.args([
            "-ptx",
            "-w",
            &self.arch_flag(),
            &format!("-rdc={}", self.relocatable),
        ]);
        Ok(String::from_utf8(translate(
            nvcc.args(flags),
            "kernels.cu",
            source,
        )?)?)
    }

    /// PTX to a cubin.
    pub(crate) fn assemble(&self, ptx: &str) -> Result<Vec<u8>> {
        translate(
            Command::new(self.ptxas()).args(self.ptxas_flags()),
            "kernels.ptx",
            ptx,
        )
    }

    /// The same ptxas and flags, for the optimizer to consult.
    pub(crate) fn assembler(&self) -> Ptxas {
        Ptxas::new(self.ptxas()).target(self.ptxas_flags())
    }

    fn ptxas(&self) -> PathBuf {
        self.nvcc.with_file_name("ptxas")
    }

    fn ptxas_flags(&self) -> Vec<String> {
        let compile_only = self.relocatable.then(|| "-c".to_owned());
        [self.arch_flag(), format!("--fmad={}", self.fuses)]
            .into_iter()
            .chain(compile_only)
            .collect()
    }

    fn arch_flag(&self) -> String {
        format!("-arch=sm_{}", self.arch)
    }
}

/// Runs a tool that reads one file and writes another.
fn translate(tool: &mut Command, input_name: &str, input: &str) -> Result<Vec<u8>> {
    let folder = tempfile::tempdir()?;
    let (from, to) = (folder.path().join(input_name), folder.path().join("output"));
    fs::write(&from, input)?;
    let program = Path::new(tool.get_program()).display().to_string();
    let outcome = tool.arg(from).arg("-o").arg(&to).output();
    let outcome = outcome.with_context(|| format!("cannot start {program}"))?;
    let complaint = String::from_utf8_lossy(&outcome.stderr);
    ensure!(
        outcome.status.success(),
        "{program} ended with {}: {complaint}",
        outcome.status
    );
    Ok(fs::read(to)?)
}
