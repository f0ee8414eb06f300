//! Writes an output without losing anything: no input, no file of another kind, no earlier lines of a log.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata, Permissions};
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{BorrowedFd, RawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use crate::scratch::postpone_signals;

/// Linux's limit on symbolic links in one path.
const MOST_LINKS: usize = 40;

/// Where a path leads, once its links are followed.
#[derive(PartialEq)]
enum Destination {
    /// A regular file or a free name, which is replaced whole.
    File(PathBuf),
    /// One of this process's descriptors, such as `/dev/stdout`.
    Descriptor(RawFd),
    /// A pipe, a device or another process's descriptor.
    Stream,
}

/// A path that cbank will write to.
#[derive(Clone, Copy)]
pub struct Output<'p>(&'p Path);

impl<'p> Output<'p> {
    /// Touches nothing yet.
    pub fn new(path: &'p (impl AsRef<Path> + ?Sized)) -> Self {
        Self(path.as_ref())
    }

    /// Standard output, which the shell may have opened on an input.
    pub fn stdout() -> Self {
        Self::new("/dev/stdout")
    }

    /// Whether it appends to standard output.
    pub fn is_stdout(self) -> bool {
        let is_descriptor = matches!(self.destination(), Ok(Destination::Descriptor(_)));
        is_descriptor && is_same_file(self.0, Self::stdout().0)
    }

    /// Whether writing replaces a file, and does not append to a stream.
    pub fn is_file(self) -> bool {
        matches!(self.destination(), Ok(Destination::File(_)))
    }

    /// Whether it leads to a regular file that is not empty.
    pub fn has_contents(self) -> bool {
        fs::metadata(self.0).is_ok_and(|it| it.is_file() && it.len() > 0)
    }

    /// Fails if it is one of the inputs, under any spelling or link.
    pub fn refuse_inputs(self, inputs: impl IntoIterator<Item: AsRef<Path>>) -> Result<()> {
        // A terminal or /dev/null can be read and written at once.
        if self.0.is_file()
            && let Some(input) = inputs.into_iter().find(|it| is_same_file(self.0, it))
        {
            let (output, input) = (self.0.display(), input.as_ref().display());
            bail!("refusing to write {output}: it is the input {input}");
        }
        Ok(())
    }

    /// Fails if another output would replace the same file, which need not exist yet.
    pub fn refuse_output(self, other: Self) -> Result<()> {
        let is_same =
            is_same_file(self.0, other.0) || self.destination().ok() == other.destination().ok();
        ensure!(
            !is_same || !(self.is_file() || other.is_file()),
            "refusing to write both {} and {}: they are the same file",
            self.0.display(),
            other.0.display(),
        );
        Ok(())
    }

    /// Fails if it would replace a file that is not empty and that `read` rejects.
    /// `kind` is what the file should be, such as `a baseline`.
    pub fn refuse_other_kinds<T>(self, kind: &str, read: fn(File) -> Result<T>) -> Result<()> {
        if self.is_file() && self.has_contents() {
            let read = || read(File::open(self.0)?);
            let path = self.0.display();
            read().with_context(|| format!("refusing to replace {path}, which is not {kind}"))?;
        }
        Ok(())
    }

    /// Fails as [`Self::write`] would for a missing folder or permission, and changes nothing.
    pub fn check_writable(self) -> Result<()> {
        self.try_to_write(|destination| match destination {
            Destination::File(path) => tempfile::tempfile_in(path.with_file_name("")).map(drop),
            Destination::Descriptor(number) => inherited(number).map(drop),
            Destination::Stream => Ok(()),
        })
    }

    /// Replaces a file whole or not at all, and appends to anything else.
    pub fn write(self, mut contents: impl Read) -> Result<()> {
        self.try_to_write(|destination| {
            let mut stream = match destination {
                Destination::File(path) => return replace(&path, contents),
                Destination::Descriptor(number) => inherited(number)?,
                Destination::Stream => File::options().append(true).open(self.0)?,
            };
            if stream.metadata()?.is_file() {
                stream.seek(SeekFrom::End(0))?;
            }
            io::copy(&mut contents, &mut stream).map(drop)
        })
    }

