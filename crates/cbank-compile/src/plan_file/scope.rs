//! Which inputs a plan entry applies to. Another program's kernel of the same name may be launched
//! quite differently, so an equal name is never enough.

use std::ffi::OsStr;
use std::fs::File;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use cbank_ptx::{Module, unescape_path};
use cbank_system::is_same_file;

/// The file that a module came from.
#[derive(Clone, Copy)]
pub enum Provenance<'p> {
    /// A source that is being compiled.
    Source(&'p Path),
    /// A PTX file, an object or a fatbin.
    Compiled(&'p Path),
    /// An executable or a shared library. Its name says nothing of its sources.
    Linked(&'p Path),
}

/// A module's provenance, with the files that its `.file` directives name.
pub(super) struct Evidence<'p> {
    provenance: Provenance<'p>,
    listed: Vec<PathBuf>,
}

impl<'p> Evidence<'p> {
    pub fn of(provenance: Provenance<'p>, ptx: &str) -> Self {
        let has_files = !matches!(provenance, Provenance::Source(_)) && ptx.contains(".file");
        let module = has_files.then(|| Module::parse(ptx).ok()).flatten();
        let files = module.iter().flat_map(|it| &it.files);
        let listed = files
            .map(|(_, path)| OsStr::from_bytes(&unescape_path(path)).into())
            .collect();
        Self { provenance, listed }
    }

    /// Whether the module comes from this source. `is_plan_named` says that the user chose the plan.
    pub fn leads_to(&self, source: &Path, is_plan_named: bool) -> bool {
        use Provenance::{Compiled, Linked, Source};
        let (Source(path) | Compiled(path) | Linked(path)) = self.provenance;
        if is_same_file(path, source) {
            return true;
        }
        let listed = || (self.listed.iter()).filter(|it| it.extension() == source.extension());
        let is_listed = listed().any(|it| is_same_file(it, source));
        // A path that does not exist here may be the source's on the machine that compiled it.
        let could_be_it = |path: &PathBuf| !path.exists() && path.file_name() == source.file_name();
        if !is_listed && listed().next().is_some() && !listed().any(could_be_it) {
            return false;
        }
        match self.provenance {
            Source(_) => false,
            Compiled(_) => {
                let path = path.canonicalize().unwrap_or(path.into());
                is_named_after(&path, source, is_listed || is_plan_named)
            }
            Linked(_) => !is_program(source),
        }
    }
}

/// `cbank tune -- COMMAND` lists the executable, library or script that a kernel came from.
fn is_program(source: &Path) -> bool {
    let mut magic = [0; 4];
    let read = |mut file: File| file.read_exact(&mut magic);
    source.extension().is_some_and(|it| it == "py")
        || source.is_file() && File::open(source).and_then(read).is_ok() && magic == *b"\x7fELF"
}

/// Whether a file such as `a.ptx`, `a.cu.o` or `a.compute_90.ptx` has the name of the source `a.cu`, and
/// of no other source in its own folder. Only with `in_any_folder` may the source be elsewhere.
fn is_named_after(compiled: &Path, source: &Path, in_any_folder: bool) -> bool {
    let mut stem = Path::new(compiled.file_name().unwrap_or_default());
    while stem.extension().is_some() {
        let neighbour =
            compiled.with_file_name(stem.with_extension(source.extension().unwrap_or_default()));
        if neighbour.exists() && neighbour != compiled {
            return is_same_file(neighbour, source);
        }
        if stem.file_stem() == source.file_stem() {
            let [own, other] = [compiled, source].map(|it| it.with_file_name("."));
            return in_any_folder || is_same_file(own, other);
        }
        stem = Path::new(stem.file_stem().unwrap_or_default());
    }
    false
}
