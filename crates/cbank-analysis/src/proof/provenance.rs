//! Pointer provenance: which variables and parameters a pointer can be based on.
//!
//! As in C++, a pointer plus a number stays within the object that it was based on. PTX has no pointer
//! type, so every 64-bit parameter counts as a possible pointer, and so does every 64-bit word of memory.

use cbank_ptx::{Instruction, InstructionId, Operand, Space, Symbol, Term, Value};
use smallvec::SmallVec;

use super::fixpoint::{Analysis, Facts};
use super::origin::is_plain_integer_arithmetic;
use crate::program::{Body, FunctionId, Object, Program};

/// A value that more than this many went into is untraced, which bounds the size of a fact.
const MOST_GIVEN: usize = 16;

/// An address that a function has from the start.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Given {
    Object(Object),
    /// The eight bytes at an offset in the parameter at a position.
    Parameter {
        position: u32,
        offset: i64,
    },
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(super) struct Provenance {
    /// All that went into the value in any way, sorted.
    pub given: Vec<Given>,
    /// Whether on some path it is not one of those plus a number.
    may_be_number: bool,
    /// Whether on some path it may be based on a pointer from memory or from a call.
    is_untraced: bool,
}

impl Provenance {
    const NUMBER: Self = Self {
        given: Vec::new(),
        may_be_number: true,
        is_untraced: false,
    };
    pub const UNTRACED: Self = Self {
        given: Vec::new(),
        may_be_number: false,
        is_untraced: true,
    };

    fn of(given: impl IntoIterator<Item = Given>) -> Self {
        let given = given.into_iter().collect();
        Self {
            given,
            ..Self::default()
        }
    }

    /// Whether on every path it is based on one of [`Self::given`].
    pub fn is_traced(&self) -> bool {
        !self.may_be_number && !self.is_untraced
    }

    fn join(mut self, other: Self) -> Self {
        self.given.extend(other.given);
        self.given.sort_unstable();
        self.given.dedup();
        self.may_be_number |= other.may_be_number;
        self.is_untraced |= other.is_untraced || self.given.len() > MOST_GIVEN;
        self.given.truncate(MOST_GIVEN);
        self
    }

    fn plus(self, other: Self) -> Self {
        let may_be_number = self.may_be_number && other.may_be_number;
        Self {
            may_be_number,
            ..self.join(other)
        }
    }

    /// What is scaled or narrowed is an index.
    fn into_number(self) -> Self {
        Self {
            given: self.given,
            ..Self::NUMBER
        }
    }
}

pub(super) struct Provenances<'p, 'a> {
    function: FunctionId,
    body: &'p Body<'a>,
    /// Whether a load of a parameter always gives what was passed.
    keeps_parameters: bool,
    facts: Facts<Provenance>,
}

impl<'p, 'a> Provenances<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>, function: FunctionId) -> Self {
        let body = program.body(function);
        let others = body
            .code
            .instructions
            .iter()
            .filter(|it| it.opcode.name() != "ld");
        let mut terms = others.flat_map(|it| &it.operands).flat_map(Operand::terms);
        let keeps_parameters = program.function(function).is_kernel
            || !terms.any(|it| matches!(it, Term::Symbol(Symbol::Param(_))));
        Self {
            function,
            body,
            keeps_parameters,
            facts: Facts::default(),
        }
    }

    pub fn before(&mut self, at: InstructionId, term: Term) -> Provenance {
        match term {
            Term::Register(register) => self.fact(self.body.flow.value_before(at, register)),
            _ => self.term(at, term).unwrap_or(Provenance::UNTRACED),
        }
    }

    fn term(&self, at: InstructionId, term: Term) -> Option<Provenance> {
        match term {
            Term::Register(it) => self.facts[&self.body.flow.value_before(at, it)].clone(),
            Term::Symbol(symbol) => {
                let object = Object::named(self.function, symbol);
                Some(object.map_or(Provenance::UNTRACED, |it| {
                    Provenance::of([Given::Object(it)])
                }))
            }
            _ => Some(Provenance::NUMBER),
        }
    }

    /// The parameter words that a load reads: by name, or through a copy of the parameter's address.
    fn parameters(&self, at: InstructionId) -> Option<Provenance> {
        let Body { code, flow, .. } = self.body;
        let (load, opcode) = (&code.instructions[at], code.instructions[at].opcode);
        let ("ld", Some(Space::Param), &[Operand::Address(mut base, start)]) =
            (opcode.name(), opcode.space(), load.sources())
        else {
            return None;
        };
        if let Term::Register(register) = base
            && let Value::Assigned(id, _) = flow.value_before(at, register)
            && let copy = &code.instructions[id]
            && let ("mov", None, &[Operand::Plain(name)]) =
                (copy.opcode.name(), copy.guard, copy.sources())
            && copy.is_known()
        {
            base = name;
        }
        let Term::Symbol(Symbol::Param(position)) = base else {
            return None;
        };
        let words = 0..i64::from(opcode.access_bytes()? / 8);
        let offsets = words.map(|word| start.wrapping_add(8 * word));
        (self.keeps_parameters && opcode.types().next()?.1 == 8)
            .then(|| Provenance::of(offsets.map(|offset| Given::Parameter { position, offset })))
    }
}

