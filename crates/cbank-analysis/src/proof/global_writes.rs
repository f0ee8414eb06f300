//! How global memory can change, as seen by a function and all that it calls: where they can store,
//! and whether they can wait for another grid or for the host.

use std::collections::BTreeSet;
use std::rc::Rc;

use cbank_ptx::{Instruction, InstructionId, Linkage, Operand, Space, Symbol, Term};
use rustc_hash::FxHashMap;

use super::provenance::{Given, Provenance, Provenances};
use crate::program::{Body, FunctionId, Object, Program};

/// Calls are followed this deep, which bounds the stack of the analysis itself.
const DEEPEST_CALL: usize = 32;

#[derive(Debug, Default)]
pub struct Writes {
    /// The device tables and the parameters that stores, atomics and volatile accesses are based on.
    pub through: BTreeSet<Given>,
    /// The line of an instruction that may write anywhere.
    pub untraced: Option<u32>,
    /// The line of an instruction through which a write from outside the grid may come to be seen.
    pub synchronizes: Option<u32>,
}

pub struct GlobalWrites<'p, 'a> {
    program: &'p Program<'p, 'a>,
    /// `None` while a function is being looked at.
    known: FxHashMap<FunctionId, Option<Rc<Writes>>>,
    depth: usize,
}

impl<'p, 'a> GlobalWrites<'p, 'a> {
    pub fn new(program: &'p Program<'p, 'a>) -> Self {
        Self {
            program,
            known: FxHashMap::default(),
            depth: 0,
        }
    }

    /// It is `None` where nothing is known: for a function that another unit may define, and within a recursion.
    pub fn of(&mut self, id: FunctionId) -> Option<Rc<Writes>> {
        let function = self.program.function(id);
        let is_ours = function.is_kernel || function.linkage != Linkage::Weak;
        if self.program.find_body(id).is_none() || !is_ours || self.depth == DEEPEST_CALL {
            return None;
        }
        if !self.known.contains_key(&id) {
            self.known.insert(id, None);
            self.depth += 1;
            let writes = self.find(id);
            self.depth -= 1;
            self.known.insert(id, Some(Rc::new(writes)));
        }
        self.known[&id].clone()
    }

    fn find(&mut self, function: FunctionId) -> Writes {
        let (program, body) = (self.program, self.program.body(function));
        let mut provenances = Provenances::new(program, function);
        let mut writes = Writes::default();
        let arguments = argument_mentions(body);
        for (at, instruction) in body.code.instructions.iter().enumerate() {
            let line = instruction.line;
            if body.flow.block_of(at).is_none() {
                continue;
            }
            if let Some(call) = instruction.call() {
                let Some(callee) = call.callee.and_then(|it| self.of(it)) else {
                    writes.add(program, line, Provenance::UNTRACED);
                    continue;
                };
                writes.untraced = writes.untraced.or(callee.untraced);
                writes.synchronizes = writes.synchronizes.or(callee.synchronizes);
                for &given in &callee.through {
                    let Given::Parameter { position, offset } = given else {
                        writes.through.insert(given);
                        continue;
                    };
                    let mentions = match call.arguments.get(position as usize) {
                        Some(Term::Symbol(symbol)) => arguments.get(symbol),
                        _ => None,
                    };
                    match mentions.and_then(|it| passed(body, it, offset)) {
                        Some(stored) => stored.into_iter().for_each(|(at, term)| {
                            writes.add(program, line, provenances.before(at, term))
                        }),
                        None => writes.add(program, line, Provenance::UNTRACED),
                    }
                }
                continue;
            }
            if synchronizes(body, instruction) {
                writes.synchronizes.get_or_insert(line);
            }
            if may_write(instruction) || is_ordered_load(instruction) {
                let address = match instruction.sources().first() {
                    Some(&Operand::Address(base, _)) if instruction.is_known() => {
                        provenances.before(at, base)
                    }
                    _ => Provenance::UNTRACED,
                };
                writes.add(program, line, address);
            }
        }
        writes
    }
}

impl Writes {
    pub fn names(&self, table: Object) -> bool {
        self.through.contains(&Given::Object(table))
    }

