//! Plans and checks each PTX module of one file, and keeps the layouts of its banks.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use cbank_binary::{Arch, Cubin, Entry, EntryKind, Layout, Unit};
use cbank_compile::inputs::{Build, Input, describe, origin};
use cbank_compile::plan_file::{Provenance, Usage};
use cbank_compile::toolkit::{Backend, Nvcc};
use cbank_compile::{Compiled, Compiler, Failure, OnFailure, Request, files};
use cbank_lint::{Bank, Finding, Gap, Rule};
use cbank_opt::ErrorKind;
use log::warn;
use rayon::prelude::*;
use rustc_hash::FxHashSet;

use crate::program::DeviceFile;

#[derive(Default)]
pub struct File {
    is_linked: bool,
    banks: Vec<Bank>,
    pub findings: Vec<Finding>,
    /// What could not be checked, and in which file or archive member.
    pub gaps: Vec<(String, Gap)>,
}

impl DeviceFile for File {
    type Module = Bank;

    fn is_linked(&self) -> bool {
        self.is_linked
    }

    fn modules(&self) -> impl Iterator<Item = (&Bank, &Layout)> {
        self.banks.iter().map(|bank| (bank, &bank.layout))
    }
}

/// What came of one PTX module.
#[derive(Default)]
struct Checked {
    findings: Vec<Finding>,
    spilled: Vec<String>,
    gap: Option<Gap>,
    usage: Usage,
}

struct CheckedUnit {
    origin: String,
    layouts: Vec<Layout>,
    modules: Vec<Checked>,
    is_only_lto_ir: bool,
}

pub fn file(input: &Input, compiler: &Compiler) -> Result<File> {
    let units = input.binary.units.par_iter().enumerate();
    let units = units.map(|(index, unit)| check_unit(input, index, unit, compiler));
    // Of several errors, a parallel `collect` would keep whichever came first in time.
    let units: Vec<CheckedUnit> = units
        .collect::<Vec<_>>()
        .into_iter()
        .collect::<Result<_>>()?;

    let mut file = File {
        is_linked: input.binary.is_linked,
        gaps: without_ptx(&units),
        ..File::default()
    };
    let has_ptx = units.iter().any(|unit| !unit.modules.is_empty());
    let mut usage = Usage::default();
    for unit in units {
        let mut spilled = BTreeSet::new();
        for module in unit.modules {
            file.findings.extend(module.findings);
            file.gaps
                .extend(module.gap.map(|gap| (unit.origin.clone(), gap)));
            spilled.extend(module.spilled);
            usage.add(module.usage);
        }
        // A linked file also holds the machine code made from its LTO IR, which `without_ptx` reports.
        if unit.is_only_lto_ir && !file.is_linked {
            file.gaps.push((unit.origin.clone(), Gap::LtoIr));
        }
        let with_constants = unit.layouts.into_iter().filter(|it| !it.symbols.is_empty());
        file.banks.extend(with_constants.map(|layout| Bank {
            input: unit.origin.clone(),
            layout,
            spilled: spilled.iter().cloned().collect(),
        }));
    }
    if has_ptx && file.gaps.is_empty() {
        for warning in compiler.plan_file.stale_entries(&usage) {
            warn!("{warning}");
        }
    }
    Ok(file)
}

fn check_unit(
    input: &Input,
    index: usize,
    unit: &Unit,
    compiler: &Compiler,
) -> Result<CheckedUnit> {
    let origin = origin(&input.path.to_string_lossy(), unit);
    let of_kind = |kind| Vec::from_iter(unit.entries.iter().filter(|entry| entry.kind() == kind));
    let (cubins, ptx) = (of_kind(EntryKind::Cubin), of_kind(EntryKind::Ptx));

    let check_entry = |entry: &Entry| {
        let name = match input.binary.is_ptx {
            true => origin.clone(),
            false => format!("{origin} (unit {}, {} PTX)", index + 1, entry.arch()),
        };
        let request = Request {
            ptx: &entry.text()?,
            provenance: match input.binary.is_linked {
                true => Provenance::Linked(input.path),
                false => Provenance::Compiled(input.path),
            },
            backend: &Backend::default(),
        };
        check_ptx(&origin, &name, &request, compiler)
    };
    let mut modules: Vec<Checked> = match &input.build {
        Some(build) => check_build(input, build, compiler)?,
        None => (ptx.par_iter())
            .map(|entry| check_entry(entry).with_context(|| describe(index, unit, entry)))
            .collect::<Result<_>>()?,
    };
    let mut findings = modules.iter().flat_map(|it| &it.findings);
    if findings.any(|it| it.rule == Rule::StackCopy) {
        let images = (cubins.iter().map(|it| it.bytes())).collect::<Result<Vec<_>, _>>()?;
        let cubins = (images.iter().map(|it| Cubin::parse(it))).collect::<Result<Vec<_>, _>>()?;
        for module in &mut modules {
            cbank_lint::confirm_stack_copies(&mut module.findings, &cubins);
        }
    }
    // A cubin has the same layout as its PTX, and is much quicker to read.
    let laid_out = if cubins.is_empty() { &ptx } else { &cubins };
    let layouts = (laid_out.par_iter())
        .map(|entry| Layout::of(entry).with_context(|| describe(index, unit, entry)))
        .collect::<Result<_>>()?;
    let is_only_lto_ir = laid_out.is_empty() && modules.is_empty() && !unit.entries.is_empty();
    Ok(CheckedUnit {
        origin,
        layouts,
        modules,
        is_only_lto_ir,
    })
}

