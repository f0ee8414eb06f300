//! `cbank.toml`: finding it, and telling which of its entries no longer match the code.

mod read;
mod write;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cbank_opt::Plan;
use cbank_opt::tuning::{Tuning, kernel_names, table_label};
use serde::{Deserialize, Serialize};

pub use write::{Entry, updated};

pub const FILE_NAME: &str = "cbank.toml";
const FORMAT_VERSION: i64 = 1;

#[derive(clap::Args, Clone, Serialize, Deserialize)]
pub struct PlanSetting {
    /// The plan from `cbank tune`, or `none`. The default is the nearest cbank.toml in or above the
    /// current folder, or else the input's
    #[arg(long, env = "CBANK_PLAN", value_name = "FILE")]
    plan: Option<OsString>,
}

impl PlanSetting {
    /// The file that applies to an input, if there is one.
    pub fn locate(&self, input: &Path) -> Option<PathBuf> {
        self.locate_from(&std::env::current_dir().unwrap_or_default(), input)
    }

    /// The same for a process that runs in another folder.
    pub fn locate_from(&self, folder: &Path, input: &Path) -> Option<PathBuf> {
        match self.plan.as_ref().filter(|it| !it.is_empty()) {
            Some(path) => (path != "none").then(|| folder.join(path)),
            None => [Ok(folder.into()), folder.join(input).canonicalize()]
                .iter()
                .flatten()
                .flat_map(|start| start.ancestors())
                .map(|folder| folder.join(FILE_NAME))
                .find(|path| path.is_file()),
        }
    }

    pub fn open(&self, input: &Path) -> Result<PlanFile> {
        let path = self.locate(input);
        path.map_or(Ok(PlanFile::default()), |path| PlanFile::read(&path))
    }
}

/// A plan file, or the empty plan that stands for none.
#[derive(Default)]
pub struct PlanFile {
    pub path: PathBuf,
    pub text: String,
    pub tuning: Tuning,
    /// Each entry's line, and the source file that it names.
    origins: BTreeMap<String, (usize, Option<PathBuf>)>,
}

/// The tables that each kernel of an input reads, by the kernel's name in the PTX.
#[derive(Default)]
pub struct Readers(BTreeMap<String, BTreeSet<String>>);

impl Readers {
    pub fn of(plan: &Plan) -> Self {
        let mut readers = Self::default();
        for read in &plan.reads {
            let tables = readers.0.entry(read.kernel.clone()).or_default();
            tables.insert(table_label(read));
        }
        readers
    }

    pub fn add(&mut self, other: Self) {
        for (kernel, tables) in other.0 {
            self.0.entry(kernel).or_default().extend(tables);
        }
    }
}

impl PlanFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read the plan {}", path.display()))?;
        read::parse(path, text)
    }

    /// The tables that each entry's kernel reads, for the entries that name one of these kernels.
    fn matches<'m>(&'m self, readers: &'m Readers) -> BTreeMap<&'m String, BTreeSet<&'m String>> {
        let mut matched: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
        for (kernel, tables) in readers.0.iter().filter(|_| !self.tuning.is_empty()) {
            let names = kernel_names(kernel);
            let entries = names.iter().filter_map(|it| self.tuning.get_key_value(it));
            entries.for_each(|(name, _)| matched.entry(name).or_default().extend(tables));
        }
        matched
    }

    pub fn names_any(&self, readers: &Readers) -> bool {
        !self.matches(readers).is_empty()
    }

    /// A warning for each entry that should match something in this input, and does not.
    pub fn stale_entries(&self, input: &Path, readers: &Readers) -> Vec<String> {
        let matched = self.matches(readers);
        let mut warnings = Vec::new();
        for (name, choice) in &self.tuning {
            let (line, source) = &self.origins[name];
            let mut warn = |problem: String| {
                let path = self.path.display();
                warnings.push(format!(
                    "{path}:{line}: {problem}; tune again, or edit the entry"
                ));
            };
            let is_expected = source.as_ref().is_none_or(|it| self.leads_to(it, input));
            match matched.get(name) {
                _ if !is_expected => {}
                None => warn(format!("no kernel `{name}` reads constants here")),
                Some(read) => (choice.tables.keys())
                    .filter(|table| !read.contains(table))
                    .for_each(|table| warn(format!("`{name}` reads no table `{table}`"))),
            }
        }
        warnings
    }

    pub fn warn_of_stale_entries(&self, input: &Path, readers: &Readers) {
        for warning in self.stale_entries(input, readers) {
            crate::terminal::say(format_args!("warning: {warning}"));
        }
    }

    /// Whether an input is an entry's source or, going by its name, was built from it. A source that is
    /// gone may have become any file, and an empty one is never checked.
    fn leads_to(&self, source: &Path, input: &Path) -> bool {
        let stem = |path: &Path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            name.split('.').next().map(String::from)
        };
        match self.path.with_file_name(source).canonicalize() {
            _ if source.as_os_str().is_empty() => false,
            Err(_) => true,
            Ok(real) if source.extension() == input.extension() => {
                input.canonicalize().is_ok_and(|it| it == real)
            }
            Ok(_) => stem(source) == stem(input),
        }
    }
}
