//! One function's instructions, with names and branch targets resolved.

use rustc_hash::FxHashMap;

use crate::forms::Forms;
use crate::lexer::{Lexer, Token};
use crate::operand::read_operand;
use crate::scopes::Scopes;
use crate::statement::{Kind, Statement};
use crate::{
    Error, Function, Guard, Instruction, InstructionId, Location, Module, Operand, Register, Space,
    Span, Symbol, Term, Variable,
};

/// One function's instructions.
#[derive(Debug, Default)]
pub struct Code<'a> {
    /// The instructions, in the order of the text.
    pub instructions: Vec<Instruction<'a>>,
    /// The variables that the body declares, registers aside.
    pub locals: Vec<Variable<'a>>,
    /// The statement that declares each of those.
    pub local_declarations: Vec<Span>,
    source: &'a str,
    registers: Vec<(&'a str, u32)>,
    /// Where each branch can go. A label at the very end gives the number of instructions.
    targets: FxHashMap<InstructionId, Vec<InstructionId>>,
    /// The outermost call site from each of these instructions on, in rising order.
    call_sites: Vec<(InstructionId, Option<Location>)>,
    /// For each instruction, the names that it can see.
    environments: Vec<Environment>,
    /// For each instruction that has labels, where the last one ends, and the names visible there.
    label_ends: FxHashMap<InstructionId, (u32, Environment)>,
}

/// Stands for the names that are visible at one place. Two places have the same environment if they
/// are in the same scope, and that scope declares nothing between them.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Environment(u32);

impl<'a> Code<'a> {
    /// Resolves the body of one of the module's functions.
    pub fn new(module: &Module<'a>, function: &Function<'a>) -> Result<Self, Error> {
        let mut builder = Builder {
            module,
            code: Code::default(),
            scopes: Scopes::default(),
            labels: Labels::default(),
            forms: Forms::new(function.statements.len()),
            location: None,
            outermost: FxHashMap::default(),
            environment: Environment::default(),
            outer_environments: Vec::new(),
        };
        builder.code.source = module.source;
        builder.code.instructions.reserve(function.statements.len());
        for (index, param) in function.params.iter().enumerate() {
            builder.scopes.declare(param, Symbol::Param(index as u32));
        }
        for (index, result) in function.returns.iter().enumerate() {
            builder.scopes.declare(result, Symbol::Return(index as u32));
        }
        for statement in &function.statements {
            builder.add(statement)?;
        }
        let mut code = builder.code;
        code.registers = builder.scopes.used;
        code.targets = builder.labels.resolve(&code.instructions)?;
        Ok(code)
    }

    /// How many registers the body mentions.
    pub fn register_count(&self) -> usize {
        self.registers.len()
    }

    /// A register's name, which means that register wherever an instruction mentions it.
    pub fn register_name(&self, register: Register) -> &'a str {
        self.registers[register.index()].0
    }

    /// A register's size in bytes, or 0 for a predicate.
    pub fn register_bytes(&self, register: Register) -> u32 {
        self.registers[register.index()].1
    }

    /// Where an instruction's operand stands in the text.
    pub fn operand_span(&self, instruction: &Instruction, index: usize) -> Span {
        let (start, end) = (instruction.opcode_span.end, instruction.span.end - 1);
        let mut lexer = Lexer::new(self.source, Span { start, end });
        let mut start = lexer.position;
        for _ in 0..=index {
            lexer.eat(b',');
            lexer.skip_trivia();
            start = lexer.position;
            read_operand(&mut lexer, |name| (Term::Name(name), true));
        }
        Span::new(start, lexer.position)
    }

    /// The text of an instruction's operand.
    pub fn operand_text(&self, instruction: &Instruction, index: usize) -> &'a str {
        self.operand_span(instruction, index).of(self.source)
    }

    /// For an instruction that was inlined, the call in this function's own source that led to it.
    pub fn inlined_at(&self, instruction: InstructionId) -> Option<Location> {
        let following = (self.call_sites).partition_point(|&(first, _)| first <= instruction);
        self.call_sites[following.checked_sub(1)?].1
    }

    /// The names that an instruction can see.
    pub fn environment(&self, instruction: InstructionId) -> Environment {
        self.environments[instruction]
    }

    /// Where the last label before an instruction ends, and the names that are visible there.
    pub fn label_end(&self, instruction: InstructionId) -> Option<(u32, Environment)> {
        self.label_ends.get(&instruction).copied()
    }

    /// The pragmas between that label and the instruction that forbid unrolling the loop which starts there.
    pub fn unrolling_bans(&self, instruction: InstructionId) -> Vec<Span> {
        let end = self.instructions[instruction].span.start;
        let start = self.label_end(instruction).map_or(end, |it| it.0);
        let span = |(offset, text): (usize, &str)| Span {
            start: start + offset as u32,
            end: start + (offset + text.len()) as u32,
        };
        let between = Span { start, end }.of(self.source);
        between
            .match_indices(Self::NO_UNROLLING)
            .map(span)
            .collect()
    }

    /// The statement that forbids unrolling.
    pub const NO_UNROLLING: &'static str = ".pragma \"nounroll\";";

    pub(crate) fn targets(&self, branch: InstructionId) -> &[InstructionId] {
        self.targets.get(&branch).map_or(&[], Vec::as_slice)
    }
}

