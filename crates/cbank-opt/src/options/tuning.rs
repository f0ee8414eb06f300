//! Choices for single kernels and tables.

use std::collections::BTreeMap;

use cbank_binary::{demangle, short_name, table_name, without_parameters};

use crate::options::block::Block;
use crate::options::fold::Fold;
use crate::options::place::Place;
use crate::plan::PlannedRead;

/// By the kernel's name: its C++ signature, that without its parameters, or as the PTX has it.
pub type Tuning = BTreeMap<String, KernelChoice>;

/// With this many registers for each thread, a block of any size still launches.
pub const MOST_REGISTERS: u32 = 64;

/// What one kernel does.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct KernelChoice {
    /// Every way in which it is launched, the most important first. With none, `fast`'s assumptions hold.
    pub launches: Vec<Launch>,
    /// The most shared memory that its copies may take.
    pub most_shared: Option<u64>,
    /// The registers for each thread that it gets if nvcc gives it fewer, up to [`MOST_REGISTERS`]. That
    /// lowers its occupancy.
    pub registers: Option<u32>,
    /// By [`table_label`]. A table that is not named follows [`Options::place`].
    pub tables: BTreeMap<String, TableChoice>,
    /// One for each folded body, the most important first. A launch runs the first whose values it has, or
    /// else the original body.
    pub folds: Vec<Fold>,
    /// Whether its folded bodies also unroll the loops that the source or the compiler kept rolled.
    pub unroll: bool,
}

/// What matters of a launch.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Launch {
    /// Its block's shape.
    pub block: Block,
    /// The bytes of dynamic shared memory that it asks for.
    pub dynamic_shared: u64,
    /// Whether all its blocks have to be resident together.
    pub is_cooperative: bool,
}

/// Where one kernel's indexed reads of one table go.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct TableChoice {
    /// Those in which a warp presents several addresses.
    pub per_lane: Option<Place>,
    /// The others.
    pub uniform: Option<Place>,
}

impl TableChoice {
    /// One of the two.
    pub fn for_lanes(&mut self, differ: bool) -> &mut Option<Place> {
        if differ {
            &mut self.per_lane
        } else {
            &mut self.uniform
        }
    }
}

/// The names that a kernel answers to, the most exact first.
pub fn kernel_names(kernel: &str) -> [String; 4] {
    let signature = demangle(kernel).into();
    [
        kernel.into(),
        signature,
        without_parameters(kernel),
        short_name(kernel),
    ]
}

/// A read's table as the programmer calls it.
pub fn table_label(read: &PlannedRead) -> String {
    label(&read.kernel, read.table.split('|'))
}

pub(crate) fn label<'t>(kernel: &str, tables: impl Iterator<Item = &'t str>) -> String {
    let names: Vec<String> = tables.map(|table| table_name(kernel, table)).collect();
    match names.is_empty() {
        true => "?".to_owned(),
        false => names.join(" or "),
    }
}
