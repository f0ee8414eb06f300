//! Which placements are legal for a read. Everything here is proved, and a forced placement obeys it too.

use cbank_model::{BANK_BYTES, STATIC_SHARED_BYTES};
use cbank_ptx::{Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashSet;

use crate::Options;
use crate::address::{Origin, Root};
use crate::guard::{Window, Windows};
use crate::program::{FunctionId, Program, Table};
use crate::reason::Obstacle;
use crate::recursion::BesideRecursion;
use crate::staging::COPY_ALIGNMENT;
use crate::survey::{Kernel, Read};

/// Swizzled tiles rely on their address modulo this, though nothing promises it. Copies that stand
/// beside a kernel's own shared variables are padded to a multiple, which keeps those as they were.
const SWIZZLE_PERIOD: u64 = 1024;

pub(crate) struct Legality<'p, 'a> {
    program: &'p Program<'p, 'a>,
    is_relocatable: bool,
    has_const_pointer_parameter: bool,
    beside_recursion: BesideRecursion,
    windows: Windows<'p, 'a>,
    /// The first line whose syntax is not understood, anywhere and in a device function.
    not_understood: [Option<u32>; 2],
}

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

fn require(holds: bool, otherwise: Obstacle) -> Result<(), Obstacle> {
    if holds { Ok(()) } else { Err(otherwise) }
}

impl<'p, 'a> Legality<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, options: &Options) -> Self {
        let mut params = program.module.functions.iter().flat_map(|it| &it.params);
        let is_relocatable = options.is_relocatable(program.module);
        let first_among = |kernels_too: bool| {
            let functions = program
                .module
                .functions
                .iter()
                .filter(|it| kernels_too || !it.is_kernel);
            let lines = functions.filter_map(|it| it.not_understood);
            lines.chain(program.module.not_understood).min()
        };
        Self {
            program,
            not_understood: [true, false].map(first_among),
            is_relocatable,
            windows: Windows::new(program, is_relocatable),
            has_const_pointer_parameter: params.any(|param| param.points_to == Some(Space::Const)),
            beside_recursion: BesideRecursion::find(program),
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

    /// Whether the syntax that could bear on a function, or on any, is understood. A statement that
    /// was misread may call any function and use any table.
    pub fn understood(&self, function: Option<FunctionId>) -> Result<(), Obstacle> {
        let [anywhere, in_callee] = self.not_understood;
        let line = match function.filter(|&id| self.program.function(id).is_kernel) {
            None => anywhere,
            Some(id) => (self.program.function(id).not_understood)
                .or(self.program.module.not_understood)
                .or(in_callee.filter(|_| !self.program.body(id).calls.is_empty())),
        };
        line.map_or(Ok(()), |line| Err(Obstacle::NotUnderstood { line }))
    }

    /// Whether a read can go through its generic address.
    pub fn global(&self, read: &Read) -> Result<(), Obstacle> {
        require(!self.program.module.debug, Obstacle::DebugBuild)?;
        self.understood(Some(read.function))?;
        self.conversion(read.load.space)?;
        require(
            !self.beside_recursion.contains(read.function),
            Obstacle::Recursion,
        )?;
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
        )?;
        require(
            !read.extent.needs_guard() || self.window(read).is_some(),
            Obstacle::Unbounded,
        )
    }

    /// What a read's guard tests against, if it needs one.
    pub fn window(&self, read: &Read) -> Option<Window> {
        read.extent.needs_guard().then(|| self.windows.of(read))?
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
        let has_size = matches!(declaration.size, Some(1..=BANK_BYTES));
        require(is_ours && has_size, Obstacle::UndefinedSize)?;
        let width = u64::from(read.load.width);
        let is_aligned = declaration.align.is_multiple_of(width) && width <= COPY_ALIGNMENT;
        let is_aligned = is_aligned && read.extent.piece == read.load.width;
        require(is_aligned, Obstacle::Misaligned)?;
        Ok(table)
    }

    /// Whether a table happens to lie at a multiple of [`COPY_ALIGNMENT`], and does not yet declare that.
    /// No table may move, since a stray read has to find the same neighbour. With other units, the
    /// linker decides where it lies.
    pub fn can_realign(&self, table: Table) -> bool {
        let declaration = self.program.declaration(table);
        (self.windows.offset(table)).is_some_and(|it| it.is_multiple_of(COPY_ALIGNMENT))
            && !self.is_relocatable
            && self.understood(None).is_ok()
            && declaration.align < COPY_ALIGNMENT
            && declaration.align_span.is_some()
    }

    pub fn is_relocatable(&self) -> bool {
        self.is_relocatable
    }

    /// The shared memory that a kernel can give to copies, if it can have any.
    pub fn room(&self, kernel: &Kernel) -> Result<Room, Obstacle> {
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
                            // These registers tell how large shared memory is and where it lies.
                            require(!name.contains("_smem_"), Obstacle::DynamicShared)?;
                            // A barrier across the grid finds its workspace in these. A plan applies by
                            // default, so it cannot assume how such a grid is sized, as `fast` does.
                            let syncs_grid = matches!(name, "%envreg1" | "%envreg2");
                            require(!(syncs_grid && follows_plan), Obstacle::Cooperative)?;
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
        let free = u64::MAX;
        Ok(Room { free, padding }.at_most(most.min(STATIC_SHARED_BYTES.saturating_sub(taken))))
    }
}
