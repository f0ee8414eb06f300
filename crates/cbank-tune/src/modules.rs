//! The modules that the untouched build compiled, and what a choice would make of their kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cbank_binary::demangle;
use cbank_compile::Compiler;
use cbank_compile::launcher::trial::TrialModule;
use cbank_compile::plan_file::{NewEntry, PlanFile};
use cbank_opt::tuning::{KernelChoice, table_label};
use cbank_opt::{Placement, Plan};

use crate::fingerprint::Fingerprints;
use crate::search::{Search, Slot};
use crate::timing::Times;
use crate::trials::Choices;
use crate::workbench::RECOMPILE;

/// Each module, with the C++ names of its kernels.
pub struct Modules(Vec<(TrialModule, BTreeSet<String>)>);

impl Modules {
    pub fn new(compiled: Vec<TrialModule>) -> Self {
        let with_kernels = |compiled: TrialModule| {
            // The build has warned of a module that cannot be read, and has left it alone.
            let functions =
                cbank_ptx::Module::parse(&compiled.ptx).map_or(Vec::new(), |it| it.functions);
            let kernels = functions
                .iter()
                .filter(|it| it.is_kernel && it.body.is_some());
            let kernels = kernels.map(|it| demangle(it.name).into()).collect();
            (compiled, kernels)
        };
        Self(compiled.into_iter().map(with_kernels).collect())
    }

    pub fn has_kernel(&self, kernel: &str) -> bool {
        self.0.iter().any(|(_, kernels)| kernels.contains(kernel))
    }

    fn holding<'m>(&'m self, choices: &Choices) -> impl Iterator<Item = &'m TrialModule> {
        let holds = |kernels: &BTreeSet<String>| kernels.iter().any(|it| choices.contains_key(it));
        self.0.iter().filter(move |it| holds(&it.1)).map(|it| &it.0)
    }

    fn plans(&self, choices: &Choices) -> Result<Vec<Plan>> {
        let plan = |compiled: &TrialModule| {
            Compiler::with_plan(&compiled.settings, PlanFile::default())?
                .preview(&compiled.ptx, compiled.relocatable, choices.clone())
                .with_context(|| compiled.source.display().to_string())
        };
        self.holding(choices).map(plan).collect()
    }

    /// A search for each kernel that ran and has something to vary.
    pub fn searches(&self, times: &Times) -> Result<Vec<Search>> {
        let launched = times.iter().map(|(kernel, observed)| {
            let mut choice = KernelChoice::default();
            choice.launches.clone_from(&observed.launches);
            (kernel.clone(), choice)
        });
        let mut cycles: BTreeMap<String, BTreeMap<Slot, f64>> = BTreeMap::new();
        let plans = self.plans(&launched.collect())?;
        for read in plans
            .iter()
            .flat_map(|it| &it.reads)
            .filter(|it| it.indexed)
        {
            let slot = Slot {
                table: table_label(read),
                is_per_lane: read.addresses.likely > 1,
            };
            let slots = cycles.entry(demangle(&read.kernel).into()).or_default();
            *slots.entry(slot).or_default() += read.cycles;
        }
        let search = |(kernel, slots): (String, BTreeMap<Slot, f64>)| {
            let mut slots = Vec::from_iter(slots);
            slots.sort_by(|a, b| b.1.total_cmp(&a.1));
            let slots = slots.into_iter().map(|it| it.0).collect();
            Some(Search::new(&kernel, slots, times.get(&kernel)?))
        };
        Ok(cycles.into_iter().filter_map(search).collect())
    }

    pub fn fingerprints(&self, choices: &Choices) -> Result<Fingerprints> {
        let mut codes = Fingerprints::new();
        for plan in self.plans(choices)? {
            for reads in plan.reads.chunk_by(|a, b| a.kernel == b.kernel) {
                let code = codes.entry(demangle(&reads[0].kernel).into()).or_default();
                code.reads
                    .extend(reads.iter().filter(|it| it.indexed).map(|read| {
                        let stays =
                            read.placement == Placement::Constant && !read.reason.is_tuned();
                        (read.placement, stays && read.sweep.is_some())
                    }));
                let bytes = plan.shared_bytes.get(&reads[0].kernel);
                code.shared_bytes = code.shared_bytes.max(bytes.copied().unwrap_or(0));
            }
        }
        Ok(codes)
    }

    /// A stale object would make every candidate look like the one before.
    pub fn ensure_recompiled(&self, choices: &Choices, again: &[TrialModule]) -> Result<()> {
        for first in self.holding(choices) {
            ensure!(
                again
                    .iter()
                    .any(|it| (&it.source, &it.arch) == (&first.source, &first.arch)),
                "the build did not recompile {}. {RECOMPILE}",
                first.source.display(),
            );
        }
        Ok(())
    }

    /// A kernel's entry in a plan file that lies in this folder.
    pub fn entry(&self, kernel: &str, choice: KernelChoice, folder: &Path) -> NewEntry {
        let (with, without): (Vec<_>, Vec<_>) = self.0.iter().partition(|it| it.1.contains(kernel));
        let sources: BTreeSet<&PathBuf> = with.iter().map(|it| &it.0.source).collect();
        let relative = |source: &&PathBuf| {
            let relative = pathdiff::diff_paths(source, folder).unwrap_or(source.into());
            relative.to_string_lossy().into()
        };
        NewEntry {
            kernel: kernel.to_owned(),
            sources: sources.iter().map(relative).collect(),
            may_be_absent: without.iter().any(|it| sources.contains(&it.0.source)),
            choice,
            measured: None,
        }
    }

    /// Whether every compilation would pick this plan file by itself.
    pub fn would_find(&self, plan: &Path) -> bool {
        self.0.iter().all(|(compiled, _)| {
            let found = compiled
                .settings
                .plan
                .locate_from(&compiled.folder, &compiled.source);
            found.is_some_and(|it| it.canonicalize().ok() == plan.canonicalize().ok())
        })
    }
}
