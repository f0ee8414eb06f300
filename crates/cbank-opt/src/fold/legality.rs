//! Which kernels can get a folded body, which callees a folded copy, and which values fit.

use cbank_analysis::proof::BesideRecursion;
use cbank_analysis::{FunctionId, Program};
use cbank_binary::REWRITE_MARKER;
use cbank_ptx::{Instruction, Linkage, Operand, Space, Symbol, Term};

use crate::assembler::machine::Machine;
use crate::emit::version::whole_body;
use crate::fold::approximations::evaluated_by_ptxas;
use crate::fold::known::{Binding, LARGEST_BLOCK, LARGEST_GRID};
use crate::fold::pairs::untreatable;
use crate::fold::rounding::state_rounding;
use crate::fold::slot::Slot;
use crate::fold::sources::Reads;
use crate::options::fold::source::Source;
use crate::options::fold::value::{Type, Value};
use crate::plan::fold::{Misfit, Unfolded};
use crate::plan::reason::{Harm, Obstacle};
use crate::validate::faults::possible_fault;

/// What stands against folding a kernel, whatever the values.
pub(super) fn obstacle(
    program: &Program,
    kernel: FunctionId,
    recursion: &BesideRecursion,
) -> Option<Unfolded> {
    let module = program.module;
    let line = module
        .not_understood
        .or_else(|| not_understood(program, kernel));
    let has_code = !program.body(kernel).code.instructions.is_empty();
    Some(match line {
        _ if module.lookup(REWRITE_MARKER).is_some() => Unfolded::AlreadyRewritten,
        _ if module.debug => Unfolded::Illegal(Obstacle::DebugBuild),
        Some(line) => Unfolded::Illegal(Obstacle::NotUnderstood { line }),
        _ if recursion.contains(kernel) => Unfolded::Recursion,
        _ if whole_body(program, kernel).is_none() || !has_code => {
            Unfolded::Illegal(Obstacle::CannotVersion)
        }
        _ => return None,
    })
}

/// An unknown instruction may be an approximation, so it counts too.
fn not_understood(program: &Program, id: FunctionId) -> Option<u32> {
    let unknown = program
        .body(id)
        .code
        .instructions
        .iter()
        .find(|it| !it.is_known());
    program
        .function(id)
        .not_understood
        .or(unknown.map(|it| it.line))
}

/// Whether a copy of a function would do the same as the function, and can trust its arguments to stay.
pub(super) fn can_copy_callee(
    program: &Program,
    [kernel, id]: [FunctionId; 2],
    before: &[Machine],
) -> bool {
    let Some(body) = program
        .find_body(id)
        .filter(|it| !it.code.instructions.is_empty())
    else {
        return false;
    };
    let only_loads_parameters = |instruction: &Instruction| {
        let mut terms = instruction.operands.iter().flat_map(Operand::terms);
        instruction.opcode.name() == "ld"
            || !terms.any(|it| matches!(it, Term::Symbol(Symbol::Param(_))))
    };
    !program.function(id).is_kernel
        && program.function(id).linkage != Linkage::Weak
        && not_understood(program, id).is_none()
        && body
            .code
            .locals
            .iter()
            .all(|it| matches!(it.space, Space::Param | Space::Local))
        && body.code.instructions.iter().all(only_loads_parameters)
        && !state_rounding(program, id, before).1
        && compiled_unlike(program, [kernel, id], before).is_none()
}

/// What ptxas may have made of a function in a way that a folded body cannot repeat.
pub(super) fn compiled_unlike(
    program: &Program,
    ids: [FunctionId; 2],
    before: &[Machine],
) -> Option<Unfolded> {
    let evaluated = evaluated_by_ptxas(program, ids, before);
    evaluated
        .map(|line| Unfolded::Approximation { line })
        .or_else(|| {
            let merging = untreatable(program, ids, before).map(|line| Harm::Merging { line });
            let harm = merging.or_else(|| possible_fault(program.body(ids[1])))?;
            Some(Unfolded::RolledBack(harm))
        })
}

/// Finds what a kernel reads under a source's name, and the value's bits there.
pub(super) fn bind(
    (program, kernel): (&Program, FunctionId),
    reads: &Reads,
    (source, value): (&Source, Value),
) -> Result<(Binding, Type), Misfit> {
    // A size also bounds the thread's or the block's index, so it need not be read.
    let (slot, largest) = match *source {
        Source::BlockDim(axis) => (Slot::BlockDim(axis), Some(LARGEST_BLOCK[axis as usize])),
        Source::GridDim(axis) => (Slot::GridDim(axis), Some(LARGEST_GRID[axis as usize])),
        Source::Parameter { index, offset } => (Slot::Parameter { index, offset }, None),
        Source::Constant { ref symbol, offset } => {
            let variable =
                constant_named((program, kernel), reads, symbol).ok_or(Misfit::NotRead)?;
            (Slot::Constant { variable, offset }, None)
        }
    };
    let ty = match reads.get(&slot) {
        _ if largest.is_some() => Type::Int32,
        Some(read) if read.is_pointer() && (value != Value::Aligned || !read.is_listed()) => {
            return Err(Misfit::Pointer);
        }
        Some(read) => read.ty(),
        None => return Err(Misfit::NotRead),
    };
    let bits = ty.bits(value).ok_or(Misfit::OtherType(ty))?;
    if largest.is_some_and(|it| !(1..=it.into()).contains(&bits)) {
        return Err(Misfit::Impossible);
    }
    let bytes = ty.bytes();
    Ok((Binding { slot, bytes, bits }, ty))
}

/// The variable of this name that a kernel reads, if a guard at the kernel's start can name it.
fn constant_named(
    (program, kernel): (&Program, FunctionId),
    reads: &Reads,
    name: &str,
) -> Option<u32> {
    let mut variables = Vec::from_iter(reads.keys().filter_map(|slot| match *slot {
        Slot::Constant { variable, .. } => Some(variable),
        _ => None,
    }));
    variables.dedup();
    variables.into_iter().find(|&index| {
        let (variable, function) = (
            &program.module.variables[index as usize],
            program.function(kernel),
        );
        let mut own = program
            .body(kernel)
            .code
            .locals
            .iter()
            .chain(&function.params);
        (variable.name == name || cbank_binary::demangle(variable.name) == name)
            && variable.space_span.start < function.signature.start
            && own.all(|it| it.name != variable.name)
    })
}
