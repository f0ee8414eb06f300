//! What every placement asks of a read. Everything here is proved, and a forced placement obeys it too.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use cbank_analysis::proof::{BesideRecursion, GlobalWrites, Origin, Root, Writes};
use cbank_analysis::{FunctionId, Object, Program};
use cbank_ptx::Space;
use rustc_hash::FxHashSet;

use crate::access::kernel::Access;
use crate::access::window::{Window, Windows};
use crate::options::Options;
use crate::plan::reason::Obstacle;

pub(crate) struct Legality<'p, 'a> {
    pub program: &'p Program<'p, 'a>,
    is_relocatable: bool,
    has_const_pointer_parameter: bool,
    beside_recursion: BesideRecursion,
    windows: Windows<'p, 'a>,
    writes: RefCell<GlobalWrites<'p, 'a>>,
    open_functions: OnceCell<FxHashSet<FunctionId>>,
    /// The first line whose syntax is not understood, anywhere and in a device function.
    not_understood: [Option<u32>; 2],
}

pub(crate) fn require(holds: bool, otherwise: Obstacle) -> Result<(), Obstacle> {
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
            writes: RefCell::new(GlobalWrites::new(program)),
            open_functions: OnceCell::new(),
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
            space == Space::Global || !self.has_const_pointer_parameter,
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

    /// Whether any pass may rewrite a function.
    pub fn can_change(&self, function: FunctionId) -> Result<(), Obstacle> {
        require(!self.program.module.debug, Obstacle::DebugBuild)?;
        self.understood(Some(function))?;
        require(
            !self.beside_recursion.contains(function),
            Obstacle::Recursion,
        )
    }

    /// Whether a read can leave the bank, which takes its generic address.
    pub fn can_move(&self, read: &Access) -> Result<(), Obstacle> {
        self.can_change(read.function)?;
        self.conversion(read.load.space)?;
        let code = &self.program.body(read.function).code;
        let bytes = read
            .load
            .register()
            .map(|register| code.register_bytes(register));
        require(matches!(bytes, Some(4 | 8)), Obstacle::UnusualAddress)?;
        let is_whole_address = bytes == Some(8) && i32::try_from(read.load.offset).is_ok();
        require(
            read.load.space != Space::Global || is_whole_address,
            Obstacle::UnusualAddress,
        )?;
        // `.param` also names the arguments of calls, which are in no bank.
        let is_parameter = |root: &Root| matches!(root, Root::Object(Object::Param(..)));
        let in_parameters =
            matches!(&read.origin, Origin::Pointer(roots) if roots.iter().all(is_parameter));
        require(
            read.load.space != Space::Param || in_parameters,
            Obstacle::UncertainOrigin,
        )?;
        require(
            !read.extent.needs_guard() || self.window(read).is_some(),
            Obstacle::Unbounded,
        )
    }

    /// What a read's guard tests against, if it needs one.
    pub fn window(&self, read: &Access) -> Option<Window> {
        read.extent.needs_guard().then(|| self.windows.of(read))?
    }

    /// Whether a table happens to lie at a multiple of `alignment`, and does not yet declare that.
    /// No table may move, since a stray read has to find the same neighbour. With other units, the
    /// linker decides where it lies.
    pub fn can_realign(&self, table: Object, alignment: u64) -> bool {
        let declaration = self.program.declaration(table);
        (self.windows.offset(table)).is_some_and(|it| it.is_multiple_of(alignment))
            && !self.is_relocatable
            && self.understood(None).is_ok()
            && declaration.align < alignment
            && declaration.align_span.is_some()
    }

    /// What a kernel and its callees can do to global memory.
    pub fn writes(&self, kernel: FunctionId) -> Rc<Writes> {
        let writes = self.writes.borrow_mut().of(kernel);
        writes.expect("a kernel with reads is resolved")
    }

    /// Whether only this module's kernels can run a function, and only through calls by name.
    pub fn knows_callers(&self, function: FunctionId) -> Result<(), Obstacle> {
        require(!self.is_relocatable, Obstacle::UnknownCaller)?;
        self.understood(None)?;
        let open = (self.open_functions).get_or_init(|| self.program.open_to_unknown_callers());
        require(!open.contains(&function), Obstacle::UnknownCaller)
    }

    pub fn is_relocatable(&self) -> bool {
        self.is_relocatable
    }
}
