//! The fields of one 128-bit instruction.

use smallvec::SmallVec;

use super::forms::{
    A, ATOMS_CAS, B, BMOV, C, ELECT, FORMS, Form, HFMA2, IADD, NOP, Operation, Width,
};
use super::operand::{Guard, Operand, Register};

const ZERO_REGISTER: u32 = 255;
const TRUE_PREDICATE: u32 = 7;
const FIRST_BLACKWELL: u32 = 100;

/// One instruction. Its fields are decoded on request.
#[derive(Debug, Clone, Copy)]
pub struct Instruction {
    word: u128,
    pub(super) arch: u32,
}

impl Instruction {
    /// `arch` is such as 90.
    #[inline]
    pub fn new(bytes: [u8; 16], arch: u32) -> Self {
        Self {
            word: u128::from_le_bytes(bytes),
            arch,
        }
    }

    #[inline]
    pub(crate) fn field(self, start: u32, length: u32) -> u32 {
        ((self.word >> start) as u64 & ((1 << length) - 1)) as u32
    }

    pub(crate) fn bit(self, position: u32) -> bool {
        self.field(position, 1) == 1
    }

    pub(crate) fn signed_field(self, start: u32, length: u32) -> i32 {
        (self.field(start, length) << (32 - length)) as i32 >> (32 - length)
    }

    #[inline]
    pub(crate) fn opcode(self) -> u16 {
        self.field(0, 9) as u16
    }

