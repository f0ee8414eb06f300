//! A module with the bodies that matter resolved, and who calls whom.

use cbank_ptx::{
    Code, Flow, Function, Instruction, InstructionId, Linkage, Module, Space, Symbol, Term,
    Variable,
};
use rustc_hash::FxHashSet;

use crate::load::{self, Load};

/// An index into the module's functions.
pub(crate) type FunctionId = usize;

/// One instruction of the module.
pub(crate) type Site = (FunctionId, InstructionId);

/// A variable in a constant bank: a `__constant__` symbol or a kernel's parameter.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Table {
    Module(u32),
    Param(u32, u32),
    /// A `.const` declared inside a function.
    Local(u32, u32),
}

pub(crate) struct Body<'a> {
    pub code: Code<'a>,
    pub flow: Flow,
    pub loads: Vec<Load>,
    /// Each reachable call, with its callee unless it goes through a pointer.
    pub calls: Vec<(InstructionId, Option<FunctionId>)>,
}

pub(crate) struct Program<'m, 'a> {
    pub module: &'m Module<'a>,
    bodies: Vec<Option<Body<'a>>>,
}

/// The functions that can run when one is called, itself included.
pub(crate) struct Reach {
    pub functions: Vec<FunctionId>,
    /// Whether code can run that this module does not fix: a pointer's, an extern or a weak function.
    pub is_open: bool,
}

impl<'m, 'a> Program<'m, 'a> {
    /// Resolves what the reads depend on. Most kernels of a library neither read nor call.
    pub fn for_reads(module: &'m Module<'a>) -> Result<Self, cbank_ptx::Error> {
        let skim = |function: &'m Function<'a>| function.skim(module.source);
        let reads = |function: &'m Function<'a>| {
            skim(function).any(|(opcode, operands)| load::may_be_load(function, opcode, operands))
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

    fn new(
        module: &'m Module<'a>,
        wanted: impl Fn(FunctionId, &'m Function<'a>) -> bool,
    ) -> Result<Self, cbank_ptx::Error> {
        let body = |(id, function): (FunctionId, &'m Function<'a>)| {
            let wanted = function.body.is_some() && wanted(id, function);
            wanted.then(|| Body::new(module, function)).transpose()
        };
        let bodies = module.functions.iter().enumerate().map(body);
        let bodies = bodies.collect::<Result<_, _>>()?;
        Ok(Self { module, bodies })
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

    /// The variable that a symbol names inside a function.
    pub fn variable(&self, function: FunctionId, symbol: Symbol) -> Option<&Variable<'a>> {
        Some(match symbol {
            Symbol::Variable(index) => &self.module.variables[index as usize],
            Symbol::Param(index) => &self.function(function).params[index as usize],
            Symbol::Return(index) => &self.function(function).returns[index as usize],
            Symbol::Local(index) => &self.body(function).code.locals[index as usize],
            Symbol::Function(_) => return None,
        })
    }

    /// The table that a symbol names inside a function, if it names one.
    pub fn table(&self, function: FunctionId, symbol: Symbol) -> Option<Table> {
        let is_const = self.variable(function, symbol)?.space == Space::Const;
        match symbol {
            Symbol::Variable(index) if is_const => Some(Table::Module(index)),
            Symbol::Local(index) if is_const => Some(Table::Local(function as u32, index)),
            Symbol::Param(index) if self.function(function).is_kernel => {
                Some(Table::Param(function as u32, index))
            }
            _ => None,
        }
    }

    pub fn declaration(&self, table: Table) -> &Variable<'a> {
        match table {
            Table::Module(index) => &self.module.variables[index as usize],
            Table::Param(owner, index) => &self.function(owner as usize).params[index as usize],
            Table::Local(owner, index) => &self.body(owner as usize).code.locals[index as usize],
        }
    }

    pub fn reach(&self, root: FunctionId) -> Reach {
        let mut functions = vec![root];
        let mut seen = FxHashSet::from_iter([root]);
        let (mut next, mut is_open) = (0, false);
        while let Some(&caller) = functions.get(next) {
            next += 1;
            for &(_, callee) in self.find_body(caller).map_or(&[][..], |body| &body.calls) {
                let known = callee.filter(|&id| self.find_body(id).is_some());
                is_open |= known.is_none_or(|id| self.function(id).linkage == Linkage::Weak);
                functions.extend(known.filter(|&id| seen.insert(id)));
            }
        }
        Reach { functions, is_open }
    }

    /// The functions whose code can end up in this one's: those it calls, and any at all through a pointer
    /// or a name with no body, which may be an alias.
    pub fn possible_callees(&self, root: FunctionId) -> Vec<FunctionId> {
        let mut functions = self.reach(root).functions;
        let mut calls = functions
            .iter()
            .filter_map(|&id| self.find_body(id))
            .flat_map(|it| &it.calls);
        if calls.any(|(_, callee)| callee.is_none_or(|id| self.function(id).body.is_none())) {
            functions.extend(
                self.bodies()
                    .map(|(id, _)| id)
                    .filter(|&id| !self.function(id).is_kernel),
            );
            functions.sort_unstable();
            functions.dedup();
        }
        functions
    }

    /// The functions whose address is taken, which anything may call with any arguments.
    pub fn address_taken(&self) -> FxHashSet<FunctionId> {
        let mentions = self.module.variables.iter().flat_map(|it| &it.mentions);
        let in_data = mentions.filter_map(|mention| self.module.lookup(mention.name));
        let in_code = self.bodies().flat_map(|(_, body)| &body.code.instructions);
        let in_code = in_code
            .filter(|instruction| instruction.opcode.name() == "mov")
            .filter_map(
                |instruction| match instruction.sources().first()?.terms().next()? {
                    Term::Symbol(symbol) => Some(symbol),
                    _ => None,
                },
            );
        let function = |symbol| match symbol {
            Symbol::Function(id) => Some(id as usize),
            _ => None,
        };
        in_data.chain(in_code).filter_map(function).collect()
    }
}

impl<'a> Body<'a> {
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
        })
    }
}
