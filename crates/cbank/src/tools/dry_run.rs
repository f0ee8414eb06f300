//! Reads the steps that `nvcc --dryrun` lists, which spares cbank from understanding nvcc's flags.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use cbank_opt::Ptxas;
use serde::{Deserialize, Serialize};

#[derive(Debug, Default)]
pub struct Steps {
    /// The variables that nvcc takes from its profile.
    pub environment: Vec<(OsString, OsString)>,
    /// Each run of cicc, which makes one source file's PTX for one virtual architecture.
    pub units: Vec<Unit>,
    /// The PTX files that go to ptxas as the user gave them.
    pub ptx_inputs: Vec<PathBuf>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unit {
    /// Such as `compute_90`.
    pub arch: OsString,
    pub relocatable: bool,
    output: OsString,
    /// The flags of each ptxas run that the PTX feeds.
    targets: Vec<Vec<OsString>>,
    /// For PTX that is only embedded or written out, the flags that its own architecture would get.
    stand_in: Vec<OsString>,
}

/// The word after a flag.
pub fn flag_value<'w>(words: &'w [OsString], flag: &str) -> Option<&'w OsStr> {
    let position = words.iter().position(|word| word == flag)?;
    words.get(position + 1).map(OsString::as_os_str)
}

impl Steps {
    pub fn parse(listing: &[u8]) -> Self {
        let mut steps = Self::default();
        for line in listing
            .split(|&byte| byte == b'\n')
            .filter_map(|it| it.strip_prefix(b"#$ "))
        {
            let name = line
                .iter()
                .take_while(|&&it| it.is_ascii_alphanumeric() || it == b'_')
                .count();
            if let (name, [b'=', value @ ..]) = line.split_at(name) {
                // nvcc echoes its own variables in quotes, and will read them again itself.
                if !name.starts_with(b"NVCC_") {
                    steps.environment.push((
                        OsStr::from_bytes(name).into(),
                        OsStr::from_bytes(value).into(),
                    ));
                }
                continue;
            }
            let words: Vec<OsString> = shlex::bytes::Shlex::new(line)
                .map(OsString::from_vec)
                .collect();
            match words
                .first()
                .and_then(|program| Path::new(program).file_name()?.to_str())
            {
                Some("cicc") => steps.units.extend(Unit::from_cicc(&words)),
                Some("ptxas") => steps.add_ptxas(&words[1..]),
                _ => {}
            }
        }
        steps
    }

    pub fn variable(&self, name: &str) -> Option<&OsStr> {
        let found = self.environment.iter().rfind(|(own, _)| own == name);
        found.map(|(_, value)| value.as_os_str())
    }

    /// After the flags come the input, `-o` and the output, and with `--threads` a redirection.
    fn add_ptxas(&mut self, words: &[OsString]) {
        let Some(input) = words
            .iter()
            .rposition(|word| word == "-o")
            .and_then(|at| at.checked_sub(1))
        else {
            return;
        };

        match self
            .units
            .iter_mut()
            .rfind(|unit| unit.output == words[input])
        {
            Some(unit) => unit.targets.push(words[..input].to_vec()),
            None => self.ptx_inputs.push(words[input].clone().into()),
        }
    }
}

impl Unit {
    fn from_cicc(words: &[OsString]) -> Option<Self> {
        let arch = flag_value(words, "-arch")?;
        let relocatable = words.iter().any(|word| word == "--device-c");
        let mut stand_in = vec![format!("-arch={}", arch.to_str()?.replace("compute", "sm"))];
        stand_in.extend(relocatable.then(|| "--compile-only".to_owned()));
        stand_in.extend(
            flag_value(words, "-maxreg").map(|it| format!("-maxrregcount={}", it.display())),
        );
        Some(Self {
            arch: arch.into(),
            relocatable,
            output: flag_value(words, "-o")?.into(),
            targets: Vec::new(),
            stand_in: stand_in.into_iter().map(OsString::from).collect(),
        })
    }

    /// Assembles as the real build will.
    pub fn assembler(&self, ptxas: impl Into<PathBuf>) -> Ptxas {
        let targets = match self.targets.is_empty() {
            true => std::slice::from_ref(&self.stand_in),
            false => &self.targets,
        };
        targets.iter().fold(Ptxas::new(ptxas), Ptxas::target)
    }
}
