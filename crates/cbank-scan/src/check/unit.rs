//! Checks one unit: its PTX, and the machine code of whatever has no PTX.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use cbank_binary::{Cubin, Entry, EntryKind, Function, Layout, Unit};
use cbank_compile::Compiler;
use cbank_compile::plan_file::Usage;
use cbank_lint::{Bank, Finding, Frames, Gap, Report, Rule};
use cbank_sass::ARCHITECTURES;
use rayon::prelude::*;

use super::architectures::Choice;
use super::coverage::{Coverage, Names};
use super::ptx;
use crate::inputs::{Input, describe, origin};

#[derive(Default)]
pub(super) struct CheckedUnit {
    pub index: usize,
    pub findings: Vec<Finding>,
    /// The modules that the rules about whole programs need.
    pub banks: Vec<Bank>,
    pub coverage: Coverage,
    pub usage: Usage,
    /// The functions that have PTX here, and that a device link may have put into another unit.
    pub linker_inputs: Names,
}

/// What came of one cubin, or of the layout of PTX that has none.
#[derive(Default)]
struct Module {
    /// Absent if no rule about whole programs needs it.
    layout: Option<Layout>,
    findings: Vec<Finding>,
    /// Of the kernels that the PTX lacks, those that were checked here, and those that were not and why.
    checked: Names,
    gap: Option<(Gap, Names)>,
    is_fast_compile_build: bool,
    frames: Frames,
}

/// What the modules of a unit are checked with.
struct Scope<'c> {
    origin: &'c str,
    source: Option<&'c str>,
    compiler: &'c Compiler,
    has_ptx: bool,
    /// The functions whose PTX was checked.
    covered: &'c Names,
    needs_frames: bool,
}

pub(super) fn has_ptx(input: &Input, unit: &Unit) -> bool {
    input.build.is_some_and(|it| !it.ptx_files.is_empty())
        || unit.of_kind(EntryKind::Ptx).next().is_some()
}

/// `linked` are the functions whose PTX is in another unit.
pub(super) fn check(
    input: &Input,
    (index, unit): (usize, &Unit),
    compiler: &Compiler,
    choice: &Choice,
    linked: &Names,
) -> Result<CheckedUnit> {
    let origin = &origin(&input.path.to_string_lossy(), unit);
    let mut ptx = ptx::check_all(input, origin, (index, unit), compiler)?;
    let own: Names = ptx.iter().flat_map(|it| it.kernels.iter()).collect();
    let scope = Scope {
        origin,
        source: input.build.map(|_| origin.as_str()),
        compiler,
        has_ptx: !ptx.is_empty(),
        covered: if ptx.is_empty() { linked } else { &own },
        needs_frames: ptx
            .iter()
            .flat_map(|it| &it.findings)
            .any(|it| it.rule == Rule::StackCopy),
    };
    // A cubin has the same layout as its PTX, and is much quicker to read.
    let has_cubins = unit.of_kind(EntryKind::Cubin).next().is_some();
    let entries = if has_cubins {
        choice.cubins(unit)
    } else {
        unit.of_kind(EntryKind::Ptx).collect()
    };
    let modules = entries.into_par_iter().map(|entry| {
        (input.with_room_for(entry, || scope.check(entry)))
            .with_context(|| describe(index, unit, entry))
    });
    let modules: Vec<Module> = modules.collect::<Result<_>>()?;

    let mut checked = CheckedUnit {
        index,
        ..CheckedUnit::default()
    };
    let layouts = Vec::from_iter(modules.iter().filter_map(|it| it.layout.as_ref()));
    if let Some(build) = input.build {
        checked.findings =
            cbank_lint::check_nvcc_log(origin, &build.source.folder, build.log, &layouts);
        if let Some(others @ [_, ..]) = build.abandoned_kernels {
            checked.coverage.record(
                origin,
                Names::of(others.iter().map(String::as_str)),
                Some(Gap::NotCompiled),
            );
        }
    }
    // PTX with no constants does not show whether it is relocatable.
    if scope.has_ptx && (!has_cubins || layouts.iter().any(|it| it.is_relocatable)) {
        let functions = layouts
            .iter()
            .flat_map(|it| &it.linkables)
            .map(|it| it.name.as_str());
        checked.linker_inputs = Names::of(functions).iter().chain(own.iter()).collect();
    }
    if modules.iter().any(|it| it.is_fast_compile_build) {
        for module in &mut ptx {
            module.gap.get_or_insert(Gap::FastCompileBuild);
            module.findings.clear();
        }
    }
    let spilled = BTreeSet::from_iter(ptx.iter().flat_map(|it| it.spilled.clone()));
    for mut module in ptx {
        cbank_lint::confirm_stack_copies(&mut module.findings, modules.iter().map(|it| &it.frames));
        checked.findings.extend(module.findings);
        checked.coverage.record(origin, module.kernels, module.gap);
        checked.usage.add(module.usage);
    }
    for gap in unreadable_entries(input, unit, scope.has_ptx || has_cubins) {
        checked.coverage.record(origin, Names::default(), Some(gap));
    }
    // Each architecture repeats the same findings, and only the worst of them is needed.
    let mut distinct = Report::default();
    for module in modules {
        distinct.add(module.findings);
        checked.coverage.record(origin, module.checked, None);
        if let Some((gap, kernels)) = module.gap {
            checked.coverage.record(origin, kernels, Some(gap));
        }
        let spilled = spilled.iter().cloned().collect();
        checked.banks.extend(module.layout.map(|layout| Bank {
            input: origin.clone(),
            layout,
            spilled,
        }));
    }
    checked.findings.extend_from_slice(distinct.findings());
    Ok(checked)
}

