//! `global`: a load goes through its generic address, and so through the ordinary data cache.
//!
//! It reads the very same bytes, so there is no copy to go stale.
//!
//! The table's address is converted once, where it is taken, and the arithmetic on it is repeated on a
//! shadow register. That is the code a compiler makes for a generic pointer. Converting at each load
//! instead makes ptxas fetch the bank's base again under every condition, so only a load whose
//! address cannot be followed does that.

use std::collections::BTreeSet;

use cbank_ptx::{Edits, InstructionId, Register, Space};
use rustc_hash::FxHashSet;

use super::{Lines, Loads, emit, guard_of, space_name};
use crate::address::{Origin, Origins, Root, converts_to_bank};
use crate::load::Load;
use crate::program::{Body, FunctionId, Program};

/// No instruction that keeps a pointer a pointer has more.
const MOST_OPERANDS: usize = 4;
const CONVERTED: &str = "%cbank_generic";

fn shadow(register: Register) -> String {
    format!("%cbank_g{}", register.index())
}

pub(super) fn rewrite<'l>(
    program: &Program,
    function: FunctionId,
    moved: impl Iterator<Item = &'l Load>,
    loads: &Loads,
    prologue: &mut Lines,
    edits: &mut Edits,
) {
    let body = program.body(function);
    let mut origins = Origins::new(program, function);
    let mut seen = FxHashSet::default();
    let mut declarations = BTreeSet::new();
    for (load, base) in moved.filter_map(|it| Some((it, it.register()?))) {
        let instruction = &body.code.instructions[load.instruction];
        let address = body.flow.value_before(load.instruction, base);
        let in_same_space = |root: &Root| {
            root.table()
                .map_or(Space::Const, |table| program.declaration(table).space)
                == load.space
        };
        let can_follow = matches!(origins.of(address), Origin::Pointer(roots) if roots.iter().all(in_same_space));
        if can_follow && body.code.register_bytes(base) == 8 {
            for (id, register) in origins.paths_to(address, &mut seen) {
                let code = repeat_on_shadows(body, &mut origins, id, register, load.space);
                edits.insert(body.code.instructions[id].span.start, code.0);
            }
            declarations.insert(format!(
                "%cbank_g<{}>",
                body.code.register_count() + MOST_OPERANDS
            ));
            loads.retarget(load, "", &shadow(base), load.offset, edits);
        } else {
            edits.insert(instruction.span.start, convert_at_load(body, load, base).0);
            declarations.insert(CONVERTED.to_owned());
            loads.retarget(load, "", CONVERTED, 0, edits);
        }
    }
    for declaration in declarations {
        emit!(prologue, ".reg .b64 {declaration};");
    }
}

/// The same instruction, with each address in it replaced by its generic twin.
fn repeat_on_shadows(
    body: &Body,
    origins: &mut Origins,
    id: InstructionId,
    written: Register,
    space: Space,
) -> Lines {
    let instruction = &body.code.instructions[id];
    let mut code = Lines::default();
    let mut operands = vec![shadow(written)];
    for (index, source) in (1..).zip(instruction.sources()) {
        let text = body.code.operand_text(instruction, index);
        let is_address =
            !converts_to_bank(instruction) && origins.of_operand(id, source) != Origin::Number;
        operands.push(match source.register() {
            _ if !is_address => text.to_owned(),
            Some(register) => shadow(register),
            None => {
                // A register past the function's own, one for each operand.
                let converted = format!("%cbank_g{}", body.code.register_count() + index);
                emit!(code, "mov.u64 {converted}, {text};");
                emit!(
                    code,
                    "cvta.{}.u64 {converted}, {converted};",
                    space_name(space)
                );
                converted
            }
        });
    }
    let opcode = if converts_to_bank(instruction) {
        "mov.u64"
    } else {
        instruction.opcode.text()
    };
    emit!(
        code,
        "{}{opcode} {};",
        guard_of(body, instruction),
        operands.join(", ")
    );
    code
}

/// The base alone may lie outside the bank, where `cvta` is undefined, so the offset is added first.
fn convert_at_load(body: &Body, load: &Load, base: Register) -> Lines {
    let mut code = Lines::default();
    let name = body.code.register_name(base);
    if body.code.register_bytes(base) == 4 {
        emit!(code, "cvt.u64.u32 {CONVERTED}, {name};");
        emit!(code, "add.s64 {CONVERTED}, {CONVERTED}, {};", load.offset);
        emit!(code, "and.b64 {CONVERTED}, {CONVERTED}, 0xffffffff;");
    } else {
        emit!(code, "add.s64 {CONVERTED}, {name}, {};", load.offset);
    }
    emit!(
        code,
        "cvta.{}.u64 {CONVERTED}, {CONVERTED};",
        space_name(load.space)
    );
    code
}
