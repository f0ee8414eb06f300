//! Finds the device code in files and folders, and compiles the sources among them.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use cbank_binary::{Binary, Entry, Unit};
use cbank_system::Output;
use cbank_text::count;
use log::{error, info};
use memmap2::Mmap;

use crate::report::VERBATIM;
use crate::toolkit::Nvcc;
use crate::toolkit::programs::capture;

/// The arguments of a verb that reads device code.
#[derive(clap::Args)]
pub struct Inputs {
    /// Executables, .so, .a, .o, .fatbin, .cubin, .ptx and .cu files, or folders of them
    #[arg(required = true, value_name = "PATH")]
    pub paths: Vec<PathBuf>,

    /// Flags for nvcc, which compiles the .cu files
    #[arg(last = true, value_name = "NVCC_FLAGS")]
    nvcc_flags: Vec<OsString>,
}

/// One file's device code.
pub struct Input<'a> {
    /// As it was named or found.
    pub path: &'a Path,
    /// Its modules.
    pub binary: &'a Binary<'a>,
    /// Present when the file is a source, and `binary` is what nvcc made of it.
    pub build: Option<Build<'a>>,
}

/// How a source was compiled.
pub struct Build<'a> {
    /// nvcc's flags.
    pub flags: &'a [OsString],
    /// The PTX that the binary was made of, whether the flags embed it or not.
    pub ptx_files: &'a [PathBuf],
}

/// The file that holds a unit, with the archive member if there is one: `libsolver.a(step.o)`.
pub fn origin(file: &str, unit: &Unit) -> String {
    match &unit.member {
        Some(member) => format!("{file}({member})"),
        None => file.to_owned(),
    }
}

/// What an error calls one module of a file.
pub fn describe(index: usize, unit: &Unit, entry: &Entry) -> String {
    let member = unit.member.as_ref().map(|member| format!(" ({member})"));
    format!(
        "the {} module of unit {}{}",
        entry.arch(),
        index + 1,
        member.unwrap_or_default()
    )
}

/// What a verb made of each file that could be read.
pub struct Outcome<T> {
    /// In the order of the walk.
    pub files: Vec<T>,
    /// The files that could not be read, and why. Their errors have been logged.
    pub failures: Vec<(PathBuf, String)>,
}

