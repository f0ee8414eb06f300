//! Finds what can assemble PTX: each ptxas in a toolkit or a Python environment, and each NVRTC and nvJitLink,
//! which have one inside.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

const VARIABLE: &str = "CBANK_PTXAS";

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Ptxas,
    Nvrtc,
    /// nvJitLink, which links one PTX input with these options.
    Linker(Vec<String>),
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Assembler {
    pub kind: Kind,
    pub path: PathBuf,
    /// The file's size and time, so that the cache tells an upgrade.
    stamp: (u64, i64),
}

impl Assembler {
    pub fn at(kind: Kind, path: &Path) -> Option<Self> {
        let path = path
            .canonicalize()
            .ok()
            .filter(|it| it.to_str().is_some())?;
        let file = path.metadata().ok().filter(|it| it.is_file())?;
        let stamp = (file.len(), file.mtime());
        Some(Self { kind, path, stamp })
    }

    /// Those that come with a library of NVIDIA's, in its toolkit or its Python environment.
    pub fn near(library: &Path) -> Vec<Self> {
        let is_site = |it: &&Path| it.ends_with("site-packages") || it.ends_with("dist-packages");
        let own = library.parent().into_iter().flat_map(libraries_in);
        let site = library.ancestors().find(is_site).map(in_site);
        let root = library.ancestors().nth(2).map(in_toolkit);
        own.chain(root.into_iter().chain(site).flatten()).collect()
    }
}

/// The ptxas that the user named, which is then the only assembler.
pub fn named() -> Result<Option<Assembler>> {
    let find = |name| {
        let path = which::which(&name).ok();
        let ptxas = path.and_then(|it| Assembler::at(Kind::Ptxas, &it));
        ptxas.with_context(|| format!("{VARIABLE} names {name:?}, which is not a program"))
    };
    (env::var_os(VARIABLE).filter(|it| !it.is_empty()).map(find)).transpose()
}

/// Those on `PATH`, in the toolkits, and in the Python environments of cbank and of this executable.
pub fn installed(executable: &Path) -> Vec<Assembler> {
    let variable = |name| env::var_os(name).map(PathBuf::from);
    let on_path = which::which_all("ptxas").into_iter().flatten();
    let mut all = Vec::from_iter(on_path.filter_map(|it| Assembler::at(Kind::Ptxas, &it)));
    let toolkits = ["CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"]
        .into_iter()
        .filter_map(variable);
    let toolkits = toolkits.chain(named_like("/usr/local".as_ref(), "cuda"));
    all.extend(toolkits.flat_map(|it| in_toolkit(&it)));

    let executables = [Some(executable.into()), env::current_exe().ok()]
        .into_iter()
        .flatten();
    let prefixes = executables.filter_map(|it: PathBuf| Some(it.ancestors().nth(2)?.to_owned()));
    let prefixes = prefixes.chain(
        ["VIRTUAL_ENV", "CONDA_PREFIX"]
            .into_iter()
            .filter_map(variable),
    );
    let pythons = prefixes.flat_map(|it| named_like(&it.join("lib"), "python"));
    let sites = pythons.flat_map(|it| ["site-packages", "dist-packages"].map(|name| it.join(name)));
    let listed = env::var_os("PYTHONPATH").unwrap_or_default();
    let sites = sites.chain(env::split_paths(&listed).filter(|it| it.is_absolute()));
    all.extend(sites.flat_map(|it| in_site(&it)));
    all
}

fn in_site(site: &Path) -> Vec<Assembler> {
    let roots = named_like(&site.join("nvidia"), "cu").into_iter();
    let roots = roots.chain(["nvidia/nvjitlink", "triton/backends/nvidia"].map(|it| site.join(it)));
    roots.flat_map(|it| in_toolkit(&it)).collect()
}

fn in_toolkit(root: &Path) -> Vec<Assembler> {
    let libraries = ["lib", "lib64"]
        .into_iter()
        .flat_map(|it| libraries_in(&root.join(it)));
    let ptxas = Assembler::at(Kind::Ptxas, &root.join("bin/ptxas"));
    ptxas.into_iter().chain(libraries).collect()
}

fn libraries_in(folder: &Path) -> Vec<Assembler> {
    let kinds = [
        ("libnvrtc.so.", Kind::Nvrtc),
        ("libnvJitLink.so.", Kind::Linker(Vec::new())),
    ];
    let of_kind = |(prefix, kind): (&str, Kind)| {
        let files = named_like(folder, prefix).into_iter();
        files.filter_map(move |it| Assembler::at(kind.clone(), &it))
    };
    kinds.into_iter().flat_map(of_kind).collect()
}

fn named_like(folder: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let entries = entries.filter(|it| {
        it.file_name()
            .as_encoded_bytes()
            .starts_with(prefix.as_bytes())
    });
    let mut paths = Vec::from_iter(entries.map(|it| it.path()));
    paths.sort();
    paths
}
