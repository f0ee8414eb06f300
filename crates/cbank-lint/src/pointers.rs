//! What each register of one function may point into.
//!
//! Control flow is ignored, which loses little: compilers reuse a register only around a loop or
//! where two paths meet, and there it does hold each of the values.

use cbank_ptx::{Instruction, Operand, Space, Symbol, Term};
use smallvec::SmallVec;

use crate::subject::{Body, Site};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Object {
    /// A `.local` variable. nvcc declares one, which holds all of a function's stack.
    Frame(u32),
    /// The part of a frame that starts here. nvcc takes each part's address with an `add` of its own.
    Slot(u32, i64),
    /// A parameter itself.
    Param(u32),
    /// Whatever a device function's parameter points to.
    Argument(u32),
    /// A variable of the module.
    Variable(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Pointer {
    pub object: Object,
    /// Absent when it is known only at run time.
    pub offset: Option<i64>,
}

pub(crate) type Targets = SmallVec<[Pointer; 1]>;

pub(crate) struct Pointers<'s, 'a> {
    body: &'s Body<'a>,
    is_kernel: bool,
    registers: Vec<Targets>,
}

/// Whether an instruction's result points where its operands do.
pub(crate) fn carries_pointer(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode.name(),
        "mov" | "cvta" | "cvt" | "add" | "sub" | "mad" | "or" | "and" | "selp"
    )
}

impl<'s, 'a> Pointers<'s, 'a> {
    pub fn new(body: &'s Body<'a>, is_kernel: bool) -> Self {
        let registers = vec![Targets::new(); body.code.register_count()];
        let mut pointers = Self {
            body,
            is_kernel,
            registers,
        };
        let mut pending: Vec<Site> = body.sites().collect();
        pending.reverse();
        // A register's targets only grow, and an offset only becomes unknown, so this ends.
        while let Some(site) = pending.pop() {
            for pointer in pointers.result(site.instruction()) {
                for register in site.instruction().written() {
                    if merge(&mut pointers.registers[register.index()], pointer) {
                        pending.extend(body.readers(register));
                    }
                }
            }
        }
        pointers
    }

    /// Where an operand points, with its displacement.
    pub fn of(&self, operand: &Operand) -> Targets {
        let displacement = match operand {
            Operand::Address(_, offset) | Operand::Displaced(_, offset) => *offset,
            _ => 0,
        };
        let mut targets = Targets::new();
        for term in operand.terms() {
            match term {
                Term::Register(register) => {
                    targets.extend_from_slice(&self.registers[register.index()])
                }
                Term::Symbol(symbol) => targets.extend(self.object(symbol).map(Pointer::start_of)),
                _ => {}
            }
        }
        targets
            .iter()
            .map(|it| it.moved(Some(displacement)))
            .collect()
    }

    /// The parts that frames are divided into, in order.
    pub fn slots(&self) -> Vec<(u32, i64)> {
        let mut slots: Vec<_> = (self.registers.iter().flatten())
            .filter_map(|pointer| match pointer.object {
                Object::Slot(frame, start) => Some((frame, start)),
                _ => None,
            })
            .collect();
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    fn object(&self, symbol: Symbol) -> Option<Object> {
        match symbol {
            Symbol::Local(id) if self.body.code.locals[id as usize].space == Space::Local => {
                Some(Object::Frame(id))
            }
            Symbol::Param(id) => Some(Object::Param(id)),
            Symbol::Variable(id) => Some(Object::Variable(id)),
            _ => None,
        }
    }

    fn result(&self, instruction: &Instruction) -> Targets {
        let sources = instruction
            .sources()
            .iter()
            .flat_map(|operand| self.of(operand));
        match (instruction.opcode.name(), instruction.sources()) {
            ("ld", _) if !self.is_kernel => sources
                .filter_map(|pointer| match pointer.object {
                    Object::Param(id) => Some(Pointer::start_of(Object::Argument(id))),
                    _ => None,
                })
                .collect(),
            ("mov" | "cvta" | "cvt" | "selp", _) => sources.collect(),
            ("add", [_, Operand::Plain(Term::Integer(step))]) => sources
                .map(|pointer| match (pointer.object, pointer.offset) {
                    (Object::Frame(frame), Some(0)) => {
                        Pointer::start_of(Object::Slot(frame, *step as i64))
                    }
                    _ => pointer.moved(Some(*step as i64)),
                })
                .collect(),
            _ if carries_pointer(instruction) => {
                sources.map(|pointer| pointer.moved(None)).collect()
            }
            _ => Targets::new(),
        }
    }
}

impl Pointer {
    fn start_of(object: Object) -> Self {
        Self {
            object,
            offset: Some(0),
        }
    }

    fn moved(self, step: Option<i64>) -> Self {
        let offset = self
            .offset
            .zip(step)
            .and_then(|(offset, step)| offset.checked_add(step));
        Self { offset, ..self }
    }
}

/// Returns whether the targets changed.
fn merge(targets: &mut Targets, pointer: Pointer) -> bool {
    match targets
        .iter_mut()
        .find(|known| known.object == pointer.object)
    {
        Some(known) => known.offset != pointer.offset && known.offset.take().is_some(),
        None => {
            targets.push(pointer);
            true
        }
    }
}
