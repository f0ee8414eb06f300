//! One PTX module as the rules see it: its functions, and where their instructions came from.

use std::cell::OnceCell;

use cbank_model::Profile;
use cbank_ptx::{
    Code, Error, Flow, Instruction, InstructionId, Location, LoopId, Module, Register,
};
use smallvec::SmallVec;

use crate::finding::Position;

pub(crate) struct Subject<'a> {
    /// The file that was checked.
    pub input: &'a str,
    /// What to call the PTX.
    name: &'a str,
    pub module: Module<'a>,
    pub profile: Profile,
    /// The functions that have a body, by the line of their header.
    by_line: Vec<usize>,
    bodies: Vec<OnceCell<Body<'a>>>,
}

/// One function, resolved.
pub(crate) struct Body<'a> {
    pub code: Code<'a>,
    flow: Flow,
    readers: OnceCell<Vec<SmallVec<[u32; 2]>>>,
}

/// One instruction.
#[derive(Clone, Copy)]
pub(crate) struct Site<'s, 'a> {
    pub body: &'s Body<'a>,
    pub id: InstructionId,
}

impl<'a> Subject<'a> {
    pub fn parse(
        input: &'a str,
        name: &'a str,
        ptx: &'a str,
        profile: &Profile,
    ) -> Result<Self, Error> {
        let module = Module::parse(ptx)?;
        let functions = &module.functions;
        let mut by_line: Vec<_> = (0..functions.len())
            .filter(|&id| functions[id].body.is_some())
            .collect();
        by_line.sort_by_key(|&id| functions[id].line);
        let bodies = functions.iter().map(|_| OnceCell::new()).collect();
        Ok(Self {
            input,
            name,
            profile: profile.for_arch(module.arch),
            module,
            by_line,
            bodies,
        })
    }

    /// Resolves a function on first use.
    pub fn body(&self, function: usize) -> Result<&Body<'a>, Error> {
        if let Some(body) = self.bodies[function].get() {
            return Ok(body);
        }
        let code = Code::new(&self.module, &self.module.functions[function])?;
        let (flow, readers) = (Flow::new(&code)?, OnceCell::new());
        Ok(self.bodies[function].get_or_init(|| Body {
            code,
            flow,
            readers,
        }))
    }

    /// The instruction on a line that the plan names. Of several, the first that is `preferred`.
    pub fn site(
        &self,
        line: u32,
        preferred: impl Fn(&Instruction) -> bool,
    ) -> Result<Option<Site<'_, 'a>>, Error> {
        let following = self
            .by_line
            .partition_point(|&id| self.module.functions[id].line <= line);
        let Some(index) = following.checked_sub(1) else {
            return Ok(None);
        };
        let body = self.body(self.by_line[index])?;
        let instructions = &body.code.instructions;
        let on_line = instructions.partition_point(|it| it.line < line)
            ..instructions.partition_point(|it| it.line <= line);
        let id = on_line.min_by_key(|&id| !preferred(&instructions[id]));
        Ok(id.map(|id| Site { body, id }))
    }

    /// Where an instruction is in the CUDA source, or else in the PTX.
    pub fn position(&self, site: Site) -> Position {
        // The compiler gives line 0 to what it moved or merged. The statement before is nearest.
        let earlier = || {
            site.body.code.instructions[..=site.id]
                .iter()
                .rev()
                .find_map(|it| it.location)
        };
        let in_source = (!self.module.files.is_empty()).then(earlier).flatten();
        in_source
            .and_then(|location| self.in_source(location))
            .unwrap_or_else(|| {
                let instruction = site.instruction();
                let words: Vec<_> = instruction
                    .span
                    .of(self.module.source)
                    .split_whitespace()
                    .collect();
                Position {
                    file: self.name.to_owned(),
                    line: instruction.line,
                    column: 0,
                    ptx: Some(words.join(" ")),
                }
            })
    }

    /// The call that an instruction was inlined through.
    pub fn call_site(&self, site: Site) -> Option<Position> {
        self.in_source(site.body.code.inlined_at(site.id)?)
    }

    pub fn in_source(&self, location: Location) -> Option<Position> {
        let (_, path) = self
            .module
            .files
            .iter()
            .find(|(number, _)| *number == location.file)?;
        Some(Position {
            file: unescape(path),
            line: location.line,
            column: location.column,
            ptx: None,
        })
    }
}

impl<'a> Body<'a> {
    /// The instructions that read a register.
    pub fn readers(&self, register: Register) -> impl Iterator<Item = Site<'_, 'a>> {
        let readers = self.readers.get_or_init(|| {
            let mut readers = vec![SmallVec::new(); self.code.register_count()];
            for (id, instruction) in (0..).zip(&self.code.instructions) {
                for register in instruction.sources().iter().flat_map(|it| it.registers()) {
                    readers[register.index()].push(id);
                }
            }
            readers
        });
        readers[register.index()].iter().map(|&id| Site {
            body: self,
            id: id as usize,
        })
    }

    pub fn sites(&self) -> impl Iterator<Item = Site<'_, 'a>> {
        (0..self.code.instructions.len()).map(|id| Site { body: self, id })
    }

    pub fn instructions_in(&self, id: LoopId) -> impl Iterator<Item = &Instruction<'a>> {
        let blocks = self.flow.loops()[id].blocks.iter();
        blocks.flat_map(|&block| &self.code.instructions[self.flow.instructions(block)])
    }
}

impl<'s, 'a> Site<'s, 'a> {
    pub fn instruction(self) -> &'s Instruction<'a> {
        &self.body.code.instructions[self.id]
    }

    /// The loops around it, innermost first.
    pub fn loops(self) -> impl Iterator<Item = LoopId> {
        let flow = &self.body.flow;
        flow.block_of(self.id)
            .into_iter()
            .flat_map(|block| flow.loops_around(block))
    }

    /// The one instruction that gave a register the value that it has here.
    pub fn writer_of(self, register: Register) -> Option<Self> {
        match self.body.flow.value_before(self.id, register) {
            cbank_ptx::Value::Assigned(id, _) => {
                Some(Self { id, ..self }).filter(|it| it.instruction().guard.is_none())
            }
            _ => None,
        }
    }

    /// Whether it only moves, converts or packs its operands.
    pub fn is_repacking(self) -> bool {
        matches!(
            self.instruction().opcode.name(),
            "mov" | "cvt" | "prmt" | "bfi"
        )
    }
}

/// `.file` writes a backslash before a backslash or a quote, and other bytes as three octal digits.
fn unescape(path: &str) -> String {
    let (mut bytes, mut rest) = (Vec::new(), path.as_bytes());
    loop {
        let (byte, after) = match rest {
            [
                b'\\',
                a @ b'0'..=b'3',
                b @ b'0'..=b'7',
                c @ b'0'..=b'7',
                after @ ..,
            ] => ((a - b'0') << 6 | (b - b'0') << 3 | (c - b'0'), after),
            [b'\\', byte @ (b'\\' | b'"'), after @ ..] | [byte, after @ ..] => (*byte, after),
            [] => return String::from_utf8_lossy(&bytes).into_owned(),
        };
        bytes.push(byte);
        rest = after;
    }
}
