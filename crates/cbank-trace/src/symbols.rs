//! Which constants a kernel reads, and which an address belongs to.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use cbank_binary::{Binary, Entry, EntryKind, Layout, Tracing, demangle, short_name};
use rustc_hash::FxHashMap;

/// One copy of a `__constant__` variable. Each module has its own in each context.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Symbol {
    /// Its place in [`Timeline::symbols`](crate::Timeline::symbols).
    pub index: usize,
    /// The demangled name.
    pub name: Rc<str>,
    /// Its size in bytes.
    pub size: u64,
    /// Whether it starts as zeros.
    pub all_zero: bool,
    /// Its module, counted from 1 in the order of first use.
    pub module: u32,
    /// Its device's number.
    pub device: u32,
    /// Whether the program or another variable holds its address, through which any kernel could
    /// read or write it.
    pub is_pointed_to: bool,
    /// Whether `CBANK_ARENA` declared it.
    pub is_arena: bool,
}

/// A kernel, as it runs in one context.
pub(crate) struct Kernel {
    pub name: Rc<str>,
    /// Indices into [`Symbols::all`].
    pub reads: Vec<usize>,
    /// The module's number, or 0 if its code could not be read.
    pub module: u32,
    pub knows_all_reads: bool,
}

struct Module {
    number: u32,
    /// Emptied once it is known to have no constants, since libraries' images are large.
    image: Vec<u8>,
    /// By architecture.
    layouts: FxHashMap<u32, Option<Rc<Layout>>>,
}

#[derive(Default)]
pub(crate) struct Symbols {
    pub all: Vec<Symbol>,
    /// The device and the architecture of each context.
    contexts: FxHashMap<u64, (u32, u32)>,
    modules: FxHashMap<u64, Module>,
    modules_seen: u32,
    /// The module and the mangled name of each function.
    functions: FxHashMap<u64, (u64, String)>,
    /// By context, module and place in the layout.
    copies: FxHashMap<(u64, u64, usize), usize>,
    /// By context and function.
    kernels: FxHashMap<(u64, u64), Rc<Kernel>>,
    addresses: BTreeMap<u64, usize>,
}

impl Symbols {
    pub fn add_context(&mut self, context: u64, device: u32, arch: u32) {
        self.contexts.insert(context, (device, arch));
    }

    pub fn add_module(&mut self, module: u64, image: Vec<u8>) {
        self.modules_seen += 1;
        let (number, layouts) = (self.modules_seen, FxHashMap::default());
        self.modules.insert(
            module,
            Module {
                number,
                image,
                layouts,
            },
        );
    }

    pub fn add_function(&mut self, function: u64, module: u64, name: String) {
        self.functions.insert(function, (module, name));
        for &context in self.contexts.keys() {
            self.kernels.remove(&(context, function));
        }
    }

    pub fn add_variable(&mut self, context: u64, module: u64, name: &str, address: u64) {
        let layout = self.layout(context, module);
        let place = (layout.iter()).find_map(|it| it.symbols.iter().position(|it| it.name == name));
        if let (Some(layout), Some(place)) = (layout, place) {
            let index = self.copy(context, module, &layout, place);
            self.addresses.insert(address, index);
        }
    }

    pub fn take_address(&mut self, address: u64) {
        if let Some(&index) = self.addresses.get(&address) {
            self.all[index].is_pointed_to = true;
        }
    }

    pub fn remove_context(&mut self, context: u64) {
        self.contexts.remove(&context);
        self.remove_copies(|owner, _| owner == context);
    }

    pub fn remove_module(&mut self, module: u64) {
        self.modules.remove(&module);
        self.functions.retain(|_, (owner, _)| *owner != module);
        self.remove_copies(|_, owner| owner == module);
    }

    fn remove_copies(&mut self, is_gone: impl Fn(u64, u64) -> bool) {
        let gone = self.copies.extract_if(|key, _| is_gone(key.0, key.1));
        let gone: rustc_hash::FxHashSet<usize> = gone.map(|(_, index)| index).collect();
        self.addresses.retain(|_, index| !gone.contains(index));
        self.kernels.clear();
    }

