//! Finds the code in an image that the GPUs would run, and the PTX that may be its source.
//!
//! Each part is replaced only by a rewrite of itself. So if the driver picks another entry of a fatbin than
//! the one expected here, that costs speed and nothing else.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use cbank_binary::{Arch, Binary, Cubin, Entry, EntryKind, Fatbin};

use super::flags;
use crate::assemblers::{Assembler, Kind};
use crate::job::{Compilation, Load, Source};
use crate::verdict::Obstacle;

/// The machine code of a part.
pub enum Code {
    Cubin(Vec<u8>),
    /// The driver or a linker makes it, and is of this CUDA release, such as `13.0`.
    MadeBy(String),
}

/// One cubin, or one PTX text that the driver or a linker compiles.
pub struct Part {
    /// Its place among a fatbin's entries or a link's inputs.
    pub entry: usize,
    pub ptx: String,
    pub code: Code,
    pub is_relocatable: bool,
    /// The flags of ptxas, for each GPU that gets different code of it.
    pub targets: Vec<Vec<String>>,
    pub assemblers: Vec<Assembler>,
}

pub fn of_fatbin(fatbin: &Fatbin, load: &Load) -> Result<Vec<Part>> {
    let mut parts: Vec<Part> = Vec::new();
    for &gpu in &load.architectures {
        let cubin = cubin_for(fatbin, gpu, load);
        // The driver may prefer LTO IR to PTX.
        let has_ir = newest(fatbin, EntryKind::LtoIr, |_| true).is_some();
        let ptx = newest(fatbin, EntryKind::Ptx, |it| {
            compiles_for(it, gpu) && !has_ir
        });
        let is_new = |&entry: &usize| !parts.iter().any(|it| it.entry == entry);
        let Some(entry) = cubin.or(ptx).filter(is_new) else {
            continue;
        };
        let part = match cubin {
            Some(_) => of_cubin_in(fatbin, entry, load)?,
            None => Some(compiled_by_driver(
                &fatbin.entries()[entry],
                fatbin.ptxas_flags(entry)?,
                load,
            )?),
        };
        parts.extend(part.map(|it| Part { entry, ..it }));
    }
    ensure!(!parts.is_empty(), Obstacle::NoPtx);
    Ok(parts)
}

fn newest(fatbin: &Fatbin, kind: EntryKind, suits: impl Fn(Arch) -> bool) -> Option<usize> {
    let entries = fatbin.entries().iter().enumerate();
    let suitable = entries.filter(|(_, it)| it.kind() == kind && suits(it.arch()));
    Some(suitable.max_by_key(|(_, it)| it.arch())?.0)
}

/// The entry whose machine code a GPU would run.
pub fn cubin_for(fatbin: &Fatbin, gpu: u32, load: &Load) -> Option<usize> {
    let is_loadable = |it: Arch| it.number / 10 == gpu / 10 && compiles_for(it, gpu);
    newest(fatbin, EntryKind::Cubin, is_loadable).filter(|_| !load.is_jit_forced)
}

/// It is `None` if the fatbin has no PTX that could be that cubin's source.
pub fn of_cubin_in(fatbin: &Fatbin, entry: usize, load: &Load) -> Result<Option<Part>> {
    let (entries, target) = (fatbin.entries(), fatbin.entries()[entry].arch());
    let suits = |it: Arch| {
        compiles_for(it, target.number) && (it.suffix.is_none() || target.suffix.is_some())
    };
    let part = |ptx: usize| {
        assembled(
            entries[ptx].text()?,
            &entries[entry],
            fatbin.ptxas_flags(ptx)?,
            load,
        )
    };
    newest(fatbin, EntryKind::Ptx, suits).map(part).transpose()
}

/// For PTX, or for a bare cubin of NVRTC's, with what it was made from.
pub fn of_module(image: &[u8], source: Option<&Source>, load: &Load) -> Result<Part> {
    let binary = Binary::parse(image)?;
    let module = &binary.units[0].entries[0];
    if binary.is_ptx {
        return compiled_by_driver(module, "", load);
    }
    let source = source.context(Obstacle::NoSource)?;
    match (&source.compiler, &source.inputs[..]) {
        (Compilation::ForNvidia, _) => bail!(Obstacle::Nvidia),
        (Compilation::Nvrtc(library), [ptx]) => made_by(library, ptx, module, load),
        _ => bail!(Obstacle::NoSource),
    }
}

/// For a cubin that NVRTC or nvJitLink assembled of this PTX.
pub fn made_by(library: &Path, ptx: &[u8], cubin: &Entry, load: &Load) -> Result<Part> {
    Ok(Part {
        assemblers: assemblers_for(library, load),
        ..assembled(text(ptx)?, cubin, "", load)?
    })
}

/// The cubin may come from a framework's cache, in a process that has loaded no compiler. So those near the
/// library that made it count too.
pub fn assemblers_for(library: &Path, load: &Load) -> Vec<Assembler> {
    let is_open = !crate::assemblers::named().is_ok_and(|it| it.is_some());
    let is_new = |it: &Assembler| {
        is_open && !matches!(it.kind, Kind::Linker(_)) && !load.assemblers.contains(it)
    };
    let near = Assembler::near(library).into_iter().filter(is_new);
    load.assemblers.iter().cloned().chain(near).collect()
}

pub fn text(ptx: &[u8]) -> Result<String> {
    Ok(str::from_utf8(ptx)?.trim_end_matches('\0').to_owned())
}

/// Whether PTX for one architecture can be assembled for a GPU.
fn compiles_for(arch: Arch, gpu: u32) -> bool {
    match arch.suffix {
        None => arch.number <= gpu,
        Some('f') => arch.number <= gpu && arch.number / 10 == gpu / 10,
        Some(_) => arch.number == gpu,
    }
}

fn assembled(ptx: String, cubin: &Entry, flags_of_ptx: &str, load: &Load) -> Result<Part> {
    let bytes = cubin.bytes()?.into_owned();
    let parsed = Cubin::parse(&bytes)?;
    let production = parsed.production();
    ensure!(!production.is_linked, Obstacle::Linked);
    let recorded = production.flags.as_deref().unwrap_or(flags_of_ptx);
    Ok(Part {
        entry: 0,
        ptx,
        targets: vec![flags::for_target(recorded, cubin.arch())],
        is_relocatable: parsed.is_relocatable(),
        code: Code::Cubin(bytes),
        assemblers: load.assemblers.clone(),
    })
}

fn compiled_by_driver(ptx: &Entry, recorded: &str, load: &Load) -> Result<Part> {
    let recorded =
        recorded.to_owned() + &flags::of_jit_options(&load.jit_options, &load.architectures)?;
    let target = |&gpu: &u32| {
        let mut arch = ptx.arch();
        arch.number = gpu;
        flags::for_target(&recorded, arch)
    };
    let gpus = load
        .architectures
        .iter()
        .filter(|&&it| compiles_for(ptx.arch(), it));
    let targets = Vec::from_iter(gpus.map(target));
    ensure!(!targets.is_empty(), Obstacle::NoPtx);
    Ok(Part {
        entry: 0,
        ptx: ptx.text()?,
        code: Code::MadeBy(load.driver_release()),
        is_relocatable: false,
        targets,
        assemblers: load.assemblers.clone(),
    })
}
