//! The modules that the untouched build compiled, and what a choice would make of their kernels.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use cbank_binary::{demangle, short_name};
use cbank_compile::Compiler;
use cbank_compile::launcher::trial::TrialModule;
use cbank_compile::plan_file::{NewEntry, PlanFile};
use cbank_opt::tuning::{Foldable, KernelChoice, foldable, table_label};
use cbank_opt::{Placement, Plan};
use cbank_ptx::Module;
use log::debug;

use crate::fingerprint::Fingerprints;
use crate::folds::{self, Proposals};
use crate::measurement::Measurement;
use crate::search::{Search, Slot};
use crate::timing::Observed;
use crate::trials::Choices;
use crate::values::{Probe, Probes};
use crate::workbench::RECOMPILE;

/// The smallest kernels are not folded, as long as they take less than this share of the time together.
const NEGLIGIBLE_SHARE: f64 = 0.01;

pub struct Modules {
    compiled: Vec<TrialModule>,
    /// How many kernels have each name without parameters.
    overloads: BTreeMap<String, usize>,
}

impl Modules {
    pub fn new(compiled: Vec<TrialModule>) -> Self {
        let mut overloads = BTreeMap::new();
        for kernel in BTreeSet::from_iter(compiled.iter().flat_map(|it| it.kernels.keys())) {
            *overloads.entry(short_name(kernel)).or_default() += 1;
        }
        Self {
            compiled,
            overloads,
        }
    }

    pub fn has_kernel(&self, kernel: &str) -> bool {
        (self.compiled.iter()).any(|it| it.kernels.contains_key(kernel))
    }

    /// What can be folded into each kernel.
    pub fn probes(&self) -> Probes {
        // The build has warned of a module that cannot be read, and has left it alone.
        let of_module = |compiled: &TrialModule| {
            let module = Module::parse(&compiled.ptx).ok()?;
            let mut initial_bytes = BTreeMap::new();
            let mut probe = |it: Foldable| Probe {
                variable: it.symbol.map(|name| {
                    let all = initial_bytes.entry(name.clone()).or_insert_with(|| {
                        let variable = module.variables.iter().find(|it| it.name == name)?;
                        variable.initial_bytes(module.source)
                    });
                    let start = it.source.offset() as usize;
                    let own = |all: &Vec<u8>| {
                        std::array::from_fn(|at| *all.get(start + at).unwrap_or(&0))
                    };
                    (name, all.as_ref().map(own))
                }),
                source: it.source,
                ty: it.ty,
                benefit: it.benefit,
            };
            let kernels = foldable(&compiled.ptx).ok()?.into_iter();
            let kernels =
                kernels.map(|(name, all)| (name, all.into_iter().map(&mut probe).collect()));
            Some(Probes::from_iter(kernels))
        };
        self.compiled
            .iter()
            .filter_map(of_module)
            .flatten()
            .collect()
    }

