//! What a module's code says of its variables and its kernels.

mod address;
mod from_cubin;
mod from_ptx;
mod image;
mod uses;

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use cbank_binary::{Cubin, EntryKind, Layout, Tracing, demangle};
use cbank_ptx::{Linkage, Module, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use from_cubin::{WORD_BYTES, load};
pub use image::Image;
pub use uses::Read;
pub(crate) use uses::Uses;

/// Where a variable lives, and whether its uploads can be judged.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// A `__constant__`.
    Constant,
    /// A `__device__` variable that kernels only read. A constant that cbank spilled is one too.
    Table,
    /// A `__device__` variable that kernels write or poll.
    State,
}

/// A variable, as its module declares it.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Declaration {
    /// The demangled name.
    pub name: Rc<str>,
    /// Where it lives.
    pub kind: Kind,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it starts as zeros.
    pub all_zero: bool,
    /// Its first bytes at the start, after which come zeros. Only PTX tells them.
    pub initial: Option<Rc<[u8]>>,
    /// Its alignment, which likewise only PTX tells.
    pub align: Option<u64>,
    /// Whether a kernel of its module may read it.
    pub may_be_read: bool,
    /// Whether `CBANK_ARENA` declared it.
    pub is_arena: bool,
    /// Whether a use can be missed: its module launches from the device, or it is a `__device__` variable that
    /// only machine code tells of.
    pub may_have_other_uses: bool,
    pub(crate) address_escapes: bool,
}

/// One module on one architecture.
pub(crate) struct Code {
    pub image: Rc<[u8]>,
    pub arch: u32,
    pub layout: Layout,
    /// The layout's symbols at their places there, and then the `__device__` variables.
    pub variables: Vec<Declaration>,
    /// By mangled name.
    pub places: FxHashMap<String, usize>,
    pub has_ptx: bool,
    /// With no PTX: the places of the `__device__` variables whose uses are not known, and each kernel's tables.
    pub unjudged: FxHashSet<usize>,
    tables_read: FxHashMap<String, Vec<String>>,
    /// Absent if there is no PTX that is understood.
    from_ptx: OnceCell<Option<FxHashMap<String, Rc<Uses>>>>,
    from_cubin: RefCell<FxHashMap<String, Rc<Uses>>>,
}

impl Code {
    pub fn new(bytes: Rc<[u8]>, arch: u32) -> Option<Self> {
        let image = Image::new(&bytes, arch)?;
        let mut layouts = [Layout::of(&image.running).ok()?];
        // PTX that cannot be read leaves those kernels marked as incomplete, which is reported.
        let _ = image.unit.trace_through_ptx(&mut layouts);
        let ([layout], text) = (layouts, image.ptx());
        let is_open = layout
            .kernels
            .iter()
            .any(|it| it.tracing == Tracing::Incomplete);
        let read = FxHashSet::from_iter(layout.kernels.iter().flat_map(|it| &it.reads));
        let constants = layout
            .symbols
            .iter()
            .enumerate()
            .map(|(place, it)| Declaration {
                name: demangle(&it.name).into(),
                kind: Kind::Constant,
                size: it.size,
                all_zero: it.all_zero,
                initial: None,
                align: None,
                may_be_read: is_open || it.address_escapes || read.contains(&place),
                is_arena: it.is_arena,
                may_have_other_uses: false,
                address_escapes: it.address_escapes,
            });
        let mut code = Self {
            variables: constants.collect(),
            places: (layout.symbols.iter().map(|it| it.name.clone()).zip(0..)).collect(),
            image: bytes.clone(),
            arch,
            layout,
            has_ptx: false,
            unjudged: FxHashSet::default(),
            tables_read: FxHashMap::default(),
            from_ptx: OnceCell::new(),
            from_cubin: RefCell::default(),
        };
        if let Some(module) = text.as_ref().and_then(|it| Module::parse(it).ok()) {
            code.add_declarations(&module);
        }
        if !code.has_ptx
            && image.running.kind() == EntryKind::Cubin
            && let Ok(cubin) = image.running.bytes()
        {
            code.add_globals(&cubin);
        }
        if !code.variables.is_empty() && launches_from_device(&image) {
            (code.variables.iter_mut()).for_each(|it| it.may_have_other_uses = true);
        }
        Some(code)
    }

