//! Declarations of variables, parameters and registers.

use crate::Span;
use crate::lexer::{Lexer, Token};

/// A state space.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Space {
    /// `.const`
    Const,
    /// `.global`
    Global,
    /// `.local`
    Local,
    /// `.param`
    Param,
    /// `.reg`
    Register,
    /// `.shared`
    Shared,
}

impl Space {
    /// The space that a modifier names, given without its dot: `const`, `shared::cta`.
    pub(crate) fn named(modifier: &str) -> Option<Self> {
        Some(match modifier {
            "const" => Self::Const,
            "global" => Self::Global,
            "local" => Self::Local,
            "param" | "param::entry" | "param::func" => Self::Param,
            "reg" => Self::Register,
            "shared" | "shared::cta" | "shared::cluster" => Self::Shared,
            _ => return None,
        })
    }
}

/// Who else can see a name, and who defines it.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Linkage {
    /// Only this module sees it.
    #[default]
    Internal,
    /// Defined here, and other modules can use it.
    Visible,
    /// Defined here, but the linker may take another module's definition.
    Weak,
    /// Defined elsewhere.
    Extern,
}

impl Linkage {
    pub(crate) fn named(directive: &str) -> Option<Self> {
        Some(match directive {
            ".visible" => Self::Visible,
            ".weak" | ".common" => Self::Weak,
            ".extern" => Self::Extern,
            _ => return None,
        })
    }
}

/// A name inside an initialiser, which stands for an address.
#[derive(Debug, Clone, Copy)]
pub struct Mention<'a> {
    /// The variable or function.
    pub name: &'a str,
    /// Where the name stands.
    pub span: Span,
    /// Whether it is written `generic(name)`.
    pub generic: bool,
}

/// One declared name.
#[derive(Debug, Clone)]
pub struct Variable<'a> {
    /// The name as PTX spells it.
    pub name: &'a str,
    /// Where it lives.
    pub space: Space,
    /// Where the space's directive stands. Names that are declared together share it.
    pub space_span: Span,
    /// Its linkage.
    pub linkage: Linkage,
    /// Its alignment in bytes: the stated one or its type's, whichever is larger, as in ptxas.
    pub align: u64,
    /// Where the number after `.align` stands, if there is one.
    pub align_span: Option<Span>,
    /// Its size in bytes, unless the declaration leaves that open.
    pub size: Option<u64>,
    /// The line of the declaration.
    pub line: u32,
    /// For a kernel parameter marked `.ptr`, the space that it points to.
    pub points_to: Option<Space>,
    /// Whether it has no initialiser, or one that holds only zeros.
    pub all_zero: bool,
    /// The addresses in its initialiser.
    pub mentions: Vec<Mention<'a>>,
    /// `N` in `%r<N>`, which declares `%r0` up to `%r(N-1)`.
    pub(crate) family_size: Option<u64>,
}

/// The size of a type, given without its dot: 4 for `f32` and for `f16x2`.
pub(crate) fn type_bytes(name: &str) -> Option<u32> {
    Some(match name {
        "b8" | "u8" | "s8" => 1,
        "b16" | "u16" | "s16" | "f16" | "bf16" => 2,
        "b32" | "u32" | "s32" | "f32" | "f16x2" | "bf16x2" | "u16x2" | "s16x2" => 4,
        "b64" | "u64" | "s64" | "f64" | "f32x2" => 8,
        "b128" => 16,
        _ => return None,
    })
}

/// The number of elements in a vector, given without its dot: 4 for `v4`.
pub(crate) fn vector_length(name: &str) -> Option<u32> {
    match name {
        "v2" => Some(2),
        "v4" => Some(4),
        "v8" => Some(8),
        _ => None,
    }
}

