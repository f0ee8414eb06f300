//! Packs kernels into modules, because starting nvcc costs more than compiling one.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use cbank_opt::tuning::{KernelChoice, foldable};
use cbank_opt::{Block, Optimized, Options};
use cbank_ptx::{Edits, Module};

use crate::generate::{Family, Kernel, ShapeHint, TABLE_BYTES, translation_unit};
use crate::mode::Mode;
use crate::ptxas::{Ptxas, same_code};
use crate::{Finding, Toolchain};

const KERNELS_PER_MODULE: usize = 8;

/// Groups the seeds' kernels so that each group can be one module, with one set of options.
pub(crate) fn pack(family: Family, seeds: Range<u64>) -> Vec<Vec<Kernel>> {
    let mut full = Vec::new();
    let mut open: BTreeMap<_, Vec<Kernel>> = BTreeMap::new();
    for kernel in seeds.map(|it| Kernel::of(family, it)) {
        // Alone, or its overflow would spill the tables of the others.
        if kernel.overflows_the_bank() {
            full.push(vec![kernel]);
            continue;
        }
        // Recursion, or a pointer that crosses a call, would keep the others' tables from being spilled.
        let obstacle = (kernel.recurses, kernel.passes_pointers && !kernel.recurses);
        let key = (block_option(&kernel), obstacle);
        let group = open.entry(key).or_default();
        let bytes: u32 = group.iter().chain([&kernel]).map(Kernel::bank_bytes).sum();
        if group.len() == KERNELS_PER_MODULE || bytes > TABLE_BYTES {
            full.push(std::mem::take(group));
        }
        group.push(kernel);
    }
    full.extend(open.into_values());
    full.sort_by_key(|group| group[0].seed);
    full
}

fn block_option(kernel: &Kernel) -> Option<[u32; 3]> {
    match kernel.shape_hint {
        ShapeHint::Option(block) => Some(block),
        ShapeHint::Withheld | ShapeHint::Directive => None,
    }
}

/// A group of kernels, compiled.
pub(crate) struct Batch<'a> {
    pub kernels: &'a [Kernel],
    /// What the optimizer is given.
    pub ptx: String,
    /// What the rewrites are held against. It is `ptx`, unless that overflows the bank and so cannot
    /// be assembled. Then it is the same code, with the unread ends of the tables left off.
    pub reference_ptx: String,
    pub ptxas: Ptxas<'a>,
    /// The modes to check it in.
    pub modes: Vec<Mode>,
}

impl<'a> Batch<'a> {
    pub fn compile(kernels: &'a [Kernel], toolchain: &'a Toolchain) -> Result<Self> {
        let source = translation_unit(kernels);
        let compile = |flags| require_blocks(&toolchain.compile(&source, flags)?, kernels);
        let reference_ptx = compile(&["-DFIT_THE_BANK"])?;
        // A unit that is linked later cannot decide what to spill.
        let overflows = kernels[0].overflows_the_bank() && !toolchain.relocatable;
        let ptx = if overflows {
            compile(&[])?
        } else {
            reference_ptx.clone()
        };
        // nvcc has no build of a module that overflows the bank, so its reference is a different module,
        // which ptxas is free to round differently. With fusing off, the two have to agree bit for bit.
        let flags = [overflows.then_some("--fmad=false"), kernels[0].cache_flag()];
        Ok(Self {
            kernels,
            ptx,
            reference_ptx,
            ptxas: Ptxas::new(toolchain, flags.into_iter().flatten().collect()),
            modes: Mode::of_family(kernels[0].family).to_vec(),
        })
    }

    /// nvcc's own build.
    pub fn reference_cubin(&self) -> Result<Vec<u8>> {
        match self.overflows_the_bank() {
            true => self.ptxas.cubin(&self.reference_ptx),
            false => self.cubin_checked_against_lines(&self.ptx),
        }
    }

    /// The optimizer judges cubins that have lines, and the harness runs those. Both rely on this check.
    pub fn cubin_checked_against_lines(&self, ptx: &str) -> Result<Vec<u8>> {
        let cubin = self.ptxas.cubin(ptx)?;
        let with_lines = self.ptxas.cubin_with_lines(ptx)?;
        ensure!(
            same_code(&cubin, &with_lines)?,
            "-lineinfo changes the machine code"
        );
        Ok(cubin)
    }

    pub fn overflows_the_bank(&self) -> bool {
        self.ptx != self.reference_ptx
    }

    /// Checks it in each of its modes. A mode that fails becomes a finding, and the others go on.
    pub fn in_each_mode<T>(
        &self,
        findings: &mut Vec<Finding>,
        mut check: impl FnMut(Mode, &mut Vec<Finding>) -> Result<T>,
    ) -> Vec<(Mode, T)> {
        let mut results = Vec::new();
        for &mode in &self.modes {
            match check(mode, findings) {
                Ok(result) => results.push((mode, result)),
                Err(error) => findings.push(
                    Finding::of_error(self.kernels, mode.name(), &error)
                        .with_ptx("original", &self.ptx),
                ),
            }
        }
        results
    }

    /// Optimizes `ptx`, which is the batch's own or a rewrite of it.
    pub fn optimize(&self, ptx: &str, mode: Mode) -> Result<Optimized> {
        let mut options = Options::default();
        options.relocatable = self.ptxas.toolchain.relocatable;
        options.block = block_option(&self.kernels[0])
            .map(|[x, y, z]| Block::new(x, y, z))
            .transpose()?;
        options.place = mode.placement().name().parse()?;
        if mode == Mode::Spill {
            let tables = self.kernels.iter().filter_map(Kernel::table_to_spill);
            options.spill = tables.collect();
        }
        options.only_assembled = mode == Mode::Fold;
        if mode.folds() {
            let listed = foldable(&self.ptx)?;
            for kernel in self.kernels {
                let folds = kernel.folds(&listed[&kernel.name]);
                let choice = KernelChoice {
                    folds,
                    unroll: kernel.seed % 3 == 0,
                    ..KernelChoice::default()
                };
                options.tuning.insert(kernel.name.clone(), choice);
            }
        }
        Ok(match mode.is_blind() {
            true => cbank_opt::optimize_unvalidated(ptx, &options)?,
            false => cbank_opt::optimize_with(ptx, &options, &self.ptxas)?,
        })
    }
}

/// Adds the `.reqntid` directives that the kernels' hints ask for.
fn require_blocks(ptx: &str, kernels: &[Kernel]) -> Result<String> {
    let module = Module::parse(ptx)?;
    let mut edits = Edits::default();
    for kernel in kernels
        .iter()
        .filter(|kernel| kernel.shape_hint == ShapeHint::Directive)
    {
        let function = module
            .functions
            .iter()
            .find(|function| function.name == kernel.name);
        let body = function
            .and_then(|function| function.body)
            .context("nvcc left out a kernel")?;
        let [x, y, z] = kernel.launch.block;
        edits.insert(body.start, format!(".reqntid {x}, {y}, {z}\n"));
    }
    Ok(edits.apply(ptx).text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_seed_lands_once_in_a_module_that_fits_and_agrees_on_its_options() {
        let groups = pack(Family::Tables, 10..400);
        let mut seeds: Vec<_> = groups.iter().flatten().map(|kernel| kernel.seed).collect();
        seeds.sort_unstable();
        assert_eq!(seeds, Vec::from_iter(10..400));
        for group in groups {
            assert!(group.iter().map(Kernel::bank_bytes).sum::<u32>() <= TABLE_BYTES);
            assert!(
                group
                    .iter()
                    .all(|kernel| block_option(kernel) == block_option(&group[0]))
            );
        }
    }
}
