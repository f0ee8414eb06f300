//! Runs the rules on every module of the inputs, and makes one report of them.

mod architectures;
mod coverage;
mod ptx;
mod unit;

use anyhow::Result;
use cbank_binary::Layout;
use cbank_compile::Compiler;
use cbank_compile::plan_file::Usage;
use cbank_lint::{Bank, Finding, Gap, Report};
use log::{info, warn};
use rayon::prelude::*;

use crate::{DeviceFile, Input, Outcome, Program, sources};
use architectures::Choice;
use coverage::{Coverage, KernelCounts, Names};
use unit::CheckedUnit;

/// What the rules made of one file.
#[derive(Default)]
pub struct File {
    is_linked: bool,
    banks: Vec<Bank>,
    findings: Vec<Finding>,
    /// What could not be checked, and in which file or archive member.
    gaps: Vec<(String, Gap)>,
    kernels: KernelCounts,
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

/// Runs the rules that look at one module at a time. Without `every_arch`, only a few architectures of a very large library are read.
pub fn file(input: &Input, compiler: &Compiler, every_arch: bool) -> Result<File> {
    let preferred = compiler.options().costs().arch;
    let choice = if every_arch {
        Choice::default()
    } else {
        Choice::for_file(input.binary, preferred)
    };
    if input.binary.units.iter().any(|it| choice.skips_any(it)) {
        info!(
            "{} is large, so its machine code is read for the oldest and newest GPUs and the closest to sm_{preferred}. --every-arch reads all",
            input.path.display()
        );
    }
    // After a device link, a kernel's PTX is in another unit than its machine code, so units with PTX go first.
    let units = input.binary.units.iter().enumerate();
    let (with_ptx, bare): (Vec<_>, Vec<_>) = units.partition(|it| unit::has_ptx(input, it.1));
    let check_all = |units: Vec<_>, covered: &Names| {
        let units = units.into_par_iter().with_max_len(1);
        let checked = units
            .map(|(index, unit)| unit::check(input, (index, unit), compiler, &choice, covered));
        // Of several errors, a parallel `collect` would keep whichever came first in time.
        checked
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Result<Vec<CheckedUnit>>>()
    };
    let mut units = check_all(with_ptx, &Names::default())?;
    let has_ptx = !units.is_empty();
    let covered = units
        .iter()
        .flat_map(|it| it.linker_inputs.iter())
        .collect();
    units.extend(check_all(bare, &covered)?);
    units.sort_by_key(|it| it.index);

    let mut file = File {
        is_linked: input.binary.is_linked,
        ..File::default()
    };
    let (mut coverage, mut usage) = (Coverage::default(), Usage::default());
    for unit in units {
        file.findings.extend(unit.findings);
        file.banks.extend(unit.banks);
        coverage.add(unit.coverage);
        usage.add(unit.usage);
    }
    (file.gaps, file.kernels) = coverage.settle();
    if has_ptx && file.gaps.is_empty() {
        for warning in compiler.plan_file.stale_entries(&usage) {
            warn!("{warning}");
        }
    }
    Ok(file)
}

/// Runs the rules that look at whole programs, and gathers every finding.
pub fn report(mut outcome: Outcome<File>) -> Report {
    let mut report = Report::default();
    report.add(
        outcome
            .files
            .iter_mut()
            .flat_map(|it| std::mem::take(&mut it.findings)),
    );
    for file in &outcome.files {
        file.gaps
            .iter()
            .for_each(|(input, gap)| report.add_unchecked(input, gap));
        file.kernels
            .iter()
            .for_each(|(gap, &kernels)| report.count_kernels(kernels, gap.as_ref()));
    }
    let programs = Program::all_in(&outcome.files);
    let findings = programs
        .iter()
        .flat_map(|it| cbank_lint::check_program(&it.modules, report.findings()));
    report.add(Vec::from_iter(findings));
    for (path, cause) in &outcome.failures {
        report.add_unreadable(&path.to_string_lossy(), cause);
    }
    report.name_parameters(sources::read);
    if let Ok(folder) = std::env::current_dir() {
        report.make_relative_to(&folder);
    }
    report
}
