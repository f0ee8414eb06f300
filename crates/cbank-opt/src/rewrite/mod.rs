//! Turns choices into edits, with one file for each kind of rewrite.
//!
//! Every name that is added starts with `%cbank_`, `__cbank_` or `$cbank_`.

mod copy_in;
mod global;
mod indices;
mod loads;
mod quartet;
mod redirect;
pub(crate) mod spill;

use std::collections::{BTreeMap, BTreeSet};

use cbank_binary::REWRITE_MARKER;
use cbank_ptx::{Edits, Instruction, Module, Space, Spliced};

use crate::Placement;
use crate::choose::Choices;
use crate::load::Load;
use crate::program::{Body, FunctionId, Program, Table};
use crate::staging::COPY_ALIGNMENT;
use loads::Loads;

/// The register limit to put on each kernel.
pub(crate) type Caps = BTreeMap<FunctionId, u32>;

/// Applies the choices and the caps, and marks the module.
pub(crate) fn apply(program: &Program, choices: &Choices, caps: &Caps) -> Spliced {
    let mut edits = Edits::default();
    let module = program.module;
    if module.lookup(REWRITE_MARKER).is_none() {
        edits.insert(
            module.header_end,
            format!("\n.global .align 1 .b8 {REWRITE_MARKER}[1];"),
        );
    }
    let widenings = choices.widenings.values();
    let realigned: BTreeSet<Table> = widenings.flat_map(|it| &it.realigned).copied().collect();
    // Tables that are declared together share their alignment.
    let spans = realigned
        .iter()
        .filter_map(|&it| program.declaration(it).align_span);
    for (_, span) in BTreeMap::from_iter(spans.map(|span| (span.start, span))) {
        edits.replace(span, COPY_ALIGNMENT.to_string());
    }
    for (function, body) in program.bodies().filter(|&(id, _)| choices.moves_in(id)) {
        let mut code = Lines::default();
        let merges = choices
            .widenings
            .get(&function)
            .map_or(&[][..], |it| &it.merges);
        let loads = Loads::new(body, merges, &mut code);
        let is_global =
            |load: &&Load| choices.loads[&(function, load.instruction)].0 == Placement::Global;
        let moved = body.loads.iter().filter(is_global);
        global::rewrite(program, function, moved, &loads, &mut code, &mut edits);
        if let Some(staging) = choices.stagings.get(&function) {
            copy_in::emit(program, staging, &realigned, &mut code);
            redirect::rewrite(program, function, staging, &loads, &mut code, &mut edits);
        }
        // This is before the first label and the first early return.
        let opening = program.function(function).body.map_or(0, |body| body.start);
        edits.insert(opening + 1, format!("\n\t{}", code.0.trim_end()) + "\n");
    }
    cap_registers(module, caps, &mut edits);
    edits.apply(module.source)
}

/// Adds `.maxnreg` without adding a line.
fn cap_registers(module: &Module, caps: &Caps, edits: &mut Edits) {
    for (&kernel, cap) in caps {
        let function = &module.functions[kernel];
        match (function.register_limit, function.body) {
            (Some((limit, span)), _) => {
                edits.replace(span, format!(".maxnreg {}", limit.min(*cap)))
            }
            (None, Some(body)) => edits.insert(body.start, format!(" .maxnreg {cap} ")),
            (None, None) => {}
        }
    }
}

/// Statements to insert. Each is followed by a new line and a tab, ready for whatever comes next.
#[derive(Default)]
struct Lines(String);

impl Lines {
    fn push(&mut self, line: std::fmt::Arguments) {
        use std::fmt::Write;
        write!(self.0, "{line}\n\t").expect("a string can always grow");
    }
}

macro_rules! emit {
    ($lines:expr, $($format:tt)*) => { $lines.push(format_args!($($format)*)) };
}
use emit;

/// A bank's space, as `cvta` names it.
fn space_name(space: Space) -> &'static str {
    if space == Space::Param {
        "param"
    } else {
        "const"
    }
}

/// An instruction's guard, ready to stand before another opcode.
fn guard_of(body: &Body, instruction: &Instruction) -> String {
    instruction.guard.map_or(String::new(), |guard| {
        let not = if guard.negated { "!" } else { "" };
        format!("@{not}{} ", body.code.register_name(guard.predicate))
    })
}

/// A load of the same shape and type from another space, such as `.shared`, or `` for generic.
fn load_opcode(load: &Instruction, space: &str) -> String {
    let is_shape = |modifier: &&str| matches!(*modifier, "v2" | "v4" | "v8");
    let shape = load.opcode.modifiers().filter(is_shape);
    let kept = shape.chain(load.opcode.types().map(|(name, _)| name));
    kept.fold(format!("ld{space}"), |opcode, modifier| {
        opcode + "." + modifier
    })
}
