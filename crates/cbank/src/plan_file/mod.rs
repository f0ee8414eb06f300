//! `cbank.toml`: finding it, and telling which of its entries no longer match the code.

mod read;
mod scope;
mod write;

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use cbank_opt::Plan;
use cbank_opt::tuning::{Tuning, kernel_names, table_label};
use serde::{Deserialize, Serialize};

use scope::Evidence;
pub use scope::Provenance;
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
    pub fn none() -> Self {
        let plan = Some("none".into());
        Self { plan }
    }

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

    /// Reads the file that applies to an input. With none, the plan is empty.
    pub fn open(&self, input: &Path) -> Result<PlanFile> {
        let path = self.locate(input);
        let file = path.map_or(Ok(PlanFile::default()), |path| PlanFile::read(&path))?;
        let is_named = self.plan.as_ref().is_some_and(|it| !it.is_empty());
        Ok(PlanFile { is_named, ..file })
    }
}

/// A plan file, or the empty plan that stands for none.
#[derive(Default)]
pub struct PlanFile {
    pub path: PathBuf,
    pub text: String,
    pub tuning: Tuning,
    scopes: BTreeMap<String, Scope>,
    /// Whether the user named it, and cbank did not just find it.
    is_named: bool,
}

/// An entry's line, and the sources that it applies to.
struct Scope {
    line: usize,
    /// Relative to the plan file. With none, the entry applies everywhere.
    sources: Vec<PathBuf>,
    may_be_absent: bool,
}

/// The entries that applied to an input's modules, each with the tables that its kernels read.
/// That is `None` for an entry that matched no kernel.
#[derive(Default)]
pub struct Usage(BTreeMap<String, Option<BTreeSet<String>>>);

impl Usage {
    pub fn of(entries: &Tuning, plan: &Plan) -> Self {
        let mut usage = Self(entries.keys().map(|name| (name.clone(), None)).collect());
        let kernels = plan.reads.chunk_by(|a, b| a.kernel == b.kernel);
        for reads in kernels.filter(|_| !entries.is_empty()) {
            let mut names = kernel_names(&reads[0].kernel).into_iter();
            if let Some(name) = names.find(|it| entries.contains_key(it)) {
                let tables = usage.0.entry(name).or_default().get_or_insert_default();
                tables.extend(reads.iter().map(table_label));
            }
        }
        usage
    }

    /// Adds another module's.
    pub fn add(&mut self, other: Self) {
        for (name, tables) in other.0 {
            let own = self.0.entry(name).or_default();
            if let Some(tables) = tables {
                own.get_or_insert_default().extend(tables);
            }
        }
    }

    pub fn matched_a_kernel(&self) -> bool {
        self.0.values().any(Option::is_some)
    }
}

impl PlanFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = fs::read_to_string(path);
        let text = text.with_context(|| format!("cannot read the plan {}", path.display()))?;
        Self::parse(path, text)
    }

    /// The entries that apply to a module.
    pub fn entries_for(&self, provenance: Provenance) -> Tuning {
        let mut entries = self.tuning.clone();
        let evidence = LazyCell::new(|| Evidence::of(provenance));
        entries.retain(|name, _| {
            let mut sources = self
                .sources_of(name)
                .iter()
                .map(|it| self.path.with_file_name(it));
            sources.len() == 0 || sources.any(|it| evidence.leads_to(&it, self.is_named))
        });
        entries
    }

    /// The files that an entry is limited to.
    pub fn sources_of(&self, kernel: &str) -> &[PathBuf] {
        self.scopes.get(kernel).map_or(&[], |scope| &scope.sources)
    }

    /// A warning for each entry that should match something in this input and does not, or whose source is gone.
    pub fn stale_entries(&self, usage: &Usage) -> Vec<String> {
        let mut warnings = Vec::new();
        for (name, scope) in &self.scopes {
            let mut warn = |problem: String| {
                let (path, line) = (self.path.display(), scope.line);
                warnings.push(format!(
                    "{path}:{line}: {problem}; tune again, or edit the entry"
                ));
            };
            let gone = scope
                .sources
                .iter()
                .find(|it| !self.path.with_file_name(it).exists());
            match (usage.0.get(name), gone) {
                (Some(Some(read)), _) => (self.tuning[name].tables.keys())
                    .filter(|table| !read.contains(*table))
                    .for_each(|table| warn(format!("`{name}` reads no table `{table}`"))),
                (_, Some(source)) => warn(format!("there is no file {}", source.display())),
                (Some(None), _) if !scope.may_be_absent => warn(format!(
                    "no kernel that reads constants here follows `{name}`"
                )),
                _ => {}
            }
        }
        warnings
    }

    pub fn warn_of_stale_entries(&self, usage: &Usage) {
        for warning in self.stale_entries(usage) {
            crate::terminal::say(format_args!("warning: {warning}"));
        }
    }
}
