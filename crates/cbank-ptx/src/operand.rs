//! Operands, with their names resolved.

use smallvec::SmallVec;

use crate::lexer::{Lexer, Token, parse_integer};

/// One register of one function. Registers that share a name in different scopes are distinct.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Register(pub(crate) u32);

impl Register {
    /// Its number. A function's registers are numbered from 0, with no gaps.
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A name that stands for an address.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Symbol {
    /// An index into [`Module::variables`](crate::Module::variables).
    Variable(u32),
    /// An index into [`Module::functions`](crate::Module::functions).
    Function(u32),
    /// An index into [`Function::params`](crate::Function::params).
    Param(u32),
    /// An index into [`Function::returns`](crate::Function::returns).
    Return(u32),
    /// An index into [`Code::locals`](crate::Code::locals).
    Local(u32),
}

/// The smallest part of an operand.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Term<'a> {
    /// A whole register.
    Register(Register),
    /// A variable or function.
    Symbol(Symbol),
    /// An integer, in two's complement.
    Integer(u64),
    /// A floating-point literal.
    Float,
    /// Anything else: a special register such as `%tid.x`, a label, or `_`.
    Name(&'a str),
}

/// One operand of an instruction.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Operand<'a> {
    /// `term`
    Plain(Term<'a>),
    /// `!predicate`
    Not(Register),
    /// `symbol+offset`
    Displaced(Symbol, i64),
    /// `[term+offset]`
    Address(Term<'a>, i64),
    /// `{a, b}`, `(a, b)`, `a|p` or `{a, b}|p`
    List(Box<[Term<'a>]>),
    /// Any other form, as the terms that it mentions.
    Other(Box<[Term<'a>]>),
    /// Any other form in brackets, as the terms that it mentions.
    OtherAddress(Box<[Term<'a>]>),
}

impl<'a> Operand<'a> {
    /// Everything that the operand mentions.
    pub fn terms(&self) -> impl Iterator<Item = Term<'a>> {
        let (one, many): (_, &[Term]) = match self {
            Self::Plain(term) | Self::Address(term, _) => (Some(*term), &[]),
            Self::Not(register) => (Some(Term::Register(*register)), &[]),
            Self::Displaced(symbol, _) => (Some(Term::Symbol(*symbol)), &[]),
            Self::List(terms) | Self::Other(terms) | Self::OtherAddress(terms) => (None, terms),
        };
        one.into_iter().chain(many.iter().copied())
    }

    /// The registers that the operand mentions.
    pub fn registers(&self) -> impl Iterator<Item = Register> {
        self.terms().filter_map(|term| match term {
            Term::Register(register) => Some(register),
            _ => None,
        })
    }

    /// The register, if the operand is nothing more.
    pub fn register(&self) -> Option<Register> {
        match self {
            Self::Plain(Term::Register(register)) => Some(*register),
            _ => None,
        }
    }

    /// The integer, if the operand is nothing more.
    pub fn integer(&self) -> Option<u64> {
        match self {
            Self::Plain(Term::Integer(value)) => Some(*value),
            _ => None,
        }
    }
}

#[derive(Clone, Copy)]
enum Piece<'a> {
    Term(Term<'a>),
    Mark(char),
}

/// Reads one operand, up to a comma or the end. `resolve` also says whether the name is used whole.
pub(crate) fn read_operand<'a>(
    lexer: &mut Lexer<'a>,
    mut resolve: impl FnMut(&'a str) -> (Term<'a>, bool),
) -> Operand<'a> {
    let mut pieces = SmallVec::<[Piece; 8]>::new();
    let mut depth = 0usize;
    loop {
        // Most operands are one word, followed directly by the comma.
        if depth == 0 && matches!(lexer.rest(), [] | [b',', ..]) {
            break;
        }
        let mut ahead = lexer.clone();
        let piece = match ahead.next() {
            None => break,
            Some(Token::Punctuation(',')) if depth == 0 => break,
            Some(Token::Punctuation(mark)) => {
                match mark {
                    '[' | '{' | '(' => depth += 1,
                    ']' | '}' | ')' => depth = depth.saturating_sub(1),
                    _ => {}
                }
                Piece::Mark(mark)
            }
            Some(Token::Word(word)) if word.as_bytes()[0].is_ascii_digit() => {
                Piece::Term(parse_integer(word).map_or(Term::Float, Term::Integer))
            }
            Some(Token::Word(word)) => {
                let (term, whole) = resolve(word);
                if !whole {
                    pieces.push(Piece::Mark('.'));
                }
                Piece::Term(term)
            }
            Some(_) => Piece::Mark('.'),
        };
        pieces.push(piece);
        *lexer = ahead;
    }
    classify(&pieces)
}

fn classify<'a>(pieces: &[Piece<'a>]) -> Operand<'a> {
    use Piece::Mark;
    let terms = || {
        let term = |piece: &Piece<'a>| match piece {
            Piece::Term(term) => Some(*term),
            Mark(_) => None,
        };
        pieces.iter().filter_map(term).collect()
    };
    let is_list = |inner: &[Piece]| {
        let is_plain = |piece: &Piece| matches!(piece, Piece::Term(_) | Mark(','));
        inner.iter().all(is_plain)
    };
    match *pieces {
        [Piece::Term(term)] | [Mark('-'), Piece::Term(term @ Term::Float)] => Operand::Plain(term),
        [Mark('-'), Piece::Term(Term::Integer(value))] => {
            Operand::Plain(Term::Integer(value.wrapping_neg()))
        }
        [Mark('!'), Piece::Term(Term::Register(register))] => Operand::Not(register),
        [
            Piece::Term(_),
            Mark('|'),
            Piece::Term(Term::Register(_) | Term::Name("_")),
        ] => Operand::List(terms()),
        [Piece::Term(Term::Symbol(symbol)), ref rest @ ..] => match offset(rest) {
            Some(offset) => Operand::Displaced(symbol, offset),
            None => Operand::Other(terms()),
        },
        [Mark('['), Piece::Term(base), ref rest @ .., Mark(']')] => match offset(rest) {
            Some(offset) => Operand::Address(base, offset),
            None => Operand::OtherAddress(terms()),
        },
        [Mark('['), ..] => Operand::OtherAddress(terms()),
        [Mark('{' | '('), ref inner @ .., Mark('}' | ')')]
        | [
            Mark('{'),
            ref inner @ ..,
            Mark('}'),
            Mark('|'),
            Piece::Term(_),
        ] if is_list(inner) => Operand::List(terms()),
        _ => Operand::Other(terms()),
    }
}

fn offset(pieces: &[Piece]) -> Option<i64> {
    use Piece::Mark;
    match *pieces {
        [] => Some(0),
        [Mark('+'), Piece::Term(Term::Integer(value))] => Some(value as i64),
        [Mark('+'), Mark('-'), Piece::Term(Term::Integer(value))]
        | [Mark('-'), Piece::Term(Term::Integer(value))] => Some(value.wrapping_neg() as i64),
        _ => None,
    }
}
