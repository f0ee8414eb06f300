//! Solves an analysis of values on demand, through loops and with no recursion.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use cbank_ptx::{Flow, Instruction, InstructionId, Operand, Value};
use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::{SmallVec, smallvec};

use crate::program::Body;

pub(super) type Inputs = SmallVec<[Value; 3]>;

/// A fact is `None` until some path gives it one. It then only weakens, a bounded number of times.
pub(super) type Facts<F> = FxHashMap<Value, Option<F>>;

pub(super) trait Analysis {
    type Fact: Clone + PartialEq;
    /// What holds of a register that nothing wrote.
    const INITIAL: Self::Fact;

    fn body(&self) -> &Body<'_>;
    fn facts(&self) -> &Facts<Self::Fact>;
    fn facts_mut(&mut self) -> &mut Facts<Self::Fact>;
    /// Whether [`Self::result`] looks at the facts of this instruction's sources.
    fn reads_sources(&self, instruction: &Instruction) -> bool;
    /// What holds of what an instruction writes, when it runs.
    fn result(&self, id: InstructionId) -> Option<Self::Fact>;
    /// The join: what holds of a value that may come from either input.
    fn join(a: Self::Fact, b: Self::Fact) -> Self::Fact;

    fn fact(&mut self, value: Value) -> Self::Fact {
        if !self.facts().contains_key(&value) {
            solve(self, value);
        }
        self.facts()[&value].clone().unwrap_or(Self::INITIAL)
    }

    /// The values that a fact is made from.
    fn inputs(&self, value: Value) -> Inputs {
        let flow: &Flow = &self.body().flow;
        match value {
            Value::Initial(_) => smallvec![],
            Value::Merged(block, register) => {
                let incoming = |&from| flow.value_after(from, register);
                flow.predecessors(block).iter().map(incoming).collect()
            }
            Value::Assigned(id, register) => {
                let instruction = &self.body().code.instructions[id];
                let is_read = self.reads_sources(instruction);
                let sources = instruction.sources().iter().flat_map(Operand::registers);
                let kept = instruction.guard.map(|_| register);
                let before = |register| flow.value_before(id, register);
                (sources.filter(|_| is_read).chain(kept).map(before)).collect()
            }
        }
    }
}

/// Finds everything that `start` depends on, then weakens the facts until nothing changes.
fn solve<A: Analysis + ?Sized>(analysis: &mut A, start: Value) {
    let mut users: FxHashMap<Value, SmallVec<[Value; 2]>> = FxHashMap::default();
    let mut pending = VecDeque::new();
    let mut path = vec![(start, analysis.inputs(start))];
    analysis.facts_mut().insert(start, None);
    while let Some((value, inputs)) = path.last_mut() {
        let Some(input) = inputs.pop() else {
            pending.push_back(*value);
            path.pop();
            continue;
        };
        users.entry(input).or_default().push(*value);
        if let Entry::Vacant(unseen) = analysis.facts_mut().entry(input) {
            unseen.insert(None);
            path.push((input, analysis.inputs(input)));
        }
    }
    let mut queued: FxHashSet<Value> = pending.iter().copied().collect();
    while let Some(value) = pending.pop_front() {
        queued.remove(&value);
        let old = analysis.facts()[&value].clone();
        let new = any_of::<A>([old.clone(), evaluate(analysis, value)]);
        if new != old {
            analysis.facts_mut().insert(value, new);
            let users = users.get(&value).into_iter().flatten();
            pending.extend(users.filter(|&&user| queued.insert(user)));
        }
    }
}

fn evaluate<A: Analysis + ?Sized>(analysis: &A, value: Value) -> Option<A::Fact> {
    let current = |value| analysis.facts()[&value].clone();
    match value {
        Value::Initial(_) => Some(A::INITIAL),
        Value::Merged(..) => any_of::<A>(analysis.inputs(value).into_iter().map(current)),
        Value::Assigned(id, register) => {
            let body = analysis.body();
            let guard = body.code.instructions[id].guard;
            let kept = guard.and_then(|_| current(body.flow.value_before(id, register)));
            any_of::<A>([analysis.result(id), kept])
        }
    }
}

fn any_of<A: Analysis + ?Sized>(
    facts: impl IntoIterator<Item = Option<A::Fact>>,
) -> Option<A::Fact> {
    facts.into_iter().flatten().reduce(A::join)
}