/// Reads one declaration and appends its names. It appends nothing for any other directive.
///
/// In a parameter list a comma ends the declaration; elsewhere it adds a name.
pub(crate) fn read_declaration<'a>(
    lexer: &mut Lexer<'a>,
    line: u32,
    in_parameter_list: bool,
    variables: &mut Vec<Variable<'a>>,
) {
    let Some((template, element_bytes)) = read_qualifiers(lexer, line) else {
        return;
    };
    while let Some(name) = lexer.word() {
        let mut variable = template.clone();
        variable.name = name;
        if lexer.eat(b'<') {
            variable.family_size = lexer.integer();
            lexer.eat(b'>');
        }
        let (mut elements, mut open_dimension) = (Some(1u64), false);
        while lexer.eat(b'[') {
            match lexer.integer() {
                Some(length) => elements = elements.and_then(|count| count.checked_mul(length)),
                None => open_dimension = true,
            }
            if !lexer.eat(b']') {
                elements = None;
                lexer.find(|&token| token == Token::Punctuation(']'));
            }
        }
        let rows = lexer
            .eat(b'=')
            .then(|| read_initialiser(lexer, &mut variable));
        if open_dimension {
            elements = elements.zip(rows).and_then(|(a, b)| a.checked_mul(b));
        }
        variable.size = elements
            .zip(element_bytes)
            .and_then(|(a, b)| a.checked_mul(b));
        variables.push(variable);
        if in_parameter_list || !lexer.eat(b',') {
            return;
        }
    }
}

/// Reads up to the first name. Returns what all names share, and the size of an element.
fn read_qualifiers<'a>(lexer: &mut Lexer<'a>, line: u32) -> Option<(Variable<'a>, Option<u64>)> {
    let mut declared: Option<(Space, Span)> = None;
    let (mut linkage, mut align, mut points_to) = (Linkage::Internal, None, None);
    let mut align_span = None;
    let (mut scalar_bytes, mut length, mut is_pointer) = (None, 1, false);
    while let Some(Token::Directive(directive)) = lexer.peek() {
        lexer.next();
        let span = Span::new(lexer.position - directive.len(), lexer.position);
        match directive {
            // After `.ptr`, a space and an alignment describe what is pointed to.
            ".align" if is_pointer => _ = lexer.integer(),
            ".align" => {
                lexer.skip_trivia();
                let start = lexer.position;
                align = lexer.integer();
                align_span = align.map(|_| Span::new(start, lexer.position));
            }
            ".ptr" => is_pointer = true,
            ".attribute" => skip_parentheses(lexer),
            _ => {
                let bare = &directive[1..];
                match Space::named(bare) {
                    Some(space) if is_pointer => points_to = Some(space),
                    Some(space) => declared = Some((space, span)),
                    None => {}
                }
                linkage = Linkage::named(directive).unwrap_or(linkage);
                scalar_bytes = type_bytes(bare).or(scalar_bytes);
                length = vector_length(bare).unwrap_or(length);
            }
        }
    }
    let (space, space_span) = declared?;
    let element_bytes = scalar_bytes.map(|bytes| u64::from(bytes * length));
    let template = Variable {
        name: "",
        space,
        space_span,
        linkage,
        align: align.max(element_bytes).unwrap_or(1).max(1),
        align_span,
        size: None,
        line,
        points_to,
        all_zero: true,
        mentions: Vec::new(),
        family_size: None,
    };
    Some((template, element_bytes))
}

/// Skips a balanced group that starts at the next token.
pub(crate) fn skip_parentheses(lexer: &mut Lexer) {
    let mut depth = usize::from(lexer.eat(b'('));
    while depth > 0 {
        match lexer.next() {
            Some(Token::Punctuation('(')) => depth += 1,
            Some(Token::Punctuation(')')) => depth -= 1,
            Some(_) => {}
            None => return,
        }
    }
}

/// Reads up to the comma before the next name. Returns the number of outermost elements.
fn read_initialiser<'a>(lexer: &mut Lexer<'a>, variable: &mut Variable<'a>) -> u64 {
    let (mut depth, mut rows, mut generic) = (0usize, 1, false);
    while depth > 0 || lexer.peek() != Some(Token::Punctuation(',')) {
        match lexer.next() {
            None => break,
            Some(Token::Punctuation('{')) => depth += 1,
            Some(Token::Punctuation('}')) => depth = depth.saturating_sub(1),
            Some(Token::Punctuation(',')) => rows += u64::from(depth == 1),
            Some(Token::Word("generic")) if lexer.eat(b'(') => generic = true,
            Some(Token::Word(word)) if word.as_bytes()[0].is_ascii_digit() => {
                let zero = word.bytes().enumerate().all(|(at, byte)| {
                    matches!(byte, b'0' | b'.' | b'U') || (at == 1 && byte.is_ascii_alphabetic())
                });
                variable.all_zero &= zero;
            }
            Some(Token::Word(name)) => {
                variable.all_zero = false;
                variable.mentions.push(Mention {
                    name,
                    span: Span::new(lexer.position - name.len(), lexer.position),
                    generic: std::mem::take(&mut generic),
                });
            }
            Some(_) => {}
        }
    }
    rows
}
