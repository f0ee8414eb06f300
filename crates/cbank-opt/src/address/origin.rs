//! Proves where an address comes from.

use cbank_ptx::{Instruction, InstructionId, Operand, Register, Space, Term, Value};
use rustc_hash::FxHashSet;
use smallvec::{SmallVec, smallvec};

use super::fixpoint::{Analysis, Facts};
use crate::program::{Body, FunctionId, Program, Table};

/// Where an address in a constant bank's space starts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Root {
    Table(Table),
    /// `cvta.to.const` of a generic pointer, which is how compilers pass a table to a function.
    Converted,
}

impl Root {
    pub fn table(self) -> Option<Table> {
        match self {
            Self::Table(table) => Some(table),
            Self::Converted => None,
        }
    }
}

type Roots = SmallVec<[Root; 2]>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    /// No bank address went into it.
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

    /// The one table that every path starts at.
    pub fn sole_table(&self) -> Option<Table> {
        match (self, self.roots()) {
            (Self::Pointer(_), &[Root::Table(table)]) => Some(table),
            _ => None,
        }
    }

    fn either(self, other: Self) -> Self {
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
        self.either(Self::Number)
    }
}

/// The origins of the values of one function, worked out as they are asked for.
pub(crate) struct Origins<'p, 'a> {
    program: &'p Program<'p, 'a>,
    function: FunctionId,
    body: &'p Body<'a>,
    known: Facts<Origin>,
}

impl<'p, 'a> Origins<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, function: FunctionId) -> Self {
        Self {
            program,
            function,
            body: program.body(function),
            known: Facts::default(),
        }
    }

    /// The origin of a register just before an instruction.
    pub fn before(&mut self, instruction: InstructionId, register: Register) -> Origin {
        self.of(self.body.flow.value_before(instruction, register))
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

    fn operand(&self, id: InstructionId, operand: &Operand) -> Option<Origin> {
        let mut origins = operand.terms().map(|term| match term {
            Term::Register(register) => {
                self.known[&self.body.flow.value_before(id, register)].clone()
            }
            Term::Symbol(symbol) => Some(match self.program.table(self.function, symbol) {
                Some(table) => Origin::Pointer(smallvec![Root::Table(table)]),
                None => Origin::Number,
            }),
            _ => Some(Origin::Number),
        });
        match operand {
            Operand::Plain(_) | Operand::Displaced(..) => origins.next()?,
            _ => origins.try_fold(Origin::Number, |all, one| {
                Some(all.either(one?.scrambled()))
            }),
        }
    }
}

impl Analysis for Origins<'_, '_> {
    type Fact = Origin;
    const INITIAL: Origin = Origin::Number;

    fn body(&self) -> &Body<'_> {
        self.body
    }

    fn facts(&self) -> &Facts<Origin> {
        &self.known
    }

    fn facts_mut(&mut self) -> &mut Facts<Origin> {
        &mut self.known
    }

    fn reads_sources(instruction: &Instruction) -> bool {
        !forgets_addresses(instruction)
    }

    fn result(&self, id: InstructionId) -> Option<Origin> {
        use Origin::{Negated, Number, Pointer};
        let instruction = &self.body.code.instructions[id];
        let opcode = instruction.opcode;
        if converts_to_bank(instruction) {
            return Some(Pointer(smallvec![Root::Converted]));
        }
        if forgets_addresses(instruction) {
            return Some(Number);
        }
        let sources = instruction.sources().iter();
        let sources: SmallVec<[Origin; 3]> = sources
            .map(|operand| self.operand(id, operand))
            .collect::<Option<_>>()?;
        let is_plain = is_plain_integer_arithmetic(instruction);
        Some(match (opcode.name(), &sources[..]) {
            ("mov", [pointer @ Pointer(_)])
            | ("add" | "sub", [pointer @ Pointer(_), Number])
            | ("add", [Number, pointer @ Pointer(_)])
            | ("mad", [Number, Number, pointer @ Pointer(_)])
                if is_plain =>
            {
                pointer.clone()
            }
            ("selp", [a, b, Number]) if is_plain => a.clone().either(b.clone()),
            ("sub", [a, b]) if is_plain && a == b && a.sole_table().is_some() => Number,
            ("sub", [Number, pointer]) | ("neg" | "not", [pointer])
                if is_plain && pointer.sole_table().is_some() =>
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
            _ => sources.into_iter().fold(Number, Origin::either),
        })
    }

    fn either(a: Origin, b: Origin) -> Origin {
        a.either(b)
    }
}

pub(crate) fn converts_to_bank(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    instruction.is_known()
        && opcode.name() == "cvta"
        && opcode.has("to")
        && opcode.space() == Some(Space::Const)
}

/// Whether the result is the same wherever the tables among its sources lie in their bank.
fn forgets_addresses(instruction: &Instruction) -> bool {
    instruction.is_known() && matches!(instruction.opcode.name(), "ld" | "setp" | "cvta" | "call")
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
