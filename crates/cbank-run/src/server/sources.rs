//! Files what NVRTC or a linker made each cubin from, under the cubin's hash. A framework may load that cubin
//! from its own cache in a later run.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::sync::Mutex;

use cbank_hook::protocol::{COMPILED, DRIVER_LINK_START, LINK_INPUT, LINK_START, LINKED, YES};
use cbank_system::{Cache, CacheKey};

use super::lock::lock;
use crate::frameworks;
use crate::job::{Compilation, Link, Source, input_kind, jit_option};
use crate::ownership::is_nvidias;
use crate::wire::{Input, Receive, Transmit};

fn key(cubin: &[u8]) -> CacheKey {
    CacheKey::new("source of a cubin, version 2").with(cubin)
}

pub struct Sources {
    cache: Cache,
    of_frameworks: Cache,
    /// The links that are under way, by process and handle.
    links: Mutex<HashMap<[u64; 2], Source>>,
}

impl Sources {
    pub fn new(cache: &Cache) -> io::Result<Self> {
        Ok(Self {
            cache: cache.clone(),
            of_frameworks: frameworks::sources(cache)?,
            links: Mutex::default(),
        })
    }

    /// The record of what a cubin was made from.
    pub fn of(&self, cubin: &[u8]) -> Option<Vec<u8>> {
        let key = key(cubin);
        self.of_frameworks
            .get(&key)
            .or_else(|| self.cache.get(&key))
    }

    /// Takes in one report of a compiler's call.
    pub fn note(&self, subject: u64, input: &mut Input) -> io::Result<()> {
        if subject == COMPILED {
            let (caller, library, cubin, ptx) = (
                input.path()?,
                input.path()?,
                input.counted()?,
                input.counted()?,
            );
            let (compiler, inputs) = match is_nvidias(&caller) {
                true => (Compilation::ForNvidia, Vec::new()),
                false => (Compilation::Nvrtc(library), vec![ptx]),
            };
            let cache = match frameworks::keeps_cubins(&caller) {
                true => &self.of_frameworks,
                false => &self.cache,
            };
            return file(cache, &cubin, &Source::new(compiler, inputs));
        }
        let handle = [input.word()?, input.word()?];
        // Out of the map, it holds up no other link while its process sends more.
        let mut source = lock(&self.links).remove(&handle);
        match (subject, &mut source) {
            (LINK_START | DRIVER_LINK_START, _) => source = Some(start(subject, input)?),
            (LINK_INPUT, Some(source)) => {
                if let (kind, Compilation::Link(link)) = (input.word()?, &mut source.compiler) {
                    input.get_mut().put_word(YES)?;
                    let bytes = input.counted()?;
                    link.kinds.push(match link.library {
                        Some(_) => kind as u32,
                        None => of_drivers_kind(kind, &bytes),
                    });
                    source.origins.push(self.of(&bytes).unwrap_or_default());
                    source.inputs.push(bytes);
                }
            }
            (LINKED, Some(source)) => {
                if let (path, Compilation::Link(link)) = (input.path()?, &mut source.compiler) {
                    link.library = link.library.as_ref().and(Some(path));
                }
                file(&self.cache, &input.counted()?, source)?;
            }
            _ => source = None,
        }
        lock(&self.links).extend(source.map(|it| (handle, it)));
        Ok(())
    }
}

fn start(subject: u64, input: &mut Input) -> io::Result<Source> {
    let (caller, mut link) = (input.path()?, Link::default());
    if subject == LINK_START {
        // Its path comes with the cubin.
        link.library = Some(PathBuf::new());
        link.options = Vec::from_iter(
            input
                .list()?
                .iter()
                .map(|it| String::from_utf8_lossy(it).into()),
        );
    } else {
        link.options = input
            .jit_options()?
            .into_iter()
            .filter_map(of_drivers_option)
            .collect();
    }
    let compiler = match is_nvidias(&caller) {
        true => Compilation::ForNvidia,
        false => Compilation::Link(link),
    };
    Ok(Source::new(compiler, Vec::new()))
}

/// nvJitLink's form of a `CUjit_option`. If one of the others changes the code, the proof fails.
fn of_drivers_option(option: (u32, u32)) -> Option<String> {
    match option {
        (jit_option::MAX_REGISTERS, count @ 1..) => Some(format!("-maxrregcount={count}")),
        (jit_option::OPTIMIZATION_LEVEL, level @ ..3) => Some(format!("-Xptxas=-O{level}")),
        (jit_option::DEBUG_INFO, 1..) => Some("-g".into()),
        (jit_option::LINE_INFO, 1..) => Some("-lineinfo".into()),
        _ => None,
    }
}

/// nvJitLink's form of a `CUjitInputType`.
fn of_drivers_kind(kind: u64, bytes: &[u8]) -> u32 {
    use input_kind::{CUBIN, FATBIN, LIBRARY, LTO_IR, OBJECT, PTX};
    match [CUBIN, PTX, FATBIN, OBJECT, LIBRARY].get(kind as usize) {
        // CuPy calls its cubins PTX.
        Some(&PTX) if bytes.starts_with(b"\x7fELF") => CUBIN,
        known => known.copied().unwrap_or(LTO_IR),
    }
}

fn file(cache: &Cache, cubin: &[u8], source: &Source) -> io::Result<()> {
    let mut bytes = Vec::new();
    source.write(&mut bytes)?;
    cache.put(&key(cubin), &bytes);
    Ok(())
}
