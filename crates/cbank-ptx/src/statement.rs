//! Splits a function's body into statements, without reading their operands.

use crate::declaration::{Variable, read_declaration};
use crate::lexer::{Lexer, Token};
use crate::{Error, MAX_NESTING, Opcode};

/// A range of bytes in the source text.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Span {
    /// The first byte.
    pub start: u32,
    /// One past the last byte.
    pub end: u32,
}

impl Span {
    pub(crate) fn new(start: usize, end: usize) -> Self {
        let (start, end) = (start as u32, end as u32);
        Self { start, end }
    }

    /// The text in this span.
    pub fn of(self, source: &str) -> &str {
        &source[self.start as usize..self.end as usize]
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    OpenScope,
    CloseScope,
    Label,
    Location,
    Directive,
    Instruction,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Statement {
    pub kind: Kind,
    pub line: u32,
    /// All of it, with its guard and its semicolon.
    pub span: Span,
    /// The opcode, the label's name, or the first directive.
    pub head: Span,
}

impl Statement {
    pub fn opcode<'a>(&self, source: &'a str) -> Opcode<'a> {
        Opcode::new(self.head.of(source))
    }

    /// Appends the variables that a directive declares.
    pub fn declare<'a>(&self, source: &'a str, variables: &mut Vec<Variable<'a>>) {
        let (start, end) = (self.span.start, self.span.end - 1);
        let mut lexer = Lexer::new(source, Span { start, end });
        read_declaration(&mut lexer, self.line, false, variables);
    }

    /// A lexer over what follows the head, up to the semicolon.
    pub fn tail<'a>(&self, source: &'a str) -> Lexer<'a> {
        let closed = u32::from(matches!(self.kind, Kind::Directive | Kind::Instruction));
        let (start, end) = (self.head.end, self.span.end - closed);
        Lexer::new(source, Span { start, end })
    }
}

/// A lexer over the whole text that also knows its line.
pub(crate) struct Scanner<'a> {
    pub source: &'a str,
    pub lexer: Lexer<'a>,
    pub saw_line_marker: bool,
    line: u32,
    counted_to: usize,
}

impl<'a> Scanner<'a> {
    pub fn new(source: &'a str, span: Span) -> Self {
        Self {
            source,
            lexer: Lexer::new(source, span),
            saw_line_marker: false,
            line: 1,
            counted_to: 0,
        }
    }

    /// Moves to the next statement, and returns its position and line.
    pub fn start_statement(&mut self) -> (usize, u32) {
        loop {
            self.lexer.skip_trivia();
            match self.lexer.rest() {
                // Line markers that a preprocessor left.
                [b'#', ..] => {
                    self.saw_line_marker = true;
                    self.lexer.skip_line();
                }
                [b';', ..] => self.lexer.position += 1,
                _ => break,
            }
        }
        let passed = &self.source.as_bytes()[self.counted_to..self.lexer.position];
        self.line += passed.iter().filter(|&&byte| byte == b'\n').count() as u32;
        self.counted_to = self.lexer.position;
        (self.lexer.position, self.line)
    }

    /// Moves past the semicolon that ends the statement begun on `line`.
    pub fn finish_statement(&mut self, line: u32) -> Result<(), Error> {
        let start = self.lexer.position;
        loop {
            let Some(at) = memchr::memchr3(b';', b'/', b'"', self.lexer.rest()) else {
                return Err(Error::new(line, "this statement has no closing `;`"));
            };
            self.lexer.position += at;
            if self.lexer.next() == Some(Token::Punctuation(';')) {
                break;
            }
        }
        let text = &self.source.as_bytes()[start..self.lexer.position];
        let closes_scope = memchr::memchr(b'}', text).is_some_and(|close| {
            let before = Lexer::new(self.source, Span::new(start, start + close + 1));
            let mut braces = before.filter(|token| matches!(token, Token::Punctuation('{' | '}')));
            braces.next() == Some(Token::Punctuation('}'))
        });
        if closes_scope {
            return Err(Error::new(line, "this statement has no closing `;`"));
        }
        Ok(())
    }

    /// Reads the statements of a body whose `{`, on `opening_line`, was just consumed.
    pub fn body(&mut self, opening_line: u32) -> Result<Vec<Statement>, Error> {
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
            Token::Word(_) if !guarded && self.lexer.eat(b':') => Kind::Label,
            Token::Word(_) => Kind::Instruction,
            _ if guarded => return Err(Error::new(line, "expected an instruction after `@`")),
            Token::Punctuation('{') => Kind::OpenScope,
            Token::Punctuation('}') => Kind::CloseScope,
            Token::Directive(".loc" | ".file") => Kind::Location,
            Token::Directive(_) => Kind::Directive,
            _ => return Err(unexpected(line, head.of(self.source), "a statement")),
        };
        match kind {
            Kind::Location => self.lexer.skip_unterminated(head.of(self.source)),
            Kind::Directive | Kind::Instruction => self.finish_statement(line)?,
            _ => {}
        }
        let span = Span::new(start, self.lexer.position);
        Ok(Some(Statement {
            kind,
            line,
            span,
            head,
        }))
    }
}

pub(crate) fn unexpected(line: u32, found: &str, expected: &str) -> Error {
    let found: String = found.chars().take(40).collect();
    let found = found.escape_debug();
    Error::new(line, format!("expected {expected}, found `{found}`"))
}
