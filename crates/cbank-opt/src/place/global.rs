//! `global`: a load goes through its generic address, and so through the ordinary data cache.
//!
//! It reads the very same bytes, so there is no copy to go stale.
//!
//! The table's address is converted once, where it is taken, and the arithmetic on it is repeated on a
//! shadow register. That is the code a compiler makes for a generic pointer. Converting at each load
//! instead makes ptxas fetch the bank's base again under every condition, so only a load with a
//! 32-bit address does that. A guarded load gets its address from its guard.

use std::collections::BTreeSet;

use cbank_analysis::proof::{Origins, View};
use cbank_analysis::{Body, Load};
use cbank_model::Placement;
use cbank_ptx::{Operand, Register};
use rustc_hash::FxHashSet;

use crate::access::kernel::Access;
use crate::emit::lines::{Lines, Target, cached, emit, shadow_instruction, space_name};
use crate::place::method::{Method, Source};
use crate::place::rewriter::Rewriter;

/// No instruction that keeps a pointer a pointer has more.
const MOST_OPERANDS: usize = 4;
const CONVERTED: &str = "%cbank_generic";

fn shadow(register: Register) -> String {
    format!("%cbank_g{}", register.index())
}

pub(super) const GLOBAL: Method = Method {
    placement: Placement::Global,
    check: |legality, read| legality.can_move(read),
    source: Source::InPlace(rewrite),
};

fn rewrite(
    Rewriter {
        view,
        loads,
        prologue,
        edits,
        ..
    }: &mut Rewriter,
    moved: &[&Access],
) {
    let (View { program, body, .. }, mut origins) = (*view, Origins::new(*view));
    let mut seen = FxHashSet::default();
    let mut declarations = BTreeSet::new();
    for (read, base) in moved
        .iter()
        .filter_map(|it| Some((it, it.load.register()?)))
    {
        let load = &read.load;
        let guarded = loads.guarded.get(&load.instruction);
        let (base, offset) = if let Some(generic) = guarded.and_then(|it| it.generic.clone()) {
            generic
        } else if body.code.register_bytes(base) == 8 {
            let address = body.flow.value_before(load.instruction, base);
            for (id, register) in origins.paths_to(address, &mut seen) {
                let convert = |_: &Operand, index, code: &mut Lines| {
                    // A register past the function's own, one for each operand.
                    let converted = format!("%cbank_g{}", body.code.register_count() + index);
                    let table = body.code.operand_text(&body.code.instructions[id], index);
                    emit!(code, "mov.u64 {converted}, {table};");
                    emit!(
                        code,
                        "cvta.{}.u64 {converted}, {converted};",
                        space_name(load.space)
                    );
                    converted
                };
                let code = shadow_instruction(body, &mut origins, (id, register), shadow, convert);
                edits.insert(body.code.instructions[id].span.start, code.0);
            }
            let count = body.code.register_count() + MOST_OPERANDS;
            declarations.insert(format!("%cbank_g<{count}>"));
            (shadow(base), load.offset)
        } else {
            let start = body.code.instructions[load.instruction].span.start;
            edits.insert(start, convert_at_load(body, load, base).0);
            declarations.insert(CONVERTED.to_owned());
            (CONVERTED.to_owned(), 0)
        };
        let target = Target {
            qualifiers: cached(program.module),
            base: &base,
            offset,
        };
        loads.retarget(load, target, read.extent.piece, edits);
    }
    for declaration in declarations {
        emit!(prologue, ".reg .b64 {declaration};");
    }
}

/// The base alone may lie outside the bank, where `cvta` is undefined, so the offset is added first.
fn convert_at_load(body: &Body, load: &Load, base: Register) -> Lines {
    let mut code = Lines::default();
    let name = body.code.register_name(base);
    emit!(code, "cvt.u64.u32 {CONVERTED}, {name};");
    emit!(code, "add.s64 {CONVERTED}, {CONVERTED}, {};", load.offset);
    emit!(code, "and.b64 {CONVERTED}, {CONVERTED}, 0xffffffff;");
    emit!(
        code,
        "cvta.{}.u64 {CONVERTED}, {CONVERTED};",
        space_name(load.space)
    );
    code
}
