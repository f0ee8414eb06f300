//! A module's header, variables and functions.

use rustc_hash::FxHashMap;

use crate::declaration::{read_declaration, skip_parentheses};
use crate::lexer::{Lexer, Token};
use crate::statement::{Kind, Scanner, Statement, unexpected};
use crate::{Error, Linkage, MAX_INPUT_BYTES, Opcode, Space, Span, Symbol, Variable};

/// One PTX file.
#[derive(Debug, Default)]
pub struct Module<'a> {
    /// The text that was read.
    pub source: &'a str,
    /// The ISA version: `(8, 5)` for `.version 8.5`.
    pub version: (u32, u32),
    /// The target as written: `sm_90a`.
    pub target: &'a str,
    /// The target as a number: 90.
    pub arch: u32,
    /// Whether the target is marked `debug`, as `nvcc -G` does.
    pub debug: bool,
    /// Whether it holds `#line` markers, which make ptxas count lines differently.
    pub has_line_markers: bool,
    /// 32 or 64.
    pub address_bits: u32,
    /// Where the header ends, and so where a declaration can be added.
    pub header_end: u32,
    /// The variables at module scope, in order. One that is declared again is listed again.
    pub variables: Vec<Variable<'a>>,
    /// The kernels and functions, each once, whether defined here or only declared.
    pub functions: Vec<Function<'a>>,
    /// The paths that `.file` gives, by number, with their escapes as written.
    pub files: Vec<(u32, &'a str)>,
    names: FxHashMap<&'a str, Symbol>,
}

/// A kernel or a device function.
#[derive(Debug, Default)]
pub struct Function<'a> {
    /// The name as PTX spells it.
    pub name: &'a str,
    /// Whether it is an `.entry`.
    pub is_kernel: bool,
    /// Its linkage.
    pub linkage: Linkage,
    /// The line of its header.
    pub line: u32,
    /// Its parameters.
    pub params: Vec<Variable<'a>>,
    /// Its return values.
    pub returns: Vec<Variable<'a>>,
    /// The `.const` variables that its body declares. They take room in the bank too.
    pub constants: Vec<Variable<'a>>,
    /// The block shape that `.reqntid` demands.
    pub required_block: Option<[u32; 3]>,
    /// The extents that `.maxntid` gives. Only their product is a limit.
    pub largest_block: Option<[u32; 3]>,
    /// The limit that `.maxnreg` gives, and where that directive stands.
    pub register_limit: Option<(u32, Span)>,
    /// From `{` to `}`, if the function is defined here.
    pub body: Option<Span>,
    /// The function that `.alias` makes it another name for.
    pub alias_of: Option<&'a str>,
    pub(crate) statements: Vec<Statement>,
}

impl<'a> Module<'a> {
    /// Reads a module. A byte-order mark and trailing NULs are allowed.
    pub fn parse(source: &'a str) -> Result<Self, Error> {
        if source.len() > MAX_INPUT_BYTES {
            let limit = MAX_INPUT_BYTES >> 20;
            let message = format!("the PTX is larger than the limit of {limit} MiB");
            return Err(Error::new(1, message));
        }
        let start = source.len() - source.trim_start_matches('\u{feff}').len();
        let end = source.trim_end_matches(['\0', '\n', '\r']).len();
        let mut scanner = Scanner::new(source, Span::new(start, end.max(start)));
        let mut module = Module {
            source,
            address_bits: 32,
            ..Module::default()
        };
        module.read_header(&mut scanner)?;
        while module.read_item(&mut scanner)? {}
        module.has_line_markers = scanner.saw_line_marker;
        Ok(module)
    }

    /// What a name means at module scope. Of several declarations, this is the defining one.
    pub fn lookup(&self, name: &str) -> Option<Symbol> {
        self.names.get(name).copied()
    }

    /// Whether `dp4a` can be used in it.
    pub fn has_dot_product(&self) -> bool {
        self.version >= (5, 0) && self.arch >= 61
    }

