//! Proves where an address comes from.

use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Symbol, Term, Value};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::fixpoint::{Analysis, Facts};
use super::view::View;
use crate::program::{Body, Object};

/// Where an address starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub enum Root {
    Object(Object),
    /// `cvta.to.const` of a generic pointer, which is how compilers pass a table to a function.
    Converted,
    /// The part of a stack frame that starts at this offset. nvcc declares one `.local` variable for
    /// all of a function's stack, and takes each part's address with an `add.u64` of its own.
    Slot(Object, i64),
    /// Whatever a device function's parameter at this position points to.
    Argument(u32),
}

impl Root {
    pub fn object(self) -> Option<Object> {
        match self {
            Self::Object(object) | Self::Slot(object, _) => Some(object),
            Self::Converted | Self::Argument(_) => None,
        }
    }
}

type Roots = SmallVec<[Root; 2]>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Origin {
    /// No address went into it.
    Number,
    /// On every path, one of these roots plus a number.
    Pointer(Roots),
    /// A number minus this root, as compilers form on the way to a loop's count.
    Negated(Root),
    /// These roots went into it in some other way.
    Mixed(Roots),
}

impl Origin {
    pub fn roots(&self) -> &[Root] {
        match self {
            Self::Number => &[],
            Self::Negated(root) => std::slice::from_ref(root),
            Self::Pointer(roots) | Self::Mixed(roots) => roots,
        }
    }

    /// The one object that every path starts at.
    pub fn sole_object(&self) -> Option<Object> {
        match (self, self.roots()) {
            (Self::Pointer(_), &[Root::Object(table)]) => Some(table),
            _ => None,
        }
    }

    fn join(self, other: Self) -> Self {
        let mut roots: Roots = self.roots().iter().chain(other.roots()).copied().collect();
        roots.sort_unstable();
        roots.dedup();
        match (self, other) {
            (a, b) if a == b => a,
            (Self::Pointer(_), Self::Pointer(_)) => Self::Pointer(roots),
            _ => Self::Mixed(roots),
        }
    }

    fn scrambled(self) -> Self {
        self.join(Self::Number)
    }
}

/// The origins of the values of one function, worked out as they are asked for.
pub struct Origins<'p, 'a> {
    view: View<'p, 'a>,
    known: Facts<Origin>,
}

impl<'p, 'a> Origins<'p, 'a> {
    pub fn new(view: View<'p, 'a>) -> Self {
        Self {
            view,
            known: Facts::default(),
        }
    }

    /// The origin of a register just before an instruction.
    pub fn before(&mut self, instruction: InstructionId, register: Register) -> Origin {
        self.of(self.view.body.flow.value_before(instruction, register))
    }

    /// The origin of one of an instruction's sources.
    pub fn of_operand(&mut self, instruction: InstructionId, operand: &Operand) -> Origin {
        for register in operand.registers() {
            self.before(instruction, register);
        }
        self.operand(instruction, operand).unwrap_or(Origin::Number)
    }

    pub fn of(&mut self, value: Value) -> Origin {
        self.fact(value)
    }

    /// The assignments on the paths from the roots to a pointer, apart from those already `seen`.
    pub fn paths_to(
        &mut self,
        pointer: Value,
        seen: &mut FxHashSet<Value>,
    ) -> Vec<(InstructionId, Register)> {
        let mut assignments = Vec::new();
        let mut pending = vec![pointer];
        while let Some(value) = pending.pop() {
            if self.of(value) != Origin::Number && seen.insert(value) {
                pending.extend(self.inputs(value));
                if let Value::Assigned(id, register) = value {
                    assignments.push((id, register));
                }
            }
        }
        assignments
    }

    /// Whether the result is the same wherever the objects among its sources lie.
    fn forgets_addresses(&self, instruction: &Instruction) -> bool {
        let name = instruction.opcode.name();
        let forgets =
            matches!(name, "ld" | "setp" | "call") || (name == "cvta" && self.view.is_bank_only);
        forgets && instruction.is_known() && !self.view.converts_global(instruction)
    }

    /// The root that an instruction's result is, if that does not come from its sources.
    fn new_root(&self, id: InstructionId) -> Option<Root> {
        let instruction = &self.view.body.code.instructions[id];
        if self.view.is_bank_only {
            return converts_to_bank(instruction).then_some(Root::Converted);
        }
        let is_kernel = self.view.program.function(self.view.function).is_kernel;
        match (instruction.opcode.name(), instruction.sources()) {
            ("ld", &[Operand::Address(Term::Symbol(Symbol::Param(position)), _)]) if !is_kernel => {
                (instruction.opcode.types().next()?.1 == 8).then_some(Root::Argument(position))
            }
            ("add", [frame, Operand::Plain(Term::Integer(start))])
                if instruction.opcode.has("u64") =>
            {
                Some(Root::Slot(self.frame(id, frame, 3)?, *start as i64))
            }
            _ => None,
        }
    }