/// Checks a source's PTX with the ptxas lines of its own build, as `cbank nvcc` would plan it.
fn check_build(input: &Input, build: &Build, compiler: &Compiler) -> Result<Vec<Checked>> {
    let backends = Backend::of_source(&Nvcc::find()?, input.path, build.flags, false)?;
    let (origin, unknown) = (input.path.to_string_lossy(), Backend::default());
    let check = |path: &std::path::PathBuf| {
        let ptx = &files::read_ptx(path)?;
        let arch = Arch::from_name(cbank_ptx::Module::parse(ptx)?.target);
        let backend = backends.iter().find(|it| it.0 == arch);
        let request = Request {
            ptx,
            provenance: Provenance::Source(input.path),
            backend: backend.map_or(&unknown, |it| &it.1),
        };
        check_ptx(&origin, &format!("{origin} (PTX)"), &request, compiler)
    };
    build.ptx_files.par_iter().map(check).collect()
}

fn check_ptx(input: &str, name: &str, request: &Request, compiler: &Compiler) -> Result<Checked> {
    let (mut checked, mut compiled) = (Checked::default(), Compiled::default());
    if cbank_lint::is_debug_build(request.ptx) {
        checked.gap = Some(Gap::DebugBuild);
        return Ok(checked);
    }
    if !compiler.plan_file.is_empty() || cbank_lint::needs_plan(request.ptx) {
        match compiler.compile(request, OnFailure::Stop) {
            Err(Failure::Optimizer(error)) if error.kind() == ErrorKind::CannotSpill => {
                checked.gap = Some(Gap::NoPlan(error.message().to_owned()));
            }
            result => compiled = result?,
        }
    }
    compiled.warnings.iter().for_each(|it| warn!("{it}"));
    let (options, plan) = (compiler.options_for(request), compiled.plan);
    checked.findings = cbank_lint::check_ptx(input, name, request.ptx, &options, &plan)?;
    checked.usage = compiled.usage.unwrap_or_default();
    checked.spilled = plan.spilled.into_iter().map(|it| it.table).collect();
    Ok(checked)
}

/// The kernels that no unit has PTX for. After a device link, a kernel's PTX is in another unit
/// than its machine code.
fn without_ptx(units: &[CheckedUnit]) -> Vec<(String, Gap)> {
    fn kernels(unit: &CheckedUnit) -> impl Iterator<Item = &String> {
        unit.layouts
            .iter()
            .flat_map(|layout| &layout.kernels)
            .map(|kernel| &kernel.name)
    }
    let (bare, checked): (Vec<_>, Vec<_>) = units.iter().partition(|unit| unit.modules.is_empty());
    let is_relocatable = |unit: &CheckedUnit| unit.layouts.iter().any(|it| it.is_relocatable);
    // PTX with no constants does not show whether it is relocatable.
    let has_only_ptx = |unit: &CheckedUnit| unit.layouts.iter().all(|it| it.kind == EntryKind::Ptx);
    let linker_inputs = checked
        .into_iter()
        .filter(|unit| is_relocatable(unit) || has_only_ptx(unit));
    let covered: FxHashSet<_> = linker_inputs.flat_map(kernels).collect();

    let mut missing: BTreeMap<&String, BTreeSet<&String>> = BTreeMap::new();
    for unit in bare {
        let mut names = kernels(unit)
            .filter(|name| !covered.contains(name))
            .peekable();
        // With -rdc, a unit with no kernel can still hold the functions that read the tables.
        if names.peek().is_some() || is_relocatable(unit) {
            missing.entry(&unit.origin).or_default().extend(names);
        }
    }
    let gaps = missing.into_iter().map(|(origin, names)| {
        (
            origin.clone(),
            Gap::NoPtx {
                kernels: names.len(),
            },
        )
    });
    gaps.collect()
}
