//! Which variables a kernel reads, and which an address belongs to.

use std::collections::BTreeMap;
use std::ops::{Deref, Range};
use std::rc::Rc;

use cbank_binary::{Tracing, demangle, short_name};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::xxh3_64;

use crate::code::{Code, Declaration, Kind, Read};
use crate::placeholders::{Placeholder, Placeholders};

/// One copy of a `__constant__` or `__device__` variable. Each module has its own in each context.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct Symbol {
    /// Its place in [`Timeline::symbols`](crate::Timeline::symbols).
    pub index: usize,
    /// What all its copies share.
    pub declaration: Declaration,
    /// Its module, counted from 1 in the order of first use.
    pub module: u32,
    /// A hash of that module's image, which is the same if it is loaded again.
    pub image: u64,
    /// Its device's number.
    pub device: u32,
    /// Whether that device can read pageable host memory.
    pub reads_host_memory: bool,
    /// Whether the program or another variable holds its address, through which any kernel could
    /// read or write it.
    pub is_pointed_to: bool,
    /// Whether a kernel is known to have that address: in a parameter, or from its own code or data.
    pub is_within_reach: bool,
    /// Whether the pinned source of some upload could have changed unnoticed.
    pub has_unwatched_source: bool,
    /// What is known of its placeholder in the host's memory.
    pub placeholder: Placeholder,
    /// If its context was destroyed or reset, how many symbols there were by then.
    pub lost_at: Option<usize>,
}

impl Deref for Symbol {
    type Target = Declaration;

    fn deref(&self) -> &Declaration {
        &self.declaration
    }
}

/// A kernel, as it runs in one context.
pub(crate) struct Kernel {
    pub name: Rc<str>,
    pub mangled: Rc<str>,
    /// Indices into [`Symbols::all`], each with the loads that are known of it.
    pub reads: Vec<(usize, Vec<Read>)>,
    /// The module's number, or 0 if its code could not be read.
    pub module: u32,
    pub code: Option<Rc<Code>>,
    pub knows_all_reads: bool,
}

#[derive(Clone, Copy)]
struct Context {
    device: u32,
    arch: u32,
    reads_host_memory: bool,
}

struct Module {
    number: u32,
    image: Rc<[u8]>,
    hash: u64,
    /// By architecture.
    code: FxHashMap<u32, Option<Rc<Code>>>,
}

/// A context, a module and a place among that module's variables.
type Owner = (u64, u64, usize);

#[derive(Default)]
pub(crate) struct Symbols {
    pub all: Vec<Symbol>,
    /// The first `__device__` variable that was looked up, and that no PTX tells of.
    pub unjudged: Option<String>,
    /// By index into `all`.
    owners: Vec<Owner>,
    contexts: FxHashMap<u64, Context>,
    modules: FxHashMap<u64, Module>,
    modules_seen: u32,
    /// The module and the mangled name of each function.
    functions: FxHashMap<u64, (u64, Rc<str>)>,
    copies: FxHashMap<Owner, usize>,
    /// By context and function.
    kernels: FxHashMap<(u64, u64), Rc<Kernel>>,
    addresses: BTreeMap<u64, usize>,
    placeholders: Placeholders,
}

impl Symbols {
    pub fn add_context(&mut self, context: u64, device: u32, arch: u32) {
        let known = Context {
            device,
            arch,
            reads_host_memory: false,
        };
        self.contexts.insert(context, known);
    }

    pub fn allow_host_memory(&mut self, context: u64) {
        (self.contexts.entry(context)).and_modify(|it| it.reads_host_memory = true);
    }

    pub fn add_module(&mut self, module: u64, image: Vec<u8>) {
        self.modules_seen += 1;
        let known = Module {
            number: self.modules_seen,
            hash: xxh3_64(&image),
            image: image.into(),
            code: FxHashMap::default(),
        };
        self.modules.insert(module, known);
    }

    pub fn add_function(&mut self, function: u64, module: u64, name: String) {
        self.functions.insert(function, (module, name.into()));
        for &context in self.contexts.keys() {
            self.kernels.remove(&(context, function));
        }
    }