    fn try_to_write(self, write: impl FnOnce(Destination) -> io::Result<()>) -> Result<()> {
        let written = self.destination().and_then(write);
        written.with_context(|| format!("cannot write {}", self.0.display()))
    }

    /// Follows one link at a time. `canonicalize` would fail on a link to a file that does not exist
    /// yet, and would go past a descriptor to the file that it has open.
    fn destination(self) -> io::Result<Destination> {
        let mut path = std::path::absolute(self.0)?;
        for _ in 0..MOST_LINKS {
            if path.is_dir() || path.as_os_str().as_bytes().ends_with(b"/") {
                return Err(io::ErrorKind::IsADirectory.into());
            }
            let folder = path.with_file_name("").canonicalize()?;
            let name = path.file_name().unwrap_or_default();
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                let is_own = folder.starts_with(fs::canonicalize("/proc/self")?);
                let number = name.to_str().and_then(|it| it.parse().ok());
                let own = number.filter(|_| is_own);
                return Ok(own.map_or(Destination::Stream, Destination::Descriptor));
            }
            path = match fs::read_link(&path) {
                Ok(target) => folder.join(target),
                Err(_) if path.exists() && !path.is_file() => return Ok(Destination::Stream),
                Err(_) => return Ok(Destination::File(folder.join(name))),
            };
        }
        Err(io::Error::from_raw_os_error(libc::ELOOP))
    }
}

/// Whether two paths lead to one existing file, under any spelling, symbolic link or hard link.
pub fn is_same_file(a: impl AsRef<Path>, b: impl AsRef<Path>) -> bool {
    let identity = |path: &Path| fs::metadata(path).ok().map(|it| (it.dev(), it.ino()));
    identity(a.as_ref()).is_some_and(|a| Some(a) == identity(b.as_ref()))
}

/// The words of a command line, and their parts, that may name a file: `a` and `b` in `--data=a,b`.
pub fn paths_in(words: &[OsString]) -> impl Iterator<Item = PathBuf> {
    let parts = words.iter().flat_map(|word| {
        let bytes = word.as_bytes();
        bytes.split(|it| b"=,<@ ".contains(it)).chain([bytes])
    });
    parts.map(|part| OsStr::from_bytes(part).into())
}

/// A duplicate shares the descriptor's position, so what the shell writes next comes after cbank's text.
fn inherited(number: RawFd) -> io::Result<File> {
    // SAFETY: `F_GETFD` touches no memory.
    if unsafe { libc::fcntl(number, libc::F_GETFD) } != 0 {
        // It is closed, or it is one of cbank's own, which are all close-on-exec.
        return Err(io::Error::from_raw_os_error(libc::EBADF));
    }
    // SAFETY: it is open, and cbank closes no descriptor that it inherited.
    let descriptor = unsafe { BorrowedFd::borrow_raw(number) };
    Ok(descriptor.try_clone_to_owned()?.into())
}

/// Writes beside the file and renames, so that a failure leaves the old contents.
fn replace(path: &Path, mut contents: impl Read) -> io::Result<()> {
    let old = fs::metadata(path).ok();
    let permissions = (old.as_ref()).map_or(Permissions::from_mode(0o666), Metadata::permissions);
    let _no_half_file = postpone_signals();
    let mut builder = tempfile::Builder::new();
    builder.prefix(".cbank-").permissions(permissions);
    let mut file = builder.tempfile_in(path.with_file_name(""))?;
    io::copy(&mut contents, &mut file)?;
    if let Some(old) = old {
        // Only root may set the owner, but any member of the old group may set the group.
        _ = fchown(&file, Some(old.uid()), Some(old.gid()))
            .or_else(|_| fchown(&file, None, Some(old.gid())));
        // The umask applied when the file was created.
        file.as_file().set_permissions(old.permissions())?;
    }
    file.persist(path)?;
    Ok(())
}
