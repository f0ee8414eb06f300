//! Files what NVRTC and nvJitLink made each cubin from, under the cubin's hash. A framework may load that cubin
//! from its own cache in a later run.

use std::collections::HashMap;
use std::io;
use std::sync::Mutex;

use cbank_hook::protocol::{COMPILED, LINK_INPUT, LINK_START, LINKED, YES};
use cbank_system::{Cache, CacheKey};

use super::lock::lock;
use crate::frameworks;
use crate::job::{Compilation, Link, Source};
use crate::ownership::is_nvidias;
use crate::wire::{Input, Receive, Transmit};

fn key(cubin: &[u8]) -> CacheKey {
    CacheKey::new("source of a cubin, version 1").with(cubin)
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
            return file(cache, &cubin, &Source { compiler, inputs });
        }
        let handle = [input.word()?, input.word()?];
        // Out of the map, it holds up no other link while its process sends more.
        let mut source = lock(&self.links).remove(&handle);
        match (subject, &mut source) {
            (LINK_START, _) => source = Some(start(input)?),
            (LINK_INPUT, Some(Source { compiler, inputs })) => {
                if let (kind, Compilation::Link(link)) = (input.word()?, compiler) {
                    input.get_mut().put_word(YES)?;
                    inputs.push(input.counted()?);
                    link.kinds.push(kind as u32);
                }
            }
            (LINKED, Some(source)) => {
                if let (library, Compilation::Link(link)) = (input.path()?, &mut source.compiler) {
                    link.library = library;
                }
                file(&self.cache, &input.counted()?, source)?;
            }
            _ => source = None,
        }
        lock(&self.links).extend(source.map(|it| (handle, it)));
        Ok(())
    }
}

fn start(input: &mut Input) -> io::Result<Source> {
    let (caller, mut link) = (input.path()?, Link::default());
    for _ in 0..input.word()? {
        link.options
            .push(String::from_utf8_lossy(&input.counted()?).into());
    }
    Ok(Source {
        compiler: match is_nvidias(&caller) {
            true => Compilation::ForNvidia,
            false => Compilation::Link(link),
        },
        inputs: Vec::new(),
    })
}

fn file(cache: &Cache, cubin: &[u8], source: &Source) -> io::Result<()> {
    let mut bytes = Vec::new();
    source.write(&mut bytes)?;
    cache.put(&key(cubin), &bytes);
    Ok(())
}
