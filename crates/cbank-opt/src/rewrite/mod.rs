//! Turns choices into edits, with one file for each kind of rewrite.
//!
//! Every name that is added starts with `%cbank_`, `__cbank_` or `$cbank_`.

mod copy_in;
mod global;
mod guard;
mod indices;
mod loads;
mod pins;
mod quartet;
mod redirect;
mod registers;
pub(crate) mod spill;
mod strays;
mod version;

use std::collections::{BTreeMap, BTreeSet};

use cbank_binary::REWRITE_MARKER;
use cbank_ptx::{Edits, Instruction, InstructionId, Module, Operand, Register, Space, Spliced};

use crate::Placement;
use crate::address::{Origin, Origins};
use crate::choose::Choices;
use crate::program::{Body, FunctionId, Program, Table};
use crate::staging::COPY_ALIGNMENT;
use crate::verify::Pins;
use indices::Indices;
use loads::{Loads, Target};
pub(crate) use registers::{RegisterLimit, RegisterLimits};

/// Applies the choices and the register limits, and marks the module.
pub(crate) fn apply(
    program: &Program,
    choices: &Choices,
    limits: &RegisterLimits,
    pins: &Pins,
) -> Spliced {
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
    registers::limit(module, limits, &mut edits);
    pins::pin(program, pins, &mut edits);
    for &function in choices.moves.keys() {
        let prologue = move_loads(program, function, choices, &realigned, &mut edits);
        // This is before the first label and the first early return.
        let opening = program.function(function).body.map_or(0, |body| body.start);
        edits.insert(opening + 1, format!("\n\t{}\n", prologue.0.trim_end()));
    }
    edits.apply(module.source)
}

/// Returns the code that the function has to start with.
fn move_loads(
    program: &Program,
    function: FunctionId,
    choices: &Choices,
    realigned: &BTreeSet<Table>,
    edits: &mut Edits,
) -> Lines {
    let body = program.body(function);
    let mut indices = Indices::new(body, program.module.has_dot_product());
    let mut code = Lines::default();
    let guarded = match choices.guards.get(&function) {
        Some(guards) => guard::emit((program, function), guards, &mut indices, &mut code, edits),
        None => BTreeMap::new(),
    };
    let merges = choices
        .widenings
        .get(&function)
        .map_or(&[][..], |it| &it.merges);
    let loads = Loads::new(body, merges, guarded, &mut code);
    let moves = choices.moves[&function].values();
    let to_global = moves.filter(|it| it.placement == Placement::Global);
    global::rewrite(
        program,
        function,
        to_global.map(|it| it.read),
        &loads,
        &mut code,
        edits,
    );
    if let Some(staging) = choices.stagings.get(&function) {
        copy_in::emit(program, staging, realigned, &mut code);
        redirect::rewrite(
            (program, function),
            staging,
            &loads,
            &mut indices,
            &mut code,
            edits,
        );
    }
    let mut prologue = indices.declaration();
    prologue.0.push_str(&code.0);
    prologue
}

/// Statements to insert. Each is followed by a new line and a tab, ready for whatever comes next.
#[derive(Default)]
struct Lines(String);

impl Lines {
    fn push(&mut self, line: std::fmt::Arguments) {
        use std::fmt::Write;
        write!(self.0, "{line}\n\t").expect("a string can always grow");
    }

    fn on_one_line(self) -> String {
        self.0.replace("\n\t", " ")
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

/// Repeats an instruction that makes an address, on shadow registers. `table` gives what stands for an
/// operand that names a table, and gets that operand's index.
fn shadow_instruction(
    body: &Body,
    origins: &mut Origins,
    (id, written): (InstructionId, Register),
    shadow: fn(Register) -> String,
    table: impl Fn(&Operand, usize, &mut Lines) -> String,
) -> Lines {
    let instruction = &body.code.instructions[id];
    let mut code = Lines::default();
    let mut operands = vec![shadow(written)];
    for (index, source) in (1..).zip(instruction.sources()) {
        operands.push(match (origins.of_operand(id, source), source.register()) {
            (Origin::Number, _) => body.code.operand_text(instruction, index).to_owned(),
            (_, Some(register)) => shadow(register),
            (_, None) => table(source, index, &mut code),
        });
    }
    let (guard, opcode) = (guard_of(body, instruction), instruction.opcode.text());
    emit!(code, "{guard}{opcode} {};", operands.join(", "));
    code
}

/// The qualifier that keeps a generic load in the first-level cache, whatever ptxas's `-dlcm` says.
/// The eviction priority also overrides `-flcm`, and gives the same machine code as a plain load.
fn cached(module: &Module) -> &'static str {
    match module.version >= (7, 4) && module.arch >= 70 {
        true => ".L1::evict_normal",
        false => ".ca",
    }
}

/// A load of the same shape and type with other qualifiers, such as `.shared`.
fn load_opcode(load: &Instruction, qualifiers: &str) -> String {
    let is_shape = |modifier: &&str| matches!(*modifier, "v2" | "v4" | "v8");
    let shape = load.opcode.modifiers().filter(is_shape);
    let kept = shape.chain(load.opcode.types().map(|(name, _)| name));
    kept.fold(format!("ld{qualifiers}"), |opcode, modifier| {
        opcode + "." + modifier
    })
}
