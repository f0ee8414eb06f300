//! What the input computes from literals alone. A folded body leaves that as it is.
//!
//! ptxas works out some of it and not all, which decides whether it goes on to evaluate an approximation.
//! It has to know just as much of it in a folded body.

use cbank_analysis::Body;
use cbank_ptx::Operand;
use rustc_hash::FxHashSet;

use crate::fold::taint::is_literal;

/// By lines of the input, which stay with an instruction through every step.
pub(super) struct Literals<'a> {
    reads: FxHashSet<(u32, &'a str)>,
    computing_lines: FxHashSet<u32>,
}

impl<'a> Literals<'a> {
    pub fn find(body: &Body<'a>) -> Self {
        let is_literal = is_literal(body);
        let (mut reads, mut computing_lines) = (FxHashSet::default(), FxHashSet::default());
        for instruction in &body.code.instructions {
            let registers = instruction.sources().iter().flat_map(Operand::registers);
            let literals = registers.filter(|it| is_literal[it.index()]);
            reads.extend(literals.map(|it| (instruction.line, body.code.register_name(it))));
            if instruction.written().any(|it| is_literal[it.index()]) {
                computing_lines.insert(instruction.line);
            }
        }
        Self {
            reads,
            computing_lines,
        }
    }

    /// Whether a register that a line reads holds a literal.
    pub fn is_read(&self, line: u32, register: &str) -> bool {
        self.reads.contains(&(line, register))
    }

    pub fn is_computed(&self, line: u32) -> bool {
        self.computing_lines.contains(&line)
    }
}
