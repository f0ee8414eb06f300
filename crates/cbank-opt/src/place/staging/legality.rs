//! Which reads and which kernels can use a copy in shared memory. Everything here is proved.

use cbank_analysis::Object;
use cbank_model::{BANK_BYTES, STATIC_SHARED_BYTES};
use cbank_ptx::{Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::access::kernel::{Access, Kernel};
use crate::access::legality::{Legality, require};
use crate::place::staging::layout::COPY_ALIGNMENT;
use crate::plan::reason::Obstacle;

/// Swizzled tiles rely on their address modulo this, though nothing promises it. Copies that stand
/// beside a kernel's own shared variables are padded to a multiple, which keeps those as they were.
const SWIZZLE_PERIOD: u64 = 1024;

/// The shared memory that a kernel can give to copies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub free: u64,
    /// The copies' total size is rounded up to a multiple of this.
    pub padding: u64,
}

impl Room {
    pub fn at_most(self, bytes: u64) -> Self {
        let free = self.free.min(bytes / self.padding * self.padding);
        Self { free, ..self }
    }
}

/// Whether a copy of its table can serve a read, in a kernel that has [`room`].
pub(crate) fn can_stage(legality: &Legality, read: &Access) -> Result<(), Obstacle> {
    legality.can_move(read)?;
    require(
        legality.program.function(read.function).is_kernel,
        Obstacle::InDeviceFunction,
    )?;
    let table = read.origin.sole_object().ok_or(Obstacle::UncertainOrigin)?;
    let declaration = legality.program.declaration(table);
    // A table inside the body is not yet declared where the copy is made.
    let is_in_scope = !matches!(table, Object::Local(..));
    require(
        is_in_scope && declaration.space == read.load.space,
        Obstacle::UncertainOrigin,
    )?;
    let is_ours = matches!(declaration.linkage, Linkage::Internal | Linkage::Visible);
    let has_size = matches!(declaration.size, Some(1..=BANK_BYTES));
    require(is_ours && has_size, Obstacle::UndefinedSize)?;
    let width = u64::from(read.load.width);
    let is_aligned = declaration.align.is_multiple_of(width) && width <= COPY_ALIGNMENT;
    let is_aligned = is_aligned && read.extent.piece == read.load.width;
    require(is_aligned, Obstacle::Misaligned)
}

/// The shared memory that a kernel can give to copies, if it can have any.
pub(crate) fn room(legality: &Legality, kernel: &Kernel) -> Result<Room, Obstacle> {
    let launches = &kernel.launches;
    require(
        launches.iter().all(|it| !it.is_cooperative),
        Obstacle::Cooperative,
    )?;
    // The next launch may ask for more, however little the recorded ones did.
    require(
        launches.iter().all(|it| it.dynamic_shared == 0),
        Obstacle::DynamicShared,
    )?;
    let follows_plan = kernel.reads.iter().any(|read| read.is_tuned);
    let (most, kernel) = (kernel.most_shared.unwrap_or(u64::MAX), kernel.id);
    require(
        legality.program.function(kernel).is_kernel,
        Obstacle::InDeviceFunction,
    )?;
    let reach = legality.program.reach(kernel);
    require(!reach.is_open, Obstacle::UnknownCallee)?;
    let mut used = FxHashSet::default();
    for &function in &reach.functions {
        for instruction in &legality.program.body(function).code.instructions {
            let waits = instruction.opcode.name() == "griddepcontrol";
            require(!waits, Obstacle::OverlapsEarlierGrid)?;
            for term in instruction.operands.iter().flat_map(Operand::terms) {
                match term {
                    Term::Name(name) => {
                        // These registers tell how large shared memory is and where it lies.
                        require(!name.contains("_smem_"), Obstacle::DynamicShared)?;
                        // A barrier across the grid finds its workspace in these. A plan applies by
                        // default, so it cannot assume how such a grid is sized, as `fast` does.
                        let syncs_grid = matches!(name, "%envreg1" | "%envreg2");
                        require(!(syncs_grid && follows_plan), Obstacle::Cooperative)?;
                    }
                    Term::Symbol(symbol @ Symbol::Variable(_)) => _ = used.insert((kernel, symbol)),
                    Term::Symbol(symbol @ Symbol::Local(_)) => _ = used.insert((function, symbol)),
                    _ => {}
                }
            }
        }
    }
    let mut taken = 0u64;
    for &(owner, symbol) in &used {
        let variable = Object::named(owner, symbol).map(|it| legality.program.declaration(it));
        let Some(variable) = variable.filter(|variable| variable.space == Space::Shared) else {
            continue;
        };
        let size = variable
            .size
            .filter(|_| variable.linkage != Linkage::Extern);
        let size = size.ok_or(Obstacle::DynamicShared)?;
        // The linker gives such a variable one offset in all kernels, which may leave a gap before it.
        let is_private = owner == kernel && matches!(symbol, Symbol::Local(_));
        require(
            is_private || !legality.is_relocatable(),
            Obstacle::LinkerPlacesShared,
        )?;
        taken = taken
            .saturating_add(size)
            .saturating_add(variable.align.max(COPY_ALIGNMENT));
    }
    let padding = if taken > 0 {
        SWIZZLE_PERIOD
    } else {
        COPY_ALIGNMENT
    };
    let free = u64::MAX;
    Ok(Room { free, padding }.at_most(most.min(STATIC_SHARED_BYTES.saturating_sub(taken))))
}
