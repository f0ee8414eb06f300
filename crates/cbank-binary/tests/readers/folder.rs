//! Builds the sample programs in a temporary folder.

use std::fs;
use std::process::Command;

use cbank_binary::{Binary, Error, Layout};
use cbank_testkit::{repository_path, stdout_of, tool};

pub struct Folder(pub tempfile::TempDir);

impl Folder {
    /// A folder that holds `banks.cu`.
    pub fn new() -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        let source = repository_path("crates/cbank-binary/tests/programs/banks.cu");
        fs::copy(source, folder.0.path().join("banks.cu")).unwrap();
        folder
    }

    /// Runs a line such as `nvcc -c banks.cu`, with the toolkit's program if it has one.
    pub fn run(&self, line: &str) -> String {
        let (program, arguments) = line.split_once(' ').unwrap();
        let program = Some(tool(program))
            .filter(|path| path.exists())
            .unwrap_or(program.into());
        stdout_of(
            Command::new(program)
                .current_dir(&self.0)
                .args(arguments.split(' ')),
        )
    }

    /// The bytes of what nvcc makes with these arguments. It is kept as `out`.
    pub fn nvcc(&self, arguments: &str) -> Vec<u8> {
        self.run(&format!("nvcc {arguments} -o out"));
        self.read("out")
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.path().join(name)).unwrap()
    }

    pub fn write(&self, name: &str, contents: &str) {
        fs::write(self.0.path().join(name), contents).unwrap();
    }
}

/// Every module of a file, with its reads traced as far as the file allows.
pub fn layouts(file: &[u8]) -> Result<Vec<Layout>, Error> {
    let mut all = Vec::new();
    for unit in Binary::parse(file)?.units {
        let mut layouts = unit
            .modules()
            .map(Layout::of)
            .collect::<Result<Vec<_>, _>>()?;
        unit.trace_through_ptx(&mut layouts)?;
        all.extend(layouts);
    }
    Ok(all)
}
