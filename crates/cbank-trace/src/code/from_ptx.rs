//! Reads what each kernel of a PTX module does with variables and pointers.

use cbank_ptx::{BlockId, Code, Flow, Instruction, Module, Operand, Space};
use rustc_hash::{FxHashMap, FxHashSet};

use super::address::{Addresses, Root, keeps_roots};
use super::uses::{Read, Uses, Word};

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
    used_parameters: FxHashSet<u32>,
    callees: Vec<usize>,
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
        let positions = 0..kernel.params.len() as u32;
        let uses = Uses {
            reads: reads
                .into_iter()
                .map(|(variable, read)| (name(variable), read))
                .collect(),
            unused: positions
                .filter(|it| !own.used_parameters.contains(it))
                .collect(),
            stored_through: std::mem::take(&mut own.stored_through),
        };
        whole.kernels.insert(kernel.name.to_owned(), uses);
    }
    Some(whole)
}

impl ModuleUses {
    fn add(&mut self, code: &Code, is_kernel: bool) -> Option<FunctionUses> {
        let addresses = Addresses::of(code, is_kernel)?;
        let (mut uses, mut followed) = (FunctionUses::default(), FxHashSet::default());
        for instruction in &code.instructions {
            uses.callees
                .extend(instruction.call().and_then(|it| it.callee));
            let is_followed = keeps_roots(instruction) || instruction.opcode.name() == "setp";
            for (place, operand) in instruction.sources().iter().enumerate() {
                let is_address = matches!(operand, Operand::Address(..)) && instruction.is_known();
                let is_written = is_address && place == 0 && is_store(instruction);
                let is_loaded = is_address && is_load(instruction);
                for root in addresses.roots_in(operand) {
                    match root {
                        Root::Variable(index)
                            if is_written || is_loaded && is_poll(instruction) =>
                        {
                            self.changing.insert(index)
                        }
                        Root::Variable(index) if !is_loaded && !is_followed => {
                            self.escaped.insert(index)
                        }
                        Root::Parameter(position) => uses.used_parameters.insert(position),
                        Root::Given(word) if is_written => uses.stored_through.insert(word),
                        Root::Loaded(at, element) if is_address => followed.insert((at, element)),
                        _ => false,
                    };
                }
            }
        }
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
                let read = Read {
                    offset: address.offset.wrapping_add((element * bytes).into()),
                    stride: address.stride,
                    threads: address.threads,
                    width: bytes.into(),
                    element: bytes.into(),
                    is_float: name.starts_with('f'),
                    is_followed: followed.contains(&(at, element as usize)),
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
