//! An instruction, and what can be told of it without knowing its opcode.

use crate::declaration::{type_bytes, vector_length};
use crate::{Operand, Register, Space, Span, Symbol, Term};

/// An instruction's index in its function.
pub type InstructionId = usize;

/// An opcode with its modifiers, such as `ld.const.v2.f32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode<'a> {
    text: &'a str,
    name_length: usize,
}

impl<'a> Opcode<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let first_dot = text.bytes().position(|byte| byte == b'.');
        let name_length = first_dot.unwrap_or(text.len());
        Self { text, name_length }
    }

    /// All of it.
    pub fn text(self) -> &'a str {
        self.text
    }

    /// The part before the first dot: `ld`.
    pub fn name(self) -> &'a str {
        &self.text[..self.name_length]
    }

    /// The other parts, without their dots.
    pub fn modifiers(self) -> impl DoubleEndedIterator<Item = &'a str> {
        let rest = self.text.get(self.name_length + 1..).unwrap_or_default();
        rest.split_terminator(['.'])
    }

    /// Whether it has this modifier, given without its dot.
    pub fn has(self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// The state space that it names. A memory access with none is generic.
    pub fn space(self) -> Option<Space> {
        self.modifiers().find_map(Space::named)
    }

    /// Its types in order, each with its size in bytes.
    pub fn types(self) -> impl DoubleEndedIterator<Item = (&'a str, u32)> {
        self.modifiers()
            .filter_map(|name| Some((name, type_bytes(name)?)))
    }

    /// Whether it only computes its results from its operands, in each lane by itself.
    pub fn is_pure(self) -> bool {
        matches!(
            self.name(),
            "abs"
                | "add"
                | "and"
                | "bfe"
                | "bfi"
                | "bfind"
                | "bmsk"
                | "brev"
                | "clz"
                | "cnot"
                | "copysign"
                | "cos"
                | "cvt"
                | "cvta"
                | "div"
                | "dp2a"
                | "dp4a"
                | "ex2"
                | "fma"
                | "fns"
                | "isspacep"
                | "lg2"
                | "lop3"
                | "mad"
                | "mad24"
                | "max"
                | "min"
                | "mov"
                | "mul"
                | "mul24"
                | "neg"
                | "not"
                | "or"
                | "popc"
                | "prmt"
                | "rcp"
                | "rem"
                | "rsqrt"
                | "sad"
                | "selp"
                | "set"
                | "setp"
                | "shf"
                | "shl"
                | "shr"
                | "sin"
                | "slct"
                | "sqrt"
                | "sub"
                | "szext"
                | "tanh"
                | "testp"
                | "xor"
        )
    }

    /// The bytes that one thread's load or store moves.
    pub fn access_bytes(self) -> Option<u32> {
        let length = self.modifiers().find_map(vector_length).unwrap_or(1);
        Some(self.types().next()?.1 * length)
    }
}

/// The predicate that an instruction runs under.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Guard {
    /// The predicate register.
    pub predicate: Register,
    /// Whether the instruction runs where the predicate is false.
    pub negated: bool,
}

/// A place in the CUDA source, from `.loc`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Location {
    /// The number of a file in [`Module::files`](crate::Module::files).
    pub file: u32,
    /// The line, counted from 1.
    pub line: u32,
    /// The column, counted from 1, or 0 when unknown.
    pub column: u32,
}

/// One instruction.
#[derive(Debug, Clone)]
pub struct Instruction<'a> {
    /// All of it, with its guard and its semicolon.
    pub span: Span,
    /// Its line in the PTX.
    pub line: u32,
    /// Its place in the CUDA source, where the PTX tells.
    pub location: Option<Location>,
    /// Its guard.
    pub guard: Option<Guard>,
    /// Its opcode.
    pub opcode: Opcode<'a>,
    /// Where the opcode stands.
    pub opcode_span: Span,
    /// Its operands.
    pub operands: Box<[Operand<'a>]>,
}

/// The parts of a `call`.
#[derive(Debug, Clone, Copy)]
pub struct Call<'i, 'a> {
    /// The index of the function called, or `None` for a call through a pointer.
    pub callee: Option<usize>,
    /// Where the results go.
    pub results: &'i [Term<'a>],
    /// The arguments.
    pub arguments: &'i [Term<'a>],
}

impl<'a> Instruction<'a> {
    /// The operand that is written: the first, unless the opcode is known to only read it.
    ///
    /// An unknown opcode is thus taken to write its first operand, which is the cautious reading.
    pub fn destination(&self) -> Option<&Operand<'a>> {
        let first = self.operands.first()?;
        let only_read = match self.opcode.name() {
            "bar" | "barrier" => !self.opcode.has("red"),
            "bra" | "brx" | "nanosleep" | "stackrestore" => true,
            "call" => !matches!(first, Operand::List(_)),
            _ => matches!(first, Operand::Address(..) | Operand::OtherAddress(_)),
        };
        (!only_read).then_some(first)
    }

    /// The operands that are read.
    pub fn sources(&self) -> &[Operand<'a>] {
        &self.operands[usize::from(self.destination().is_some())..]
    }

    /// The registers that are written.
    pub fn written(&self) -> impl Iterator<Item = Register> {
        self.destination().into_iter().flat_map(Operand::registers)
    }

    /// The parts of the instruction, if it is a call.
    pub fn call(&self) -> Option<Call<'_, 'a>> {
        fn list<'i, 'a>(operand: Option<&'i Operand<'a>>) -> &'i [Term<'a>] {
            match operand {
                Some(Operand::List(terms)) => terms,
                _ => &[],
            }
        }
        (self.opcode.name() == "call").then(|| Call {
            callee: match self.sources().first() {
                Some(Operand::Plain(Term::Symbol(Symbol::Function(index)))) => {
                    Some(*index as usize)
                }
                _ => None,
            },
            results: list(self.destination()),
            arguments: list(self.sources().get(1)),
        })
    }
}