impl Inputs {
    /// Gives each file's device code to `read`, one file at a time. A file that fails is
    /// reported, and does not stop the others. nvcc gets `own_flags` before the user's.
    pub fn read_each<T>(
        &self,
        own_flags: &[&str],
        read: impl FnMut(&Input) -> Result<T>,
    ) -> Result<Outcome<T>> {
        Output::stdout().refuse_inputs(&self.paths)?;
        let mut walk = Walk {
            read,
            nvcc_flags: (own_flags.iter().map(OsString::from))
                .chain(self.nvcc_flags.clone())
                .collect(),
            seen: HashSet::new(),
            accepted: Vec::new(),
            skipped: Vec::new(),
            outcome: Outcome {
                files: Vec::new(),
                failures: Vec::new(),
            },
        };
        for path in &self.paths {
            walk.visit(path, FoundIn::Arguments);
        }
        if let Some(first) = walk.skipped.first() {
            let count = count(walk.skipped.len(), "file");
            info!(
                "skipped {count} with no CUDA device code, such as {}",
                first.display()
            );
        }
        if walk.outcome.files.is_empty() && walk.outcome.failures.is_empty() {
            for path in &self.paths {
                walk.fail(path, anyhow!("no file with CUDA device code"));
            }
        }
        Output::stdout().refuse_inputs(&walk.accepted)?;
        Ok(walk.outcome)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum FoundIn {
    Arguments,
    Folder,
    ThinArchive,
}

struct Walk<T, F> {
    read: F,
    nvcc_flags: Vec<OsString>,
    /// A library and the links to it are one file, and a link can lead back to its own folder.
    seen: HashSet<PathBuf>,
    accepted: Vec<PathBuf>,
    skipped: Vec<PathBuf>,
    outcome: Outcome<T>,
}

impl<T, F: FnMut(&Input) -> Result<T>> Walk<T, F> {
    fn visit(&mut self, path: &Path, found_in: FoundIn) {
        let Err(error) = self.try_visit(path, found_in) else {
            return;
        };
        // Build folders are full of unrelated files, which are skipped. But an unreadable `.ptx` or the like is
        // an error.
        let is_other = matches!(error.downcast_ref(), Some(cbank_binary::Error::NotCuda(_)));
        if is_other
            && found_in != FoundIn::Arguments
            && !has_extension(path, &["cubin", "fatbin", "ptx"])
        {
            self.skipped.push(path.to_owned());
        } else {
            self.fail(path, error);
        }
    }

    fn fail(&mut self, path: &Path, error: anyhow::Error) {
        self.outcome
            .failures
            .push((path.to_owned(), format!("{error:#}")));
        error!("{}: {error:#}", path.display());
    }

    fn try_visit(&mut self, path: &Path, found_in: FoundIn) -> Result<()> {
        let kind = fs::metadata(path)?.file_type();
        let is_inner_link = found_in == FoundIn::Folder && path.is_symlink();
        if (kind.is_dir() && is_inner_link) || !self.seen.insert(path.canonicalize()?) {
            return Ok(());
        }
        if kind.is_dir() && found_in != FoundIn::ThinArchive {
            self.visit_all(&sorted_entries(path)?, FoundIn::Folder);
            return Ok(());
        }
        if !kind.is_file() {
            bail!(cbank_binary::Error::NotCuda("it is not a regular file"));
        }

        let bytes = map(path)?;
        match Binary::parse(&bytes) {
            // A CUDA source is the only input that has to be recognised by its name.
            Err(cbank_binary::Error::NotCuda(_)) if has_extension(path, &["cu"]) => {
                let folder = tempfile::tempdir()?;
                for (output, ptx_files) in compile(path, &self.nvcc_flags, folder.path())? {
                    self.accept(path, &Binary::parse(&map(&output)?)?, Some(&ptx_files))?;
                }
                Ok(())
            }
            binary => self.accept(path, &binary?, None),
        }
    }

    fn accept(
        &mut self,
        path: &Path,
        binary: &Binary,
        ptx_files: Option<&[PathBuf]>,
    ) -> Result<()> {
        if !binary.units.is_empty() {
            self.accepted.push(path.to_owned());
            let flags = &self.nvcc_flags;
            let build = ptx_files.map(|ptx_files| Build { flags, ptx_files });
            self.outcome.files.push((self.read)(&Input {
                path,
                binary,
                build,
            })?);
        }
        let members = binary
            .thin_members
            .iter()
            .map(|member| path.with_file_name(member));
        self.visit_all(&members.collect::<Vec<_>>(), FoundIn::ThinArchive);
        Ok(())
    }

    fn visit_all(&mut self, paths: &[PathBuf], found_in: FoundIn) {
        paths.iter().for_each(|path| self.visit(path, found_in));
    }
}

fn sorted_entries(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.map(|entry| Ok(entry?.path()));
    let mut entries = entries.collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    Ok(entries)
}

/// Compiles a source into `folder`, and returns the files that hold its device code, each with its PTX.
fn compile(
    source: &Path,
    flags: &[OsString],
    folder: &Path,
) -> Result<Vec<(PathBuf, Vec<PathBuf>)>> {
    Nvcc::check_source_path(source)?;
    let fatbin = folder.join("device.fatbin");
    let mut nvcc = Nvcc::find()?.command();
    nvcc.args(["--fatbin", "--keep", "--keep-dir"]).arg(folder);
    let output = capture(nvcc.args(flags).arg(source).arg("-o").arg(&fatbin))?;
    let mut kept = sorted_entries(folder)?;
    kept.retain(|path| has_extension(path, &["ptx"]));
    if output.status.success() {
        return Ok(vec![(fatbin, kept)]);
    }

    let log = String::from_utf8_lossy(&output.stderr);
    info!(target: VERBATIM, "{log}");
    // A full bank is something to report on, and the PTX that ptxas refused tells all about it.
    ensure!(
        log.contains("too much global constant data"),
        "nvcc could not compile it"
    );
    info!(
        "ptxas refused {}, so its PTX is read instead",
        source.display()
    );
    Ok(kept
        .into_iter()
        .map(|ptx| (ptx.clone(), vec![ptx]))
        .collect())
}

fn map(path: &Path) -> Result<Mmap> {
    let file = File::open(path)?;
    // SAFETY: the mapping is read-only and cbank never writes to its inputs. Like a linker, it
    // relies on no other process rewriting the file while it is being read.
    unsafe { Mmap::map(&file) }.context("cannot map it into memory")
}

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension()
        .is_some_and(|own| extensions.iter().any(|&extension| own == extension))
}