    /// The stack frame whose very start an operand is, within this many copies.
    fn frame(&self, at: InstructionId, operand: &Operand, copies: u32) -> Option<Object> {
        let View { program, body, .. } = self.view;
        if let Operand::Plain(Term::Symbol(symbol)) = *operand {
            return (self.view.object(symbol))
                .filter(|&it| program.declaration(it).space == Space::Local)
                .filter(|&it| program.declaration(it).name.starts_with("__local_depot"));
        }
        let Value::Assigned(id, _) = body.flow.value_before(at, operand.register()?) else {
            return None;
        };
        let copy = &body.code.instructions[id];
        match (copy.opcode.name(), copy.guard, copy.sources()) {
            ("mov" | "cvta", None, [source]) => self.frame(id, source, copies.checked_sub(1)?),
            _ => None,
        }
    }

    fn operand(&self, id: InstructionId, operand: &Operand) -> Option<Origin> {
        let mut origins = operand.terms().map(|term| match term {
            Term::Register(register) => {
                self.known[&self.view.body.flow.value_before(id, register)].clone()
            }
            Term::Symbol(symbol) => Some(match self.view.object(symbol) {
                Some(table) => Origin::Pointer(smallvec![Root::Object(table)]),
                None => Origin::Number,
            }),
            _ => Some(Origin::Number),
        });
        match operand {
            Operand::Plain(_) | Operand::Displaced(..) | Operand::Address(..) => origins.next()?,
            _ => origins.try_fold(Origin::Number, |all, one| Some(all.join(one?.scrambled()))),
        }
    }
}

impl Analysis for Origins<'_, '_> {
    type Fact = Origin;
    const INITIAL: Origin = Origin::Number;

    fn body(&self) -> &Body<'_> {
        self.view.body
    }

    fn facts(&self) -> &Facts<Origin> {
        &self.known
    }

    fn facts_mut(&mut self) -> &mut Facts<Origin> {
        &mut self.known
    }

    fn reads_sources(&self, instruction: &Instruction) -> bool {
        !self.forgets_addresses(instruction)
    }

    fn result(&self, id: InstructionId) -> Option<Origin> {
        use Origin::{Negated, Number, Pointer};
        let instruction = &self.view.body.code.instructions[id];
        let opcode = instruction.opcode;
        if let Some(root) = self.new_root(id) {
            return Some(Pointer(smallvec![root]));
        }
        if self.forgets_addresses(instruction) {
            return Some(Number);
        }
        let sources = instruction.sources().iter();
        let sources: SmallVec<[Origin; 3]> = sources
            .map(|operand| self.operand(id, operand))
            .collect::<Option<_>>()?;
        let is_plain = is_plain_integer_arithmetic(instruction);
        Some(match (opcode.name(), &sources[..]) {
            ("cvta", [pointer]) if instruction.is_known() => pointer.clone(),
            ("mov", [pointer @ Pointer(_)])
            | ("add" | "sub", [pointer @ Pointer(_), Number])
            | ("add", [Number, pointer @ Pointer(_)])
            | ("mad", [Number, Number, pointer @ Pointer(_)])
                if is_plain =>
            {
                pointer.clone()
            }
            // Whoever relies on the offset has to show that this is a sum.
            ("or", [pointer @ Pointer(roots), Number])
                if is_plain && matches!(roots[..], [Root::Slot(..)]) =>
            {
                pointer.clone()
            }
            ("selp", [a, b, Number]) if is_plain => a.clone().join(b.clone()),
            ("sub", [a, b]) if is_plain && a == b && a.sole_object().is_some() => Number,
            ("sub", [Number, pointer]) | ("neg" | "not", [pointer])
                if is_plain && pointer.sole_object().is_some() =>
            {
                Negated(pointer.roots()[0])
            }
            ("mov", [negated @ Negated(_)])
            | ("add" | "sub", [negated @ Negated(_), Number])
            | ("add", [Number, negated @ Negated(_)])
                if is_plain =>
            {
                negated.clone()
            }
            ("add", [Negated(root), Pointer(roots)] | [Pointer(roots), Negated(root)])
                if is_plain && roots[..] == [*root] =>
            {
                Number
            }
            _ => sources.into_iter().fold(Number, Origin::join),
        })
    }

    fn join(a: Origin, b: Origin) -> Origin {
        a.join(b)
    }
}

pub fn converts_to_bank(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    instruction.is_known()
        && opcode.name() == "cvta"
        && opcode.has("to")
        && opcode.space() == Some(Space::Const)
}

/// Whether it writes one register and wraps around in 32 or 64 bits: no saturation, carry, high half or float.
pub(super) fn is_plain_integer_arithmetic(instruction: &Instruction) -> bool {
    let writes_one = instruction.is_known() && instruction.operands[0].register().is_some();
    writes_one
        && instruction.opcode.modifiers().all(|modifier| {
            let is_type = matches!(modifier, "b32" | "u32" | "s32" | "b64" | "u64" | "s64");
            is_type || matches!(modifier, "lo" | "wide")
        })
}