struct Builder<'m, 'a> {
    module: &'m Module<'a>,
    code: Code<'a>,
    scopes: Scopes<'a>,
    labels: Labels<'a>,
    forms: Forms<'a>,
    location: Option<Location>,
    /// `inlined_at` names only the nearest call, whose own `.loc` came earlier and names the next.
    outermost: FxHashMap<Location, Option<Location>>,
    environment: Environment,
    outer_environments: Vec<Environment>,
}

impl<'a> Builder<'_, 'a> {
    fn add(&mut self, statement: &Statement) -> Result<(), Error> {
        let source = self.module.source;
        let head = statement.head.of(source);
        match statement.kind {
            Kind::OpenScope => {
                self.scopes.open();
                self.labels.open();
                self.outer_environments.push(self.environment);
                self.environment = Environment(statement.span.end);
            }
            Kind::CloseScope => {
                self.scopes.close();
                self.labels.close();
                self.environment = self.outer_environments.pop().unwrap_or_default();
            }
            Kind::Label => {
                let (next, end) = (self.code.instructions.len(), statement.span.end);
                self.labels.define(head, next);
                self.code.label_ends.insert(next, (end, self.environment));
            }
            Kind::Location => self.locate(statement.tail(source)),
            // These give a meaning to their label.
            Kind::BranchTargets => {
                self.environment = Environment(statement.span.end);
                self.labels.list_targets(statement.tail(source))
            }
            Kind::Ignored if matches!(head, ".calltargets" | ".callprototype") => {
                self.environment = Environment(statement.span.end)
            }
            Kind::Declaration => self.declare(statement),
            Kind::Ignored => {}
            Kind::Instruction => self.add_instruction(statement)?,
        }
        Ok(())
    }

    fn locate(&mut self, mut lexer: Lexer) {
        fn read(lexer: &mut Lexer) -> Option<Location> {
            let mut number = || lexer.integer().unwrap_or(0) as u32;
            let (file, line, column) = (number(), number(), number());
            (line > 0).then_some(Location { file, line, column })
        }
        self.location = read(&mut lexer);
        let nearest = lexer.find(|&token| token == Token::Word("inlined_at"));
        let call_site = (nearest.and_then(|_| read(&mut lexer)))
            .map(|call| self.outermost.get(&call).copied().flatten().unwrap_or(call));
        if let Some(location) = self.location {
            self.outermost.insert(location, call_site);
        }
        let sites = &mut self.code.call_sites;
        if sites.last().and_then(|&(_, site)| site) != call_site {
            sites.push((self.code.instructions.len(), call_site));
        }
    }

    fn declare(&mut self, statement: &Statement) {
        statement.declare(self.module.source, |variable| {
            self.environment = Environment(statement.span.end);
            let symbol = Symbol::Local(self.code.locals.len() as u32);
            self.scopes.declare(&variable, symbol);
            if variable.space != Space::Register {
                self.code.locals.push(variable);
                self.code.local_declarations.push(statement.span);
            }
        });
    }

    fn add_instruction(&mut self, statement: &Statement) -> Result<(), Error> {
        let source = self.module.source;
        let guard = self.read_guard(statement)?;
        let mut lexer = statement.tail(source);
        let mut operands = smallvec::SmallVec::<[Operand; 4]>::new();
        lexer.skip_trivia();
        let mut more = !lexer.rest().is_empty();
        while more {
            operands.push(read_operand(&mut lexer, |name| self.resolve(name)));
            more = lexer.eat(b',');
        }
        let opcode = statement.opcode(source);
        let roles = self.forms.roles(opcode, &operands);
        if roles.is_none() || matches!(opcode.name(), "bra" | "brx") {
            self.labels.note_branch(self.code.instructions.len());
        }
        self.code.environments.push(self.environment);
        self.code.instructions.push(Instruction {
            span: statement.span,
            line: statement.line,
            location: self.location,
            guard,
            opcode,
            opcode_span: statement.head,
            operands: operands.into_boxed_slice(),
            roles,
        });
        Ok(())
    }

    fn read_guard(&mut self, statement: &Statement) -> Result<Option<Guard>, Error> {
        if statement.span.start == statement.head.start {
            return Ok(None);
        }
        let mut lexer = Lexer::new(self.module.source, statement.span);
        let negated = lexer.eat(b'@') && lexer.eat(b'!');
        let name = lexer.word().unwrap_or_default();
        match self.scopes.resolve(name) {
            Some(Term::Register(predicate)) => Ok(Some(Guard { predicate, negated })),
            _ => {
                let message = format!("the predicate `{name}` is not declared");
                Err(Error::new(statement.line, message))
            }
        }
    }

    /// What a word means, and whether it is used whole: `vector.x` is not.
    fn resolve(&mut self, word: &'a str) -> (Term<'a>, bool) {
        if let Some(term) = self.scopes.resolve(word) {
            return (term, true);
        }
        if let Some(symbol) = self.module.lookup(word) {
            return (Term::Symbol(symbol), true);
        }
        let base = word.split_once('.').map(|(base, _)| base);
        match base.and_then(|base| self.scopes.resolve(base)) {
            Some(term) => (term, false),
            None => (Term::Name(word), true),
        }
    }
}

