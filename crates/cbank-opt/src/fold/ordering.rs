//! Keeps each access of a folded body as fresh as the program asked for.
//!
//! Known strides and aligned pointers let ptxas merge accesses that it had to leave apart. ptxas 13.0 then moves a
//! load ahead of an acquire, and gives the merged access the cache operator of its first part.

use cbank_ptx::{Edits, Instruction, Operand, Term};

use crate::fold::draft::Stage;

/// ptxas merges nothing across a fence.
pub(super) fn fence_acquires(stage: &Stage, edits: &mut Edits) {
    for instruction in &stage.body.code.instructions {
        let opcode = instruction.opcode;
        let acquires = match opcode.name() {
            "ld" => opcode.has("acquire"),
            "mbarrier" => opcode.has("try_wait") || opcode.has("test_wait"),
            _ => false,
        };
        if acquires {
            edits.insert(instruction.span.end, " fence.acq_rel.cta;");
        }
    }
}

/// The position of the address of an access that goes past the first cache. Hiding that keeps the access by itself.
pub(super) fn bypassing_address(instruction: &Instruction) -> Option<usize> {
    let opcode = instruction.opcode;
    let bypasses = opcode
        .modifiers()
        .any(|it| matches!(it, "cg" | "cv" | "wt"));
    let position = ["st", "ld"]
        .iter()
        .position(|it| bypasses && *it == opcode.name())?;
    let address = instruction.operands.get(position)?;
    matches!(address, Operand::Address(Term::Register(_), _)).then_some(position)
}
