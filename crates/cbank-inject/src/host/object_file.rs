//! The executable or shared library that holds an address, and the static variables in its symbol table.

use std::ffi::{CStr, OsStr, c_int, c_void};
use std::fs::File;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use object::elf::{self, FileHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{NativeEndian, ReadCache, SectionIndex};

/// The source that nvcc compiles for a device link, and how the names of its other host sources end.
const LINK_SOURCE: &str = "link.stub";
const CUDA_SOURCE: &str = ".cudafe1.cpp";
const MOST_VARIABLES: usize = 4096;

pub struct ObjectFile {
    path: PathBuf,
    /// What the loader added to the file's addresses.
    base: u64,
    /// Whether the address that it was found by cannot be written.
    pub is_read_only: bool,
}

pub struct StaticVariable {
    /// Mangled.
    pub name: String,
    pub address: u64,
    pub size: u64,
    pub starts_as_zeros: bool,
}

type Symbol = Sym64<NativeEndian>;

/// A symbol table. A source file's own symbols follow one that names the file, and the global ones come last.
struct Table<'t> {
    symbols: &'t [Symbol],
    name: &'t dyn Fn(&Symbol) -> String,
    variable: &'t dyn Fn(&Symbol) -> StaticVariable,
}

impl ObjectFile {
    /// `dladdr` would wait for a library's constructors, which may be waiting for the driver. This does not.
    pub fn holding(address: u64) -> Option<Self> {
        type Search = (u64, Option<ObjectFile>);
        extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, search: *mut c_void) -> c_int {
            // SAFETY: the loader gives a description with that many segments and a C string, and
            // `search` is the one below.
            let (info, segments, name, (address, found)) = unsafe {
                let info = &*info;
                let segments = std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into());
                let name = CStr::from_ptr(info.dlpi_name);
                (info, segments, name, &mut *search.cast::<Search>())
            };
            let own = address.wrapping_sub(info.dlpi_addr);
            let holds = |it: &&libc::Elf64_Phdr| {
                it.p_type == libc::PT_LOAD && own.wrapping_sub(it.p_vaddr) < it.p_memsz
            };
            *found = segments.iter().find(holds).map(|segment| ObjectFile {
                path: match name.to_bytes() {
                    [] => "/proc/self/exe".into(),
                    name => OsStr::from_bytes(name).into(),
                },
                base: info.dlpi_addr,
                is_read_only: segment.p_flags & libc::PF_W == 0,
            });
            found.is_some().into()
        }
        let mut search: Search = (address, None);
        // SAFETY: `visit` takes the pointer for what it is, and does not keep it.
        unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut search).cast()) };
        search.1
    }

    pub fn variable_at(&self, address: u64) -> Option<StaticVariable> {
        let own = address.wrapping_sub(self.base);
        let holds = |it: &&Symbol| own.wrapping_sub(value(it)) < it.st_size(NativeEndian);
        self.with_table(|table| variables(table.symbols).find(holds).map(table.variable))
    }

    /// The variables of the source file whose device code is at an address. After a device link, they
    /// are those of every CUDA source, and the global ones.
    pub fn variables_beside(&self, image: u64) -> Option<Vec<StaticVariable>> {
        let image = image.wrapping_sub(self.base);
        self.with_table(|table| {
            let globals_start = table.symbols.partition_point(|it| it.is_local());
            let (locals, globals) = table.symbols.split_at(globals_start);
            let files = || locals.chunk_by(|_, next| next.st_type() != elf::STT_FILE);
            let own = files().find(|file| file.iter().any(|it| value(it) == image))?;
            let mut parts = vec![own];
            if (table.name)(&own[0]) == LINK_SOURCE {
                parts = Vec::from_iter(
                    files().filter(|it| (table.name)(&it[0]).ends_with(CUDA_SOURCE)),
                );
                parts.push(globals);
            }
            let all = parts.into_iter().flat_map(variables).take(MOST_VARIABLES);
            Some(all.map(table.variable).collect())
        })
    }

    /// A stripped file has an empty table.
    fn with_table<T>(&self, read: impl FnOnce(Table) -> Option<T>) -> Option<T> {
        let file = &ReadCache::new(File::open(&self.path).ok()?);
        let header = FileHeader64::<NativeEndian>::parse(file).ok()?;
        let sections = header.sections(NativeEndian, file).ok()?;
        let table = sections.symbols(NativeEndian, file, elf::SHT_SYMTAB).ok()?;
        let name = |symbol: &Symbol| {
            let name = table.symbol_name(NativeEndian, symbol).unwrap_or_default();
            String::from_utf8_lossy(name).into_owned()
        };
        let variable = |symbol: &Symbol| {
            let section = sections.section(SectionIndex(symbol.st_shndx(NativeEndian).into()));
            StaticVariable {
                name: name(symbol),
                address: self.base.wrapping_add(value(symbol)),
                size: symbol.st_size(NativeEndian),
                starts_as_zeros: section
                    .is_ok_and(|it| it.sh_type(NativeEndian) == elf::SHT_NOBITS),
            }
        };
        read(Table {
            symbols: table.symbols(),
            name: &name,
            variable: &variable,
        })
    }
}

fn value(symbol: &Symbol) -> u64 {
    symbol.st_value(NativeEndian)
}

fn variables(symbols: &[Symbol]) -> impl Iterator<Item = &Symbol> {
    (symbols.iter()).filter(|it| it.st_type() == elf::STT_OBJECT && it.st_size(NativeEndian) > 0)
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicU64;

    use super::*;

    #[test]
    fn a_static_variable_is_found_by_any_of_its_bytes() {
        static COUNTER: AtomicU64 = AtomicU64::new(0);
        let address = COUNTER.as_ptr() as u64;
        let file = ObjectFile::holding(address).unwrap();
        let variable = file.variable_at(address + 7).unwrap();
        assert!(variable.name.contains("COUNTER") && variable.starts_as_zeros);
        assert_eq!((variable.address, variable.size), (address, 8));
        assert!(!file.is_read_only);
        assert!(
            ObjectFile::holding("text".as_ptr() as u64)
                .unwrap()
                .is_read_only
        );
        assert!(ObjectFile::holding(&raw const address as u64).is_none());
    }
}
