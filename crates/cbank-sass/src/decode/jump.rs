//! The instructions that steer control flow.

use super::instruction::Instruction;

/// What an instruction does to control flow. A distance counts instructions, from the next one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Jump {
    /// `BRA`.
    Branch(i32),
    /// `BRX`: a jump through a table.
    Indirect,
    /// `CALL.REL`, which the compiler also uses as a plain branch.
    Call(i32),
    /// A call of another section's function.
    FarCall,
    /// `RET`.
    Return,
    /// `EXIT`.
    Exit,
    /// `BSSY`: lanes that part after it wait for each other at the `BSYNC` just before its target.
    Fork(i32),
}

impl Instruction {
    /// What it does to control flow, if anything.
    #[inline]
    pub fn jump(self) -> Option<Jump> {
        if !(0x143..=0x158).contains(&self.opcode()) {
            return None;
        }
        let distance = || match self.arch {
            ..90 => self.signed_field(36, 28),
            _ => (self.signed_field(34, 24) << 8 | self.field(16, 8) as i32) >> 2,
        };
        Some(match self.opcode() {
            0x143 => Jump::FarCall,
            0x144 if self.field(9, 3) == 4 => Jump::Call(distance()),
            0x144 => Jump::FarCall,
            0x145 => Jump::Fork(self.signed_field(36, 28)),
            0x147 => Jump::Branch(distance()),
            0x149 | 0x158 => Jump::Indirect,
            0x14d => Jump::Exit,
            0x150 => Jump::Return,
            _ => return None,
        })
    }

    /// Whether some lanes may pass a jump by. Besides its guard it can test a second predicate, a
    /// uniform one, or whether the warp has diverged.
    pub fn is_conditional(self) -> bool {
        let has_mode = matches!(self.jump(), Some(Jump::Branch(_)))
            && (self.field(32, 2) != 0 || self.field(9, 3) != 4);
        self.guard().is_some() || self.predicate(87).is_some() || has_mode
    }
}
