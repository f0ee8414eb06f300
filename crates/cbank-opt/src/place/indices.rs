//! Adds a scaled index to an address in shared memory, in as few instructions as there are.

use cbank_analysis::Body;
use cbank_analysis::proof::Field;
use cbank_ptx::{Edits, InstructionId, Operand, Register};
use rustc_hash::FxHashMap;

use crate::emit::lines::{Lines, emit};

const EVERY_BYTE: u32 = 0x0101_0101;

/// Hands out the 32-bit registers of one function's guards and staged reads.
pub(crate) struct Indices<'p, 'a> {
    body: &'p Body<'a>,
    has_dot_product: bool,
    registers: usize,
    kept: FxHashMap<(InstructionId, Register), String>,
}

impl<'p, 'a> Indices<'p, 'a> {
    pub fn new(body: &'p Body<'a>, has_dot_product: bool) -> Self {
        Self {
            body,
            has_dot_product,
            registers: 0,
            kept: FxHashMap::default(),
        }
    }

    pub fn fresh(&mut self) -> String {
        self.registers += 1;
        format!("%cbank_r{}", self.registers - 1)
    }

    pub fn declaration(&self) -> Lines {
        let mut code = Lines::default();
        if self.registers > 0 {
            emit!(code, ".reg .b32 %cbank_r<{}>;", self.registers);
        }
        code
    }

    /// A register that keeps the low 32 bits of a field's source, whose own may be written again or go
    /// out of scope. Above 16 bits of a narrow source, it holds anything.
    pub fn source(&mut self, field: Field, edits: &mut Edits) -> String {
        if let Some(kept) = self.kept.get(&(field.at, field.source)) {
            return kept.clone();
        }
        let (kept, mut code) = (self.fresh(), Lines::default());
        let source = self.body.code.register_name(field.source);
        match self.body.code.register_bytes(field.source) {
            2 => emit!(code, "mov.b32 {kept}, {{{source}, {source}}};"),
            4 => emit!(code, "mov.b32 {kept}, {source};"),
            _ => emit!(code, "mov.b64 {{{kept}, {}}}, {source};", self.fresh()),
        }
        edits.insert(self.body.code.instructions[field.at].span.start, code.0);
        self.kept.insert((field.at, field.source), kept.clone());
        kept
    }

    /// The low 32 bits of one of an instruction's sources, which is 32 or 64 bits wide.
    pub fn low_word(&mut self, at: InstructionId, source: usize, code: &mut Lines) -> String {
        let instruction = &self.body.code.instructions[at];
        let operand: &Operand = &instruction.sources()[source];
        if let Some(value) = operand.integer() {
            return (value as i32).to_string();
        }
        let text = self.body.code.operand_text(instruction, source + 1);
        if instruction.opcode.types().all(|(_, bytes)| bytes == 4) {
            return text.to_owned();
        }
        let low = self.fresh();
        emit!(code, "cvt.u32.u64 {low}, {text};");
        low
    }

    /// The shift, mask and scale with which a dot product of bytes picks a field, scales it and adds it at once.
    ///
    /// Fields that lie alike in different bytes of a word get the same mask, which ptxas then applies only once.
    pub fn dot_product(&self, field: Field) -> Option<(u32, u32, u32)> {
        let Field {
            shift, mask, scale, ..
        } = field;
        let (byte, within) = (shift / 8, shift % 8);
        let fits = |number: u32| number <= 0xff;
        let stays = fits(mask) && fits(mask << within) && scale.trailing_zeros() >= within;
        let (shift, mask, scale) = match self.has_dot_product {
            true if stays && fits(scale >> within) => (0, mask << within, scale >> within),
            true if fits(mask) && fits(scale) => (within, mask, scale),
            _ => return None,
        };
        Some((shift, mask * EVERY_BYTE, scale << (8 * byte)))
    }

    /// Returns a register with the sum of a pointer and a field, apart from the field's addend.
    pub fn add(
        &mut self,
        pointer: &str,
        field: Field,
        code: &mut Lines,
        edits: &mut Edits,
    ) -> String {
        let source = self.source(field, edits);
        let dot_product = self.dot_product(field);
        let (shift, mask, scale) = dot_product.unwrap_or((field.shift, field.mask, field.scale));
        let index = self.fresh();
        emit!(code, "shr.u32 {index}, {source}, {shift};");
        if mask != u32::MAX >> shift {
            emit!(code, "and.b32 {index}, {index}, {mask:#x};");
        }
        match dot_product {
            Some(_) => emit!(
                code,
                "dp4a.u32.u32 {index}, {index}, {scale:#x}, {pointer};"
            ),
            None => emit!(
                code,
                "mad.lo.s32 {index}, {index}, {}, {pointer};",
                scale as i32
            ),
        }
        index
    }
}
