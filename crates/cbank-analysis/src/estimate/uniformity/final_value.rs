//! Loop-exit values: what a register holds after a counted loop ends.
//!
//! After `for (i = lane % 4; i < 7; i++) p++` the lanes have made different numbers of iterations, and yet
//! `i` is 7 in all of them, and `p - lane % 4` has grown by 7. So the value is written as a sum, with
//! `limit - start` for the iterations, to see which of its terms cancel.

use std::collections::BTreeMap;

use cbank_ptx::{InstructionId, Loop, Operand, Value};

use super::trip_count::{Counted, through_copies};
use crate::program::Body;

/// How many instructions deep a sum is followed.
const MOST_STEPS: u32 = 5;

/// Values with their factors. Constant terms are left out, since all lanes share them.
type Sum = BTreeMap<Value, i64>;

/// The values from before the loop that `value` depends on when the loop ends, besides the limit.
pub(super) fn terms(
    body: &Body,
    the_loop: &Loop,
    counted: &Counted,
    value: Value,
) -> Option<Vec<Value>> {
    let flow = &body.flow;
    let is_inside = |value| the_loop.contains(flow.home(value));
    let limit = counted
        .limit
        .1
        .register()
        .map(|it| flow.value_before(counted.limit.0, it));
    if !counted.stops_at_limit() || limit.is_some_and(is_inside) {
        return None;
    }
    let &[entry, latch] = flow.predecessors(the_loop.header) else {
        return None;
    };
    let start = through_copies(body, counted.start);
    let expander = Expander { body, start };
    let mut in_last_iteration = Sum::new();
    expander.add(&mut in_last_iteration, value, 1, MOST_STEPS);
    let mut sum = Sum::new();
    for (term, factor) in in_last_iteration {
        match term {
            Value::Merged(block, register) if block == the_loop.header => {
                let step = expander.step(term, flow.value_after(latch, register))?;
                expander.add(
                    &mut sum,
                    flow.value_after(entry, register),
                    factor,
                    MOST_STEPS,
                );
                expander.add(&mut sum, start, factor.wrapping_mul(step).wrapping_neg(), 0);
            }
            _ if is_inside(term) => return None,
            _ => expander.add(&mut sum, term, factor, 0),
        }
    }
    sum.retain(|_, factor| *factor != 0);
    Some(sum.into_keys().collect())
}

struct Expander<'e, 'a> {
    body: &'e Body<'a>,
    /// The counter's start, which is kept whole so that it can cancel.
    start: Value,
}

impl Expander<'_, '_> {
    /// Adds `factor * value` to a sum.
    fn add(&self, sum: &mut Sum, value: Value, factor: i64, steps: u32) {
        let value = through_copies(self.body, value);
        let parts = self
            .parts(value)
            .filter(|_| steps > 0 && value != self.start);
        for (part, weight) in parts.iter().flatten() {
            self.add(sum, *part, factor.wrapping_mul(*weight), steps - 1);
        }
        if parts.is_none() {
            let known = sum.entry(value).or_default();
            *known = known.wrapping_add(factor);
        }
    }

    /// A value as a sum of others, if its instruction is linear.
    fn parts(&self, value: Value) -> Option<Vec<(Value, i64)>> {
        if let Value::Assigned(at, _) = value
            && let widening = &self.body.code.instructions[at]
            && let ("cvt.u64.u32" | "cvt.s64.s32", None, [source]) =
                (widening.opcode.text(), widening.guard, widening.sources())
        {
            let source = through_copies(
                self.body,
                self.body.flow.value_before(at, source.register()?),
            );
            return (source == self.start).then(|| vec![(source, 1)]);
        }
        let (at, opcode, [a, b]) = self.binary(value)?;
        let source = |operand: &Operand| Some(self.body.flow.value_before(at, operand.register()?));
        let constant = b.integer().map(|it| it as i64);
        Some(match opcode {
            "add.s32" | "add.s64" if constant.is_some() => vec![(source(a)?, 1)],
            "add.s32" | "add.s64" => vec![(source(a)?, 1), (source(b)?, 1)],
            "mul.lo.s32" | "mul.lo.s64" => vec![(source(a)?, constant?)],
            "shl.b32" | "shl.b64" => {
                vec![(source(a)?, 1 << constant.filter(|by| (0..32).contains(by))?)]
            }
            // Widening is linear only for a number that is known not to have wrapped.
            "mul.wide.u32" | "mul.wide.s32"
                if through_copies(self.body, source(a)?) == self.start =>
            {
                vec![(
                    self.start,
                    constant.filter(|&it| i32::try_from(it).is_ok())?,
                )]
            }
            _ => return None,
        })
    }

    /// The constant that each iteration adds to a loop's value.
    fn step(&self, merged: Value, next: Value) -> Option<i64> {
        let (at, "add.s32" | "add.s64", [a, b]) = self.binary(through_copies(self.body, next))?
        else {
            return None;
        };
        let source = through_copies(self.body, self.body.flow.value_before(at, a.register()?));
        b.integer().map(|it| it as i64).filter(|_| source == merged)
    }

    fn binary(&self, value: Value) -> Option<(InstructionId, &str, [&Operand<'_>; 2])> {
        let Value::Assigned(at, _) = value else {
            return None;
        };
        let instruction = &self.body.code.instructions[at];
        match (instruction.sources(), instruction.guard) {
            ([a, b], None) => Some((at, instruction.opcode.text(), [a, b])),
            _ => None,
        }
    }
}