    fn add_globals(&mut self, bytes: &[u8]) -> Option<()> {
        let cubin = Cubin::parse(bytes).ok()?;
        let mut globals = cubin.globals().ok()?;
        globals.retain(|it| !is_compilers(it.name));
        let uses = from_cubin::read_globals(bytes, &cubin, &self.layout, &globals);
        for (global, uses) in globals.into_iter().zip(uses) {
            let (name, place) = (global.name.to_owned(), self.variables.len());
            let is_state = uses.is_changed || uses.has_unknown_use;
            self.variables.push(Declaration {
                name: demangle(&name).into(),
                kind: if is_state { Kind::State } else { Kind::Table },
                size: global.size,
                all_zero: global.all_zero,
                initial: None,
                align: None,
                may_be_read: is_state || !uses.readers.is_empty(),
                is_arena: false,
                may_have_other_uses: true,
                address_escapes: uses.has_unknown_use,
            });
            if uses.has_unknown_use && !uses.is_changed {
                self.unjudged.insert(place);
            }
            for kernel in uses.readers {
                self.tables_read
                    .entry(kernel)
                    .or_default()
                    .push(name.clone());
            }
            self.places.insert(name, place);
        }
        Some(())
    }

    fn add_declarations(&mut self, module: &Module) {
        let is_own = |it: &cbank_ptx::Variable| {
            matches!(it.space, Space::Const | Space::Global)
                && !(it.is_managed || it.linkage == Linkage::Extern || is_compilers(it.name))
        };
        self.has_ptx = true;
        if !module.variables.iter().any(is_own) {
            return;
        }
        let Some(uses) = from_ptx::read(module) else {
            self.has_ptx = false;
            return drop(self.from_ptx.set(None));
        };
        let mentions = module.variables.iter().flat_map(|it| &it.mentions);
        let mentioned = FxHashSet::from_iter(mentions.map(|it| it.name));
        for (variable, index) in module.variables.iter().zip(0..).filter(|it| is_own(it.0)) {
            if let (Space::Global, Some(size)) = (variable.space, variable.size) {
                let is_changing = uses.changing.contains(&index);
                self.places
                    .insert(variable.name.to_owned(), self.variables.len());
                self.variables.push(Declaration {
                    name: demangle(variable.name).into(),
                    kind: if is_changing {
                        Kind::State
                    } else {
                        Kind::Table
                    },
                    size,
                    all_zero: variable.all_zero,
                    initial: None,
                    align: None,
                    may_be_read: false,
                    is_arena: false,
                    may_have_other_uses: false,
                    address_escapes: uses.escaped.contains(&index)
                        || mentioned.contains(variable.name),
                });
            }
            if let Some(&place) = self.places.get(variable.name) {
                let declaration = &mut self.variables[place];
                declaration.initial = variable.initial_bytes(module.source).map(Rc::from);
                declaration.align = Some(variable.align);
                declaration.may_be_read |= declaration.address_escapes;
            }
        }
        for (name, _) in uses.kernels.values().flat_map(|it| &it.reads) {
            if let Some(&place) = self.places.get(name) {
                self.variables[place].may_be_read = true;
            }
        }
        let _ = self.from_ptx.set(Some(shared(uses)));
    }

    /// Most of a library's modules have no variables, and are never asked.
    pub fn uses(&self, kernel: &str) -> Rc<Uses> {
        let image = || Image::new(&self.image, self.arch);
        let from_ptx = self.from_ptx.get_or_init(|| {
            let text = image()?.ptx()?;
            from_ptx::read(&Module::parse(&text).ok()?).map(shared)
        });
        if let Some(uses) = from_ptx.as_ref().and_then(|it| it.get(kernel)) {
            return uses.clone();
        }
        let from_cubin = || {
            let entry = Some(image()?.running).filter(|it| it.kind() == EntryKind::Cubin)?;
            from_cubin::read(&entry.bytes().ok()?, &self.layout, kernel)
        };
        let mut known = self.from_cubin.borrow_mut();
        let uses = known.entry(kernel.to_owned());
        let read = || {
            let mut uses = from_cubin().unwrap_or_default();
            let tables = self.tables_read.get(kernel).into_iter().flatten();
            uses.reads
                .extend(tables.map(|it| (it.clone(), load(0, WORD_BYTES, WORD_BYTES))));
            uses.into()
        };
        uses.or_insert_with(read).clone()
    }
}

/// The compiler's own strings, tables and markers are not the program's.
fn is_compilers(name: &str) -> bool {
    ["$", "__cbank", "__cudart_", "__unnamed_"]
        .iter()
        .any(|start| name.starts_with(start))
}

/// Whether the code names one of the device's own functions for launching a kernel or a graph.
fn launches_from_device(image: &Image) -> bool {
    let names = [
        "cudaCDP2LaunchDevice",
        "cudaLaunchDevice",
        "cudaGraphLaunch",
    ];
    let bytes = image.running.bytes().unwrap_or_default();
    (names.iter()).any(|it| memchr::memmem::find(&bytes, it.as_bytes()).is_some())
}

fn shared(uses: from_ptx::ModuleUses) -> FxHashMap<String, Rc<Uses>> {
    let kernels = uses.kernels.into_iter();
    kernels.map(|(name, uses)| (name, uses.into())).collect()
}