fn unreadable_entries(input: &Input, unit: &Unit, has_code: bool) -> impl Iterator<Item = Gap> {
    unit.entries
        .iter()
        .filter_map(move |entry| match entry.kind() {
            EntryKind::Unknown(kind) => Some(Gap::UnknownEntry(kind)),
            // A linked file also holds the machine code that was made from its LTO IR.
            EntryKind::LtoIr if !has_code && !input.binary.is_linked => Some(Gap::LtoIr),
            _ => None,
        })
}

impl Scope<'_> {
    fn check(&self, entry: &Entry) -> Result<Module> {
        let mut module = Module::default();
        let layout = match entry.kind() {
            EntryKind::Cubin => {
                let bytes = entry.bytes()?;
                let cubin = Cubin::parse(&bytes)?;
                let mut layout = cubin.layout()?;
                // Only the fatbin records that a cubin is for a family.
                layout.arch = entry.arch();
                module = self.check_machine_code(&cubin, &layout)?;
                layout
            }
            _ => Layout::of(entry)?,
        };
        module.findings.extend(cbank_lint::check_parameters(
            self.origin,
            self.source,
            &layout,
        ));
        module.layout = Some(layout).filter(|it| !it.symbols.is_empty() || it.is_relocatable);
        Ok(module)
    }

    fn check_machine_code(&self, cubin: &Cubin, layout: &Layout) -> Result<Module> {
        let is_wanted =
            |it: &Function| (it.is_kernel || !self.has_ptx) && !self.covered.contains(&it.name);
        let kernels = |functions: &[&Function]| {
            Names::of(
                functions
                    .iter()
                    .filter(|it| it.is_kernel)
                    .map(|it| it.name.as_str()),
            )
        };
        let wanted = Vec::from_iter(cubin.functions().iter().filter(|it| is_wanted(it)));
        let is_fast_compile_build = cubin.is_fast_compile_build();
        let (gap, mut hidden) = match () {
            () if cubin.is_debug_build() => (Gap::DebugBuild, wanted.clone()),
            () if is_fast_compile_build => (Gap::FastCompileBuild, wanted.clone()),
            () if wanted.is_empty() => (Gap::Undecoded, Vec::new()),
            () => (Gap::Undecoded, cbank_sass::undecided(cubin)?),
        };
        hidden.retain(|it| is_wanted(it));
        let hidden_kernels = kernels(&hidden);
        let mut module = Module {
            checked: kernels(&wanted).without(&hidden_kernels),
            gap: (!hidden.is_empty()).then_some((gap, hidden_kernels)),
            is_fast_compile_build,
            ..Module::default()
        };
        if self.needs_frames {
            module.frames = Frames::of(cubin);
        }
        if hidden.is_empty() && !wanted.is_empty() && ARCHITECTURES.contains(&cubin.arch()) {
            module.findings = cbank_lint::check_cubin(
                self.origin,
                cubin,
                layout,
                self.compiler.options(),
                is_wanted,
            )?;
        }
        Ok(module)
    }
}
