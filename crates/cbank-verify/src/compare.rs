//! Runs nvcc's code and every rewrite of it on the GPU, and compares what they write.

use std::collections::HashMap;

use anyhow::Result;

use crate::batch::Batch;
use crate::coverage::Coverage;
use crate::generate::Stray;
use crate::generate::{Home, Write};
use crate::gpu::{Gpu, Output};
use crate::mode::Mode;
use crate::moves::Moves;
use crate::rewrite::Rewrite;
use crate::versions::Versions;
use crate::{Campaign, Finding, Report, promises};

/// At most one kernel in so many may be set aside.
const SET_ASIDE_ODDS: usize = 100;

/// How one build of a kernel compares with nvcc's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Identical,
    Different(String),
    /// It faulted, hung or did not launch.
    Failed(String),
    NotRun,
}

impl Verdict {
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Different(problem) | Self::Failed(problem) => Some(problem),
            Self::Identical | Self::NotRun => None,
        }
    }
}

/// What nvcc's own code writes, kernel by kernel.
pub(crate) struct Reference<'a> {
    batch: &'a Batch<'a>,
    gpu: &'a Gpu,
    cubin: Vec<u8>,
    /// An error says why a kernel has no output to compare with.
    outputs: Vec<Result<Output, String>>,
}

impl<'a> Reference<'a> {
    /// Runs it twice, so that a kernel that is not deterministic is not blamed on the optimizer.
    pub fn record(batch: &'a Batch, gpu: &'a Gpu) -> Result<Self> {
        let cubin = batch.reference_cubin()?;
        let first = gpu.run(&cubin, batch.kernels, |_| true, None)?;
        let second = gpu.run(
            &cubin,
            batch.kernels,
            |it| matches!(first[it], Some(Ok(_))),
            None,
        )?;
        let agree = |runs| match runs {
            (Some(Err(error)), _) | (_, Some(Err(error))) => {
                Err(format!("nvcc's own code failed: {error}"))
            }
            (Some(Ok(first)), Some(Ok(second))) if first == second => Ok(first),
            _ => Err("nvcc's own code is not deterministic".to_owned()),
        };
        let outputs = first.into_iter().zip(second).map(agree).collect();
        Ok(Self {
            batch,
            gpu,
            cubin,
            outputs,
        })
    }

    /// Runs the kernels that are wanted, by their number in the batch, and that work in nvcc's build.
    pub fn judge(&self, cubin: &[u8], is_wanted: impl Fn(usize) -> bool) -> Result<Vec<Verdict>> {
        let is_wanted = |kernel: usize| self.outputs[kernel].is_ok() && is_wanted(kernel);
        let outputs = self.gpu.run(cubin, self.batch.kernels, is_wanted, None)?;
        let judge = |pair: (Option<Result<Output, String>>, &Result<Output, String>)| match pair {
            (Some(Ok(output)), Ok(expected)) => {
                (output.difference_from(expected)).map_or(Verdict::Identical, Verdict::Different)
            }
            (Some(Err(error)), _) => Verdict::Failed(error),
            _ => Verdict::NotRun,
        };
        Ok(outputs.into_iter().zip(&self.outputs).map(judge).collect())
    }
}

/// One mode's result on one module.
struct Compared {
    verdicts: Vec<Verdict>,
    moves: Moves,
    coverage: Coverage,
    versions: Versions,
}

/// One kernel's result in all modes.
struct Tested {
    strays: Vec<Stray>,
    is_wrong: bool,
    /// Whether the upload changed its reference output. Otherwise it cannot show a stale copy.
    saw_upload: bool,
    overflowed: bool,
    /// An undefined read did not work in nvcc's build, so nothing is promised of it.
    set_aside: Option<Finding>,
}

/// Compares the campaign's modes with nvcc on its kernels.
pub fn run(campaign: &Campaign, gpu: &Gpu) -> Report {
    let (mut report, modules) = campaign.run_on(gpu, |batch, findings| {
        Ok(vec![compare_module(batch, gpu, findings)?])
    });
    let (results, kernels): (Vec<_>, Vec<_>) = modules.into_iter().unzip();
    let kernels = Vec::from_iter(kernels.into_iter().flatten());
    summarize_kernels(&kernels, &mut report);

    let results = Vec::from_iter(results.into_iter().flatten());
    report.summary.push(format!(
        "mode        identical  different  not run  {}",
        Moves::HEADINGS
    ));
    for &mode in &campaign.modes.chosen {
        let moves: Moves = mode.select(&results).map(|result| result.moves).sum();
        let verdicts = || mode.select(&results).flat_map(|result| &result.verdicts);
        report.summary.push(format!(
            "{:<10}  {:>9}  {:>9}  {:>7}  {}",
            mode.name(),
            verdicts().filter(|it| **it == Verdict::Identical).count(),
            verdicts().filter_map(Verdict::problem).count(),
            verdicts().filter(|it| **it == Verdict::NotRun).count(),
            moves.row()
        ));
        report.shortfalls.extend(moves.shortfall(mode));
    }
    let coverage = |mode: Mode| mode.select(&results).map(|it| it.coverage).sum();
    Coverage::report(&campaign.modes.chosen, coverage, &mut report);
    let versions = Vec::from_iter(results.iter().map(|(mode, it)| (*mode, &it.versions)));
    Versions::report(campaign, &versions, &mut report);
    report
}

