//! Reads what each kernel of a PTX module does with variables and pointers.

use std::mem::take;

use cbank_ptx::{BlockId, Code, Flow, Instruction, Module, Operand, Space, Symbol, Term};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address::{Addresses, Root, Value, keeps_roots};
use super::uses::{Parts, Read, Uses, Word};

/// How many instructions away from a load a condition on its value is looked for, and how many are looked at.
const CONDITION_DEPTH: usize = 4;
const MOST_READERS: usize = 64;

/// What a module does as a whole.
#[derive(Default)]
pub(super) struct ModuleUses {
    /// By mangled name.
    pub kernels: FxHashMap<String, Uses>,
    /// The variables that some function stores to or polls, by their index in the module.
    pub changing: FxHashSet<u32>,
    /// Those whose address goes where it is not followed.
    pub escaped: FxHashSet<u32>,
}

#[derive(Default)]
struct FunctionUses {
    reads: Vec<(u32, Read)>,
    stored_through: FxHashSet<Word>,
    loaded_through: FxHashSet<Word>,
    looked_at: Parts,
    callees: Vec<usize>,
    /// Each word of its parameters that it passes on, with the callee and the word that it is there.
    passed: Vec<(Word, usize, Word)>,
}

/// Gives `None` if some function is not understood.
pub(super) fn read(module: &Module) -> Option<ModuleUses> {
    let mut whole = ModuleUses::default();
    let mut functions = Vec::new();
    for function in &module.functions {
        functions.push(match function.body {
            Some(_) => whole.add(&Code::new(module, function).ok()?, function.is_kernel)?,
            None => FunctionUses::default(),
        });
    }
    add_stores_of_callees(&mut functions);
    for (root, kernel) in module
        .functions
        .iter()
        .enumerate()
        .filter(|it| it.1.is_kernel)
    {
        let (mut pending, mut seen) = (vec![root], FxHashSet::from_iter([root]));
        let mut reads = Vec::new();
        while let Some(function) = pending.pop() {
            reads.extend(&functions[function].reads);
            pending.extend(
                functions[function]
                    .callees
                    .iter()
                    .filter(|&&it| seen.insert(it)),
            );
        }
        let name = |variable: u32| module.variables[variable as usize].name.to_owned();
        let own = &mut functions[root];
        let uses = Uses {
            reads: reads
                .into_iter()
                .map(|(variable, read)| (name(variable), read))
                .collect(),
            looked_at: Some(take(&mut own.looked_at)),
            loaded_through: take(&mut own.loaded_through),
            stored_through: take(&mut own.stored_through),
        };
        whole.kernels.insert(kernel.name.to_owned(), uses);
    }
    Some(whole)
}

/// A function stores through a pointer if one that it hands it to does.
fn add_stores_of_callees(functions: &mut [FunctionUses]) {
    let mut callers = FxHashMap::<(usize, Word), Vec<(usize, Word)>>::default();
    let mut pending = Vec::new();
    for (index, function) in functions.iter().enumerate() {
        pending.extend(function.stored_through.iter().map(|&it| (index, it)));
        for &(own, callee, there) in &function.passed {
            callers
                .entry((callee, there))
                .or_default()
                .push((index, own));
        }
    }
    while let Some(store) = pending.pop() {
        for (caller, word) in callers.remove(&store).unwrap_or_default() {
            functions[caller].stored_through.insert(word);
            pending.push((caller, word));
        }
    }
}

impl FunctionUses {
    fn add_parameter(&mut self, position: u32, instruction: &Instruction, address: Option<Value>) {
        let bytes = instruction
            .opcode
            .access_bytes()
            .filter(|_| is_load(instruction));
        let start = address
            .filter(|it| it.stride == 0)
            .and_then(|it| u32::try_from(it.offset).ok());
        match start.zip(bytes) {
            Some((start, bytes)) => {
                let offsets = (0..bytes).map(|it| start.saturating_add(it) & !7);
                self.looked_at
                    .words
                    .extend(offsets.map(|it| (position, it)));
            }
            None => drop(self.looked_at.parameters.insert(position)),
        }
    }

