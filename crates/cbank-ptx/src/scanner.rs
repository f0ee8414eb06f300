//! Finds where statements start and end, and notes the first that it does not understand.

use std::iter::Peekable;

use memchr::Memchr;

use crate::declaration::{Linkage, Variable, starts_declaration, type_bytes, vector_length};
use crate::lexer::{Lexer, Token};
use crate::operand::read_operand;
use crate::statement::{Kind, Statement};
use crate::{Error, MAX_NESTING, Opcode, Operand, Space, Span, Term};

/// A lexer over the whole text that also knows its line.
pub(crate) struct Scanner<'a> {
    source: &'a str,
    pub lexer: Lexer<'a>,
    pub saw_line_marker: bool,
    /// The first line such as `#define`, which could change the meaning of all that follows.
    pub preprocessor_line: Option<u32>,
    /// The first line that is not understood in the current function, or else at module scope.
    pub not_understood: Option<u32>,
    line: u32,
    /// The line breaks that `line` does not count yet.
    newlines: Peekable<Memchr<'a>>,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a str, span: Span) -> Self {
        Self {
            source,
            lexer: Lexer::new(source, span),
            saw_line_marker: false,
            preprocessor_line: None,
            not_understood: None,
            line: 1,
            newlines: memchr::memchr_iter(b'\n', source.as_bytes()).peekable(),
        }
    }

    /// The line of the current position.
    pub fn line(&mut self) -> u32 {
        while self
            .newlines
            .next_if(|&at| at < self.lexer.position)
            .is_some()
        {
            self.line += 1;
        }
        self.line
    }

    /// Records `line` as not understood, unless it is.
    pub fn require(&mut self, understood: bool, line: u32) {
        if !understood {
            self.not_understood.get_or_insert(line);
        }
    }

    /// Moves to the next statement, and returns its position and line.
    pub fn start_statement(&mut self) -> (usize, u32) {
        loop {
            self.lexer.skip_trivia();
            match self.lexer.rest() {
                [b'#', ..] => self.skip_preprocessor_line(),
                [b';', ..] => self.lexer.position += 1,
                _ => return (self.lexer.position, self.line()),
            }
        }
    }

    /// ptxas accepts only the line markers that a preprocessor leaves: `# 7 "a"` and `#line 7 "a"`.
    fn skip_preprocessor_line(&mut self) {
        let (start, line) = (self.lexer.position, self.line());
        self.lexer.skip_line();
        let mut words = Lexer::new(self.source, Span::new(start + 1, self.lexer.position));
        words.eat_token(Token::Word("line"));
        if words.integer().is_some() {
            self.saw_line_marker = true;
        } else {
            self.preprocessor_line.get_or_insert(line);
            // Lines that a backslash joins to this one, and a macro's uses, may be anything.
            self.require(false, line);
        }
    }

    /// Moves past the semicolon that ends the statement begun on `line`.
    pub fn finish_statement(&mut self, line: u32) -> Result<(), Error> {
        let start = self.lexer.position;
        let unclosed = || Error::new(line, "this statement has no closing `;`");
        loop {
            let at = memchr::memchr3(b';', b'/', b'"', self.lexer.rest()).ok_or_else(unclosed)?;
            self.lexer.position += at;
            if self.lexer.eat(b';') {
                break;
            }
            // A comment has been skipped by now. What is left is a string or a division.
            _ = self.lexer.text().is_some() || self.lexer.eat(b'/');
        }
        let text = &self.source.as_bytes()[start..self.lexer.position];
        let Some(first) = memchr::memchr2(b'}', b'#', text) else {
            return Ok(());
        };
        if memchr::memchr(b'#', &text[first..]).is_some() {
            let mut tokens = Lexer::new(self.source, Span::new(start, self.lexer.position));
            if tokens.any(|token| token == Token::Punctuation('#')) {
                self.preprocessor_line.get_or_insert(line);
            }
        }
        let before = Lexer::new(self.source, Span::new(start, start + first + 1));
        let mut braces = before.filter(|token| matches!(token, Token::Punctuation('{' | '}')));
        if braces.next() == Some(Token::Punctuation('}')) {
            return Err(unclosed());
        }
        Ok(())
    }

    /// Whether `line` ends here, or goes on with a directive.
    pub fn ends_line(&mut self, line: u32) -> bool {
        self.lexer.skip_trivia();
        self.line() > line || matches!(self.lexer.rest(), [] | [b'.', ..])
    }

    /// Whether a directive that has no semicolon ends here. A whole statement may follow on its
    /// line, but anything else there would be an argument that is not known.
    fn ends_line_directive(&mut self, line: u32) -> bool {
        self.ends_line(line)
            || match self.lexer.rest() {
                [b'{' | b'}' | b'@' | b';', ..] => true,
                [b'0'..=b'9' | b',' | b'"' | b'+' | b'-' | b'*' | b'(', ..] => false,
                rest => {
                    memchr::memchr3(b';', b':', b'\n', rest).is_some_and(|at| rest[at] != b'\n')
                }
            }
    }

    /// Skips text from `start` that is not understood, and records that.
    ///
    /// Where it ends is a guess, which lets `inspect` and `check` see the rest: at a semicolon, at
    /// the end of the line, or before a declaration. Brackets that open in it are skipped whole.
    pub fn skip_unknown(&mut self, start: usize, line: u32) {
        self.require(false, line);
        self.lexer.position = start;
        let mut is_first = true;
        loop {
            let mut ahead = self.lexer.clone();
            if !ahead.continues_line() && !is_first {
                return;
            }
            match ahead.next() {
                Some(Token::Punctuation('{' | '(')) => _ = ahead.skip_group(),
                _ if is_first => {}
                None | Some(Token::Punctuation(';' | '}')) => return,
                Some(Token::Directive(".entry" | ".func")) => return,
                Some(Token::Directive(it))
                    if starts_declaration(it) || Linkage::named(it).is_some() =>
                {
                    return;
                }
                _ => {}
            }
            (self.lexer, is_first) = (ahead, false);
        }
    }

    /// Reads the statements of a body whose `{`, on `opening_line`, was just consumed. It gives
    /// each declared variable to `declare`.
    pub fn body(
        &mut self,
        opening_line: u32,
        mut declare: impl FnMut(Variable<'a>),
    ) -> Result<Vec<Statement>, Error> {
        let mut statements = Vec::new();
        let mut depth = 0;
        loop {
            let Some(statement) = self.statement()? else {
                let message = "this function has no closing `}`; is the file cut short?";
                return Err(Error::new(opening_line, message));
            };
            match statement.kind {
                Kind::CloseScope if depth == 0 => return Ok(statements),
                Kind::CloseScope => depth -= 1,
                Kind::OpenScope if depth == MAX_NESTING => {
                    let message = format!("scopes nest deeper than the limit of {MAX_NESTING}");
                    return Err(Error::new(statement.line, message));
                }
                Kind::OpenScope => depth += 1,
                Kind::Declaration => {
                    let understood = statement.declare(self.source, &mut declare);
                    self.require(understood, statement.line);
                }
                Kind::Instruction => {
                    self.require(is_readable(&statement, self.source), statement.line)
                }
                _ => {}
            }
            statements.push(statement);
        }
    }

    fn statement(&mut self) -> Result<Option<Statement>, Error> {
        let (start, line) = self.start_statement();
        let guarded = self.lexer.eat(b'@');
        if guarded {
            self.lexer.eat(b'!');
            self.lexer.word();
            self.lexer.skip_trivia();
        }
        let head_start = self.lexer.position;
        let Some(token) = self.lexer.next() else {
            return Ok(None);
        };
        let head = Span::new(head_start, self.lexer.position);
        let kind = match token {
            // A colon also stands inside modifiers such as `.sp::2:4`, but no label has a dot.
            Token::Word(word) if !guarded && self.lexer.eat(b':') && !word.contains('.') => {
                Some(Kind::Label)
            }
            Token::Word(word) if !word.as_bytes()[0].is_ascii_digit() => Some(Kind::Instruction),
            Token::Punctuation('{') if !guarded => Some(Kind::OpenScope),
            Token::Punctuation('}') if !guarded => Some(Kind::CloseScope),
            Token::Directive(directive) if !guarded => self.directive(directive, line)?,
            // The rest of an unknown directive.
            _ if self.not_understood.is_some() => None,
            _ if guarded => return Err(Error::new(line, "expected an instruction after `@`")),
            _ => return Err(unexpected(line, head.of(self.source), "a statement")),
        };
        let kind = kind.unwrap_or_else(|| {
            self.skip_unknown(start, line);
            Kind::Ignored
        });
        if matches!(
            kind,
            Kind::Instruction | Kind::Declaration | Kind::BranchTargets
        ) {
            self.finish_statement(line)?;
        }
        let span = Span::new(start, self.lexer.position);
        Ok(Some(Statement {
            kind,
            line,
            span,
            head,
        }))
    }

    /// The kind of a directive in a body, if it is understood. Those that need no further reading
    /// are consumed.
    fn directive(&mut self, directive: &str, line: u32) -> Result<Option<Kind>, Error> {
        let lexer = &mut self.lexer;
        Ok(match directive {
            ".loc" => {
                (skip_location(lexer) && self.ends_line_directive(line)).then_some(Kind::Location)
            }
            ".loc_intermediate" => {
                (skip_position(lexer) && self.ends_line_directive(line)).then_some(Kind::Ignored)
            }
            ".pragma" => {
                (lexer.list(|it| it.text().is_some()) && lexer.eat(b';')).then_some(Kind::Ignored)
            }
            ".calltargets" | ".callprototype" => {
                self.finish_statement(line)?;
                Some(Kind::Ignored)
            }
            ".branchtargets" => {
                let target = |it: &mut Lexer| {
                    it.word().is_some()
                        && (!it.eat(b'<') || (it.integer().is_some() && it.eat(b'>')))
                };
                let mut ahead = lexer.clone();
                let understood = ahead.list(target) && ahead.eat(b';');
                self.require(understood, line);
                Some(Kind::BranchTargets)
            }
            _ => starts_declaration(directive).then_some(Kind::Declaration),
        })
    }
}