fn summarize_kernels(kernels: &[Tested], report: &mut Report) {
    let set_aside = Vec::from_iter(kernels.iter().filter_map(|it| it.set_aside.as_ref()));
    report
        .summary
        .extend(set_aside.iter().map(|it| format!("set aside {it}")));
    if set_aside.len() > kernels.len() / SET_ASIDE_ODDS {
        let count = set_aside.len();
        report
            .shortfalls
            .push(format!("{count} kernels do not work in nvcc's own build"));
    }
    report.summary.push(format!(
        "the upload between launches changed the output of {} kernels, and {} overflowed the bank",
        kernels.iter().filter(|it| it.saw_upload).count(),
        kernels.iter().filter(|it| it.overflowed).count(),
    ));
    report
        .summary
        .push("strays     kernels  different".to_owned());
    let single = Stray::ALL
        .iter()
        .map(|it| (format!("{it:?}"), std::slice::from_ref(it)));
    let others = [
        ("all".to_owned(), &Stray::ALL[..]),
        ("none".to_owned(), &[]),
    ];
    for (name, strays) in single.chain(others) {
        let of_kind = || kernels.iter().filter(|it| it.strays == strays);
        let (all, wrong) = (
            of_kind().count(),
            of_kind().filter(|it| it.is_wrong).count(),
        );
        report
            .summary
            .push(format!("{name:<9}  {all:>7}  {wrong:>9}"));
    }
}

type ModuleResults = (Vec<(Mode, Compared)>, Vec<Tested>);

fn compare_module(batch: &Batch, gpu: &Gpu, findings: &mut Vec<Finding>) -> Result<ModuleResults> {
    let reference = Reference::record(batch, gpu)?;
    let unchanged = |output: &Result<_, _>| match output {
        Ok(_) => Verdict::Identical,
        Err(_) => Verdict::NotRun,
    };
    let unchanged = reference.outputs.iter().map(unchanged).collect();
    let mut known = HashMap::from([(batch.reference_ptx.clone(), unchanged)]);
    let results = batch.in_each_mode(findings, |mode, findings| {
        compare_mode(mode, &reference, &mut known, findings)
    });

    let mut tested = Vec::new();
    for (number, (kernel, output)) in batch.kernels.iter().zip(&reference.outputs).enumerate() {
        let failure = output.as_ref().err();
        let mut failure =
            failure.map(|it| Finding::about(kernel, "nvcc", it).with_ptx("original", &batch.ptx));
        // nvcc 13.0 sometimes gives a function that returns its argument a parameter's address in the bank.
        let may_be_miscompiled = kernel.off_bank_kind().is_some_and(|it| {
            (it.home, it.write) == (Home::ParameterCopy, Some(Write::StoredPointer))
        });
        // After recursion, it may keep a loop's counter in a register that parts of the warp share.
        let may_be_miscompiled = may_be_miscompiled || kernel.recurses;
        findings.extend(failure.take_if(|_| kernel.strays.is_empty() && !may_be_miscompiled));
        tested.push(Tested {
            strays: kernel.strays.clone(),
            is_wrong: known.values().any(|it| it[number].problem().is_some()),
            saw_upload: output
                .as_ref()
                .is_ok_and(|it| it.launches[0] != it.launches[1]),
            overflowed: batch.overflows_the_bank(),
            set_aside: failure,
        });
    }
    Ok((results, tested))
}

/// `known` holds the verdicts on the texts that were already run, since modes often agree.
fn compare_mode(
    mode: Mode,
    reference: &Reference,
    known: &mut HashMap<String, Vec<Verdict>>,
    findings: &mut Vec<Finding>,
) -> Result<Compared> {
    let rewrite = Rewrite::build(mode, reference.batch)?;
    findings.extend(promises::broken(&rewrite, &reference.cubin)?);
    let ptx = &rewrite.optimized.ptx;
    if !known.contains_key(ptx) {
        // Each fault costs a new worker, so a kernel gets only one.
        let has_failed = |kernel: usize| {
            known
                .values()
                .any(|it| matches!(it[kernel], Verdict::Failed(_)))
        };
        let verdicts = reference.judge(&rewrite.cubin, |kernel| !has_failed(kernel))?;
        known.insert(ptx.clone(), verdicts);
    }
    let verdicts = known[ptx].clone();
    for (kernel, verdict) in reference.batch.kernels.iter().zip(&verdicts) {
        let finding = |problem| rewrite.blame(Finding::about(kernel, mode.name(), problem));
        findings.extend(verdict.problem().map(finding));
    }
    let moves = rewrite.moves(findings);
    let coverage = Coverage::of(&rewrite, &reference.cubin)?;
    Ok(Compared {
        verdicts,
        moves,
        coverage,
        versions: Versions::of(&rewrite)?,
    })
}
