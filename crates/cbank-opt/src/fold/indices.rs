//! Reads the thread's and the block's index once, before the guards, for all of a kernel's bodies.
//!
//! Such a read takes about as long as a guard's loads. In each body it would start only after the guard's
//! branch, and a short thread would feel the two waits in a row.

use std::collections::BTreeMap;

use cbank_analysis::Body;
use cbank_ptx::{Edits, Instruction, Operand, Term};

use crate::emit::lines::{Lines, emit};

/// The indices that a kernel reads in its first block, by the input's lines that read them.
#[derive(Default)]
pub(super) struct EarlyIndices<'a>(BTreeMap<u32, &'a str>);

fn index_read<'a>(instruction: &Instruction<'a>) -> Option<&'a str> {
    let [Operand::Plain(Term::Name(name))] = *instruction.sources() else {
        return None;
    };
    let is_index = matches!(name.split_once('.')?, ("%tid" | "%ctaid", "x" | "y" | "z"));
    let is_whole =
        instruction.opcode.name() == "mov" && instruction.opcode.access_bytes() == Some(4);
    (is_index && is_whole).then_some(name)
}

fn register(index: &str) -> String {
    format!("%cbank_{}", index[1..].replace('.', "_"))
}

impl<'a> EarlyIndices<'a> {
    pub fn find(Body { code, flow, .. }: &Body<'a>) -> Self {
        // A later read may be one that the compiler repeats to save a register.
        let first = flow.block_of(0).map_or(0..0, |it| flow.instructions(it));
        let reads = code.instructions[first].iter();
        Self(
            reads
                .filter_map(|it| Some((it.line, index_read(it)?)))
                .collect(),
        )
    }

    /// The code that goes before the guards.
    pub fn reads(&self) -> Lines {
        let mut indices = Vec::from_iter(self.0.values());
        indices.sort();
        indices.dedup();
        let mut code = Lines::default();
        for index in indices {
            let name = register(index);
            emit!(code, ".reg .b32 {name}; mov.u32 {name}, {index};");
        }
        code
    }

    /// Makes a body use them. `input_line` tells where each of its instructions comes from.
    pub fn share(&self, body: &Body, input_line: impl Fn(&Instruction) -> u32, edits: &mut Edits) {
        for instruction in &body.code.instructions {
            if let Some(index) = index_read(instruction)
                && self.0.get(&input_line(instruction)) == Some(&index)
            {
                edits.replace(body.code.operand_span(instruction, 1), register(index));
            }
        }
    }
}