    /// A caller stores each argument to a variable of its own, and names those in the call.
    fn add_calls(&mut self, code: &Code, addresses: &Addresses) {
        let mut staged = FxHashMap::<u32, Vec<(Word, u32)>>::default();
        for instruction in &code.instructions {
            if let [
                Operand::Address(Term::Symbol(Symbol::Local(local)), offset),
                value,
            ] = instruction.sources()
                && instruction.opcode.space() == Some(Space::Param)
            {
                for (term, offset) in value.terms().zip((*offset as u32..u32::MAX).step_by(8)) {
                    let roots = addresses.of_term(term).into_iter().flat_map(|it| it.roots);
                    staged
                        .entry(*local)
                        .or_default()
                        .extend(roots.filter_map(|root| match root {
                            Root::Given(word) => Some((word, offset)),
                            _ => None,
                        }));
                }
            } else if let Some(call) = instruction.call()
                && let Some(callee) = call.callee
            {
                self.callees.push(callee);
                for (argument, position) in call.arguments.iter().zip(0..) {
                    if let Term::Symbol(Symbol::Local(local)) = argument {
                        let words = staged.remove(local).into_iter().flatten();
                        (self.passed)
                            .extend(words.map(|(own, offset)| (own, callee, (position, offset))));
                    }
                }
            }
        }
    }
}

/// The registers that arithmetic takes for floating-point numbers, and those that it takes for integers.
/// A load's own type need not tell: it may only move bits.
fn kinds_of_numbers(code: &Code) -> [FxHashSet<usize>; 2] {
    const ARITHMETIC: [&str; 7] = ["add", "sub", "mul", "mad", "fma", "div", "cvt"];
    let mut kinds = [(); 2].map(|()| FxHashSet::default());
    for instruction in &code.instructions {
        if ARITHMETIC.contains(&instruction.opcode.name())
            && let Some((name, _)) = instruction.opcode.types().last()
        {
            let registers = instruction.sources().iter().flat_map(Operand::registers);
            kinds[usize::from(name.starts_with(['s', 'u']))].extend(registers.map(|it| it.index()));
        }
    }
    kinds
}

impl ModuleUses {
    fn add(&mut self, code: &Code, is_kernel: bool) -> Option<FunctionUses> {
        let addresses = Addresses::of(code)?;
        let (mut uses, mut followed) = (FunctionUses::default(), FxHashMap::<_, bool>::default());
        uses.add_calls(code, &addresses);
        for instruction in &code.instructions {
            let is_followed = keeps_roots(instruction) || instruction.opcode.name() == "setp";
            for (place, operand) in instruction.sources().iter().enumerate() {
                let is_address = matches!(operand, Operand::Address(..)) && instruction.is_known();
                let is_written = is_address && place == 0 && is_store(instruction);
                let is_loaded = is_address && is_load(instruction);
                let roots = addresses.roots_in(operand);
                for &root in &roots {
                    match root {
                        Root::Variable(index)
                            if is_written || is_loaded && is_poll(instruction) =>
                        {
                            self.changing.insert(index);
                        }
                        Root::Variable(index) if !is_loaded && !is_followed => {
                            self.escaped.insert(index);
                        }
                        Root::Parameter(position) if !keeps_roots(instruction) => {
                            uses.add_parameter(
                                position,
                                instruction,
                                addresses.of_operand(operand),
                            );
                        }
                        Root::Given(word) if is_written => drop(uses.stored_through.insert(word)),
                        Root::Given(word) if is_loaded => drop(uses.loaded_through.insert(word)),
                        Root::Loaded(at, element) if is_address => {
                            let is_base = roots.len() == 1 && is_global(instruction);
                            *followed.entry((at, element)).or_default() |= is_base;
                        }
                        _ => {}
                    }
                }
            }
        }
        let [floats, integers] = kinds_of_numbers(code);
        let mut conditions = None;
        for (at, load) in code
            .instructions
            .iter()
            .enumerate()
            .filter(|it| is_load(it.1))
        {
            let Some(address) = load
                .sources()
                .first()
                .and_then(|it| addresses.of_operand(it))
            else {
                continue;
            };
            let variables = Vec::from_iter(address.roots.iter().filter_map(|root| match *root {
                Root::Variable(index) => Some(index),
                _ => None,
            }));
            let (Some((name, bytes)), [_, ..]) = (load.opcode.types().next(), &variables[..])
            else {
                continue;
            };
            let conditions =
                conditions.get_or_insert_with(|| Conditions::of(code).filter(|_| is_kernel));
            let is_certain = variables.len() == 1
                && (conditions.as_ref()).is_some_and(|it| it.is_certain(at, address.stride != 0));
            for element in 0..load.opcode.access_bytes().unwrap_or(bytes) / bytes.max(1) {
                let register = load.written().nth(element as usize);
                let is_among =
                    |all: &FxHashSet<usize>| register.is_some_and(|it| all.contains(&it.index()));
                let is_base: Option<&bool> = followed.get(&(at, element as usize));
                let read = Read {
                    offset: address.offset.wrapping_add((element * bytes).into()),
                    stride: address.stride,
                    threads: address.threads,
                    width: bytes.into(),
                    element: bytes.into(),
                    is_float: name.starts_with('f') || is_among(&floats) && bytes >= 4,
                    is_integer: is_among(&integers),
                    is_followed: is_base.is_some(),
                    is_base: is_base == Some(&true),
                    // A vector's later elements may be loaded only because the first is.
                    is_certain: is_certain
                        && conditions
                            .as_ref()
                            .is_some_and(|it| it.is_used(at, element as usize)),
                };
                uses.reads.extend(variables.iter().map(|&it| (it, read)));
            }
        }
        uses.reads.sort_unstable();
        uses.reads.dedup();
        Some(uses)
    }
}

