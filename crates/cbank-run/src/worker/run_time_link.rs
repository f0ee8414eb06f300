//! A cubin that nvJitLink or the driver linked. The driver links only for a process that has a context, so the
//! nvJitLink of its release stands in for it.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cbank_binary::{Binary, Cubin, Entry, Fatbin};

use super::compilers::Compiler;
use super::parts::{self, Code, Part};
use super::{flags, gate};
use crate::assemblers::{Assembler, Kind};
use crate::job::input_kind::{CUBIN, LTO_IR, PTX};
use crate::job::{Link, Load, Source};
use crate::verdict::Obstacle;

/// An `nvJitLinkInputType`, and the contents.
type Input = (u32, Vec<u8>);

pub enum Linked {
    /// All of the cubin comes from one PTX text.
    Whole(Part),
    Units(Units),
}

pub struct Units {
    linker: Linker,
    cubin: Vec<u8>,
    inputs: Vec<Input>,
    /// The inputs that have PTX.
    pub parts: Vec<Part>,
}

struct Linker {
    path: PathBuf,
    library: Compiler,
    /// Such as `13.0`.
    release: String,
    options: Vec<String>,
}

pub fn read(image: &[u8], link: &Link, source: &Source, load: &Load) -> Result<Linked> {
    let binary = Binary::parse(image)?;
    let cubin = &binary.units[0].entries[0];
    let mut linker = Linker::like(link, cubin, load)?;
    let inputs = Vec::from_iter(link.kinds.iter().copied().zip(source.inputs.clone()));
    if let [(PTX, ptx)] = &inputs[..] {
        return Ok(Linked::Whole(linker.only_input(ptx, image)?));
    }
    if let Some(ptx) = linker.optimized_ptx(&inputs)? {
        return parts::made_by(&linker.path, &ptx, cubin, load).map(Linked::Whole);
    }

    // nvJitLink makes one unit of all the LTO IR, and links that last.
    let (ir, others): (Vec<_>, Vec<_>) =
        (inputs.into_iter().zip(&source.origins)).partition(|it| it.0.0 == LTO_IR);
    let (mut inputs, origins): (Vec<Input>, Vec<_>) = others.into_iter().unzip();
    if !ir.is_empty() {
        let ptx = linker.optimized_ptx(&Vec::from_iter(ir.into_iter().map(|it| it.0)))?;
        inputs.push((PTX, ptx.context(Obstacle::Linked)?));
        linker.options.retain(|it| it != "-lto");
    }
    let mut parts = Vec::new();
    for (entry, (_, bytes)) in inputs.iter().enumerate() {
        let origin = origins.get(entry).and_then(|it| Source::read(&it[..]).ok());
        let part = linker.unit(bytes, origin.as_ref(), cubin, load)?;
        parts.extend(part.map(|it| Part { entry, ..it }));
    }
    ensure!(!parts.is_empty(), Obstacle::NoPtx);
    Ok(Linked::Units(Units {
        linker,
        cubin: image.into(),
        inputs,
        parts,
    }))
}

impl Units {
    /// Links with new contents at these places, if the same steps make the program's cubin of the old contents.
    pub fn with(&self, replacements: &[(usize, Vec<u8>)]) -> Result<Vec<u8>> {
        let (mut old, mut new) = (self.inputs.clone(), self.inputs.clone());
        for part in &self.parts {
            let replacement = replacements.iter().find(|it| it.0 == part.entry);
            let [before, after] = match &part.code {
                Code::Cubin(cubin) => {
                    [cubin, replacement.map_or(cubin, |it| &it.1)].map(Vec::clone)
                }
                // The link gets the code of the assembler that validated the rewrite.
                Code::MadeBy(_) => {
                    let ptxas = gate::prove(part)?;
                    let assemble = |ptx: &str| ptxas.assemble(ptx, &part.targets[0]);
                    let before = assemble(&part.ptx)?;
                    let after = replacement.map(|it| assemble(&parts::text(&it.1)?));
                    [before.clone(), after.transpose()?.unwrap_or(before)]
                }
            };
            (old[part.entry], new[part.entry]) = ((CUBIN, before), (CUBIN, after));
        }
        let link = |inputs| self.linker.link(&[], inputs, "nvJitLinkGetLinkedCubin");
        let again = link(&old)?.context(Obstacle::Linked)?;
        ensure!(
            Cubin::parse(&self.cubin)?.is_same_code(&Cubin::parse(&again)?),
            Obstacle::Linked
        );
        link(&new)?.context("the rewritten units do not link")
    }
}