    pub fn add_variable(&mut self, context: u64, module: u64, name: &str, address: u64) {
        let Some(code) = self.code(context, module) else {
            return;
        };
        let place = code.places.get(name);
        if let Some(&place) = place {
            let index = self.copy((context, module, place), &code);
            self.addresses.insert(address, index);
        }
        if !code.has_ptx && place.is_none_or(|it| code.unjudged.contains(it)) {
            self.unjudged
                .get_or_insert_with(|| demangle(name).into_owned());
        }
    }

    pub fn add_host_variable(&mut self, module: u64, name: &str, address: u64, size: u64) {
        (self.placeholders).add(address, module, demangle(name).into(), size);
    }

    pub fn add_placeholder(&mut self, host: u64, address: u64, is_const: bool) {
        if let Some(&index) = self.addresses.get(&address) {
            let (symbol, module) = (&self.all[index], self.owners[index].1);
            (self.placeholders).add(host, module, symbol.name.clone(), symbol.size);
            self.change_placeholder(host, |it| it.is_const = Some(is_const));
        }
    }

    pub fn change_placeholder(&mut self, host: u64, change: impl FnOnce(&mut Placeholder)) {
        let Some(changed) = self.placeholders.change(host, change) else {
            return;
        };
        for (owner, &index) in &self.copies {
            let symbol = &mut self.all[index];
            if (owner.1, &symbol.name, symbol.size) == (changed.module, &changed.name, changed.size)
            {
                symbol.placeholder = changed.state;
            }
        }
    }

    /// This context's copy of the variable whose placeholder holds an address.
    pub fn behind_placeholder(&mut self, context: u64, host: u64) -> Option<usize> {
        let placeholder = self.placeholders.holding(host)?;
        let (module, name, size) = (
            placeholder.module,
            placeholder.name.clone(),
            placeholder.size,
        );
        let code = self.code(context, module)?;
        let place = (code.variables.iter()).position(|it| it.name == name && it.size == size)?;
        Some(self.copy((context, module, place), &code))
    }

    /// The name of the variable that an address of the device lies in, or that one of the host stands for.
    pub fn name_at(&self, address: u64) -> Option<Rc<str>> {
        let on_device = self.holding(address).map(|it| &self.all[it.0].name);
        (on_device.or(self.placeholders.holding(address).map(|it| &it.name))).cloned()
    }

    pub fn take_address(&mut self, address: u64) -> Option<usize> {
        let (index, _) = self.holding(address)?;
        self.all[index].is_pointed_to = true;
        Some(index)
    }

    pub fn doubt_source(&mut self, address: u64) {
        if let Some((index, _)) = self.holding(address) {
            self.all[index].has_unwatched_source = true;
        }
    }

    pub fn remove_context(&mut self, context: u64) {
        self.contexts.remove(&context);
        let count = self.all.len();
        for index in self.remove_copies(|owner| owner.0 == context) {
            self.all[index].lost_at = Some(count);
        }
    }

    pub fn remove_module(&mut self, module: u64) {
        self.modules.remove(&module);
        self.functions.retain(|_, (owner, _)| *owner != module);
        self.placeholders.remove_module(module);
        self.remove_copies(|owner| owner.1 == module);
    }

    fn remove_copies(&mut self, is_gone: impl Fn(&Owner) -> bool) -> FxHashSet<usize> {
        let gone = self.copies.extract_if(|owner, _| is_gone(owner));
        let gone: FxHashSet<usize> = gone.map(|(_, index)| index).collect();
        self.addresses.retain(|_, index| !gone.contains(index));
        self.kernels.clear();
        gone
    }

    /// The symbol that an address lies in, and the offset there.
    pub fn holding(&self, address: u64) -> Option<(usize, u64)> {
        let (start, &index) = self.addresses.range(..=address).next_back()?;
        Some((index, address - start)).filter(|it| it.1 < self.all[index].size)
    }

