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
    /// Whether it is `.managed` or `.unified`, so that the host or other GPUs use it in place.
    pub is_managed: bool,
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

/// Whether a declaration of a variable can start with this directive.
pub(crate) fn starts_declaration(directive: &str) -> bool {
    directive == ".align" || Space::named(&directive[1..]).is_some()
}

/// Reads one declaration as far as it can, and gives each name to `declare`. Returns whether all
/// that it read was understood.
///
/// In a parameter list a comma ends the declaration; elsewhere it adds a name.
pub(crate) fn read_declaration<'a>(
    lexer: &mut Lexer<'a>,
    line: u32,
    in_parameter_list: bool,
    mut declare: impl FnMut(Variable<'a>),
) -> bool {
    let mut understood = true;
    let Some((template, element_bytes)) = read_qualifiers(lexer, line, &mut understood) else {
        return false;
    };
    while let Some(name) = lexer.word() {
        let mut variable = template.clone();
        variable.name = name;
        if lexer.eat(b'<') {
            variable.family_size = lexer.integer();
            // Only the members of a family of registers are told apart.
            understood &= lexer.eat(b'>') && variable.space == Space::Register;
        }
        let (mut elements, mut open_dimension) = (Some(1u64), false);
        while lexer.eat(b'[') {
            match lexer.integer() {
                Some(length) => elements = elements.and_then(|count| count.checked_mul(length)),
                None => open_dimension = true,
            }
            if !lexer.eat(b']') {
                (elements, understood) = (None, false);
                lexer.find(|&token| token == Token::Punctuation(']'));
            }
        }
        let rows = lexer
            .eat(b'=')
            .then(|| read_initialiser(lexer, &mut variable, &mut understood));
        if open_dimension {
            elements = elements.zip(rows).and_then(|(a, b)| a.checked_mul(b));
        }
        variable.size = elements
            .zip(element_bytes)
            .and_then(|(a, b)| a.checked_mul(b));
        declare(variable);
        if in_parameter_list || !lexer.eat(b',') {
            return understood && (in_parameter_list || lexer.next().is_none());
        }
    }
    false
}

/// Reads up to the first name. Returns what all names share, and the size of an element.
fn read_qualifiers<'a>(
    lexer: &mut Lexer<'a>,
    line: u32,
    understood: &mut bool,
) -> Option<(Variable<'a>, Option<u64>)> {
    let mut declared: Option<(Space, Span)> = None;
    let (mut linkage, mut align, mut points_to) = (Linkage::Internal, None, None);
    let (mut align_span, mut is_managed) = (None, false);
    let (mut scalar_bytes, mut length, mut is_pointer) = (None, 1, false);
    while let Some(directive) = lexer.directive() {
        let span = Span::new(lexer.position - directive.len(), lexer.position);
        let bare = &directive[1..];
        if let Some(bytes) = type_bytes(bare) {
            scalar_bytes = Some(bytes);
        } else if let Some(space) = Space::named(bare) {
            // After `.ptr`, a space and an alignment describe what is pointed to.
            match is_pointer {
                true => points_to = Some(space),
                false => *understood &= declared.replace((space, span)).is_none(),
            }
        } else if bare == "align" {
            lexer.skip_trivia();
            let start = lexer.position;
            let number = lexer.integer();
            if !is_pointer {
                *understood &= align.is_none();
                (align, align_span) = (number, number.map(|_| Span::new(start, lexer.position)));
            }
            *understood &= number.is_some() & !skip_expression(lexer);
        } else if let Some(named) = Linkage::named(directive) {
            linkage = named;
        } else if let Some(elements) = vector_length(bare) {
            length = elements;
        } else {
            is_pointer |= bare == "ptr";
            is_managed |= bare == "attribute";
            *understood &= match bare {
                "ptr" | "pred" | "texref" | "samplerref" | "surfref" => true,
                "attribute" => read_attributes(lexer),
                _ => {
                    skip_expression(lexer);
                    false
                }
            };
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
        is_managed,
        all_zero: true,
        mentions: Vec::new(),
        family_size: None,
    };
    Some((template, element_bytes))
}

/// Skips numbers and operators up to the next qualifier or name. Returns whether there were any.
fn skip_expression(lexer: &mut Lexer) -> bool {
    lexer.skip_trivia();
    let start = lexer.position;
    while lexer.rest().first().is_some_and(|&byte| byte != b'.')
        && (lexer.integer().is_some()
            || (lexer.eat(b'(') && lexer.skip_group())
            || b"+-*/<>&|^~".iter().any(|&operator| lexer.eat(operator)))
    {}
    lexer.position > start
}

/// Reads what follows `.attribute`. Returns whether every attribute is known.
pub(crate) fn read_attributes(lexer: &mut Lexer) -> bool {
    if !lexer.eat(b'(') {
        return false;
    }
    let mut inside = lexer.clone();
    let is_known = |lexer: &mut Lexer| match lexer.directive() {
        Some(".managed") => true,
        Some(".unified") => lexer.eat(b'(') && lexer.skip_group(),
        _ => false,
    };
    lexer.skip_group() && inside.list(is_known) && inside.eat(b')')
}

/// Reads up to the comma before the next name. Returns the number of outermost elements.
fn read_initialiser<'a>(
    lexer: &mut Lexer<'a>,
    variable: &mut Variable<'a>,
    understood: &mut bool,
) -> u64 {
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
                // An operator other than `generic`.
                *understood &= lexer.peek() != Some(Token::Punctuation('('));
            }
            Some(Token::Punctuation(mark)) => {
                // An operator can make anything of zeros: `!0`, `-0.0`.
                variable.all_zero = false;
                *understood &= mark != '#';
            }
            Some(other) => {
                variable.all_zero = false;
                // A fraction such as `.5` looks like a directive.
                *understood &= matches!(other, Token::Directive(it) if it[1..].starts_with(|c: char| c.is_ascii_digit()));
            }
        }
    }
    rows
}
