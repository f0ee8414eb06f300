//! Packs kernels into modules, because starting nvcc costs more than compiling one.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::{Context, Result};
use cbank_ptx::{Edits, Module};

use crate::Toolchain;
use crate::generate::{BANK_BYTES, Kernel, ShapeHint, translation_unit};

const KERNELS_PER_MODULE: usize = 8;

/// Groups the seeds' kernels so that each group can be one module, with one set of options.
pub(crate) fn pack(seeds: Range<u64>) -> Vec<Vec<Kernel>> {
    let mut full = Vec::new();
    let mut open: BTreeMap<_, Vec<Kernel>> = BTreeMap::new();
    for kernel in seeds.map(Kernel::generate) {
        // Alone, or its overflow would spill the tables of the others.
        if kernel.overflows_the_bank() {
            full.push(vec![kernel]);
            continue;
        }
        let group = open.entry(block_option(&kernel)).or_default();
        let bytes: u32 = group.iter().chain([&kernel]).map(Kernel::bank_bytes).sum();
        if group.len() == KERNELS_PER_MODULE || bytes > BANK_BYTES {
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
}

impl<'a> Batch<'a> {
    pub fn compile(kernels: &'a [Kernel], toolchain: &Toolchain) -> Result<Self> {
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
        Ok(Self {
            kernels,
            ptx,
            reference_ptx,
        })
    }

    pub fn overflows_the_bank(&self) -> bool {
        self.ptx != self.reference_ptx
    }

    /// The block shape to put in the optimizer's options.
    pub fn block_option(&self) -> Option<[u32; 3]> {
        block_option(&self.kernels[0])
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
        let groups = pack(10..400);
        let mut seeds: Vec<_> = groups.iter().flatten().map(|kernel| kernel.seed).collect();
        seeds.sort_unstable();
        assert_eq!(seeds, Vec::from_iter(10..400));
        for group in groups {
            assert!(group.iter().map(Kernel::bank_bytes).sum::<u32>() <= BANK_BYTES);
            assert!(
                group
                    .iter()
                    .all(|kernel| block_option(kernel) == block_option(&group[0]))
            );
        }
    }
}
