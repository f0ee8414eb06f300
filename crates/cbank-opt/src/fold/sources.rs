//! Lists what each kernel reads that could be folded.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use cbank_analysis::{Body, FunctionId, Program};
use cbank_binary::demangle;
use cbank_ptx::{Module, Space, Symbol, Term};
use rustc_hash::FxHashMap;

use crate::error::Error;
use crate::fold::calls::arguments;
use crate::fold::loads::{Element, elements};
use crate::fold::slot::Slot;
use crate::fold::uses::{Benefit, Use, Uses};
use crate::options::fold::source::Source;
use crate::options::fold::value::Type;

/// Callees that lie deeper are not looked at.
const DEEPEST_CALL: usize = 8;

/// Something that a kernel reads, and that can be folded.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Foldable {
    /// Its name, which also says where its bytes start.
    pub source: Source,
    /// For a `__constant__` variable, its name in the PTX and in the loaded module.
    pub symbol: Option<String>,
    /// Its type, which gives its size.
    pub ty: Type,
    /// The most that folding it is likely to buy.
    pub benefit: Benefit,
}

/// What can be folded into each kernel of a module, by the kernel's name in the PTX.
pub fn foldable(ptx: &str) -> Result<BTreeMap<String, Vec<Foldable>>, Error> {
    let module = &Module::parse(ptx)?;
    let program = &Program::whole(module)?;
    let mut finder = Finder::new(program);
    let kernels = program
        .bodies()
        .filter(|it| program.function(it.0).is_kernel);
    let list = |(id, _)| {
        let reads = finder.reads(id);
        let listed = reads.iter().filter(|(_, read)| read.is_listed());
        let describe = |(&slot, read): (&Slot, &Read)| Foldable {
            source: slot.source(module),
            symbol: slot.symbol(module).map(str::to_owned),
            ty: read.ty(),
            benefit: match read.is_pointer() {
                true => Benefit::Arithmetic,
                false => read.used.benefit,
            },
        };
        let name = program.function(id).name.to_owned();
        (name, listed.map(describe).collect())
    };
    Ok(kernels.map(list).collect())
}

/// All reads of one slot.
#[derive(Debug, Clone, Copy)]
pub(super) struct Read {
    /// The size of the widest.
    bytes: u32,
    pub used: Use,
}

impl Read {
    pub fn is_pointer(&self) -> bool {
        self.used.is_pointer
    }

    /// Only a pointer of 64 bits can be aligned.
    pub fn is_listed(&self) -> bool {
        !self.is_pointer() || self.bytes == 8
    }

    pub fn ty(&self) -> Type {
        match (self.bytes, self.used.is_float) {
            _ if self.is_pointer() => Type::Pointer,
            (1, _) => Type::Int8,
            (2, _) => Type::Int16,
            (4, false) => Type::Int32,
            (4, true) => Type::Float32,
            (_, false) => Type::Int64,
            (_, true) => Type::Float64,
        }
    }
}

pub(super) type Reads = BTreeMap<Slot, Read>;

pub(super) struct Finder<'p, 'a> {
    program: &'p Program<'p, 'a>,
    found: FxHashMap<FunctionId, Rc<Reads>>,
    depth: usize,
}

