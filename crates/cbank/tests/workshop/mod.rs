//! A folder in which tests build programs and run cbank on them.

use std::fs;
use std::process::Command;

use cbank_testkit::{library_flag, path_with_toolkit, repository_path, run};

/// A temporary folder to run commands in.
pub struct Workshop(pub tempfile::TempDir);

impl Workshop {
    pub fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    /// A folder in which `case.cu` is one of `tests/cases`.
    pub fn with_case(name: &str) -> Self {
        let workshop = Self::new();
        let source = repository_path(&format!("tests/cases/{name}.cu"));
        workshop.write("case.cu", fs::read(source).unwrap());
        workshop
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.0.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    pub fn command(&self, program: &str, arguments: &str) -> Command {
        let mut command = Command::new(program);
        command
            .current_dir(&self.0)
            .env("PATH", path_with_toolkit())
            .args(arguments.split(' '));
        command
    }

    pub fn nvcc(&self, arguments: &str) {
        run(self
            .command("nvcc", arguments)
            .args(["-arch=sm_90", &library_flag()]));
    }

    /// Compiles the case's two units into `1.o` and `2.o`.
    pub fn compile_units(&self, mode: &str) {
        for unit in [1, 2] {
            self.nvcc(&format!("{mode} -DUNIT={unit} case.cu -o {unit}.o"));
        }
    }
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    let mut rest = text;
    for part in parts {
        let (_, after) = rest
            .split_once(part)
            .unwrap_or_else(|| panic!("no `{part}` in\n{text}"));
        rest = after;
    }
}
