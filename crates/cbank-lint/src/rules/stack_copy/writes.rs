//! Whether memory may be written through a pointer, by one instruction or by the function it calls.

use cbank_ptx::{Error, Operand, Space, Symbol, Term};
use rustc_hash::FxHashMap;

use crate::pointers::{Object, Pointer, Pointers, carries_pointer};
use crate::subject::{Site, Subject};

/// Calls are followed this deep, which bounds the stack of the analysis itself.
const DEEPEST_CALL: usize = 32;

/// What is done with memory. Of several uses, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Use {
    Read,
    /// Its address goes where it cannot be followed.
    Escapes,
    Written,
}

pub(super) struct Writes<'s, 'a> {
    subject: &'s Subject<'a>,
    /// What each function does through each of its parameters.
    callees: FxHashMap<usize, Vec<Use>>,
    depth: usize,
}

impl<'s, 'a> Writes<'s, 'a> {
    pub fn new(subject: &'s Subject<'a>) -> Self {
        Self {
            subject,
            callees: FxHashMap::default(),
            depth: 0,
        }
    }

    /// The pointers that an instruction does more with than read through, compare or copy.
    pub fn uses(&mut self, site: Site, pointers: &Pointers) -> Result<Vec<(Pointer, Use)>, Error> {
        let instruction = site.instruction();
        let name = instruction.opcode.name();
        let mut uses = Vec::new();
        if carries_pointer(instruction)
            || matches!(name, "ld" | "ldu" | "setp" | "isspacep" | "prefetch")
        {
            return Ok(uses);
        }
        for operand in instruction.sources() {
            let targets = pointers.of(operand);
            let usage = match operand {
                _ if targets.is_empty() => continue,
                Operand::Address(..) if matches!(name, "st" | "atom" | "red") => Use::Written,
                _ if name == "st" && instruction.opcode.space() == Some(Space::Param) => {
                    self.as_argument(site)?
                }
                _ => Use::Escapes,
            };
            uses.extend(targets.into_iter().map(|pointer| (pointer, usage)));
        }
        Ok(uses)
    }

    /// What the next call does with the argument that this `st.param` fills.
    fn as_argument(&mut self, store: Site) -> Result<Use, Error> {
        let Some(&Operand::Address(argument @ Term::Symbol(Symbol::Local(_)), _)) =
            store.instruction().operands.first()
        else {
            return Ok(Use::Escapes);
        };
        let call = store.body.code.instructions[store.id..]
            .iter()
            .find_map(|it| it.call());
        let passed = call.and_then(|call| {
            call.callee
                .zip(call.arguments.iter().position(|&it| it == argument))
        });
        match passed {
            Some((callee, position)) => Ok(self
                .parameter_uses(callee)?
                .get(position)
                .copied()
                .unwrap_or(Use::Escapes)),
            None => Ok(Use::Escapes),
        }
    }

    /// It is empty where nothing is known: for a function defined elsewhere, and within a recursion.
    fn parameter_uses(&mut self, id: usize) -> Result<&[Use], Error> {
        let function = &self.subject.module.functions[id];
        if function.body.is_none() || self.depth == DEEPEST_CALL {
            return Ok(&[]);
        }
        if !self.callees.contains_key(&id) {
            self.callees.insert(id, Vec::new());
            self.depth += 1;
            let body = self.subject.body(id)?;
            let pointers = Pointers::new(body, false);
            // A pointer that arrives in a register is not tracked.
            let at_least = |space| {
                if space == Space::Param {
                    Use::Read
                } else {
                    Use::Escapes
                }
            };
            let mut uses: Vec<Use> = function
                .params
                .iter()
                .map(|param| at_least(param.space))
                .collect();
            for site in body.sites() {
                for (pointer, usage) in self.uses(site, &pointers)? {
                    if let Object::Argument(position) | Object::Param(position) = pointer.object {
                        uses[position as usize] = uses[position as usize].max(usage);
                    }
                }
            }
            self.depth -= 1;
            self.callees.insert(id, uses);
        }
        Ok(&self.callees[&id])
    }
}
