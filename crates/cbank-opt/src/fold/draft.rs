//! A copy of one function in a module of its own, which the steps of folding edit one after another.
//!
//! Each step reads the text that the last one left, so none has to keep an analysis up to date.

use std::collections::BTreeSet;

use cbank_analysis::proof::{Constants, IntegerType};
use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{
    Edits, Function, Instruction, InstructionId, Module, Operand, Space, Span, Spliced, Symbol,
    Term,
};

use crate::error::Error;
use crate::fold::known::{DraftInputs, Known};

#[derive(Clone)]
pub(super) struct Draft<'d> {
    /// The module that the function is from, whose lines the text's stand for.
    module: &'d Module<'d>,
    text: Spliced,
}

/// A draft as one step finds it.
pub(super) struct Stage<'s> {
    pub module: &'s Module<'s>,
    pub function: &'s Function<'s>,
    pub body: &'s Body<'s>,
    pub constants: &'s Constants<'s, 's>,
    text: &'s Spliced,
}

impl<'d> Draft<'d> {
    /// Copies a function that has an instruction, with edits that lie in it.
    pub fn new(program: &Program<'d, 'd>, id: FunctionId, mut edits: Edits) -> Self {
        let (module, function) = (program.module, program.function(id));
        let instructions = &program.body(id).code.instructions;
        let terms = instructions
            .iter()
            .flat_map(|it| &it.operands)
            .flat_map(Operand::terms);
        let variables = BTreeSet::from_iter(terms.filter_map(|term| match term {
            Term::Symbol(Symbol::Variable(index)) => Some(index as usize),
            _ => None,
        }));
        let variables = variables.into_iter().map(|it| &module.variables[it]);
        let constants = variables.filter(|it| it.space == Space::Const).map(|it| {
            let size = it.size.map_or(String::new(), |it| it.to_string());
            format!(".extern .const .b8 {}[{size}]; ", it.name)
        });
        let ((major, minor), constants) = (module.version, String::from_iter(constants));
        let (target, bits) = (module.target, module.address_bits);
        let kind = if function.is_kernel { "entry" } else { "func" };
        let start = function.signature.start;
        edits.insert(
            start,
            format!(
                ".version {major}.{minor} .target {target} .address_size {bits} {constants}.{kind} "
            ),
        );
        let end = function.body.expect("it has an instruction").end;
        let line = line_at(module.source, start, &instructions[0]);
        let text = edits.apply_within(module.source, Span { start, end }, line);
        Self { module, text }
    }

    /// Runs one step on it.
    pub fn edit<T>(
        &mut self,
        known: &Known,
        step: impl FnOnce(&Stage, &mut Edits) -> T,
    ) -> Result<T, Error> {
        let mut edits = Edits::default();
        let found = self.read(known, |stage| step(stage, &mut edits))?;
        self.text = edits.apply(&self.text.text).after(&self.text);
        Ok(found)
    }

    pub fn read<T>(&self, known: &Known, look: impl FnOnce(&Stage) -> T) -> Result<T, Error> {
        let in_input = |error: cbank_ptx::Error| cbank_ptx::Error {
            line: self.text.original_line(error.line).unwrap_or(error.line),
            ..error
        };
        let module = &Module::parse(&self.text.text).map_err(in_input)?;
        let program = Program::whole(module).map_err(in_input)?;
        let modules = [self.module, module];
        let inputs = DraftInputs { known, modules };
        Ok(look(&Stage {
            module,
            function: program.function(0),
            body: program.body(0),
            constants: &Constants::new(program.body(0), &inputs),
            text: &self.text,
        }))
    }
}

impl Stage<'_> {
    /// Whether a signed operand may be a negative number that ptxas takes for a [magnitude](super::taint::holds_magnitude).
    pub fn may_be_negative_magnitude(
        &self,
        at: InstructionId,
        index: usize,
        magnitudes: &[bool],
    ) -> bool {
        let instruction = &self.body.code.instructions[at];
        let ty = instruction
            .opcode
            .types()
            .next_back()
            .and_then(IntegerType::of);
        (instruction.operands[index].registers()).any(|it| magnitudes[it.index()])
            && ty.is_some_and(|ty| self.constants.operand(at, index).read_as(ty).low < 0)
    }

    /// The line of the input that an instruction comes from.
    pub fn input_line(&self, instruction: &Instruction) -> u32 {
        self.text
            .original_line(instruction.line)
            .unwrap_or(instruction.line)
    }

    /// A part of the text with edits, whose lines stand for the input's.
    pub fn extract(&self, span: Span, edits: Edits) -> Spliced {
        let source = self.module.source;
        let line = 1 + source[..span.start as usize].matches('\n').count() as u32;
        edits.apply_within(source, span, line).after(self.text)
    }
}

/// The line of a position that lies before an instruction.
pub(super) fn line_at(source: &str, start: u32, later: &Instruction) -> u32 {
    let end = later.span.start;
    later.line - Span { start, end }.of(source).matches('\n').count() as u32
}
