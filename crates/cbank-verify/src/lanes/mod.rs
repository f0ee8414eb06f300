//! Holds the lane analysis against the addresses that warps really present on the GPU.

mod probe;

use anyhow::{Context, Result};
use cbank_opt::{Block, Options, Plan};

use crate::batch::Batch;
use crate::generate::Kernel;
use crate::gpu::Gpu;
use crate::{Campaign, Finding, Report};
use probe::{COUNTERS, Count};

const STEP: &str = "lanes";
/// How many uniform reads that were called divergent are shown, and with how many lines before each.
const EXAMPLES: usize = 40;
const CONTEXT_LINES: usize = 12;

/// An indexed read that ran.
struct Measured {
    seed: u64,
    block: [u32; 3],
    line: u32,
    count: Count,
    /// The analysis's bound, given the launch's block.
    bound: u32,
    /// The plan's reason, and the PTX that leads up to the load.
    explanation: String,
}

/// Measures every indexed read of the campaign's kernels.
pub fn run(campaign: &Campaign, gpu: &Gpu) -> Report {
    let (mut report, reads) = campaign.run_on(gpu, |batch, findings| measure(batch, gpu, findings));
    // A read that only ever ran in one lane at a time says nothing on whether lanes agree.
    let uniform: Vec<_> = reads
        .iter()
        .filter(|read| read.count.addresses == 1 && read.count.lanes > 1)
        .collect();
    let missed: Vec<_> = uniform.iter().filter(|read| read.bound > 1).collect();
    for Measured {
        seed,
        block,
        line,
        bound,
        explanation,
        ..
    } in missed
        .iter()
        .step_by(missed.len().div_ceil(EXAMPLES).max(1))
    {
        report.summary.push(format!("seed {seed}, block {block:?}, line {line}: uniform, but bounded by {bound}: {explanation}"));
    }

    let share = |part: usize, whole: usize| {
        format!("{part} ({:.2}%)", 100.0 * part as f64 / whole.max(1) as f64)
    };
    let count = |wanted: fn(&Measured) -> bool| reads.iter().filter(|read| wanted(read)).count();
    let scattered = count(|read| read.count.addresses > 16);
    report.summary.extend([
        format!("indexed reads that ran          {}", reads.len()),
        format!(
            "  in one lane at a time         {}",
            count(|read| read.count.lanes == 1)
        ),
        format!("  with 1 address                {}", uniform.len()),
        format!(
            "  with 2 to 16 addresses        {}",
            count(|read| (2..=16).contains(&read.count.addresses))
        ),
        format!("  with 17 to 32 addresses       {scattered}"),
        format!(
            "bound below the count           {}",
            count(|read| read.bound < read.count.addresses)
        ),
        format!(
            "bound exact                     {}",
            share(
                count(|read| read.bound == read.count.addresses),
                reads.len()
            )
        ),
        format!(
            "uniform reads called divergent  {}",
            share(missed.len(), uniform.len())
        ),
    ]);
    if uniform.is_empty() || scattered == 0 {
        report
            .shortfalls
            .push("these seeds did not show both uniform and scattered reads".to_owned());
    }
    report
}

/// The batch's PTX with its probes, assembled.
fn build(batch: &Batch) -> Result<(Vec<u8>, Vec<probe::Probe>)> {
    let (instrumented, probes) = probe::instrument(&batch.reference_ptx)?;
    Ok((
        batch
            .ptxas
            .cubin(&instrumented)
            .context("the probes do not assemble")?,
        probes,
    ))
}

