//! The module of an `-rdc` program: a cubin that nvlink made, and beside it the units that it was made of.

use std::ffi::OsString;
use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use cbank_binary::{Cubin, Fatbin};

use super::gate::read_cubin;
use super::parts::{self, Part};
use crate::assemblers::Kind;
use crate::job::Load;
use crate::verdict::Obstacle;

/// What the names of the functions in NVIDIA's device runtime start with.
const DEVICE_RUNTIME: &str = "__cudaCDP";

pub struct DeviceLink {
    /// The linked cubin's place among its fatbin's entries.
    pub entry: usize,
    cubin: Vec<u8>,
    arch: String,
    /// Each unit's relocatable cubin.
    objects: Vec<Vec<u8>>,
    /// The units that have PTX. The `entry` of each is its place among the objects.
    pub parts: Vec<Part>,
}

impl DeviceLink {
    /// One for each cubin of the fatbin that a GPU would run.
    pub fn all(fatbin: &Fatbin, units: &[Vec<u8>], load: &Load) -> Result<Vec<Self>> {
        let mut links: Vec<Self> = Vec::new();
        for &gpu in &load.architectures {
            // Without one, the driver links the units itself.
            let entry = parts::cubin_for(fatbin, gpu, load).context(Obstacle::Linked)?;
            if !links.iter().any(|it| it.entry == entry) {
                links.push(Self::new(fatbin, entry, units, load)?);
            }
        }
        Ok(links)
    }

    fn new(fatbin: &Fatbin, entry: usize, units: &[Vec<u8>], load: &Load) -> Result<Self> {
        let linked = fatbin.entries()[entry];
        let (mut objects, mut parts) = (Vec::new(), Vec::new());
        for unit in units {
            let unit = Fatbin::parse(unit)?.context(Obstacle::Linked)?;
            let index =
                parts::cubin_for(&unit, linked.arch().number, load).context(Obstacle::Linked)?;
            let object = unit.entries()[index].bytes()?.into_owned();
            let is_nvidias = (Cubin::parse(&object)?.functions().iter())
                .any(|it| it.name.starts_with(DEVICE_RUNTIME));
            if let Some(part) = parts::of_cubin_in(&unit, index, load)?.filter(|_| !is_nvidias) {
                parts.push(Part {
                    entry: objects.len(),
                    ..part
                });
            }
            objects.push(object);
        }
        ensure!(!parts.is_empty(), Obstacle::NoPtx);
        Ok(Self {
            entry,
            cubin: linked.bytes()?.into_owned(),
            arch: linked.arch().to_string(),
            objects,
            parts,
        })
    }

    /// Links with new objects at these places, by an nvlink that makes the shipped cubin of the shipped objects.
    pub fn with(&self, replacements: &[(usize, Vec<u8>)], load: &Load) -> Result<Vec<u8>> {
        let shipped = Cubin::parse(&self.cubin)?;
        let version = shipped.production().version;
        let mut failure =
            anyhow::Error::new(version.map_or(Obstacle::Linked, Obstacle::NoAssembler));
        let programs = load.assemblers.iter().filter(|it| it.kind == Kind::Ptxas);
        for nvlink in programs
            .map(|it| it.path.with_file_name("nvlink"))
            .filter(|it| it.is_file())
        {
            failure = match self.link(&nvlink, &[]) {
                Ok(again) if shipped.is_same_code(&Cubin::parse(&again)?) => {
                    return self.link(&nvlink, replacements);
                }
                Ok(_) => Obstacle::NotTheSource.into(),
                Err(error) => error,
            };
        }
        bail!(failure)
    }

    fn link(&self, nvlink: &Path, replacements: &[(usize, Vec<u8>)]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        let mut names: Vec<OsString> = Vec::new();
        for (index, object) in self.objects.iter().enumerate() {
            let new = replacements.iter().find(|it| it.0 == index);
            names.push(format!("{index}.cubin").into());
            fs::write(
                folder.path().join(&names[index]),
                new.map_or(object, |it| &it.1),
            )?;
        }
        // The build dropped the kernels that the host's code never names.
        let shipped = Cubin::parse(&self.cubin)?;
        let kernels = shipped.functions().iter().filter(|it| it.is_kernel);
        let kept = String::from_iter(kernels.map(|it| format!("--kernels-used={}\n", it.name)));
        fs::write(folder.path().join("kept"), kept)?;
        let mut command = Command::new(nvlink);
        command.args([
            "-arch",
            &self.arch,
            "--options-file=kept",
            "-o",
            "linked.cubin",
        ]);
        let status = command.args(names).current_dir(&folder).output()?.status;
        ensure!(status.success(), "nvlink ended with {status}");
        read_cubin(&folder.path().join("linked.cubin"))
    }
}
