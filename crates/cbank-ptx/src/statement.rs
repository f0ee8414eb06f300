//! One statement of a function's body, before its operands are read.

use crate::declaration::{Variable, read_declaration};
use crate::lexer::Lexer;
use crate::{Opcode, Span};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    OpenScope,
    CloseScope,
    Label,
    Location,
    BranchTargets,
    Declaration,
    /// A directive that no analysis needs, or text that is not understood.
    Ignored,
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

    /// Gives each variable of a declaration to `declare`. Returns whether it was understood.
    pub fn declare<'a>(&self, source: &'a str, declare: impl FnMut(Variable<'a>)) -> bool {
        let (start, end) = (self.span.start, self.span.end - 1);
        let mut lexer = Lexer::new(source, Span { start, end });
        read_declaration(&mut lexer, self.line, false, declare)
    }

    /// A lexer over what follows an opcode or a directive, up to the semicolon.
    pub fn tail<'a>(&self, source: &'a str) -> Lexer<'a> {
        let closed = u32::from(self.kind != Kind::Location);
        let (start, end) = (self.head.end, self.span.end - closed);
        Lexer::new(source, Span { start, end })
    }
}