impl Linker {
    fn like(link: &Link, cubin: &Entry, load: &Load) -> Result<Self> {
        let open = |path: &Path, options: &[String]| {
            let library = Compiler::open(path)?;
            let (major, minor) = library.version("nvJitLinkVersion")?;
            anyhow::Ok(Self {
                path: path.into(),
                library,
                release: format!("{major}.{minor}"),
                options: options.into(),
            })
        };
        if let Some(path) = &link.library {
            return open(path, &link.options);
        }
        let options = [&link.options[..], &[format!("-arch={}", cubin.arch())]].concat();
        let mut all = (load.linkers.iter()).filter_map(|it| open(&it.path, &options).ok());
        (all.find(|it| it.release == load.driver_release()))
            .context(Obstacle::NoLinker(load.driver_release()))
    }

    fn link(&self, more: &[&str], inputs: &[Input], getter: &str) -> Result<Option<Vec<u8>>> {
        let more = more.iter().chain(&["-no-cache"]).map(|it| it.to_string());
        let options = Vec::from_iter(self.options.iter().cloned().chain(more));
        let inputs = Vec::from_iter(inputs.iter().map(|it| (it.0, &it.1[..])));
        Ok(self.library.link(&options, &inputs, getter)?.0)
    }

    /// The PTX that link-time optimization made. There is none unless all the inputs have LTO IR.
    fn optimized_ptx(&self, inputs: &[Input]) -> Result<Option<Vec<u8>>> {
        match self.options.iter().any(|it| it == "-lto") {
            true => self.link(&["-ptx"], inputs, "nvJitLinkGetLinkedPtx"),
            false => Ok(None),
        }
    }

    /// The link itself serves as the assembler, so this needs no other.
    fn only_input(&self, ptx: &[u8], cubin: &[u8]) -> Result<Part> {
        let linker = Assembler::at(Kind::Linker(self.options.clone()), &self.path);
        Ok(Part {
            entry: 0,
            ptx: parts::text(ptx)?,
            code: Code::Cubin(cubin.into()),
            is_relocatable: false,
            targets: vec![Vec::new()],
            assemblers: Vec::from_iter(linker),
        })
    }

    /// One of several inputs, if it is PTX, a cubin of NVRTC's or a fatbin with both kinds of code.
    fn unit(
        &self,
        bytes: &[u8],
        origin: Option<&Source>,
        linked: &Entry,
        load: &Load,
    ) -> Result<Option<Part>> {
        if origin.is_some() {
            return Ok(parts::of_module(bytes, origin, load).ok());
        }
        if let Ok(Some(fatbin)) = Fatbin::parse(bytes) {
            let entry = parts::cubin_for(&fatbin, linked.arch().number, load);
            return entry.map_or(Ok(None), |it| parts::of_cubin_in(&fatbin, it, load));
        }
        if !Binary::parse(bytes).is_ok_and(|it| it.is_ptx) {
            return Ok(None);
        }
        Ok(Some(Part {
            entry: 0,
            ptx: parts::text(bytes)?,
            code: Code::MadeBy(self.release.clone()),
            is_relocatable: true,
            targets: vec![flags::of_link(&self.options, linked.arch())],
            assemblers: parts::assemblers_for(&self.path, load),
        }))
    }
}