    #[inline]
    fn form(self) -> &'static Form {
        match self.opcode() {
            IADD if self.arch < FIRST_BLACKWELL => &FORMS[usize::from(HFMA2)],
            ATOMS_CAS if self.field(9, 3) == 2 => &FORMS[usize::from(ELECT)],
            BMOV if self.field(9, 3) != 1 => &FORMS[usize::from(NOP)],
            opcode => &FORMS[usize::from(opcode)],
        }
    }

    /// What it computes.
    #[inline]
    pub fn operation(self) -> Operation {
        self.form().operation
    }

    /// Whether the whole warp gets one result.
    pub fn is_uniform(self) -> bool {
        self.form().is_uniform
    }

    /// Whether its operands are uniform registers too.
    fn has_uniform_sources(self) -> bool {
        self.is_uniform() && self.operation() != Operation::ToUniform
    }

    /// The predicate that it runs under, if any.
    pub fn guard(self) -> Option<Guard> {
        let (number, is_negated) = (self.field(12, 3), self.bit(15));
        let predicate = self.predicate(12).filter(|_| !self.has_uniform_sources());
        (number != TRUE_PREDICATE || is_negated).then_some(Guard {
            predicate,
            is_negated,
        })
    }

    pub(crate) fn predicate(self, start: u32) -> Option<Register> {
        let number = self.field(start, 3);
        (number != TRUE_PREDICATE).then_some(Register::Predicate(number as u8))
    }

    fn register(self, start: u32, is_uniform: bool) -> Option<Register> {
        let (number, zero) = match is_uniform && self.arch < FIRST_BLACKWELL {
            true => (self.field(start, 6), 63),
            false => (self.field(start, 8), ZERO_REGISTER),
        };
        let file = if is_uniform {
            Register::Uniform
        } else {
            Register::Lane
        };
        (number != zero).then(|| file(number as u8))
    }

    /// The bytes that each lane loads or stores.
    pub fn access_bytes(self) -> u32 {
        [1, 1, 2, 2, 4, 8, 16, 16][self.field(73, 3) as usize]
    }

    /// The first register of its result, and how many there are.
    pub fn result(self) -> Option<(Register, u8)> {
        let words = match self.form().width {
            Width::Fixed(words) => words,
            Width::PairIf(bit) => 1 + u8::from(self.bit(bit)),
            Width::Access => self.access_bytes().div_ceil(4) as u8,
            Width::Converted => 1 + u8::from(self.field(75, 2) == 3),
            Width::Special => self.special_width(),
        };
        (words > 0).then_some((self.register(16, self.is_uniform())?, words))
    }

    fn special_width(self) -> u8 {
        let is_pair = match (self.operation(), self.field(9, 3)) {
            // The size of a fragment or a texel is not decoded. An index seldom comes from its later words.
            (Operation::PerLane, _) => false,
            _ if self.arch < FIRST_BLACKWELL => false,
            (Operation::Move, form) => form == 2 || self.bit(80),
            (Operation::Select, form) => {
                matches!(form, 2 | 3 | 7) || (self.is_uniform() && form == 6)
            }
            _ => self.bit(74),
        };
        1 + u8::from(is_pair)
    }

    /// Whether it writes a register, in the lanes that run it.
    #[inline]
    pub fn writes(self, register: Register) -> bool {
        // This is the walk's inner loop, and nearly every instruction's result is far from the register.
        let is_far = match register {
            Register::Lane(number) => u32::from(number).wrapping_sub(self.field(16, 8)) >= 4,
            Register::Uniform(number) => {
                u32::from(number).wrapping_sub(self.field(16, 6)) % 64 >= 4
            }
            Register::Predicate(_) => false,
        };
        !is_far && self.writes_nearby(register)
    }

    fn writes_nearby(self, register: Register) -> bool {
        const R2P: u16 = 0x004;
        match register {
            Register::Predicate(number) if self.opcode() == R2P => self.bit(32 + u32::from(number)),
            Register::Predicate(_) => {
                let mut written = self.form().predicates_out.iter();
                !self.is_uniform() && written.any(|&start| self.predicate(start) == Some(register))
            }
            _ => (self.result())
                .is_some_and(|(first, words)| register.word_of(first).is_some_and(|it| it < words)),
        }
    }

    /// Its operands a, b and c. Of a load, a is the register in its address.
    pub fn sources(self) -> [Operand; 3] {
        let is_uniform = self.has_uniform_sources();
        let register = |start, is_uniform| {
            self.register(start, is_uniform)
                .map_or(Operand::ZERO, Operand::Register)
        };
        let (middle, last) = (register(32, is_uniform), register(64, is_uniform));
        let immediate = Operand::Immediate(self.field(32, 32));
        let bank = Operand::Bank {
            bank: self.field(54, 5) as u8,
            offset: self.field(38, 16),
        };
        // Bits 9 to 11 tell what the middle field holds, and whether that is b or c.
        let (b, c) = match (self.operation(), self.field(9, 3)) {
            (Operation::StoreLocal | Operation::StoreShared, _) => (middle, last),
            (Operation::Store, 1) if self.opcode() == 0x185 => (last, last),
            (Operation::Store, _) => (middle, last),
            (Operation::Shuffle, 1 | 2) => (middle, Operand::ZERO),
            (Operation::Shuffle, _) => (Operand::Immediate(self.field(53, 5)), Operand::ZERO),
            (Operation::Move, 2) => (Operand::Immediate(self.field(24, 32)), last),
            (Operation::Select, 3) => (middle, last),
            (_, 1) => (middle, last),
            (_, 2) => (last, immediate),
            (_, 3) => (last, bank),
            (_, 4) => (immediate, last),
            (_, 5) => (bank, last),
            (_, 6) => (register(32, true), last),
            _ => (last, register(32, true)),
        };
        let used = self.form().sources;
        // With no third operand, the middle field is the second in every form.
        let is_swapped = matches!(self.field(9, 3), 2 | 3 | 7)
            && !matches!(
                (self.operation(), self.field(9, 3)),
                (Operation::Move | Operation::Shuffle, _) | (Operation::Select, 3)
            );
        let b = if is_swapped && used & C == 0 { c } else { b };
        // `LEA` has a third operand only for the high half of a value that is not sign-extended.
        let lacks_c = self.operation() == Operation::ShiftAdd && (!self.bit(80) || self.bit(73));
        let used = if lacks_c { used & !C } else { used };
        [(A, register(24, is_uniform)), (B, b), (C, c)]
            .map(|(slot, it)| if used & slot == 0 { Operand::ZERO } else { it })
    }

    /// The lanes' own predicates that it reads, apart from its guard.
    pub fn predicates(self) -> SmallVec<[Register; 3]> {
        const PLOP3: u16 = 0x01c;
        const ISETP: u16 = 0x00c;
        let is_read = |&start: &u32| match (self.opcode(), start) {
            _ if self.is_uniform() => false,
            (PLOP3, 68) => !self.bit(67),
            (ISETP, 68) => self.bit(72),
            _ => true,
        };
        let fields = self.form().predicates_in.iter().copied().filter(is_read);
        fields.filter_map(|start| self.predicate(start)).collect()
    }

    /// Whether it is a load from a bank that can take an index. This is quicker than [`operation`](Self::operation).
    #[inline]
    pub(crate) fn may_index_a_bank(self) -> bool {
        matches!(self.opcode(), 0x0bb | 0x182 | 0x1ac) && self.field(24, 8) != ZERO_REGISTER
    }

    /// The bank and the fixed part of the address, if it loads from a bank.
    pub fn bank_address(self) -> Option<(u8, i32)> {
        const LDCU: u16 = 0x1ac;
        let offset = match self.opcode() {
            _ if self.operation() != Operation::LoadConstant => return None,
            LDCU => self.signed_field(37, 17),
            _ if self.sources()[0] == Operand::ZERO => self.field(38, 16) as i32,
            _ => self.signed_field(38, 16),
        };
        Some((self.field(54, 5) as u8, offset))
    }

    /// The register in its address, if it stores to global memory or is an atomic there.
    pub(crate) fn written_address(self) -> Option<Register> {
        let is_atomic = matches!(
            self.opcode(),
            0x18a | 0x18b | 0x18e | 0x1a2 | 0x1a3 | 0x1a6 | 0x1a8 | 0x1a9
        );
        self.register(24, false)
            .filter(|_| is_atomic || self.operation() == Operation::Store)
    }

    /// Whether a load is strong, as one that is `volatile` or atomic is. It holds from sm_80 on.
    pub(crate) fn is_strong(self) -> bool {
        const WEAK: u32 = 0;
        const READ_ONLY: u32 = 4;
        !matches!(self.field(77, 4), WEAK | READ_ONLY)
    }

    /// The fixed part of the address of a load from the stack, or a store to it.
    pub fn stack_offset(self) -> i32 {
        self.signed_field(40, 24)
    }
}