    /// The same, or else the constant that it lies behind in their bank. The program was never given such an
    /// address, and so has computed it from that constant's.
    pub fn at_or_before(&self, address: u64) -> Option<(usize, u64)> {
        let (start, &index) = self.addresses.range(..=address).next_back()?;
        let offset = address - start;
        let is_in_bank = || {
            let (context, module, place) = self.owners[index];
            let code = self
                .modules
                .get(&module)?
                .code
                .get(&self.contexts.get(&context)?.arch)?;
            let constants = &code.as_ref()?.layout.symbols;
            let (own, last) = (constants.get(place)?, constants.last()?);
            Some(own.offset.saturating_add(offset) < last.offset + last.size)
        };
        (offset < self.all[index].size || is_in_bank() == Some(true)).then_some((index, offset))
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

    /// The same for some of the bytes past a constant's end. Its neighbours need not have been looked up.
    pub fn behind(&mut self, index: usize, bytes: Range<u64>) -> Vec<(usize, Range<u64>)> {
        let (context, module, place) = self.owners[index];
        let Some(code) = self.code(context, module) else {
            return Vec::new();
        };
        let Some([own, later @ ..]) = code.layout.symbols.get(place..) else {
            return Vec::new();
        };
        let [start, end] =
            [bytes.start, bytes.end].map(|it| (own.offset + own.size).saturating_add(it));
        let reached = later
            .iter()
            .zip(place + 1..)
            .take_while(|it| it.0.offset < end)
            .filter(|it| start < it.0.offset + it.0.size);
        let overlap = |(it, place): (&cbank_binary::Symbol, usize)| {
            let index = self.copy((context, module, place), &code);
            (
                index,
                start.saturating_sub(it.offset)..it.size.min(end - it.offset),
            )
        };
        reached.map(overlap).collect()
    }

    pub fn kernel(&mut self, context: u64, function: u64) -> Rc<Kernel> {
        if let Some(kernel) = self.kernels.get(&(context, function)) {
            return kernel.clone();
        }
        let (module, name) = self.functions.get(&function).cloned().unwrap_or_default();
        let mut kernel = Kernel {
            name: short_name(&name).into(),
            mangled: name.clone(),
            reads: Vec::new(),
            module: 0,
            code: self.code(context, module),
            knows_all_reads: false,
        };
        if let Some(code) = &kernel.code {
            let own = code.layout.kernels.iter().find(|it| *it.name == *name);
            let places = own.iter().flat_map(|it| &it.reads);
            let mut reads = BTreeMap::from_iter(places.map(|&it| (it, Vec::new())));
            if !code.variables.is_empty() {
                for (variable, read) in &code.uses(&name).reads {
                    // ptxas may drop a load of the PTX, and then knows better.
                    let is_dropped = |place: usize| {
                        own.is_some_and(|it| it.tracing == Tracing::MachineCode)
                            && code.variables[place].kind == Kind::Constant
                            && !reads.contains_key(&place)
                    };
                    if let Some(&place) = code.places.get(variable).filter(|&&it| !is_dropped(it)) {
                        reads.entry(place).or_default().push(*read);
                    }
                }
            }
            reads.retain(|&place, _| code.variables[place].kind != Kind::State);
            let copy = |(place, reads)| (self.copy((context, module, place), code), reads);
            kernel.reads = reads.into_iter().map(copy).collect();
            kernel.module = self.modules[&module].number;
            kernel.knows_all_reads = code.layout.symbols.is_empty()
                || own.is_some_and(|it| it.tracing != Tracing::Incomplete);
        }
        let entry = self.kernels.entry((context, function));
        entry.or_insert(kernel.into()).clone()
    }

    fn code(&mut self, context: u64, module: u64) -> Option<Rc<Code>> {
        let arch = self.contexts.get(&context)?.arch;
        let Module { image, code, .. } = self.modules.get_mut(&module)?;
        let read = || Code::new(image.clone(), arch).map(Rc::new);
        code.entry(arch).or_insert_with(read).clone()
    }

    /// `code` is what [`code`](Self::code) gave for this context and module.
    fn copy(&mut self, owner: Owner, code: &Code) -> usize {
        *self.copies.entry(owner).or_insert_with(|| {
            let (context, module) = (self.contexts[&owner.0], &self.modules[&owner.1]);
            let (index, declaration) = (self.all.len(), code.variables[owner.2].clone());
            self.owners.push(owner);
            self.all.push(Symbol {
                index,
                module: module.number,
                image: module.hash,
                device: context.device,
                reads_host_memory: context.reads_host_memory,
                is_pointed_to: declaration.address_escapes,
                is_within_reach: declaration.address_escapes,
                placeholder: self
                    .placeholders
                    .of(owner.1, &declaration.name, declaration.size),
                has_unwatched_source: false,
                lost_at: None,
                declaration,
            });
            index
        })
    }
}