impl Analysis for Provenances<'_, '_> {
    type Fact = Provenance;
    const INITIAL: Provenance = Provenance::UNTRACED;

    fn body(&self) -> &Body<'_> {
        self.body
    }

    fn facts(&self) -> &Facts<Provenance> {
        &self.facts
    }

    fn facts_mut(&mut self) -> &mut Facts<Provenance> {
        &mut self.facts
    }

    fn reads_sources(&self, instruction: &Instruction) -> bool {
        let name = instruction.opcode.name();
        let computes = instruction.is_pure() || (name == "cvta" && instruction.is_known());
        computes && name != "setp"
    }

    fn result(&self, id: InstructionId) -> Option<Provenance> {
        let instruction = &self.body.code.instructions[id];
        let opcode = instruction.opcode;
        let is_wide = (instruction.written()).any(|it| self.body.code.register_bytes(it) >= 8);
        if !self.reads_sources(instruction) {
            let is_index = opcode.name() == "ld" && opcode.types().all(|it| it.1 < 8);
            return Some(match instruction.is_known() {
                false => Provenance::UNTRACED,
                true if !is_wide || is_index => Provenance::NUMBER,
                true => self.parameters(id).unwrap_or(Provenance::UNTRACED),
            });
        }
        let terms = instruction.sources().iter().flat_map(Operand::terms);
        let sources: SmallVec<[Provenance; 3]> =
            terms.map(|it| self.term(id, it)).collect::<Option<_>>()?;
        let all = || {
            sources
                .iter()
                .cloned()
                .fold(Provenance::default(), Provenance::join)
        };
        let is_plain = is_plain_integer_arithmetic(instruction);
        let literal = |at: usize| instruction.sources()[at].integer().unwrap_or(0);
        Some(match (opcode.name(), &sources[..]) {
            _ if !is_wide => all().into_number(),
            ("mov" | "cvta", [a]) => a.clone(),
            ("cvt", [a]) if opcode.types().all(|it| it.1 == 8) => a.clone(),
            ("add" | "sub" | "and" | "or" | "xor", [a, b]) if is_plain => a.clone().plus(b.clone()),
            ("mad", [a, b, c]) if is_plain => {
                a.clone().join(b.clone()).into_number().plus(c.clone())
            }
            ("selp" | "min" | "max", [a, b, ..]) => a.clone().join(b.clone()),
            // A pointer may be put together from narrow parts, or unpacked from a tagged word.
            ("shl", [_, _]) if literal(1) >= 32 => all().join(Provenance::UNTRACED),
            ("bfi", [_, _, _, _]) if literal(2).saturating_add(literal(3)) > 32 => {
                all().join(Provenance::UNTRACED)
            }
            ("shr", [a, _]) if a.is_untraced && !opcode.has("s64") => all(),
            ("cvt" | "mul" | "shl" | "shr" | "div" | "rem" | "bfe" | "bfi", _) => {
                all().into_number()
            }
            ("neg" | "not" | "abs", [a]) => a.clone().join(Provenance::NUMBER),
            // Such as a pointer that is put together from two halves.
            _ => all().join(Provenance::UNTRACED),
        })
    }

    fn join(a: Provenance, b: Provenance) -> Provenance {
        a.join(b)
    }
}
