//! Escape analysis: what an instruction does with an address that it is given.

use cbank_ptx::{InstructionId, Operand, Space, Term};

use super::view::View;
use crate::program::FunctionId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// It computes another value from it, whose [`Origin`](crate::proof::Origin) tells the rest.
    Derive,
    Compare,
    /// It converts it to another space.
    Convert,
    Load,
    Store,
    /// It passes it to a function of this module, as or within the parameter at this position.
    Pass {
        callee: FunctionId,
        position: usize,
    },
    /// The address goes where it cannot be followed.
    Escape,
}

impl Use {
    /// What an instruction does with any address in one of its sources.
    pub fn of(view: View, at: InstructionId, source: &Operand) -> Self {
        let instruction = &view.body.code.instructions[at];
        let is_address = matches!(source, Operand::Address(..));
        // A result in a register leaves the function without any instruction naming it.
        let results = &view.program.function(view.function).returns;
        let may_be_returned = results.iter().any(|it| it.space == Space::Register);
        match instruction.opcode.name() {
            _ if !instruction.is_known() || may_be_returned => Self::Escape,
            "ld" | "ldu" | "prefetch" | "prefetchu" if is_address => Self::Load,
            "st" | "atom" | "red" if is_address => Self::Store,
            "st" if instruction.opcode.space() == Some(Space::Param) => {
                Self::as_argument(view, at).unwrap_or(Self::Escape)
            }
            "cvta" => Self::Convert,
            "setp" | "isspacep" => Self::Compare,
            _ if instruction.is_pure() => Self::Derive,
            _ => Self::Escape,
        }
    }

    /// The argument of the next call that an `st.param` fills.
    fn as_argument(view: View, store: InstructionId) -> Option<Self> {
        let (body, calls) = (view.body, &view.body.calls);
        let Operand::Address(argument @ Term::Symbol(_), _) =
            body.code.instructions[store].operands[0]
        else {
            return None;
        };
        let &(call, callee) = calls.get(calls.partition_point(|&(at, _)| at < store))?;
        let arguments = body.code.instructions[call].call()?.arguments;
        let position = arguments.iter().position(|&it| it == argument)?;
        let is_next = body.flow.block_of(call) == body.flow.block_of(store);
        is_next.then_some(Self::Pass {
            callee: callee?,
            position,
        })
    }
}