enum Label<'a> {
    At(InstructionId),
    /// The label of a `.branchtargets` list. `N<3>` in it stands for `N0, N1, N2`.
    Targets(Vec<(&'a str, Option<u64>)>),
}

/// Labels belong to scopes too, but can be used before they are defined.
#[derive(Default)]
struct Labels<'a> {
    /// Scope 0 is the body, and `parents[n - 1]` holds scope `n`.
    parents: Vec<usize>,
    scope: usize,
    defined: FxHashMap<(usize, &'a str), Label<'a>>,
    latest: &'a str,
    branches: Vec<(InstructionId, usize)>,
}

impl<'a> Labels<'a> {
    fn open(&mut self) {
        self.parents.push(self.scope);
        self.scope = self.parents.len();
    }

    fn close(&mut self) {
        self.scope = self.parents[self.scope - 1];
    }

    fn define(&mut self, name: &'a str, next: InstructionId) {
        self.latest = name;
        self.defined.insert((self.scope, name), Label::At(next));
    }

    fn list_targets(&mut self, mut lexer: Lexer<'a>) {
        let names = std::iter::from_fn(|| {
            let name = lexer.word()?;
            let count = lexer.eat(b'<').then(|| lexer.integer()).flatten();
            lexer.find(|&token| token == Token::Punctuation(','));
            Some((name, count))
        });
        let targets = Label::Targets(names.collect());
        self.defined.insert((self.scope, self.latest), targets);
    }

    fn note_branch(&mut self, branch: InstructionId) {
        self.branches.push((branch, self.scope));
    }

    fn find<'s>(&'s self, mut scope: usize, name: &'s str) -> Option<&'s Label<'s>> {
        loop {
            if let Some(label) = self.defined.get(&(scope, name)) {
                return Some(label);
            }
            scope = self.parents[scope.checked_sub(1)?];
        }
    }

    fn resolve(
        &self,
        instructions: &[Instruction<'a>],
    ) -> Result<FxHashMap<InstructionId, Vec<InstructionId>>, Error> {
        let resolve_branch = |&(branch, scope): &(InstructionId, usize)| {
            let instruction = &instructions[branch];
            let position = |name: &str| match self.find(scope, name) {
                Some(Label::At(target)) => Ok(*target),
                _ => {
                    let message = format!("the label `{name}` is not defined");
                    Err(Error::new(instruction.line, message))
                }
            };
            let mut targets = Vec::new();
            for term in instruction.operands.iter().flat_map(Operand::terms) {
                let Term::Name(name) = term else { continue };
                match self.find(scope, name) {
                    Some(Label::Targets(names)) => {
                        for &(name, count) in names {
                            if count.is_none() {
                                targets.push(position(name)?);
                            }
                            for number in 0..count.unwrap_or(0) {
                                targets.push(position(&format!("{name}{number}"))?);
                            }
                        }
                    }
                    // An unknown instruction may branch to any label that it names.
                    None if !instruction.is_known() || name.starts_with('%') => {}
                    _ => targets.push(position(name)?),
                }
            }
            if targets.is_empty() && instruction.is_known() {
                return Err(Error::new(instruction.line, "this branch names no label"));
            }
            Ok((branch, targets))
        };
        self.branches.iter().map(resolve_branch).collect()
    }
}