    /// Whether the module was made to be linked with others, as far as its declarations show.
    pub fn needs_linking(&self) -> bool {
        // The driver supplies these to a whole program.
        let is_built_in =
            |name: &str| matches!(name, "vprintf" | "malloc" | "free") || name.starts_with("__");
        let is_shared = |linkage| matches!(linkage, Linkage::Extern | Linkage::Weak);
        let mut variables = self.variables.iter().filter(|it| it.space != Space::Shared);
        let mut functions = self
            .functions
            .iter()
            .filter(|it| !it.is_kernel && !is_built_in(it.name));
        variables.any(|it| is_shared(it.linkage) && !is_built_in(it.name))
            || functions.any(|it| matches!(it.linkage, Linkage::Extern | Linkage::Visible))
    }

    fn read_header(&mut self, scanner: &mut Scanner<'a>) -> Result<(), Error> {
        let (_, line) = scanner.start_statement();
        if scanner.lexer.next() != Some(Token::Directive(".version")) {
            let message = "this is not PTX, which starts with `.version`";
            return Err(Error::new(line, message));
        }
        let number = scanner.lexer.word().unwrap_or_default();
        self.version = number
            .split_once('.')
            .and_then(|(major, minor)| Some((major.parse().ok()?, minor.parse().ok()?)))
            .ok_or_else(|| unexpected(line, number, "a version such as 8.0"))?;

        let (_, line) = scanner.start_statement();
        let lexer = &mut scanner.lexer;
        if lexer.next() == Some(Token::Directive(".target")) {
            while let Some(word) = lexer.word() {
                self.header_end = lexer.position as u32;
                self.debug |= word == "debug";
                if let Some(("sm" | "compute", number)) = word.split_once('_') {
                    self.target = word;
                    let number = number.trim_end_matches(char::is_alphabetic);
                    self.arch = number.parse().unwrap_or(0);
                }
                if !lexer.eat(b',') {
                    break;
                }
            }
        }
        if self.arch == 0 {
            return Err(Error::new(line, "expected a `.target` such as sm_90"));
        }

        let (_, line) = scanner.start_statement();
        if scanner.lexer.peek() == Some(Token::Directive(".address_size")) {
            self.address_bits = match scanner.lexer.nth(1) {
                Some(Token::Word("32")) => 32,
                Some(Token::Word("64")) => 64,
                _ => return Err(Error::new(line, "`.address_size` must be 32 or 64")),
            };
            self.header_end = scanner.lexer.position as u32;
        }
        Ok(())
    }

    /// Reads one thing at module scope. Returns false at the end of the text.
    fn read_item(&mut self, scanner: &mut Scanner<'a>) -> Result<bool, Error> {
        let (start, line) = scanner.start_statement();
        let mut linkage = Linkage::Internal;
        let directive = loop {
            let before = scanner.lexer.position;
            match scanner.lexer.next() {
                None if before == start => return Ok(false),
                Some(Token::Directive(directive)) => match Linkage::named(directive) {
                    Some(named) => linkage = named,
                    None => break directive,
                },
                _ => {
                    let found = self.source[before..scanner.lexer.position].trim();
                    return Err(unexpected(line, found, "a directive"));
                }
            }
        };
        match directive {
            ".entry" | ".func" => {
                let mut function = read_function(scanner, line)?;
                function.is_kernel = directive == ".entry";
                function.linkage = linkage;
                self.add_function(function)?;
            }
            ".version" => {
                let message = "a second `.version` starts here, but a file holds one module";
                return Err(Error::new(line, message));
            }
            ".file" | ".loc" | ".target" => {
                let mut ahead = scanner.lexer.clone();
                if let (Some(number), Some(Token::Text(path))) = (ahead.integer(), ahead.next()) {
                    self.files.push((number as u32, path));
                }
                scanner.lexer.skip_unterminated(directive);
            }
            ".alias" => {
                let mut ahead = scanner.lexer.clone();
                let alias = ahead.word().and_then(|name| self.lookup(name));
                if let (Some(Symbol::Function(index)), true) = (alias, ahead.eat(b',')) {
                    self.functions[index as usize].alias_of = ahead.word();
                }
                scanner.finish_statement(line)?;
            }
            ".section" => {
                let close = scanner.lexer.find(|&t| t == Token::Punctuation('}'));
                close.ok_or_else(|| Error::new(line, "this section has no closing `}`"))?;
            }
            _ => {
                scanner.finish_statement(line)?;
                self.add_variables(Span::new(start, scanner.lexer.position - 1), line);
            }
        }
        Ok(true)
    }

