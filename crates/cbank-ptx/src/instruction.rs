//! An instruction, and which of its operands it reads and writes.

use crate::forms::Roles;
use crate::{Opcode, Operand, Register, Span, Symbol, Term};

/// An instruction's index in its function.
pub type InstructionId = usize;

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
    /// `None` if the instruction is not known.
    pub(crate) roles: Option<Roles>,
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
    /// Whether cbank knows this opcode, with these modifiers and operands.
    ///
    /// An unknown instruction may read any register that it names, and may write it or leave it as
    /// it was. Its opcode's name says nothing: `add.new.u32` need not add.
    pub fn is_known(&self) -> bool {
        self.roles.is_some()
    }

    /// Whether it only computes its results from its operands, in each lane by itself.
    pub fn is_pure(&self) -> bool {
        self.is_known() && self.opcode.is_pure()
    }

    /// The operands that may be written. They are all of them, if the instruction is not known.
    pub fn destinations(&self) -> &[Operand<'a>] {
        (self.roles).map_or(&self.operands, |it| &self.operands[..it.outputs.into()])
    }

    /// The operands that may be read. They are all of them, if the instruction is not known or
    /// accumulates into its destination.
    pub fn sources(&self) -> &[Operand<'a>] {
        &self.operands[self.source_positions()]
    }

    /// Where the [sources](Self::sources) are among the operands.
    pub fn source_positions(&self) -> std::ops::Range<usize> {
        self.roles.map_or(0, |it| it.first_source.into())..self.operands.len()
    }

    /// The registers that may be written.
    pub fn written(&self) -> impl Iterator<Item = Register> {
        self.destinations().iter().flat_map(Operand::registers)
    }

    /// The parts of the instruction, if it is a call.
    pub fn call(&self) -> Option<Call<'_, 'a>> {
        fn list<'i, 'a>(operand: Option<&'i Operand<'a>>) -> &'i [Term<'a>] {
            match operand {
                Some(Operand::List(terms)) => terms,
                _ => &[],
            }
        }
        if self.opcode.name() != "call" {
            return None;
        }
        let has_results = matches!(self.operands.first(), Some(Operand::List(_)));
        let (results, rest) = self.operands.split_at(usize::from(has_results));
        Some(Call {
            callee: match rest.first() {
                Some(Operand::Plain(Term::Symbol(Symbol::Function(index)))) => {
                    Some(*index as usize)
                }
                _ => None,
            },
            results: list(results.first()),
            arguments: list(rest.get(1)),
        })
    }
}
