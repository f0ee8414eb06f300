//! What cbank's tests and benchmarks share: a pinned CUDA compiler and the sample programs.
//!
//! Everything here panics on failure, so that a missing tool fails a test instead of skipping it.

pub mod arena;

use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};
use std::sync::OnceLock;

/// A path given from the root of the repository, such as `tests/cases/full-bank.cu`.
pub fn repository_path(relative: &str) -> PathBuf {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2);
    root.expect("the crate lies two folders deep")
        .join(relative)
}

/// The toolkit's root folder: `CBANK_TEST_TOOLKIT`, or the pinned wheels, installed on first use.
pub fn toolkit() -> &'static Path {
    static ROOT: OnceLock<PathBuf> = OnceLock::new();
    ROOT.get_or_init(|| {
        std::env::var_os("CBANK_TEST_TOOLKIT").map_or_else(
            || install_pinned_wheels("toolkit").join("nvidia/cu13"),
            PathBuf::from,
        )
    })
}

/// The folder of NVRTC and nvJitLink, from pinned wheels that bring no ptxas.
pub fn run_time_compilers() -> &'static Path {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    FOLDER.get_or_init(|| install_pinned_wheels("run-time-compilers").join("nvidia/cu13/lib"))
}

/// One of the toolkit's programs, such as `nvcc`.
pub fn tool(name: &str) -> PathBuf {
    toolkit().join("bin").join(name)
}

/// A `PATH` that finds the toolkit first.
pub fn path_with_toolkit() -> OsString {
    let inherited = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::iter::once(toolkit().join("bin")).chain(std::env::split_paths(&inherited));
    std::env::join_paths(folders).expect("the toolkit's path has no separator in it")
}

/// The flag that nvcc needs to link a program: the wheels keep their libraries in `lib`, not `lib64`.
pub fn library_flag() -> String {
    format!("-L{}", toolkit().join("lib").display())
}

/// The number of the GPU's architecture, such as `90`.
pub fn native_arch() -> &'static str {
    static ARCH: OnceLock<String> = OnceLock::new();
    ARCH.get_or_init(|| {
        let mut nvcc = Command::new(tool("nvcc"));
        let steps = run(nvcc.args(["--dryrun", "-arch=native", "-cubin", "any.cu"])).stderr;
        let steps = String::from_utf8_lossy(&steps);
        let (_, rest) = steps.split_once("-arch=sm_").expect("nvcc runs ptxas");
        rest.chars().take_while(char::is_ascii_digit).collect()
    })
}

/// What `-arch=native` means. With that flag, every run of nvcc would start the driver to ask.
pub fn native_code_flag() -> String {
    format!("-gencode=arch=compute_{0},code=sm_{0}", native_arch())
}

/// Runs a command that has to succeed.
pub fn run(command: &mut Command) -> Output {
    let output = command
        .output()
        .unwrap_or_else(|error| panic!("cannot start {command:?}: {error}"));
    assert!(
        output.status.success(),
        "{command:?} ended with {}\n{}{}",
        output.status,
        String::from_utf8_lossy(&output.stdout),
        String::from_utf8_lossy(&output.stderr),
    );
    output
}

/// Runs a command that has to succeed, and returns what it printed.
pub fn stdout_of(command: &mut Command) -> String {
    String::from_utf8_lossy(&run(command).stdout).into_owned()
}

/// The PTX that nvcc makes of a CUDA file.
pub fn compile_to_ptx(source: &Path, flags: &[&str]) -> String {
    let mut nvcc = Command::new(tool("nvcc"));
    stdout_of(nvcc.args(["-ptx", "-o", "-"]).args(flags).arg(source))
}

/// Installs the wheels that `NAME.txt` lists into `target/NAME`, unless they are there.
fn install_pinned_wheels(name: &str) -> PathBuf {
    let list = repository_path(&format!("crates/cbank-testkit/{name}.txt"));
    let wheels = fs::read_to_string(&list).expect("the list is in the repository");
    let target = repository_path("target");
    fs::create_dir_all(&target).expect("the target folder is writable");
    // Test programs may run side by side, and only one of them should install.
    let lock = File::create(target.join("toolkit.lock")).expect("the target folder is writable");
    lock.lock().expect("the target folder supports locks");

    let folder = target.join(name);
    let receipt = folder.join("installed.txt");
    if fs::read_to_string(&receipt).ok().as_deref() != Some(&wheels) {
        run(Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--upgrade", "--target"])
            .arg(&folder)
            .arg("--requirement")
            .arg(list));
        fs::write(&receipt, wheels).expect("the target folder is writable");
    }
    folder
}
