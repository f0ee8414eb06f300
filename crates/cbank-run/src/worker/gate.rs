//! The proof that a part's PTX is the source of the code that would have run, and the assembler that gives it.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, bail, ensure};
use cbank_binary::Cubin;
use cbank_compile::files::as_ptxas_reads;
use cbank_compile::toolkit::PtxasRuns;
use object::Endianness;
use object::read::elf::ElfFile64;

use super::parts::{Code, Part};
use super::stand_in;
use crate::assemblers::{Assembler, Kind};
use crate::verdict::Obstacle;

/// A program that acts as ptxas when it is given these flags first.
pub struct Ptxas {
    program: PathBuf,
    first_flags: Vec<OsString>,
}

impl Ptxas {
    fn new(assembler: &Assembler) -> Result<Self> {
        let (program, first_flags) = match assembler.kind {
            Kind::Ptxas => (assembler.path.clone(), Vec::new()),
            _ => (
                std::env::current_exe()?,
                vec![
                    stand_in::ROLE.into(),
                    serde_json::to_string(assembler)?.into(),
                ],
            ),
        };
        Ok(Self {
            program,
            first_flags,
        })
    }

    fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(&self.first_flags);
        command
    }

    /// Such as `13.0`, unless the program does not work. A signal is an error, since that may not happen again.
    fn release(&self) -> Result<Option<String>> {
        let Ok(Output { status, stdout, .. }) = self.command().arg("--version").output() else {
            return Ok(None);
        };
        ensure!(status.code().is_some(), "ptxas ended with {status}");
        let text = String::from_utf8_lossy(&stdout);
        let release = text
            .split_once("release ")
            .and_then(|it| it.1.split_once(','));
        Ok(release.map(|it| it.0.to_owned()))
    }

    pub fn assemble(&self, ptx: &str, flags: &[String]) -> Result<Vec<u8>> {
        let folder = tempfile::tempdir()?;
        let [input, output] = ["in.ptx", "out.cubin"].map(|it| folder.path().join(it));
        fs::write(&input, as_ptxas_reads(ptx))?;
        let Output { status, stderr, .. } = self
            .command()
            .args(flags)
            .arg("-o")
            .args([&output, &input])
            .output()?;
        let log = String::from_utf8_lossy(&stderr);
        // The text before it names a temporary file.
        let complaint = log.lines().next().and_then(|it| it.split_once(" : "));
        let complaint = complaint.map_or(String::new(), |it| format!(": {}", it.1));
        ensure!(status.success(), "ptxas ended with {status}{complaint}");
        read_cubin(&output)
    }

    /// The runs that validate a rewrite of the part.
    pub fn runs(&self, part: &Part) -> PtxasRuns {
        part.targets
            .iter()
            .fold(PtxasRuns::new(&self.program), |runs, flags| {
                let flags = self
                    .first_flags
                    .iter()
                    .cloned()
                    .chain(flags.iter().map(OsString::from));
                runs.with(flags.collect(), false)
            })
    }
}

/// NVIDIA's tools exit with 0 even if the disk had no room, and the driver would read past a cubin that is cut short.
pub fn read_cubin(path: &Path) -> Result<Vec<u8>> {
    let bytes = fs::read(path)?;
    // This reads the tables of sections and of segments, which come last.
    ensure!(
        ElfFile64::<Endianness>::parse(&*bytes).is_ok(),
        "a new cubin is cut short, as on a full disk"
    );
    Ok(bytes)
}

/// The assembler that makes the part's own machine code of its untouched PTX. Where the driver or a linker compiles
/// the PTX, that is the source by definition, and the assembler has to be of the same release.
pub fn prove(part: &Part) -> Result<Ptxas> {
    let (version, cubin) = match &part.code {
        Code::Cubin(bytes) => {
            let cubin = Cubin::parse(bytes)?;
            (
                cubin.production().version.context(Obstacle::NotTheSource)?,
                Some(cubin),
            )
        }
        Code::MadeBy(release) => (release.clone(), None),
    };
    let release = Vec::from_iter(version.split('.').take(2)).join(".");
    let mut failure = anyhow::Error::new(Obstacle::NoAssembler(version.clone()));
    for assembler in &part.assemblers {
        let ptxas = Ptxas::new(assembler)?;
        if ptxas.release()?.as_ref() != Some(&release) {
            continue;
        }
        let assemble = |flags: &Vec<String>| ptxas.assemble(&part.ptx, flags);
        let made = match part
            .targets
            .iter()
            .map(assemble)
            .collect::<Result<Vec<_>>>()
        {
            Ok(made) => made,
            Err(error) => {
                failure = error;
                continue;
            }
        };
        let made = Cubin::parse(&made[0])?;
        if cubin.as_ref().is_none_or(|it| it.is_same_code(&made)) {
            return Ok(ptxas);
        }
        if made.production().version.as_ref() == Some(&version) {
            failure = Obstacle::NotTheSource.into();
        }
    }
    bail!(failure)
}