    /// Each symbol that some bytes of device memory overlap, and which of its own bytes those are.
    pub fn within(&self, address: u64, size: u64) -> Vec<(usize, Range<u64>)> {
        let end = address.saturating_add(size);
        let overlaps = (self.addresses.range(..end).rev()).map(|(&start, &index)| {
            let last = (end - start).min(self.all[index].size);
            (index, address.saturating_sub(start)..last)
        });
        overlaps
            .take_while(|(_, bytes)| !bytes.is_empty())
            .collect()
    }

    pub fn kernel(&mut self, context: u64, function: u64) -> Rc<Kernel> {
        if let Some(kernel) = self.kernels.get(&(context, function)) {
            return kernel.clone();
        }
        let (module, name) = self.functions.get(&function).cloned().unwrap_or_default();
        let mut kernel = Kernel {
            name: short_name(&name).into(),
            reads: Vec::new(),
            module: 0,
            knows_all_reads: false,
        };
        if let Some(layout) = self.layout(context, module) {
            let code = layout.kernels.iter().find(|it| it.name == name);
            let places = code.iter().flat_map(|it| &it.reads);
            kernel.reads = places
                .map(|&it| self.copy(context, module, &layout, it))
                .collect();
            kernel.module = self.modules[&module].number;
            kernel.knows_all_reads = layout.symbols.is_empty()
                || code.is_some_and(|it| it.tracing != Tracing::Incomplete);
        }
        let entry = self.kernels.entry((context, function));
        entry.or_insert(kernel.into()).clone()
    }

    fn layout(&mut self, context: u64, module: u64) -> Option<Rc<Layout>> {
        let (_, arch) = *self.contexts.get(&context)?;
        let Module { image, layouts, .. } = self.modules.get_mut(&module)?;
        if image.is_empty() {
            return layouts
                .values()
                .flatten()
                .find(|it| it.symbols.is_empty())
                .cloned();
        }
        let layout = layouts
            .entry(arch)
            .or_insert_with(|| layout_on(arch, image).map(Rc::new));
        if layout.as_ref().is_some_and(|it| it.symbols.is_empty()) {
            *image = Vec::new();
        }
        layout.clone()
    }

    /// `layout` is what [`layout`](Self::layout) gave for this context and module.
    fn copy(&mut self, context: u64, module: u64, layout: &Layout, place: usize) -> usize {
        *self
            .copies
            .entry((context, module, place))
            .or_insert_with(|| {
                let (index, symbol) = (self.all.len(), &layout.symbols[place]);
                self.all.push(Symbol {
                    index,
                    name: demangle(&symbol.name).into(),
                    size: symbol.size,
                    all_zero: symbol.all_zero,
                    module: self.modules[&module].number,
                    device: self.contexts[&context].0,
                    is_pointed_to: symbol.address_escapes,
                    is_arena: symbol.is_arena,
                });
                index
            })
    }
}

/// The layout of the code that the driver picks: the newest cubin that runs on the device, or else
/// the newest PTX.
fn layout_on(arch: u32, image: &[u8]) -> Option<Layout> {
    let unit = Binary::parse(image).ok()?.units.pop()?;
    let runs = |entry: &&Entry| {
        let target = entry.arch();
        let is_compatible = match (entry.kind(), target.suffix) {
            (EntryKind::LtoIr, _) => false,
            (_, Some('a')) => target.number == arch,
            (EntryKind::Ptx, None) => true,
            _ => target.number / 10 == arch / 10,
        };
        is_compatible && target.number <= arch
    };
    let preference = |entry: &&Entry| (entry.kind() == EntryKind::Cubin, entry.arch().number);
    let entry = unit.entries.iter().filter(runs).max_by_key(preference)?;
    let mut layouts = [Layout::of(entry).ok()?];
    // PTX that cannot be read leaves those kernels marked as incomplete, which is reported.
    let _ = unit.trace_through_ptx(&mut layouts);
    layouts.into_iter().next()
}
