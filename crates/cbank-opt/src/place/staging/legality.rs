//! Which reads and which kernels can use a copy in shared memory. Everything here is proved.

use cbank_analysis::{FunctionId, Object};
use cbank_model::{BANK_BYTES, STATIC_SHARED_BYTES};
use cbank_ptx::{Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::access::kernel::{Access, Kernel};
use crate::access::legality::{Legality, require};
use crate::emit::version::whole_body;
use crate::place::staging::layout::COPY_ALIGNMENT;
use crate::plan::reason::Obstacle;

/// Swizzled tiles rely on their address modulo this, though nothing promises it. Copies that stand
/// beside a kernel's own shared variables are padded to a multiple, which keeps those as they were.
const SWIZZLE_PERIOD: u64 = 1024;

/// Offsets in a table are worked out in 32 bits, with room for a loop's strides on top.
const LARGEST_DEVICE_TABLE: u64 = 1 << 28;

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

    /// What two kernels both have.
    pub fn common(self, other: Self) -> Self {
        let padding = self.padding.max(other.padding);
        Self {
            free: u64::MAX,
            padding,
        }
        .at_most(self.free.min(other.free))
    }
}

/// Whether a copy of its table can serve a read, in a kernel that has [`room`] and [`can_copy`].
pub(crate) fn can_stage(legality: &Legality, read: &Access) -> Result<(), Obstacle> {
    legality.can_move(read)?;
    if !legality.program.function(read.function).is_kernel {
        legality.knows_callers(read.function)?;
    }
    let table = read.origin.sole_object().ok_or(Obstacle::UncertainOrigin)?;
    let declaration = legality.program.declaration(table);
    // A table inside the body is not yet declared where the copy is made.
    let is_in_scope = !matches!(table, Object::Local(..));
    require(
        is_in_scope && declaration.space == read.load.space,
        Obstacle::UncertainOrigin,
    )?;
    let is_ours = matches!(declaration.linkage, Linkage::Internal | Linkage::Visible);
    let largest = match declaration.space {
        Space::Global => LARGEST_DEVICE_TABLE,
        _ => BANK_BYTES,
    };
    let has_size = declaration
        .size
        .is_some_and(|it| (1..=largest).contains(&it));
    require(is_ours && has_size, Obstacle::UndefinedSize)?;
    require(!declaration.is_managed, Obstacle::Managed)?;
    let width = u64::from(read.load.width);
    let is_aligned = declaration.align.is_multiple_of(width) && width <= COPY_ALIGNMENT;
    let is_aligned = is_aligned && read.extent.piece == read.load.width;
    require(is_aligned, Obstacle::Misaligned)
}

/// Whether a kernel can make the copy for a read that it runs, and that copy stays true to its table.
/// Stores through the kernel's parameters are left to the [alias test](super::alias_test).
pub(crate) fn can_copy(
    legality: &Legality,
    kernel: FunctionId,
    read: &Access,
) -> Result<(), Obstacle> {
    let (program, function) = (legality.program, legality.program.function(kernel));
    require(function.is_kernel, Obstacle::UnknownCaller)?;
    let table = read.origin.sole_object().ok_or(Obstacle::UncertainOrigin)?;
    if read.function != kernel {
        let declaration = program.declaration(table);
        let is_in_scope = declaration.space_span.start < program.body_start(kernel)
            && function.params.iter().all(|it| it.name != declaration.name);
        require(is_in_scope, Obstacle::UncertainOrigin)?;
    }
    if read.load.space != Space::Global {
        return Ok(());
    }
    let writes = legality.writes(kernel);
    require(!writes.names(table), Obstacle::Written)?;
    match (writes.untraced, writes.synchronizes) {
        _ if !read.is_coherent(program) => Ok(()),
        (Some(line), _) => Err(Obstacle::UntracedStore { line }),
        (_, Some(line)) => Err(Obstacle::Synchronizes { line }),
        _ => require(
            whole_body(program, read.function).is_some(),
            Obstacle::CannotVersion,
        ),
    }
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
        Obstacle::UnknownCaller,
    )?;
    let reach = legality.program.reach(kernel);
    require(!reach.is_open, Obstacle::UnknownCallee)?;
    // A plan applies by default, so it cannot assume how such a grid is sized, as `fast` does.
    require(
        !(follows_plan && legality.program.may_wait_for_its_grid(kernel)),
        Obstacle::Cooperative,
    )?;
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
