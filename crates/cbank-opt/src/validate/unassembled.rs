//! What can be promised with no assembler: every block size that could be launched still can.
//!
//! A block has at most 1,024 threads and 65,536 registers, so a kernel that is limited to 64 registers
//! always launches. A kernel that such a limit would hurt, or that cannot take one, is left alone.

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::{Operand, Space, Term, Value};

use crate::emit::registers::RegisterLimit;
use crate::plan::reason::{Harm, Unchecked};
use crate::validate::compare::can_be_limited;
use crate::validate::rounding::Rounding;
use crate::validate::violation::Violation;

/// With this many, an SM holds as many warps as it can.
const FULL_OCCUPANCY_REGISTERS: u32 = 32;
const FULL_BLOCK_REGISTERS: u32 = 64;
/// What a rewrite and ptxas itself take, beside the values that the PTX keeps alive.
const SPARE_REGISTERS: u32 = 8;

/// What stands against rewriting a function, or against a kernel's running rewritten code.
pub(crate) fn without_assembler(
    (program, function): (&Program, FunctionId),
    rounding: &Rounding,
    is_linked: bool,
) -> Option<Violation> {
    let of_sums = rounding.sums(function).unchecked();
    if let Some(harm) = of_sums.or_else(|| rounding.merging(function, None)) {
        return Some(Violation::new(function, harm));
    }
    let (why, most) = match register_limit(program, function, is_linked) {
        Ok(most) => (Unchecked::ManyRegisters, Some(most?)),
        Err(why) => (why, None),
    };
    let (harm, remedy) = (
        Harm::RegistersUnchecked(why),
        RegisterLimit { least: None, most },
    );
    Some(Violation {
        function,
        harm,
        remedy,
    })
}

fn register_limit(
    program: &Program,
    id: FunctionId,
    is_linked: bool,
) -> Result<Option<u32>, Unchecked> {
    let function = program.function(id);
    if !function.is_kernel {
        // In a whole program, a function is built within each calling kernel's limit.
        return if is_linked {
            Err(Unchecked::Exported)
        } else {
            Ok(None)
        };
    }
    let functions = program.reach(id).functions;
    let bodies = || functions.iter().filter_map(|&it| program.find_body(it));
    let names = |name: &str| {
        let operands = bodies()
            .flat_map(|it| &it.code.instructions)
            .flat_map(|it| &it.operands);
        operands
            .flat_map(Operand::terms)
            .any(|it| matches!(it, Term::Name(own) if own.starts_with(name)))
    };
    let is_unknown = |&(_, callee): &(_, Option<FunctionId>)| {
        callee.is_none_or(|it| program.function(it).alias_of.is_some())
    };
    // A call saves what its caller keeps alive, so only one callee's values are added to the kernel's.
    let callees = functions
        .iter()
        .filter(|&&it| it != id)
        .filter_map(|&it| program.find_body(it));
    let needed = register_pressure(program.body(id))
        + callees.map(register_pressure).max().unwrap_or(0)
        + SPARE_REGISTERS;
    if !can_be_limited(program, id, is_linked) || bodies().flat_map(|it| &it.calls).any(is_unknown)
    {
        Err(Unchecked::NoLimit)
    } else if program.may_wait_for_its_grid(id) {
        Err(Unchecked::GridBarrier)
    } else if names("%nctaid") && bodies().any(accumulates_floats) {
        Err(Unchecked::GridSums)
    } else if function.required_block.or(function.largest_block).is_some() {
        // ptxas itself keeps within launch bounds.
        Ok(None)
    } else if needed > FULL_BLOCK_REGISTERS {
        Err(Unchecked::ManyRegisters)
    } else {
        Ok(Some(
            needed.next_multiple_of(8).max(FULL_OCCUPANCY_REGISTERS),
        ))
    }
}

/// An estimate of the most 32-bit registers that are alive at once. A register counts from its first
/// mention to its last, and to the end of each loop that it is alive around. One that only
/// holds a constant does not count, since ptxas reads that again where it is needed.
fn register_pressure(Body { code, flow, .. }: &Body) -> u32 {
    let text_of = |the_loop: &cbank_ptx::Loop| {
        let blocks = the_loop.blocks.iter().map(|&it| flow.instructions(it));
        blocks.fold((usize::MAX, 0), |(start, end), it| {
            (start.min(it.start), end.max(it.end - 1))
        })
    };
    let loops: Vec<(usize, usize)> = flow.loops().iter().map(text_of).collect();
    let mut lives = vec![None; code.register_count()];
    let mut writes = vec![0u32; code.register_count()];
    for (at, instruction) in code.instructions.iter().enumerate() {
        instruction.written().for_each(|it| writes[it.index()] += 1);
        for register in instruction.operands.iter().flat_map(Operand::registers) {
            lives[register.index()]
                .get_or_insert((at, at, code.register_bytes(register).div_ceil(4)))
                .1 = at;
        }
    }
    let mut changes = vec![0i64; code.instructions.len() + 1];
    let is_free = |at: usize| {
        let instruction = &code.instructions[at];
        let is_copy = match instruction.opcode.name() {
            "ld" => matches!(
                instruction.opcode.space(),
                Some(Space::Const | Space::Param)
            ),
            name => name == "mov",
        };
        let has_no_input = instruction
            .sources()
            .iter()
            .all(|it| it.registers().next().is_none());
        is_copy && has_no_input && instruction.written().all(|it| writes[it.index()] == 1)
    };
    for (first, last, words) in lives.into_iter().flatten().filter(|it| !is_free(it.0)) {
        let around = flow
            .block_of(last)
            .into_iter()
            .flat_map(|it| flow.loops_around(it));
        let ends = around
            .map(|it| loops[it])
            .filter(|&(start, _)| first < start);
        changes[first] += i64::from(words);
        changes[ends.fold(last, |last, (_, end)| last.max(end))] -= i64::from(words);
    }
    let alive = changes.iter().scan(0, |alive, change| {
        *alive += change;
        Some(*alive)
    });
    alive.max().unwrap_or(0) as u32
}

/// Whether a loop adds to a float that it carries from one iteration to the next.
fn accumulates_floats(Body { code, flow, .. }: &Body) -> bool {
    code.instructions
        .iter()
        .enumerate()
        .any(|(at, instruction)| {
            let is_carried = |register| match flow.value_before(at, register) {
                Value::Merged(block, _) => flow.loops_around(block).next().is_some(),
                _ => false,
            };
            matches!(instruction.opcode.name(), "add" | "sub" | "fma" | "mad")
                && instruction
                    .opcode
                    .types()
                    .any(|(name, _)| name.contains('f'))
                && instruction
                    .sources()
                    .iter()
                    .flat_map(Operand::registers)
                    .any(is_carried)
        })
}
