//! Runs nvcc's code and every rewrite of it on the GPU, and compares what they write.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};

use crate::batch::Batch;
use crate::gpu::{Gpu, Output};
use crate::mode::Mode;
use crate::moves::Moves;
use crate::rewrite::Rewrite;
use crate::{Campaign, Finding, Report, Toolchain, promises};

/// What nvcc's own code writes, kernel by kernel.
pub(crate) struct Reference<'a> {
    batch: &'a Batch<'a>,
    toolchain: &'a Toolchain,
    gpu: &'a Gpu,
    cubin: Vec<u8>,
    outputs: Vec<Output>,
}

impl<'a> Reference<'a> {
    /// Runs it twice, so that a kernel that is not deterministic is not blamed on the optimizer.
    pub fn record(batch: &'a Batch, toolchain: &'a Toolchain, gpu: &'a Gpu) -> Result<Self> {
        let cubin = toolchain.suited_to(batch).assemble(&batch.reference_ptx)?;
        let runs = gpu
            .run(&cubin, batch.kernels, None)?
            .into_iter()
            .zip(gpu.run(&cubin, batch.kernels, None)?);
        let mut outputs = Vec::new();
        for (kernel, (first, second)) in batch.kernels.iter().zip(runs) {
            let failed = |error| anyhow!("nvcc's own {} failed: {error}", kernel.name);
            let (first, second) = (first.map_err(failed)?, second.map_err(failed)?);
            ensure!(
                first == second,
                "nvcc's own {} is not deterministic",
                kernel.name
            );
            outputs.push(first);
        }
        Ok(Self {
            batch,
            toolchain,
            gpu,
            cubin,
            outputs,
        })
    }

    /// For each kernel, how its rewrite went wrong, if it did.
    pub fn differences(&self, cubin: &[u8]) -> Result<Vec<Option<String>>> {
        let outputs = self.gpu.run(cubin, self.batch.kernels, None)?;
        let judge = |(output, expected): (Result<Output, String>, _)| {
            output.map_or_else(Some, |output| output.difference_from(expected))
        };
        Ok(outputs.into_iter().zip(&self.outputs).map(judge).collect())
    }
}

/// One mode's result on one module.
struct Compared {
    identical: usize,
    different: usize,
    moves: Moves,
    /// The kernels whose reference output the upload changed. The others cannot show a stale copy.
    saw_upload: usize,
    overflowed: usize,
}

/// Compares every mode with nvcc on the campaign's kernels.
pub fn run(campaign: &Campaign, gpu: &Gpu) -> Report {
    let (mut report, results) = campaign.run(|batch, findings| {
        let reference = Reference::record(batch, &campaign.toolchain, gpu)?;
        let mut verdicts =
            HashMap::from([(reference.cubin.clone(), vec![None; batch.kernels.len()])]);
        Ok(Mode::each(batch, findings, |mode, findings| {
            compare_mode(mode, &reference, &mut verdicts, findings)
        }))
    });

    let sum = |mode: Mode, figure: fn(&Compared) -> usize| -> usize {
        mode.select(&results).map(figure).sum()
    };
    report.summary.push(format!(
        "the upload between launches changed the output of {} kernels, and {} overflowed the bank",
        sum(Mode::Safe, |result| result.saw_upload),
        sum(Mode::Safe, |result| result.overflowed),
    ));
    report
        .summary
        .push(format!("mode    identical  different  {}", Moves::HEADINGS));
    for mode in Mode::ALL {
        let moves: Moves = mode.select(&results).map(|result| result.moves).sum();
        let (identical, different) = (
            sum(mode, |result| result.identical),
            sum(mode, |result| result.different),
        );
        report.summary.push(format!(
            "{:<6}  {identical:>9}  {different:>9}  {}",
            mode.name(),
            moves.row()
        ));
        report.shortfalls.extend(moves.shortfall(mode));
    }
    report
}

/// `verdicts` remembers the cubins already run, since modes often agree.
fn compare_mode(
    mode: Mode,
    reference: &Reference,
    verdicts: &mut HashMap<Vec<u8>, Vec<Option<String>>>,
    findings: &mut Vec<Finding>,
) -> Result<Compared> {
    let Reference {
        batch, toolchain, ..
    } = reference;
    let rewrite = Rewrite::build(mode, batch, toolchain)?;
    findings.extend(promises::broken(&rewrite, &reference.cubin)?);
    if !verdicts.contains_key(&rewrite.cubin) {
        verdicts.insert(
            rewrite.cubin.clone(),
            reference.differences(&rewrite.cubin)?,
        );
    }
    let (mut different, mut not_launched) = (0, 0);
    for (kernel, difference) in batch.kernels.iter().zip(&verdicts[&rewrite.cubin]) {
        // Without ptxas the optimizer says that it has not checked the registers.
        if mode == Mode::Blind
            && difference
                .as_ref()
                .is_some_and(|it| it.contains("OUT_OF_RESOURCES"))
        {
            not_launched += 1;
        } else if let Some(difference) = difference {
            different += 1;
            findings.push(rewrite.blame(Finding::about(kernel, mode.name(), difference)));
        }
    }
    let outputs = reference.outputs.iter();
    Ok(Compared {
        identical: batch.kernels.len() - different - not_launched,
        different,
        moves: rewrite.moves(findings),
        saw_upload: outputs
            .filter(|output| output.launches[0] != output.launches[1])
            .count(),
        overflowed: if batch.overflows_the_bank() {
            batch.kernels.len()
        } else {
            0
        },
    })
}