fn measure(batch: &Batch, gpu: &Gpu, findings: &mut Vec<Finding>) -> Result<Vec<Measured>> {
    let ptx = &batch.reference_ptx;
    let lines: Vec<_> = ptx.lines().collect();
    let (cubin, probes) = build(batch)?;
    let for_any_block = analyse(ptx, None)?;
    let mut measured = Vec::new();
    for (kernel, output) in batch.kernels.iter().zip(
        gpu.run(&cubin, batch.kernels, |_| true, Some(COUNTERS))?
            .into_iter()
            .flatten(),
    ) {
        let mut fail = |problem: String| {
            findings.push(Finding::about(kernel, STEP, problem).with_ptx("original", ptx))
        };
        let Ok(output) = output.map_err(&mut fail) else {
            continue;
        };
        let Kernel { seed, launch, .. } = *kernel;
        let for_this_block = analyse(ptx, Some(launch.block))?;
        for (number, probe) in probes
            .iter()
            .enumerate()
            .filter(|(_, probe)| kernel.defines(&probe.function))
        {
            let (line, count) = (probe.line, Count::of_probe(number, &output.counters));
            if count.addresses == 0 {
                continue;
            }
            let load = lines[line as usize - 1].trim();
            let (Some(read), Some(unshaped)) = (
                widest(&for_this_block, kernel, line),
                widest(&for_any_block, kernel, line),
            ) else {
                fail(format!("line {line}, `{load}`, ran but is not in the plan"));
                continue;
            };
            let (bound, worst) = (read.addresses.worst, unshaped.addresses.worst);
            if bound.min(worst) < count.addresses {
                // The estimate counts no more addresses than the table has elements.
                if !kernel.strays.is_empty() {
                    continue;
                }
                fail(format!(
                    "line {line}, `{load}`, saw {} addresses, but its bound is {bound} for this block and {worst} for any",
                    count.addresses
                ));
            }
            let context =
                lines[(line as usize).saturating_sub(CONTEXT_LINES + 1)..line as usize].join("\n");
            let explanation = format!("{}, {}\n{context}", read.table, read.reason);
            measured.push(Measured {
                seed,
                block: launch.block,
                line,
                count,
                bound,
                explanation,
            });
        }
    }
    Ok(measured)
}

fn analyse(ptx: &str, block: Option<[u32; 3]>) -> Result<Plan> {
    let mut options = Options::default();
    // Any other placement removes stack copies, and with them loads that the probes count.
    options.place = "constant".parse()?;
    options.block = block.map(|[x, y, z]| Block::new(x, y, z)).transpose()?;
    Ok(cbank_opt::optimize_unvalidated(ptx, &options)?.plan)
}

/// The plan's row for a load, or of several rows the one that allows most addresses.
fn widest<'a>(plan: &'a Plan, kernel: &Kernel, line: u32) -> Option<&'a cbank_opt::PlannedRead> {
    let rows = plan
        .reads
        .iter()
        .filter(|read| read.line == line && read.kernel == kernel.name);
    rows.max_by_key(|read| read.addresses.worst)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::generate::{Family, Home};

    #[test]
    fn probes_assemble_and_cover_the_indexed_reads_of_the_plan() {
        let toolchain = crate::Toolchain::for_tests();
        let kernels = &crate::batch::pack(Family::Tables, 0..16)[0];
        let batch = Batch::compile(kernels, &toolchain).unwrap();
        let (cubin, probes) = build(&batch).unwrap();
        assert_ne!(cubin, batch.reference_cubin().unwrap());

        let plan = analyse(&batch.reference_ptx, None).unwrap();
        let indexed: Vec<_> = plan.reads.iter().filter(|read| read.indexed).collect();
        assert!(!indexed.is_empty());
        for read in indexed {
            assert!(
                probes.iter().any(|probe| probe.line == read.line),
                "line {}",
                read.line
            );
        }
    }

    #[test]
    fn the_plan_has_a_row_for_every_probe_beside_a_stack_copy() {
        let toolchain = crate::Toolchain::for_tests();
        let has_copy = |kernel: &Kernel| {
            let home = kernel.off_bank_kind().map(|it| it.home);
            matches!(home, Some(Home::ParameterCopy | Home::ConstantCopy))
        };
        let kernels = (0..).map(Kernel::generate).filter(has_copy);
        for kernel in kernels.take(40) {
            let batch = Batch::compile(std::slice::from_ref(&kernel), &toolchain).unwrap();
            let plan = analyse(&batch.reference_ptx, None).unwrap();
            let (_, probes) = probe::instrument(&batch.reference_ptx).unwrap();
            for probe in probes.iter().filter(|it| kernel.defines(&it.function)) {
                let row = widest(&plan, &kernel, probe.line);
                assert!(row.is_some(), "seed {}, line {}", kernel.seed, probe.line);
            }
        }
    }
}
