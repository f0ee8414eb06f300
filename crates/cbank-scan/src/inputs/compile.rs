//! Compiles one CUDA source, to read what nvcc makes of it.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use cbank_compile::report::VERBATIM;
use cbank_compile::toolkit::{Backend, Nvcc, capture};
use log::info;

use super::input::{Build, Input};
use super::mapped::Mapped;
use super::refused_parameters;
use super::source::{Source, has_extension, sorted_entries};

/// What a source is compiled for.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// Its device code alone.
    Inspect,
    /// That with line information, and nvcc's warnings about the host code too.
    Check,
}

impl Source {
    /// Compiles it, and gives `read` each file that holds its device code.
    pub fn read<T>(&self, purpose: Purpose, read: &impl Fn(&Input) -> Result<T>) -> Result<Vec<T>> {
        let kept = tempfile::tempdir()?;
        let (is_compiled, log) = self.compile(purpose, kept.path())?;
        let entries = sorted_entries(kept.path())?;
        let with_extension = |extension| {
            Vec::from_iter(
                entries
                    .iter()
                    .filter(|it| has_extension(it, &[extension]))
                    .cloned(),
            )
        };
        let read_file =
            |output: &Path, ptx_files: &[PathBuf], abandoned_kernels: Option<&[String]>| {
                let file = Mapped::new(&File::open(output)?)?;
                let build = Some(Build {
                    source: self,
                    ptx_files,
                    log: &log,
                    abandoned_kernels,
                });
                read(&Input {
                    path: &self.path,
                    binary: &file.parse()?,
                    build,
                    file: &file,
                })
            };
        if is_compiled {
            let fatbin = with_extension("fatbin")
                .pop()
                .context("nvcc made no device code of it")?;
            return Ok(vec![read_file(&fatbin, &with_extension("ptx"), None)?]);
        }

        info!(target: VERBATIM, "{log}");
        // A full bank is something to report on, and the PTX that ptxas refused tells all about it.
        if ["too much global constant data", "too much parameter space"]
            .iter()
            .any(|it| log.contains(it))
        {
            info!(
                "ptxas refused {}, so its PTX is read instead",
                self.path.display()
            );
            let files = with_extension("ptx");
            return files
                .chunks(1)
                .map(|ptx| read_file(&ptx[0], ptx, None))
                .collect();
        }
        let arch = || {
            Backend::of_source(
                &self.nvcc().ok()?,
                &self.argument().ok()?,
                &self.flags,
                false,
            )
            .ok()?
            .first()?
            .0
        };
        let Some(refused) = refused_parameters::read(&log, &entries, arch) else {
            bail!("nvcc could not compile it");
        };
        info!(
            "nvcc refused {}, so only the parameters that overflow are read",
            self.path.display()
        );
        let outline = kept.path().join("outline.ptx");
        fs::write(&outline, refused.ptx)?;
        Ok(vec![read_file(
            &outline,
            &[],
            Some(&refused.other_kernels),
        )?])
    }

    /// Whether it compiled, and what nvcc printed.
    fn compile(&self, purpose: Purpose, kept: &Path) -> Result<(bool, String)> {
        let source = self.argument()?;
        Nvcc::check_source_path(&source)?;
        // `--cuda` adds the front end's pass over the host code, and still runs no host compiler.
        let (phase, output): (&[&str], _) = match purpose {
            Purpose::Inspect => (&["--fatbin"], "device.fatbin"),
            Purpose::Check => (&["--cuda", "-lineinfo"], "host.ii"),
        };
        let mut nvcc = self.nvcc()?.uncached_command();
        nvcc.args(phase).args(["--keep", "--keep-dir"]).arg(kept);
        let output = capture(
            nvcc.args(&self.flags)
                .arg(source)
                .arg("-o")
                .arg(kept.join(output)),
        )?;
        Ok((
            output.status.success(),
            String::from_utf8_lossy(&output.stderr).into_owned(),
        ))
    }
}