fn is_load(instruction: &Instruction) -> bool {
    instruction.is_known() && matches!(instruction.opcode.name(), "ld" | "ldu")
}

fn is_store(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.name(), "st" | "atom" | "red")
}

/// Such a load expects the variable to change while the kernel runs.
fn is_poll(load: &Instruction) -> bool {
    let modifiers = ["volatile", "relaxed", "acquire", "mmio", "cv", "cg"];
    modifiers.iter().any(|it| load.opcode.has(it))
}

/// Tells whether a kernel's result depends on a load, whatever its conditions are.
struct Conditions<'c> {
    code: &'c Code<'c>,
    flow: Flow,
    /// The last block that comes before every store to global memory, and the same for every exit.
    before_results: BlockId,
    before_exits: BlockId,
    /// By register.
    readers: Vec<Vec<usize>>,
}

impl<'c> Conditions<'c> {
    fn of(code: &'c Code<'c>) -> Option<Self> {
        let flow = Flow::new(code).ok()?;
        let before_all = |is_wanted: fn(&Instruction) -> bool| {
            let wanted = code
                .instructions
                .iter()
                .enumerate()
                .filter(|it| is_wanted(it.1));
            wanted
                .filter_map(|it| flow.block_of(it.0))
                .reduce(|mut common, block| {
                    while !flow.dominates(common, block) {
                        common = flow.immediate_dominator(common);
                    }
                    common
                })
        };
        let mut readers = vec![Vec::new(); code.register_count()];
        for (at, instruction) in code.instructions.iter().enumerate() {
            for register in instruction.sources().iter().flat_map(Operand::registers) {
                readers[register.index()].push(at);
            }
        }
        Some(Self {
            before_results: before_all(|it| is_store(it) && is_global(it))?,
            before_exits: before_all(|it| matches!(it.opcode.name(), "ret" | "exit"))?,
            code,
            flow,
            readers,
        })
    }

    /// A test of the thread's index may guard the whole kernel. That limits what an indexed load reads.
    fn is_certain(&self, load: usize, is_indexed: bool) -> bool {
        self.flow.block_of(load).is_some_and(|block| {
            self.flow.dominates(block, self.before_results)
                && (!is_indexed || self.flow.dominates(block, self.before_exits))
                && self.code.instructions[load].guard.is_none()
        })
    }

    /// The compiler loads early what a selection or a branch may drop, and a copy need not be used at all.
    fn is_used(&self, load: usize, element: usize) -> bool {
        let instructions = &self.code.instructions;
        let mut values = Vec::from_iter(instructions[load].written().nth(element));
        for depth in 0..CONDITION_DEPTH {
            let readers = values.iter().flat_map(|it| &self.readers[it.index()]);
            let readers = Vec::from_iter(readers.take(MOST_READERS).copied());
            let may_drop = |&at: &usize| {
                let reader = &instructions[at];
                reader.opcode.name() == "selp"
                    || is_store(reader) && !is_global(reader)
                    || !self.is_certain(at, false)
            };
            if depth == 0 && readers.is_empty() || readers.iter().any(may_drop) {
                return false;
            }
            values = readers
                .iter()
                .flat_map(|&at| instructions[at].written())
                .collect();
        }
        true
    }
}

fn is_global(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.space(), None | Some(Space::Global))
}
