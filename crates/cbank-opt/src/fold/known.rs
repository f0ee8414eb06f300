//! What a folded body or callee may take for granted.

use std::collections::BTreeMap;

use cbank_analysis::proof::{Inputs, Interval};
use cbank_ptx::{Module, Space, Symbol};

use crate::fold::slot::Slot;
use crate::options::fold::source::Axis;

/// The largest extents of a block and of a grid, on every GPU.
pub(super) const LARGEST_BLOCK: [u32; 3] = [1024, 1024, 64];
pub(super) const LARGEST_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];

/// One value that fits its kernel.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Binding {
    pub slot: Slot,
    pub bytes: u32,
    pub bits: u64,
}

/// Known bytes and sizes. Parameters are those of one function.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Known {
    bytes: BTreeMap<Slot, u8>,
    block: [Option<u32>; 3],
    grid: [Option<u32>; 3],
    /// Whether even the hardware's limits on the block are left out.
    ignores_block: bool,
}

impl Known {
    pub fn bind(&mut self, Binding { slot, bytes, bits }: Binding) {
        match slot {
            Slot::BlockDim(axis) => self.block[axis as usize] = Some(bits as u32),
            Slot::GridDim(axis) => self.grid[axis as usize] = Some(bits as u32),
            _ => (self.bytes).extend(
                (0..bytes)
                    .zip(bits.to_le_bytes())
                    .map(|it| (slot.plus(it.0), it.1)),
            ),
        }
    }

    pub fn forget(&mut self, slot: Slot, bytes: u32) {
        (0..bytes).for_each(|it| _ = self.bytes.remove(&slot.plus(it)));
    }

    pub fn has(&self, slot: Slot) -> bool {
        match slot {
            Slot::BlockDim(axis) => self.block[axis as usize].is_some(),
            Slot::GridDim(axis) => self.grid[axis as usize].is_some(),
            _ => self.bytes.contains_key(&slot),
        }
    }

    /// What to compare with, to tell what folding adds. A block of the largest size adds no bound.
    pub fn nothing_folded(&self) -> Self {
        Self {
            ignores_block: self.block.iter().any(Option::is_some),
            ..Self::default()
        }
    }

    /// What holds in a callee too.
    pub fn without_parameters(&self) -> Self {
        let mut known = self.clone();
        known
            .bytes
            .retain(|slot, _| !matches!(slot, Slot::Parameter { .. }));
        known
    }
}

/// [`Known`] as the analysis of a draft asks for it.
pub(super) struct DraftInputs<'d> {
    pub known: &'d Known,
    /// The module that the slots refer to, and the draft's own.
    pub modules: [&'d Module<'d>; 2],
}

impl Inputs for DraftInputs<'_> {
    fn special_register(&self, name: &str) -> Option<Interval> {
        if name == "%laneid" {
            return Some(Interval::up_to(31));
        }
        let (family, letter) = name.split_once('.')?;
        let axis = Axis::named(letter)? as usize;
        let (extent, largest) = match family {
            "%tid" | "%ntid" if !self.known.ignores_block => {
                (self.known.block[axis], LARGEST_BLOCK[axis])
            }
            "%ctaid" | "%nctaid" => (self.known.grid[axis], LARGEST_GRID[axis]),
            _ => return None,
        };
        let (low, high) = (extent.unwrap_or(1).into(), extent.unwrap_or(largest).into());
        Some(match family.starts_with("%n") {
            true => Interval { low, high },
            false => Interval::up_to(high - 1),
        })
    }

    fn byte(&self, variable: (Symbol, Space), offset: i64) -> Option<u8> {
        let slot = Slot::in_draft(self.modules, variable, offset)?;
        self.known.bytes.get(&slot).copied()
    }
}