    fn add(&mut self, program: &Program, line: u32, address: Provenance) {
        if !address.is_traced() {
            self.untraced.get_or_insert(line);
        }
        let matters = |given: &Given| match *given {
            Given::Object(object) => program.is_device_table(object),
            Given::Parameter { .. } => true,
        };
        self.through
            .extend(address.given.into_iter().filter(matters));
    }
}

/// For each variable of a body that is passed to a call, the other instructions that name it.
fn argument_mentions(body: &Body) -> FxHashMap<Symbol, Vec<InstructionId>> {
    let mut mentions: FxHashMap<Symbol, Vec<InstructionId>> = FxHashMap::default();
    let instructions = body.code.instructions.iter().enumerate();
    for (at, instruction) in instructions.filter(|_| !body.calls.is_empty()) {
        let is_call = instruction.call().is_some();
        for term in instruction.operands.iter().flat_map(Operand::terms) {
            let is_passed = is_call
                && !instruction
                    .destinations()
                    .iter()
                    .flat_map(Operand::terms)
                    .any(|it| it == term);
            if let (Term::Symbol(symbol @ Symbol::Local(_)), false) = (term, is_passed) {
                mentions.entry(symbol).or_default().push(at);
            }
        }
    }
    mentions
}

/// Every value that is stored into one word of an argument, unless that is filled in some other way.
fn passed<'a>(
    body: &Body<'a>,
    mentions: &[InstructionId],
    word: i64,
) -> Option<Vec<(InstructionId, Term<'a>)>> {
    let mut stored = Vec::new();
    for &at in mentions {
        let store = Some(&body.code.instructions[at]).filter(|it| it.is_known())?;
        let ("st", Some(Space::Param), [Operand::Address(_, start), data]) = (
            store.opcode.name(),
            store.opcode.space(),
            &store.operands[..],
        ) else {
            return None;
        };
        let bytes = i128::from(store.opcode.types().next()?.1);
        for (element, term) in (0..).zip(data.terms()) {
            match i128::from(*start) + element * bytes - i128::from(word) {
                0 if bytes == 8 => stored.push((at, term)),
                gap if -bytes < gap && gap < 8 => return None,
                _ => {}
            }
        }
    }
    (!stored.is_empty()).then_some(stored)
}

/// Of a copy, the first space is the destination's.
fn may_be_global(instruction: &Instruction) -> bool {
    matches!(instruction.opcode.space(), None | Some(Space::Global))
}

fn may_write(instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    let has_address = (instruction.operands.iter())
        .any(|it| matches!(it, Operand::Address(..) | Operand::OtherAddress(_)));
    let is_harmless = match opcode.name() {
        "ld" | "ldu" | "ldmatrix" | "prefetch" | "prefetchu" | "applypriority" | "createpolicy" => {
            true
        }
        // A surface is a CUDA array, and never a variable.
        "tex" | "tld4" | "txq" | "suld" | "sust" | "sured" | "suq" => true,
        "wmma" => opcode.has("load"),
        _ => false,
    };
    !instruction.is_known() || (has_address && !is_harmless && may_be_global(instruction))
}

fn is_ordered_load(instruction: &Instruction) -> bool {
    let is_ordered = |it| matches!(it, "volatile" | "relaxed" | "acquire" | "mmio" | "cv");
    instruction.opcode.name() == "ld"
        && may_be_global(instruction)
        && instruction.opcode.modifiers().any(is_ordered)
}

/// To see a write from outside the grid in good order, a thread has to read a flag or pass a fence.
fn synchronizes(body: &Body, instruction: &Instruction) -> bool {
    let opcode = instruction.opcode;
    match opcode.name() {
        "membar" | "fence" => !["cta", "cluster", "proxy"].iter().any(|it| opcode.has(it)),
        "atom" => {
            let is_used = instruction
                .written()
                .any(|it| body.readers(it).next().is_some());
            may_be_global(instruction)
                && (is_used || opcode.has("acquire") || opcode.has("acq_rel"))
        }
        "multimem" => true,
        _ => is_ordered_load(instruction),
    }
}
