//! Keeps the number of registers that ptxas gives a function within limits.

use std::collections::BTreeMap;

use cbank_analysis::{Body, FunctionId, Program};
use cbank_ptx::Edits;

use crate::emit::lines::{Lines, emit};

/// ptxas counts this many registers beside those that hold values.
const RESERVED_REGISTERS: u32 = 3;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct RegisterLimit {
    pub least: Option<u32>,
    pub most: Option<u32>,
}

pub(crate) type RegisterLimits = BTreeMap<FunctionId, RegisterLimit>;

/// It adds no line.
pub(crate) fn limit_registers(program: &Program, limits: &RegisterLimits, edits: &mut Edits) {
    for (&id, limit) in limits {
        let function = program.function(id);
        let Some(body) = function.body else { continue };
        match (function.register_limit, limit.most) {
            (Some((own, span)), Some(most)) => {
                edits.replace(span, format!(".maxnreg {}", own.min(most)))
            }
            (None, Some(most)) => edits.insert(body.start, format!(" .maxnreg {most} ")),
            (_, None) => {}
        }
        if let Some(least) = limit.least {
            add_dead_code(program, id, ballast(least), edits);
        }
    }
}

/// Adds code that never runs, and no line. It can read `%cbank_depth`.
pub(crate) fn add_dead_code(program: &Program, id: FunctionId, dead: Lines, edits: &mut Edits) {
    let mut code = Lines::default();
    emit!(code, "{{ .reg .pred %cbank_skip; .reg .b32 %cbank_depth;");
    // ptxas does not know that a grid's depth is at least 1.
    emit!(code, "mov.u32 %cbank_depth, %nctaid.z;");
    emit!(code, "setp.ne.u32 %cbank_skip, %cbank_depth, 0;");
    emit!(code, "@%cbank_skip bra $cbank_held;");
    emit!(code, "{} exit; $cbank_held: }}", dead.0);
    // At the start, its test would delay the thread's first load.
    let place = program.find_body(id).and_then(last_return);
    edits.insert(place.unwrap_or(program.body_start(id)), code.on_one_line());
}

/// Where the last `ret` that can be reached stands in the text.
fn last_return(Body { code, flow, .. }: &Body) -> Option<u32> {
    let mut instructions = code.instructions.iter().enumerate();
    let (_, last) =
        instructions.rfind(|(at, it)| it.opcode.name() == "ret" && flow.block_of(*at).is_some())?;
    Some(last.span.start)
}

/// Code that keeps enough values alive to need this many registers.
fn ballast(registers: u32) -> Lines {
    let (count, mut code) = (registers - RESERVED_REGISTERS, Lines::default());
    emit!(code, ".reg .b32 %cbank_held<{count}>;");
    for index in 0..count {
        emit!(
            code,
            "ld.volatile.shared.b32 %cbank_held{index}, [%cbank_depth];"
        );
    }
    for index in 0..count {
        emit!(
            code,
            "st.volatile.shared.b32 [%cbank_depth], %cbank_held{index};"
        );
    }
    code
}

/// This many instructions that only the ALU can run.
pub(crate) fn counterweight(instructions: usize) -> Lines {
    let mut code = Lines::default();
    emit!(code, ".reg .b32 %cbank_a, %cbank_b;");
    emit!(code, "mov.u32 %cbank_a, %tid.x; mov.u32 %cbank_b, %laneid;");
    for _ in 0..instructions.div_ceil(2) {
        emit!(code, "xor.b32 %cbank_a, %cbank_a, %cbank_b;");
        emit!(
            code,
            "shf.l.wrap.b32 %cbank_b, %cbank_b, %cbank_a, %cbank_a;"
        );
    }
    emit!(code, "st.volatile.shared.b32 [%cbank_a], %cbank_b;");
    code
}
