//! Sorts a function's instructions by the stack slot or the pointer argument that they use.

use std::collections::BTreeMap;

use cbank_ptx::{InstructionId, Operand, Space, Value};

use crate::program::FunctionId;
use crate::proof::escape::Use;
use crate::proof::origin::{Origin, Origins, Root};
use crate::proof::stores::{Effect, Stores};
use crate::proof::view::View;

/// Why nothing else can stand in for some memory. Of several, the greatest counts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hindrance {
    /// Its address is compared or mixed with another, or it is accessed in an unusual way.
    Irregular,
    /// It is the argument of a call.
    PassedByValue,
    Escapes,
    Written,
}

/// Everything that one function does with the addresses of one root.
#[derive(Debug, Default)]
pub struct Trace {
    /// The instructions that make such an address from something else.
    pub starts: Vec<InstructionId>,
    /// Those that make one from another.
    pub derivations: Vec<InstructionId>,
    pub loads: Vec<InstructionId>,
    pub stores: Vec<InstructionId>,
    /// Each `st.param` that hands one to a function that only reads through it, with that function
    /// and the parameter's position.
    pub passes: Vec<(InstructionId, FunctionId, u32)>,
    /// Whether two of them are compared for their order.
    pub is_ordered: bool,
    pub hindrance: Option<Hindrance>,
}

impl Trace {
    pub(super) fn hinder(&mut self, hindrance: Hindrance) {
        self.hindrance = self.hindrance.max(Some(hindrance));
    }
}

/// What a function does with each of its pointer arguments, by position.
pub fn trace_arguments(view: View, stores: &mut Stores) -> BTreeMap<u32, Trace> {
    let is_argument = |root| matches!(root, Root::Argument(_));
    let traces = trace(&mut Origins::new(view), view, stores, is_argument).into_iter();
    let by_position = |(root, trace)| match root {
        Root::Argument(position) => Some((position, trace)),
        _ => None,
    };
    traces.filter_map(by_position).collect()
}

pub(super) fn trace(
    origins: &mut Origins,
    view: View,
    stores: &mut Stores,
    is_wanted: impl Fn(Root) -> bool,
) -> BTreeMap<Root, Trace> {
    let (code, mut traces) = (&view.body.code, BTreeMap::<Root, Trace>::new());
    for (at, instruction) in code.instructions.iter().enumerate() {
        if view.body.flow.block_of(at).is_none() {
            continue;
        }
        let (opcode, mut used) = (instruction.opcode, Vec::new());
        for source in instruction.sources() {
            let origin = origins.of_operand(at, source);
            let is_wide = source.registers().all(|it| code.register_bytes(it) == 8);
            let is_exact = is_wide && matches!(&origin, Origin::Pointer(roots) if roots.len() == 1);
            for &root in origin.roots().iter().filter(|&&it| is_wanted(it)) {
                let trace = traces.entry(root).or_default();
                let is_plain = !opcode
                    .modifiers()
                    .any(|it| matches!(it, "volatile" | "relaxed" | "acquire" | "release"));
                // A callee's generic pointer may lead anywhere, since its accesses need no change.
                let is_argument =
                    matches!((root, &origin), (Root::Argument(_), Origin::Pointer(_)));
                let is_generic = is_argument && opcode.space().is_none();
                used.extend(source.register().map(|_| root));
                match (Use::of(view, at, source), stores.effect(view, at, source)) {
                    (Use::Store, _) if is_exact && is_plain && opcode.name() == "st" => {
                        trace.stores.push(at)
                    }
                    (_, Effect::Written) => trace.hinder(Hindrance::Written),
                    (_, Effect::Escapes) => trace.hinder(Hindrance::Escapes),
                    (Use::Load, _)
                        if (is_exact || is_generic) && is_plain && opcode.name() == "ld" =>
                    {
                        trace.loads.push(at)
                    }
                    (Use::Pass { callee, position }, _) if is_exact || is_argument => {
                        trace.passes.push((at, callee, position as u32))
                    }
                    (Use::Convert, _) if is_exact && opcode.space() == Some(Space::Local) => {
                        trace.derivations.push(at)
                    }
                    (Use::Derive, _) if is_exact => trace.derivations.push(at),
                    // What it leads to is judged where that is used.
                    (Use::Derive, _) => {}
                    (Use::Compare, _)
                        if is_exact && compares_within(origins, view, at, &origin) =>
                    {
                        trace.is_ordered |= !opcode.has("eq") && !opcode.has("ne")
                    }
                    _ => trace.hinder(Hindrance::Irregular),
                }
            }
        }
        for register in instruction.written() {
            if let Origin::Pointer(roots) = origins.of(Value::Assigned(at, register))
                && let &[root] = &roots[..]
                && is_wanted(root)
                && !used.contains(&root)
            {
                let trace = traces.entry(root).or_default();
                let is_usual = matches!(root, Root::Slot(..) | Root::Argument(_))
                    || matches!(opcode.name(), "mov" | "cvta");
                match is_usual && code.register_bytes(register) == 8 {
                    true => trace.starts.push(at),
                    false => trace.hinder(Hindrance::Irregular),
                }
            }
        }
    }
    traces
}

/// Whether a comparison is between two addresses of one root.
fn compares_within(origins: &mut Origins, view: View, at: InstructionId, origin: &Origin) -> bool {
    let instruction = &view.body.code.instructions[at];
    let mut sides = instruction.sources().iter().take(2);
    instruction.opcode.name() == "setp"
        && sides.all(|it: &Operand| origins.of_operand(at, it) == *origin)
}