    fn holding<'m>(&'m self, choices: &Choices) -> impl Iterator<Item = &'m TrialModule> {
        (self.compiled.iter()).filter(|it| it.kernels.keys().any(|it| choices.contains_key(it)))
    }

    fn plans(&self, choices: &Choices) -> Result<Vec<(&TrialModule, Plan)>> {
        let plan = |compiled: &TrialModule| {
            Compiler::with_plan(&compiled.settings, PlanFile::default())?
                .preview(&compiled.ptx, compiled.relocatable, choices.clone())
                .with_context(|| compiled.source.display().to_string())
        };
        (self.holding(choices).map(|it| Ok((it, plan(it)?)))).collect()
    }

    /// A search for each kernel that ran and has something to vary.
    pub fn searches(&self, untouched: &Measurement, probes: &Probes) -> Result<Vec<Search>> {
        let launched = untouched.times.iter().map(|(kernel, observed)| {
            let mut choice = KernelChoice::default();
            choice.launches.clone_from(&observed.launches);
            (kernel.clone(), choice)
        });
        let mut cycles: BTreeMap<String, BTreeMap<Slot, f64>> = BTreeMap::new();
        for (compiled, plan) in self.plans(&launched.collect())? {
            for read in plan.reads.iter().filter(|it| it.indexed) {
                let slot = Slot {
                    table: table_label(read),
                    is_per_lane: read.addresses.likely > 1,
                };
                let slots = cycles.entry(demangle(&read.kernel).into()).or_default();
                *slots.entry(slot).or_default() += read.cycles;
            }
            for kernel in losing_a_copy(compiled, &plan) {
                cycles.entry(kernel).or_default();
            }
        }
        let mut proposals = proposals(untouched, probes);
        for kernel in proposals.keys() {
            cycles.entry(kernel.clone()).or_default();
        }
        let search = |(kernel, slots): (String, BTreeMap<Slot, f64>)| {
            let mut slots = Vec::from_iter(slots);
            slots.sort_by(|a, b| b.1.total_cmp(&a.1));
            let slots = slots.into_iter().map(|it| it.0).collect();
            let folds = proposals.remove(&kernel).unwrap_or_default();
            Some(Search::new(
                &kernel,
                slots,
                folds,
                untouched.times.get(&kernel)?,
            ))
        };
        Ok(cycles.into_iter().filter_map(search).collect())
    }

    pub fn fingerprints(&self, choices: &Choices) -> Result<Fingerprints> {
        let mut codes = Fingerprints::new();
        for (compiled, plan) in self.plans(choices)? {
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
            for (kernel, &registers) in &plan.registers {
                codes.entry(demangle(kernel).into()).or_default().registers = Some(registers);
            }
            for kernel in losing_a_copy(compiled, &plan) {
                codes.entry(kernel).or_default().removed_copies += 1;
            }
            for fold in &plan.folds {
                let Ok(effects) = fold.outcome else {
                    debug!("{fold}");
                    continue;
                };
                let code = codes.entry(demangle(&fold.kernel).into()).or_default();
                code.releases_loops |= effects.released_loops > 0;
                let values = fold.values.iter().cloned().collect();
                if !code.folds.contains(&values) {
                    code.folds.push(values);
                }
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

    /// A template's arguments tell its instances apart, and its parameters can fill a page.
    fn key(&self, kernel: &str) -> String {
        let name = short_name(kernel);
        match name.ends_with('>') && self.overloads.get(&name) == Some(&1) {
            true => name,
            false => kernel.to_owned(),
        }
    }

    /// A kernel's entry in a plan file that lies in this folder.
    pub fn entry(&self, kernel: &str, choice: KernelChoice, folder: &Path) -> NewEntry {
        let (with, without): (Vec<_>, Vec<_>) =
            (self.compiled.iter()).partition(|it| it.kernels.contains_key(kernel));
        let sources: BTreeSet<&PathBuf> = with.iter().map(|it| &it.source).collect();
        let relative = |source: &&PathBuf| {
            let relative = pathdiff::diff_paths(source, folder).unwrap_or(source.into());
            relative.to_string_lossy().into()
        };
        NewEntry {
            kernel: self.key(kernel),
            sources: sources.iter().map(relative).collect(),
            may_be_absent: without.iter().any(|it| sources.contains(&it.source)),
            choice,
            measured: None,
        }
    }

    /// Whether every compilation would pick this plan file by itself.
    pub fn would_find(&self, plan: &Path) -> bool {
        self.compiled.iter().all(|compiled| {
            let found = compiled
                .settings
                .plan
                .locate_from(&compiled.folder, &compiled.source);
            found.is_some_and(|it| it.canonicalize().ok() == plan.canonicalize().ok())
        })
    }
}

/// A kernel for each stack copy that is removed. One in a callee counts for all the module's kernels.
fn losing_a_copy(compiled: &TrialModule, plan: &Plan) -> Vec<String> {
    let owners = |function: &str| match demangle(function).into_owned() {
        kernel if compiled.kernels.contains_key(&kernel) => vec![kernel],
        _ => compiled.kernels.keys().cloned().collect(),
    };
    let removed = plan.copies.iter().filter(|it| it.is_removed);
    removed.flat_map(|it| owners(&it.function)).collect()
}

/// The folds to try, for each kernel that has any and that takes enough of the time.
fn proposals(untouched: &Measurement, probes: &Probes) -> BTreeMap<String, Proposals> {
    let total = |it: &Observed| it.timing.nanoseconds() * it.count as f64;
    let mut kernels = Vec::from_iter(untouched.times.iter().map(|(name, it)| (name, total(it))));
    kernels.sort_by(|a, b| a.1.total_cmp(&b.1));
    let mut allowance = NEGLIGIBLE_SHARE * kernels.iter().map(|it| it.1).sum::<f64>();
    let notable = kernels.into_iter().skip_while(|it| {
        allowance -= it.1;
        allowance > 0.0
    });
    let notable = BTreeSet::from_iter(notable.map(|it| it.0.as_str()));
    let propose = |(kernel, samples): (&String, &Vec<_>)| {
        let name = demangle(kernel).into_owned();
        let benefits = probes[kernel]
            .iter()
            .map(|it| (it.source.clone(), it.benefit));
        let proposals = folds::propose(samples, &benefits.collect());
        (notable.contains(name.as_str()) && !proposals.first.is_empty())
            .then_some((name, proposals))
    };
    untouched.samples.iter().filter_map(propose).collect()
}