    fn add_variables(&mut self, declaration: Span, line: u32) {
        let first = self.variables.len();
        let mut lexer = Lexer::new(self.source, declaration);
        read_declaration(&mut lexer, line, false, &mut self.variables);
        for (index, variable) in self.variables.iter().enumerate().skip(first) {
            if variable.linkage != Linkage::Extern || !self.names.contains_key(variable.name) {
                let symbol = Symbol::Variable(index as u32);
                self.names.insert(variable.name, symbol);
            }
        }
    }

    fn add_function(&mut self, function: Function<'a>) -> Result<(), Error> {
        let Some(Symbol::Function(index)) = self.lookup(function.name) else {
            let symbol = Symbol::Function(self.functions.len() as u32);
            self.names.insert(function.name, symbol);
            self.functions.push(function);
            return Ok(());
        };
        let known = &mut self.functions[index as usize];
        if function.body.is_some() {
            if known.body.is_some() {
                let message = format!("`{}` is already defined on line {}", known.name, known.line);
                return Err(Error::new(function.line, message));
            }
            *known = function;
        }
        Ok(())
    }
}

impl<'a> Function<'a> {
    /// Each instruction's opcode and the text of its operands: a quick look, with no names resolved.
    pub fn skim(&self, source: &'a str) -> impl Iterator<Item = (Opcode<'a>, &'a str)> {
        let is_instruction = |statement: &&Statement| statement.kind == Kind::Instruction;
        self.statements
            .iter()
            .filter(is_instruction)
            .map(move |it| {
                let (start, end) = (it.head.end, it.span.end);
                (it.opcode(source), Span { start, end }.of(source))
            })
    }
}

/// Reads what follows `.entry` or `.func`.
fn read_function<'a>(scanner: &mut Scanner<'a>, line: u32) -> Result<Function<'a>, Error> {
    let lexer = &mut scanner.lexer;
    if lexer.peek() == Some(Token::Directive(".attribute")) {
        lexer.next();
        skip_parentheses(lexer);
    }
    let returns = read_parameters(lexer, line)?;
    let name = lexer.word();
    let mut function = Function {
        name: name.ok_or_else(|| Error::new(line, "expected the function's name"))?,
        line,
        returns,
        params: read_parameters(lexer, line)?,
        ..Function::default()
    };
    loop {
        lexer.skip_trivia();
        let start = lexer.position;
        match lexer.next() {
            Some(Token::Punctuation(';')) => return Ok(function),
            Some(Token::Punctuation('{')) => {
                function.statements = scanner.body(line)?;
                for statement in &function.statements {
                    if statement.kind == Kind::Directive
                        && statement.head.of(scanner.source) == ".const"
                    {
                        statement.declare(scanner.source, &mut function.constants);
                    }
                }
                function.body = Some(Span::new(start, scanner.lexer.position));
                return Ok(function);
            }
            Some(Token::Directive(".pragma")) => _ = lexer.find(|&t| t == Token::Punctuation(';')),
            Some(Token::Directive(".reqntid")) => function.required_block = read_extents(lexer),
            Some(Token::Directive(".maxntid")) => function.largest_block = read_extents(lexer),
            Some(Token::Directive(".maxnreg")) => {
                let limit = lexer.integer().and_then(|limit| limit.try_into().ok());
                function.register_limit = limit.zip(Some(Span::new(start, lexer.position)));
            }
            Some(Token::Directive(".entry" | ".func")) | None => {
                return Err(Error::new(line, "this function has no body and no `;`"));
            }
            Some(_) => {}
        }
    }
}

fn read_parameters<'a>(lexer: &mut Lexer<'a>, line: u32) -> Result<Vec<Variable<'a>>, Error> {
    let mut parameters = Vec::new();
    if !lexer.eat(b'(') || lexer.eat(b')') {
        return Ok(parameters);
    }
    loop {
        read_declaration(lexer, line, true, &mut parameters);
        if lexer.eat(b')') {
            return Ok(parameters);
        }
        if !lexer.eat(b',') {
            return Err(Error::new(line, "this function's parameter list is broken"));
        }
    }
}

fn read_extents(lexer: &mut Lexer) -> Option<[u32; 3]> {
    let mut extents = [1; 3];
    for extent in &mut extents {
        *extent = lexer.integer()?.try_into().ok()?;
        if !lexer.eat(b',') {
            break;
        }
    }
    Some(extents)
}
