//! What can be promised with no assembler: every block size that could be launched still can.
//!
//! A block has at most 1,024 threads and 65,536 registers, so a kernel that is limited to 64 registers
//! always launches. A kernel that such a limit would hurt, or that cannot take one, is left alone.

use cbank_ptx::{Operand, Term, Value};

use super::{Verifier, Violation};
use crate::program::{Body, FunctionId};
use crate::reason::Harm;
use crate::rewrite::RegisterLimit;

/// With this many, an SM holds as many warps as it can.
const FULL_OCCUPANCY_REGISTERS: u32 = 32;
const FULL_BLOCK_REGISTERS: u32 = 64;
/// What a rewrite and ptxas itself take, beside the values that the PTX keeps alive.
const SPARE_REGISTERS: u32 = 8;

impl Verifier<'_, '_> {
    /// What stands against rewriting a function, or against a kernel's running rewritten code.
    /// `limit` is what the function has been given so far.
    pub fn unassembled(
        &self,
        function: FunctionId,
        is_linked: bool,
        limit: RegisterLimit,
    ) -> Option<Violation> {
        let refuse = |harm| {
            Some(Violation {
                function,
                harm,
                remedy: None,
            })
        };
        if let Some(harm) = self.sums(function).unchecked() {
            return refuse(harm);
        }
        match self.register_limit(function, is_linked) {
            Err(why) => refuse(Harm::RegistersUnchecked(why)),
            Ok(most) => (most.is_some() && most != limit.most).then_some(Violation {
                function,
                harm: Harm::RegistersUnchecked("it needs a register limit"),
                remedy: Some(RegisterLimit { least: None, most }),
            }),
        }
    }

    fn register_limit(&self, id: FunctionId, is_linked: bool) -> Result<Option<u32>, &'static str> {
        let (program, function) = (self.program, self.program.function(id));
        if !function.is_kernel {
            // In a whole program, a function is built within each calling kernel's limit.
            return if is_linked {
                Err("other units may call it")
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
        let needed = bodies().map(register_pressure).sum::<u32>() + SPARE_REGISTERS;
        if !self.can_be_limited(id, is_linked) || bodies().flat_map(|it| &it.calls).any(is_unknown)
        {
            Err("it cannot take a register limit")
        } else if names("%envreg") {
            Err("its whole grid may have to be resident")
        } else if names("%nctaid") && bodies().any(accumulates_floats) {
            Err("its sums depend on the grid's size, which may follow from its occupancy")
        } else if function.required_block.or(function.largest_block).is_some() {
            // ptxas itself keeps within launch bounds.
            Ok(None)
        } else if needed > FULL_BLOCK_REGISTERS {
            Err("it may need more than 64 registers")
        } else {
            Ok(Some(
                needed.next_multiple_of(8).max(FULL_OCCUPANCY_REGISTERS),
            ))
        }
    }
}

/// An estimate of the most 32-bit registers that are alive at once. A register counts from its first
/// mention to its last, and to the end of each loop that it is alive around.
fn register_pressure(Body { code, flow, .. }: &Body) -> u32 {
    let text_of = |the_loop: &cbank_ptx::Loop| {
        let blocks = the_loop.blocks.iter().map(|&it| flow.instructions(it));
        blocks.fold((usize::MAX, 0), |(start, end), it| {
            (start.min(it.start), end.max(it.end - 1))
        })
    };
    let loops: Vec<(usize, usize)> = flow.loops().iter().map(text_of).collect();
    let mut lives = vec![None; code.register_count()];
    for (at, instruction) in code.instructions.iter().enumerate() {
        for register in instruction.operands.iter().flat_map(Operand::registers) {
            lives[register.index()]
                .get_or_insert((at, at, code.register_bytes(register).div_ceil(4)))
                .1 = at;
        }
    }
    let mut changes = vec![0i64; code.instructions.len() + 1];
    for (first, last, words) in lives.into_iter().flatten() {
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
