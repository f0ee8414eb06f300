//! Checks the optimizer's promises on the cubins. This needs no GPU.

mod caching;
mod occupancy;

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use anyhow::{Context, Result};
use cbank_binary::Cubin;
use cbank_ptx::Module;

use crate::batch::Batch;
use crate::coverage::Coverage;
use crate::generate::Kernel;
use crate::mode::Mode;
use crate::moves::Moves;
use crate::rewrite::Rewrite;
use crate::versions::Versions;
use crate::{Campaign, Finding, Report};
use occupancy::Multiprocessor;

/// Optimizes and assembles the campaign's kernels in its modes, and checks the results.
pub fn run(campaign: &Campaign) -> Report {
    let (mut report, results) = campaign.run(|batch, findings| {
        let reference = batch.reference_cubin()?;
        Ok(batch.in_each_mode(findings, |mode, findings| {
            check_mode(mode, batch, &reference, findings)
        }))
    });
    report
        .summary
        .push(format!("mode        {}", Moves::HEADINGS));
    for &mode in &campaign.modes.chosen {
        let moves: Moves = mode.select(&results).map(|it| it.0).sum();
        report
            .summary
            .push(format!("{:<10}  {}", mode.name(), moves.row()));
        report.shortfalls.extend(moves.shortfall(mode));
    }
    let coverage = |mode: Mode| mode.select(&results).map(|it| it.1).sum();
    Coverage::report(&campaign.modes.chosen, coverage, &mut report);
    let versions = Vec::from_iter(results.iter().map(|(mode, it)| (*mode, &it.2)));
    Versions::report(campaign, &versions, &mut report);
    report
}

fn check_mode(
    mode: Mode,
    batch: &Batch,
    reference: &[u8],
    findings: &mut Vec<Finding>,
) -> Result<(Moves, Coverage, Versions)> {
    let rewrite = Rewrite::build(mode, batch)?;
    findings.extend(broken(&rewrite, reference)?);
    let once = &rewrite.optimized.ptx;
    let twice = batch
        .optimize(once, mode)
        .context("a second pass failed")?
        .ptx;
    if twice != *once {
        let finding = rewrite.finding("a second pass changed the PTX");
        findings.push(finding.with_ptx("twice", &twice));
    }
    Ok((
        rewrite.moves(findings),
        Coverage::of(&rewrite, reference)?,
        Versions::of(&rewrite)?,
    ))
}

/// The promises that a rewrite breaks, given the cubin of the batch's reference.
pub(crate) fn broken(rewrite: &Rewrite, reference: &[u8]) -> Result<Vec<Finding>> {
    let Rewrite { mode, batch, .. } = *rewrite;
    let (old_cubin, new_cubin) = (Cubin::parse(reference)?, Cubin::parse(&rewrite.cubin)?);
    let old = Resources::of_each_function(&batch.reference_ptx, &old_cubin)?;
    let new = Resources::of_each_function(&rewrite.optimized.ptx, &new_cubin)?;
    let multiprocessor = Multiprocessor::of(old_cubin.arch())?;
    let mut findings = Vec::new();
    // One rewrite of each module stands for all, since this costs a run of ptxas.
    if mode == batch.modes[(batch.kernels[0].seed / 4) as usize % batch.modes.len()] {
        batch.cubin_checked_against_lines(&rewrite.optimized.ptx)?;
    }
    if rewrite.optimized.plan.spilled.is_empty() {
        findings.extend(displaced_symbol(&old_cubin, &new_cubin)?.map(|it| rewrite.finding(it)));
    }
    let uncached = caching::uncached_moves(&batch.ptx, &rewrite.optimized.ptx, &new_cubin)?;
    for (number, kernel) in batch.kernels.iter().enumerate() {
        // The first kernel answers for the functions that all share.
        let answers_for = |name| kernel.defines(name) || (number == 0 && Kernel::is_common(name));
        for (name, before) in old.iter().filter(|(name, _)| answers_for(name)) {
            let after = new.get(name).with_context(|| format!("{name} is gone"))?;
            let promised = Promised::by(
                mode,
                batch,
                kernel,
                *name == kernel.name,
                old_cubin.is_relocatable(),
            );
            let load = uncached.get(name).map(|load| {
                let flag = batch.kernels[0].cache_flag().unwrap_or("no flag");
                format!("bypasses L1 with {flag}, in `{load}`")
            });
            for problem in [promised.broken(before, after, multiprocessor), load]
                .into_iter()
                .flatten()
            {
                findings.push(rewrite.blame(Finding::about(
                    kernel,
                    mode.name(),
                    format!("{name} {problem}"),
                )));
            }
        }
    }
    Ok(findings)
}

/// A read past a table finds its neighbour, so every symbol has to stay where nvcc put it.
fn displaced_symbol(old: &Cubin, new: &Cubin) -> Result<Option<String>> {
    let new = new.layout()?.symbols;
    Ok(old.layout()?.symbols.iter().find_map(|old| {
        let (name, before) = (&old.name, old.offset);
        match new
            .iter()
            .find(|new| new.name == *name)
            .map(|new| new.offset)
        {
            Some(after) if after == before => None,
            Some(after) => Some(format!(
                "{name} went from offset {before} of the bank to {after}"
            )),
            None => Some(format!("{name} left the bank, and the plan spills nothing")),
        }
    }))
}

/// What a function takes from the hardware.
#[derive(Clone, Debug)]
struct Resources {
    registers: u32,
    shared_bytes: u32,
    /// The block sizes that its directives allow.
    block_threads: RangeInclusive<u32>,
}

