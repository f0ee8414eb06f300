//! An opcode and its modifiers.

use crate::declaration::{Space, type_bytes, vector_length};

/// Sorted.
const ARITHMETIC: [&str; 53] = [
    "abs", "add", "and", "bfe", "bfi", "bfind", "bmsk", "brev", "clz", "cnot", "copysign", "cos",
    "cvt", "cvta", "div", "dp2a", "dp4a", "ex2", "fma", "fns", "isspacep", "lg2", "lop3", "mad",
    "mad24", "max", "min", "mov", "mul", "mul24", "neg", "not", "or", "popc", "prmt", "rcp", "rem",
    "rsqrt", "sad", "selp", "set", "setp", "shf", "shl", "shr", "sin", "slct", "sqrt", "sub",
    "szext", "tanh", "testp", "xor",
];

/// An opcode with its modifiers, such as `ld.const.v2.f32`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Opcode<'a> {
    text: &'a str,
    name_length: usize,
}

impl<'a> Opcode<'a> {
    pub(crate) fn new(text: &'a str) -> Self {
        let first_dot = text.bytes().position(|byte| byte == b'.');
        let name_length = first_dot.unwrap_or(text.len());
        Self { text, name_length }
    }

    /// All of it.
    pub fn text(self) -> &'a str {
        self.text
    }

    /// The part before the first dot: `ld`.
    pub fn name(self) -> &'a str {
        &self.text[..self.name_length]
    }

    /// The other parts, without their dots.
    pub fn modifiers(self) -> impl DoubleEndedIterator<Item = &'a str> {
        let rest = self.text.get(self.name_length + 1..).unwrap_or_default();
        rest.split_terminator(['.'])
    }

    /// Whether it has this modifier, given without its dot.
    pub fn has(self, modifier: &str) -> bool {
        self.modifiers().any(|own| own == modifier)
    }

    /// Whether any of its types is a floating-point one.
    pub fn is_float(self) -> bool {
        self.types().any(|it| it.0.contains('f'))
    }

    /// Whether any of its types holds two values, as `f16x2` does.
    pub fn is_packed(self) -> bool {
        self.types().any(|it| it.0.ends_with("x2"))
    }

    /// Whether the ISA leaves its last bits to the hardware.
    pub fn is_approximation(self) -> bool {
        self.has("approx") || self.has("full")
    }

    /// The state space that it names. A memory access with none is generic.
    pub fn space(self) -> Option<Space> {
        self.modifiers().find_map(Space::named)
    }

    /// Its types in order, each with its size in bytes.
    pub fn types(self) -> impl DoubleEndedIterator<Item = (&'a str, u32)> {
        self.modifiers()
            .filter_map(|name| Some((name, type_bytes(name)?)))
    }

    /// Whether its name is that of arithmetic: see [`Instruction::is_pure`](crate::Instruction::is_pure).
    pub fn is_pure(self) -> bool {
        ARITHMETIC.binary_search(&self.name()).is_ok()
    }

    /// The bytes that one thread's load or store moves.
    pub fn access_bytes(self) -> Option<u32> {
        let length = self.modifiers().find_map(vector_length).unwrap_or(1);
        Some(self.types().next()?.1 * length)
    }
}
