//! A module with the bodies that matter resolved.

use std::cell::OnceCell;

use cbank_ptx::{
    Code, Flow, Function, Instruction, InstructionId, LoopId, Module, Opcode, Register, Space,
    Symbol, Variable,
};
use smallvec::SmallVec;

use crate::load::{self, Load};

/// An index into the module's functions.
pub type FunctionId = usize;

/// One instruction of the module.
pub type Site = (FunctionId, InstructionId);

/// A variable that can be read, in any space. Its [declaration](Program::declaration) tells which.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Object {
    /// A variable of the module.
    Variable(u32),
    /// A function, and one of its parameters.
    Param(u32, u32),
    /// A function, and a variable that its body declares.
    Local(u32, u32),
}

pub struct Body<'a> {
    pub code: Code<'a>,
    pub flow: Flow,
    pub loads: Vec<Load>,
    /// Each reachable call, with its callee unless it goes through a pointer.
    pub calls: Vec<(InstructionId, Option<FunctionId>)>,
    readers: OnceCell<Vec<SmallVec<[u32; 2]>>>,
}

pub struct Program<'m, 'a> {
    pub module: &'m Module<'a>,
    pub(crate) bodies: Vec<Option<Body<'a>>>,
    /// Whether the module's `.global` variables count as tables.
    pub(crate) has_device_tables: bool,
}

impl<'m, 'a> Program<'m, 'a> {
    /// Resolves what the reads depend on. Most kernels of a library neither read nor call.
    pub fn for_reads(module: &'m Module<'a>) -> Result<Self, cbank_ptx::Error> {
        Self::for_instructions(module, load::may_be_load)
    }

    /// The same for the reads that a quick test on unresolved text finds.
    pub(crate) fn for_instructions(
        module: &'m Module<'a>,
        may_read: impl Fn(&Function, Opcode, &str) -> bool,
    ) -> Result<Self, cbank_ptx::Error> {
        let skim = |function: &'m Function<'a>| function.skim(module.source);
        let reads = |function: &'m Function<'a>| {
            skim(function).any(|(opcode, operands)| may_read(function, opcode, operands))
        };
        let reads: Vec<bool> = module.functions.iter().map(reads).collect();
        let any_reads = reads.contains(&true);
        let mut callees = module.functions.iter().zip(&reads);
        let a_callee_reads = callees.any(|(function, &reads)| reads && !function.is_kernel);
        Self::new(module, |id, function| {
            let calls = || skim(function).any(|(opcode, _)| opcode.name() == "call");
            reads[id] || (any_reads && !function.is_kernel) || (a_callee_reads && calls())
        })
    }

    /// Resolves every function.
    pub fn whole(module: &'m Module<'a>) -> Result<Self, cbank_ptx::Error> {
        Self::new(module, |_, _| true)
    }

    /// Resolves the functions that are wanted.
    pub fn new(
        module: &'m Module<'a>,
        wanted: impl Fn(FunctionId, &'m Function<'a>) -> bool,
    ) -> Result<Self, cbank_ptx::Error> {
        let body = |(id, function): (FunctionId, &'m Function<'a>)| {
            let wanted = function.body.is_some() && wanted(id, function);
            wanted.then(|| Body::new(module, function)).transpose()
        };
        let bodies = module.functions.iter().enumerate().map(body);
        let bodies = bodies.collect::<Result<_, _>>()?;
        Ok(Self {
            module,
            bodies,
            has_device_tables: false,
        })
    }

    pub fn function(&self, id: FunctionId) -> &'m Function<'a> {
        &self.module.functions[id]
    }

    pub fn find_body(&self, id: FunctionId) -> Option<&Body<'a>> {
        self.bodies[id].as_ref()
    }

    /// The body of a function that is known to be resolved, such as one that holds a read.
    pub fn body(&self, id: FunctionId) -> &Body<'a> {
        self.find_body(id).expect("the function was resolved")
    }

    pub fn instruction(&self, (function, id): Site) -> &Instruction<'a> {
        &self.body(function).code.instructions[id]
    }

    pub fn bodies(&self) -> impl Iterator<Item = (FunctionId, &Body<'a>)> {
        let bodies = self.bodies.iter().enumerate();
        bodies.filter_map(|(id, body)| Some((id, body.as_ref()?)))
    }

    /// The object that a symbol names inside a function, if that is in a constant bank or a device table.
    pub fn table(&self, function: FunctionId, symbol: Symbol) -> Option<Object> {
        Object::named(function, symbol).filter(|&object| match object {
            Object::Param(..) => self.function(function).is_kernel,
            _ => self.declaration(object).space == Space::Const || self.is_device_table(object),
        })
    }

    /// Whether an object is a `.global` variable of the module, and those count as tables.
    pub fn is_device_table(&self, object: Object) -> bool {
        self.has_device_tables
            && matches!(object, Object::Variable(_))
            && self.declaration(object).space == Space::Global
    }

    pub fn declaration(&self, object: Object) -> &Variable<'a> {
        match object {
            Object::Variable(index) => &self.module.variables[index as usize],
            Object::Param(owner, index) => &self.function(owner as usize).params[index as usize],
            Object::Local(owner, index) => &self.body(owner as usize).code.locals[index as usize],
        }
    }

    /// The first position inside a function's body.
    pub fn body_start(&self, id: FunctionId) -> u32 {
        self.function(id).body.map_or(0, |body| body.start + 1)
    }
}

impl Object {
    /// The variable that a symbol names inside a function.
    pub fn named(function: FunctionId, symbol: Symbol) -> Option<Self> {
        match symbol {
            Symbol::Variable(index) => Some(Self::Variable(index)),
            Symbol::Param(index) => Some(Self::Param(function as u32, index)),
            Symbol::Local(index) => Some(Self::Local(function as u32, index)),
            Symbol::Function(_) | Symbol::Return(_) => None,
        }
    }
}

impl<'a> Body<'a> {
    /// The instructions that read a register.
    pub fn readers(&self, register: Register) -> impl Iterator<Item = InstructionId> {
        let readers = self.readers.get_or_init(|| {
            let mut readers = vec![SmallVec::new(); self.code.register_count()];
            for (id, instruction) in (0..).zip(&self.code.instructions) {
                for register in instruction.sources().iter().flat_map(|it| it.registers()) {
                    readers[register.index()].push(id);
                }
            }
            readers
        });
        readers[register.index()].iter().map(|&id| id as usize)
    }

    /// A loop's instructions, with those of the loops inside it.
    pub fn instructions_in(&self, id: LoopId) -> impl Iterator<Item = &Instruction<'a>> {
        let blocks = self.flow.loops()[id].blocks.iter();
        blocks.flat_map(|&block| &self.code.instructions[self.flow.instructions(block)])
    }

    /// Whether an instruction is in a loop.
    pub fn is_in_loop(&self, at: InstructionId) -> bool {
        let block = self.flow.block_of(at);
        block.is_some_and(|it| self.flow.loops_around(it).next().is_some())
    }

    fn new(module: &Module<'a>, function: &Function<'a>) -> Result<Self, cbank_ptx::Error> {
        let code = Code::new(module, function)?;
        let flow = Flow::new(&code)?;
        let (mut loads, mut calls) = (Vec::new(), Vec::new());
        for (id, instruction) in code.instructions.iter().enumerate() {
            if flow.block_of(id).is_some() {
                loads.extend(Load::recognise(function, id, instruction));
                calls.extend(instruction.call().map(|call| (id, call.callee)));
            }
        }
        Ok(Self {
            code,
            flow,
            loads,
            calls,
            readers: OnceCell::new(),
        })
    }
}