impl Resources {
    fn of_each_function(ptx: &str, cubin: &Cubin) -> Result<BTreeMap<String, Self>> {
        let threads = |block: [u32; 3]| block.iter().product();
        let mut all = BTreeMap::new();
        for declared in Module::parse(ptx)?.functions {
            // Without -rdc, a device function is a part of each kernel that calls it.
            let Some(function) = cubin
                .functions()
                .iter()
                .find(|function| function.name == declared.name)
            else {
                continue;
            };
            let block_threads = match declared.required_block {
                Some(block) => threads(block)..=threads(block),
                None => 1..=declared.largest_block.map_or(1024, threads),
            };
            let (registers, shared_bytes) = (function.registers, function.shared_bytes);
            all.insert(
                function.name.clone(),
                Self {
                    registers,
                    shared_bytes,
                    block_threads,
                },
            );
        }
        Ok(all)
    }

    fn resident_blocks(&self, threads: u32, multiprocessor: Multiprocessor) -> u32 {
        match self.block_threads.contains(&threads) {
            true => multiprocessor.resident_blocks(self.registers, threads.div_ceil(32)),
            false => 0,
        }
    }
}

/// What a rewrite must not change for the worse in one function.
#[derive(Clone, Copy, Debug, Default)]
struct Promised {
    registers: bool,
    shared_memory: bool,
    block_sizes: bool,
    /// Not for the better either: a grid that is sized by occupancy groups a sum's terms by it.
    resident_blocks: bool,
}

impl Promised {
    fn by(mode: Mode, batch: &Batch, kernel: &Kernel, is_kernel: bool, relocatable: bool) -> Self {
        if !is_kernel {
            return Self {
                registers: relocatable && !mode.is_blind(),
                ..Self::default()
            };
        }
        let never_stages = matches!(mode.placement(), Mode::Safe | Mode::Global);
        // A module that overflows the bank has no original whose launches could be kept.
        let had_launches = !batch.overflows_the_bank();
        Self {
            registers: false,
            shared_memory: never_stages || kernel.dynamic_shared_bytes > 0,
            block_sizes: had_launches,
            resident_blocks: had_launches && never_stages && !mode.is_blind(),
        }
    }

    fn broken(
        self,
        before: &Resources,
        after: &Resources,
        multiprocessor: Multiprocessor,
    ) -> Option<String> {
        let registers = format!(
            "went from {} to {} registers",
            before.registers, after.registers
        );
        if self.registers && after.registers > before.registers {
            return Some(registers);
        }
        if self.shared_memory && after.shared_bytes > before.shared_bytes {
            return Some(format!(
                "went from {} to {} bytes of shared memory",
                before.shared_bytes, after.shared_bytes
            ));
        }
        before.block_threads.clone().rev().find_map(|threads| {
            let [old, new] =
                [before, after].map(|side| side.resident_blocks(threads, multiprocessor));
            let promised = self.resident_blocks || (self.block_sizes && new == 0);
            (promised && new != old).then(|| {
                format!("{registers}, and from {old} to {new} resident blocks of {threads} threads")
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn using(registers: u32, shared_bytes: u32, largest_block: u32) -> Resources {
        Resources {
            registers,
            shared_bytes,
            block_threads: 1..=largest_block,
        }
    }

    fn breaks(promised: Promised, before: &Resources, after: &Resources) -> bool {
        promised
            .broken(before, after, Multiprocessor::of(90).unwrap())
            .is_some()
    }

    #[test]
    fn each_promise_is_broken_by_its_own_kind_of_change() {
        let nothing = Promised::default();
        let cases = [
            (
                Promised {
                    registers: true,
                    ..nothing
                },
                using(24, 0, 1024),
                using(25, 0, 1024),
            ),
            (
                Promised {
                    shared_memory: true,
                    ..nothing
                },
                using(24, 0, 1024),
                using(24, 4, 1024),
            ),
            (
                Promised {
                    block_sizes: true,
                    ..nothing
                },
                using(64, 0, 1024),
                using(71, 0, 1024),
            ),
            (
                Promised {
                    block_sizes: true,
                    ..nothing
                },
                using(24, 0, 1024),
                using(24, 0, 512),
            ),
            (
                Promised {
                    resident_blocks: true,
                    ..nothing
                },
                using(32, 0, 1024),
                using(39, 0, 1024),
            ),
            (
                Promised {
                    resident_blocks: true,
                    ..nothing
                },
                using(38, 0, 1024),
                using(32, 0, 1024),
            ),
        ];
        for (promised, before, after) in cases {
            assert!(breaks(promised, &before, &after), "{promised:?}");
            assert!(!breaks(promised, &before, &before), "{promised:?}");
            assert!(!breaks(nothing, &before, &after), "{promised:?}");
        }
    }

    #[test]
    fn registers_that_cost_no_promised_launch_are_free() {
        let block_sizes = Promised {
            block_sizes: true,
            ..Promised::default()
        };
        assert!(!breaks(
            block_sizes,
            &using(32, 0, 1024),
            &using(64, 0, 1024)
        ));
        assert!(!breaks(
            block_sizes,
            &using(64, 0, 256),
            &using(128, 0, 256)
        ));
        let resident_blocks = Promised {
            resident_blocks: true,
            ..block_sizes
        };
        assert!(!breaks(
            resident_blocks,
            &using(16, 0, 1024),
            &using(32, 0, 1024)
        ));
    }
}
