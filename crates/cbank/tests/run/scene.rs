//! A folder with the stand-in driver, a program that loads modules, and the example's kernel.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::LazyLock;

use cbank_binary::{Binary, Cubin, EntryKind, REWRITE_MARKER};
use cbank_testkit::{repository_path, run, tool};

use crate::workshop::Workshop;

pub const CBANK: &str = env!("CARGO_BIN_EXE_cbank");
pub const LINK: &str = "./libcuda.so.1 -Wl,-rpath=$ORIGIN";

/// The files that every scene starts with, built once.
static FILES: LazyLock<Vec<(&str, Vec<u8>)>> = LazyLock::new(|| {
    let scene = Scene(Workshop::new());
    let kernel = fs::read(repository_path("examples/substitute.cu")).unwrap();
    scene.0.write("kernel.cu", kernel);
    scene.0.write("driver.c", include_str!("driver.c"));
    scene.0.write("client.c", include_str!("client.c"));
    scene.build(
        "gcc",
        "-shared -fPIC driver.c -o libcuda.so.1 -Wl,-soname=libcuda.so.1",
    );
    scene.build("gcc", &format!("client.c -o client {LINK}"));
    scene.build("nvcc", "-arch=sm_90 -fatbin kernel.cu --keep");
    let names = [
        "kernel.cu",
        "kernel.ptx",
        "kernel.sm_90.cubin",
        "kernel.fatbin",
        "client.c",
        "client",
        "libcuda.so.1",
    ];
    names.map(|name| (name, scene.read(name))).into()
});

pub struct Scene(pub Workshop);

/// What one command did.
pub struct Ran {
    pub output: String,
    pub errors: String,
    /// What the driver was given, by process and then in order.
    pub images: Vec<Vec<u8>>,
}

impl Ran {
    pub fn are_rewritten(&self) -> Vec<bool> {
        self.images.iter().map(|it| is_rewritten(it)).collect()
    }
}

impl Scene {
    pub fn new() -> Self {
        let scene = Self(Workshop::new());
        FILES
            .iter()
            .for_each(|(name, bytes)| scene.program(name, bytes));
        scene
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.0.path().join(name)
    }

    pub fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).unwrap()
    }

    /// Another test may fork while a file is open for writing, and that file then cannot be run. So `cp` makes it.
    pub fn program(&self, name: &str, contents: impl AsRef<[u8]>) {
        self.0.write("contents", contents);
        self.build("cp", &format!("contents {name}"));
        self.set_mode(name, 0o755);
    }

    pub fn set_mode(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn build(&self, program: &str, arguments: &str) {
        run(&mut self.0.command(program, arguments));
    }

    /// cbank, with a cache of the scene's own and the pinned ptxas.
    pub fn cbank(&self, arguments: &str) -> Command {
        let mut command = self.0.command(CBANK, arguments);
        command.env("CBANK_CACHE", self.path("cache"));
        command.env("CBANK_PTXAS", tool("ptxas"));
        command
    }

    /// Runs a command that has to succeed.
    pub fn observe(&self, command: &mut Command) -> Ran {
        let finished = run(command);
        Ran {
            output: String::from_utf8(finished.stdout).unwrap(),
            errors: String::from_utf8(finished.stderr).unwrap(),
            images: self.take_images(),
        }
    }

    pub fn take_images(&self) -> Vec<Vec<u8>> {
        let files = fs::read_dir(self.path("loaded")).into_iter().flatten();
        let mut paths = Vec::from_iter(files.map(|it| it.unwrap().path()));
        paths.sort();
        let images = paths.iter().map(|it| fs::read(it).unwrap()).collect();
        _ = fs::remove_dir_all(self.path("loaded"));
        images
    }

    /// Gives the client pairs of a way and a file, under `cbank run`. The driver has to take each.
    pub fn load(&self, loads: &str, variables: &[(&str, &str)]) -> Ran {
        let mut command = self.cbank(&format!("run -- ./client {loads}"));
        let ran = self.observe(command.envs(variables.iter().copied()));
        assert_eq!(
            ran.output,
            "0\n".repeat(loads.split(' ').count() / 2),
            "{}",
            ran.errors
        );
        ran
    }

    /// Asserts that the image's machine code is what `cbank nvcc` makes of the kernel with these flags.
    #[track_caller]
    pub fn assert_as_built(&self, image: &[u8], flags: &str) {
        self.build(
            CBANK,
            &format!("nvcc {flags} -cubin kernel.cu -o built.cubin"),
        );
        let (built, loaded) = (self.read("built.cubin"), modules(image, EntryKind::Cubin));
        let is_same = |it: &Vec<u8>| {
            Cubin::parse(it)
                .unwrap()
                .is_same_code(&Cubin::parse(&built).unwrap())
        };
        assert!(
            is_rewritten(&built) && loaded.iter().any(is_same),
            "{flags}"
        );
    }
}

/// An image's modules of one kind, decompressed.
pub fn modules(image: &[u8], kind: EntryKind) -> Vec<Vec<u8>> {
    let binary = Binary::parse(image).unwrap();
    let entries = binary.units[0]
        .entries
        .iter()
        .filter(|it| it.kind() == kind);
    entries.map(|it| it.bytes().unwrap().into_owned()).collect()
}

/// A replacement is never compressed.
pub fn is_rewritten(image: &[u8]) -> bool {
    (image.windows(REWRITE_MARKER.len())).any(|it| it == REWRITE_MARKER.as_bytes())
}
