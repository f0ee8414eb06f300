//! Whether memory may be written through a pointer, by one instruction or by the functions that it calls.

use cbank_ptx::{InstructionId, Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashMap;

use super::escape::Use;
use super::origin::{Origins, Root};
use super::view::View;
use crate::program::{FunctionId, Object, Program};

/// Calls are followed this deep, which bounds the stack of the analysis itself.
const DEEPEST_CALL: usize = 32;

/// What is done with memory. Of several effects, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Effect {
    Read,
    /// Its address goes where it cannot be followed, so anything may write it.
    Escapes,
    Written,
}

pub struct Stores<'p, 'a> {
    program: &'p Program<'p, 'a>,
    /// What each function does through each of its parameters.
    callees: FxHashMap<FunctionId, Vec<Effect>>,
    depth: usize,
}

impl<'p, 'a> Stores<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>) -> Self {
        Self {
            program,
            callees: FxHashMap::default(),
            depth: 0,
        }
    }

    /// What an instruction does to the memory behind one of its sources.
    pub fn effect(&mut self, view: View, at: InstructionId, source: &Operand) -> Effect {
        match Use::of(view, at, source) {
            Use::Derive | Use::Compare | Use::Convert | Use::Load => Effect::Read,
            Use::Store => Effect::Written,
            Use::Escape => Effect::Escapes,
            Use::Pass { callee, position } => {
                let effect = self.parameters(callee).get(position);
                effect.copied().unwrap_or(Effect::Escapes)
            }
        }
    }

    /// It is empty where nothing is known: for a function that another unit may define, and within a recursion.
    fn parameters(&mut self, id: FunctionId) -> &[Effect] {
        let function = self.program.function(id);
        let is_ours = function.linkage != Linkage::Weak && function.not_understood.is_none();
        if self.program.find_body(id).is_none() || !is_ours || self.depth == DEEPEST_CALL {
            return &[];
        }
        if !self.callees.contains_key(&id) {
            self.callees.insert(id, Vec::new());
            self.depth += 1;
            let view = View::of_memory(self.program, id);
            let mut origins = Origins::new(view);
            // A pointer that arrives in a register is not followed.
            let at_least = |space| {
                if space == Space::Param {
                    Effect::Read
                } else {
                    Effect::Escapes
                }
            };
            let mut effects = Vec::from_iter(function.params.iter().map(|it| at_least(it.space)));
            for (at, instruction) in view.body.code.instructions.iter().enumerate() {
                // A pointer is followed only from a load of all its eight bytes.
                let opcode = instruction.opcode;
                let loads_words = opcode.name() == "ld" && opcode.types().all(|it| it.1 == 8);
                for source in instruction.sources() {
                    if let Some(Term::Symbol(Symbol::Param(position))) = source.terms().next()
                        && !loads_words
                    {
                        effects[position as usize] =
                            effects[position as usize].max(Effect::Escapes);
                    }
                    for root in origins.of_operand(at, source).roots() {
                        if let Root::Argument(position) | Root::Object(Object::Param(_, position)) =
                            *root
                        {
                            let effect = self.effect(view, at, source);
                            effects[position as usize] = effects[position as usize].max(effect);
                        }
                    }
                }
            }
            self.depth -= 1;
            self.callees.insert(id, effects);
        }
        &self.callees[&id]
    }
}