impl<'p, 'a> Finder<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>) -> Self {
        Self {
            program,
            found: FxHashMap::default(),
            depth: 0,
        }
    }

    /// What a function reads of its own parameters, and what it and its callees read of the rest.
    pub fn reads(&mut self, id: FunctionId) -> Rc<Reads> {
        if let Some(found) = self.found.get(&id) {
            return found.clone();
        }
        let body = self.program.find_body(id);
        let Some(body) = body.filter(|_| self.depth <= DEEPEST_CALL) else {
            return Rc::default();
        };
        // A call back into this function finds nothing.
        self.found.insert(id, Rc::default());
        self.depth += 1;
        let reads = Rc::new(self.collect(id, body));
        self.depth -= 1;
        self.found.insert(id, reads.clone());
        reads
    }

    /// The same for a kernel of a later form of the module, as far as its variables are still in the bank.
    pub fn reads_in(&mut self, (later, kernel): (&Program, FunctionId)) -> Reads {
        let module = self.program.module;
        let Some(Symbol::Function(own)) = module.lookup(later.function(kernel).name) else {
            return Reads::new();
        };
        let translate = |(&slot, &read): (&Slot, &Read)| match (slot, slot.symbol(module)) {
            (Slot::Constant { offset, .. }, Some(name)) => match later.module.lookup(name)? {
                Symbol::Variable(variable)
                    if later.module.variables[variable as usize].space == Space::Const =>
                {
                    Some((Slot::Constant { variable, offset }, read))
                }
                _ => None,
            },
            _ => Some((slot, read)),
        };
        self.reads(own as usize)
            .iter()
            .filter_map(translate)
            .collect()
    }

    fn collect(&mut self, id: FunctionId, body: &Body) -> Reads {
        let elements = (0..body.code.instructions.len())
            .filter(|&at| body.flow.block_of(at).is_some())
            .flat_map(|at| elements(self.program, id, at));
        let elements = Vec::from_iter(elements);
        let readers = BTreeSet::from_iter(elements.iter().map(|it| it.at));
        let mut uses = Uses::find(body, |at| readers.contains(&at));

        let mut reads = Reads::new();
        let mut add = |slot, new: Read| {
            let read = reads.entry(slot).or_insert(new);
            (read.bytes, read.used) = (read.bytes.max(new.bytes), read.used.join(new.used));
        };
        for &(call, callee) in &body.calls {
            let theirs = callee.map(|it| self.reads(it)).unwrap_or_default();
            for argument in arguments(body, call) {
                let (index, offset) = (argument.index, argument.offset);
                if let Term::Register(register) = argument.term
                    && let Some(read) = theirs.get(&Slot::Parameter { index, offset })
                {
                    uses.note_argument(register, read.used);
                }
            }
            (theirs
                .iter()
                .filter(|it| !matches!(it.0, Slot::Parameter { .. })))
            .for_each(|(&slot, &read)| add(slot, read));
        }
        let pointers = pointer_parameters(self.program, id);
        let (indexed, fixed): (Vec<_>, Vec<_>) = elements.into_iter().partition(|it| it.is_indexed);
        // An array's elements are worth a guard only if they steer. What is read by name is no element.
        let named = BTreeSet::from_iter(
            fixed
                .iter()
                .flat_map(|it| (0..it.bytes).map(|by| it.slot.plus(by))),
        );
        let steers = |it: &Element| {
            let used = uses.of(it.register);
            used.benefit > Benefit::Arithmetic && !used.is_pointer && uses.is_static(it.register)
        };
        let indexed = indexed
            .iter()
            .filter(|it| steers(it) && !named.contains(&it.slot));
        for element in fixed.iter().chain(indexed) {
            let mut used = uses.of(element.register);
            used.is_pointer |=
                matches!(element.slot, Slot::Parameter { index, .. } if pointers.contains(&index));
            let is_size = matches!(element.slot, Slot::BlockDim(_) | Slot::GridDim(_));
            used.is_pointer &= !is_size && 8 * element.bytes == self.program.module.address_bits;
            used.is_float = (used.is_float || element.is_float) && !is_size;
            let bytes = element.bytes;
            add(element.slot, Read { bytes, used });
        }
        // A division is cheaper if the launch's sizes show that an index is small and not negative.
        let divides = |it: &Read| it.used.benefit == Benefit::Division && !it.used.is_float;
        if reads.values().any(divides) {
            let operands = body.code.instructions.iter().flat_map(|it| it.sources());
            for term in operands.flat_map(|it| it.terms()) {
                if let Term::Name(name) = term
                    && let Some(slot) = Slot::bounding(name)
                {
                    let (bytes, used) = (4, Use::default());
                    reads.entry(slot).or_insert(Read { bytes, used });
                }
            }
        }
        reads
    }
}

/// The parameters that are declared as pointers, in the PTX or in the C++ signature.
fn pointer_parameters(program: &Program, id: FunctionId) -> BTreeSet<u32> {
    let function = program.function(id);
    let signature = demangle(function.name);
    // The list is read from its end, since the name before it may hold brackets of any kind.
    let (mut depth, mut is_pointer, mut declared) = (0, false, Vec::new());
    for mark in signature
        .chars()
        .rev()
        .take_while(|_| signature.ends_with(')'))
    {
        depth += i32::from(matches!(mark, ')' | '>' | ']'));
        depth -= i32::from(matches!(mark, '(' | '<' | '['));
        is_pointer |= depth == 1 && matches!(mark, '*' | '&');
        if depth == 0 || (depth == 1 && mark == ',') {
            declared.push(std::mem::take(&mut is_pointer));
        }
        if depth == 0 {
            break;
        }
    }
    declared.reverse();
    // A pack that is left unexpanded hides the positions.
    if declared.len() != function.params.len() {
        declared.clear();
    }
    let params = (0..).zip(&function.params);
    params
        .filter(|(index, it)| {
            it.points_to.is_some() || declared.get(*index as usize) == Some(&true)
        })
        .map(|it| it.0)
        .collect()
}