/// A file, a line and a column.
fn skip_position(lexer: &mut Lexer) -> bool {
    (0..3).all(|_| lexer.integer().is_some())
}

/// The arguments of `.loc`.
fn skip_location(lexer: &mut Lexer) -> bool {
    let attribute = |lexer: &mut Lexer| match lexer.word() {
        Some("inlined_at") => skip_position(lexer),
        Some("function_name") => {
            (lexer.word().is_some() || lexer.eat_token(Token::Directive(".debug_str")))
                && (!lexer.eat(b'+') || lexer.integer().is_some())
        }
        _ => false,
    };
    skip_position(lexer) && (!lexer.eat(b',') || lexer.list(attribute))
}

/// Whether an instruction's opcode is in one piece, and a load from a bank has its usual form.
///
/// ptxas also accepts `ld .const .u32`, in which no analysis would see a read of the bank.
fn is_readable(instruction: &Statement, source: &str) -> bool {
    let mut lexer = instruction.tail(source);
    if lexer.directive().is_some() {
        return false;
    }
    let opcode = instruction.head.of(source);
    if !opcode.starts_with("ld.") || opcode.starts_with("ld.global") {
        return true;
    }
    let opcode = Opcode::new(opcode);
    let is_usual = |modifier| {
        type_bytes(modifier).or(vector_length(modifier)).is_some()
            || Space::named(modifier).is_some()
            || matches!(modifier, "weak" | "ca" | "cg" | "cs" | "lu" | "cv")
    };
    let mut has_plain_address = || {
        let mut operand = || {
            lexer.eat(b',');
            read_operand(&mut lexer, |name| (Term::Name(name), true))
        };
        matches!((operand(), operand()), (_, Operand::Address(..))) && lexer.next().is_none()
    };
    match opcode.space() {
        Some(Space::Const) => opcode.modifiers().all(is_usual) && has_plain_address(),
        Some(Space::Param) => opcode.modifiers().all(is_usual),
        // A space that is not known, such as `const::new`, may still be the bank.
        None => !opcode
            .modifiers()
            .any(|it| it.starts_with("const") || it.starts_with("param")),
        Some(_) => true,
    }
}

pub(crate) fn unexpected(line: u32, found: &str, expected: &str) -> Error {
    let found: String = found.chars().take(40).collect();
    let found = found.escape_debug();
    Error::new(line, format!("expected {expected}, found `{found}`"))
}
