//! Which placements are legal for a read. Everything here is proved, and a forced placement obeys it too.

use cbank_model::{SHARED_ROW_BYTES, STATIC_SHARED_BYTES};
use cbank_ptx::{Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::origin::{Origin, Root};
use crate::program::{FunctionId, Program, Table};
use crate::reason::Obstacle;
use crate::survey::Read;
use crate::{Options, Placement};

/// The widest load, and so the alignment of every copy.
pub(crate) const COPY_ALIGNMENT: u64 = 16;

/// Swizzled tiles rely on their address modulo this, though nothing promises it. Copies that stand
/// beside a kernel's own shared variables are padded to a multiple, which keeps those as they were.
const SWIZZLE_PERIOD: u64 = 1024;

pub(crate) struct Legality<'p, 'a> {
    program: &'p Program<'p, 'a>,
    is_relocatable: bool,
    has_const_pointer_parameter: bool,
}

/// The shared memory that a kernel can give to copies.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Room {
    pub free: u64,
    /// The copies' total size is rounded up to a multiple of this.
    pub padding: u64,
}

/// One table's copy in shared memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct TableCopy {
    pub table: Table,
    pub table_bytes: u64,
    /// For a banked copy, the size of the pieces that are each repeated to fill a row.
    pub granule: Option<u64>,
}

impl TableCopy {
    pub fn shared_bytes(self) -> u64 {
        match self.granule {
            Some(granule) => self.table_bytes.div_ceil(granule) * SHARED_ROW_BYTES,
            None => self.table_bytes.next_multiple_of(COPY_ALIGNMENT),
        }
    }

    pub fn placement(self) -> Placement {
        self.granule
            .map_or(Placement::Shared, |_| Placement::Banked)
    }
}

fn require(holds: bool, otherwise: Obstacle) -> Result<(), Obstacle> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl<'p, 'a> Legality<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, options: &Options) -> Self {
        let mut params = program.module.functions.iter().flat_map(|it| &it.params);
        Self {
            program,
            is_relocatable: options.is_relocatable(program.module),
            has_const_pointer_parameter: params.any(|param| param.points_to == Some(Space::Const)),
        }
    }

    /// Whether `cvta` can turn an address in this space into a generic one.
    pub fn conversion(&self, space: Space) -> Result<(), Obstacle> {
        let module = self.program.module;
        require(module.address_bits == 64, Obstacle::OldTarget)?;
        if space == Space::Param {
            return require(
                module.version >= (7, 7) && module.arch >= 70,
                Obstacle::OldTarget,
            );
        }
        require(
            module.version >= (3, 1) && module.arch >= 20,
            Obstacle::OldTarget,
        )?;
        require(
            !self.has_const_pointer_parameter,
            Obstacle::ConstPointerParameter,
        )
    }

    /// Whether a read can go through its generic address.
    pub fn global(&self, read: &Read) -> Result<(), Obstacle> {
        require(!self.program.module.debug, Obstacle::DebugBuild)?;
        self.conversion(read.load.space)?;
        let code = &self.program.body(read.function).code;
        let bytes = read
            .load
            .register()
            .map(|register| code.register_bytes(register));
        require(matches!(bytes, Some(4 | 8)), Obstacle::UnusualAddress)?;
        // `.param` also names the arguments of calls, which are in no bank.
        let is_parameter = |root: &Root| matches!(root, Root::Table(Table::Param(..)));
        let in_parameters =
            matches!(&read.origin, Origin::Pointer(roots) if roots.iter().all(is_parameter));
        require(
            read.load.space == Space::Const || in_parameters,
            Obstacle::UncertainOrigin,
        )
    }

    /// The table whose copy can serve a read, in a kernel that has [`Self::room`].
    pub fn stageable_table(&self, read: &Read) -> Result<Table, Obstacle> {
        self.global(read)?;
        require(
            self.program.function(read.function).is_kernel,
            Obstacle::InDeviceFunction,
        )?;
        let table = read.origin.sole_table().ok_or(Obstacle::UncertainOrigin)?;
        let declaration = self.program.declaration(table);
        // A table inside the body is not yet declared where the copy is made.
        let is_in_scope = !matches!(table, Table::Local(..));
        require(
            is_in_scope && declaration.space == read.load.space,
            Obstacle::UncertainOrigin,
        )?;
        let is_ours = matches!(declaration.linkage, Linkage::Internal | Linkage::Visible);
        let size = declaration.size.filter(|&size| is_ours && size > 0);
        require(
            size.ok_or(Obstacle::UndefinedSize)? <= STATIC_SHARED_BYTES,
            Obstacle::NoRoom,
        )?;
        let width = u64::from(read.load.width);
        let is_aligned = declaration.align.is_multiple_of(width) && width <= COPY_ALIGNMENT;
        require(is_aligned, Obstacle::Misaligned)?;
        Ok(table)
    }

    /// A copy that can serve all these reads of a table.
    pub fn copy(&self, table: Table, placement: Placement, reads: &[&Read]) -> TableCopy {
        let widest = reads.iter().map(|read| read.load.width).fold(4, u32::max);
        TableCopy {
            table,
            table_bytes: self.program.declaration(table).size.unwrap_or(0),
            granule: (placement == Placement::Banked).then_some(widest.into()),
        }
    }

    /// The shared memory that a kernel can give to copies, if it can have any.
    pub fn room(&self, kernel: FunctionId) -> Result<Room, Obstacle> {
        require(
            self.program.function(kernel).is_kernel,
            Obstacle::InDeviceFunction,
        )?;
        let reach = self.program.reach(kernel);
        require(!reach.is_open, Obstacle::UnknownCallee)?;
        let mut used = FxHashSet::default();
        for &function in &reach.functions {
            for instruction in &self.program.body(function).code.instructions {
                let waits = instruction.opcode.name() == "griddepcontrol";
                require(!waits, Obstacle::OverlapsEarlierGrid)?;
                for term in instruction.operands.iter().flat_map(Operand::terms) {
                    match term {
                        Term::Name(name) => {
                            require(!name.contains("_smem_"), Obstacle::DynamicShared)?
                        }
                        Term::Symbol(symbol @ Symbol::Variable(_)) => {
                            _ = used.insert((kernel, symbol))
                        }
                        Term::Symbol(symbol @ Symbol::Local(_)) => {
                            _ = used.insert((function, symbol))
                        }
                        _ => {}
                    }
                }
            }
        }
        let mut taken = 0u64;
        for &(owner, symbol) in &used {
            let variable = self.program.variable(owner, symbol);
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
                is_private || !self.is_relocatable,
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
        let free = STATIC_SHARED_BYTES.saturating_sub(taken) / padding * padding;
        Ok(Room { free, padding })
    }
}
