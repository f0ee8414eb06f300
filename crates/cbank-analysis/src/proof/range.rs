//! Value range analysis: proves which offsets in its table a load can read.
//!
//! It follows an address backwards for a bounded number of steps. Loop counters are bounded by the
//! trip count, and other values by the comparisons that dominate the load. An object's address counts as 0.

use cbank_ptx::{BlockId, InstructionId, LoopId, Operand, Register, Term, Value};

use super::condition::{self, Condition, Relation};
use super::induction::{Affine, Atom, Counter, Inductions};
use super::interval::{IntegerType, Interval};
use super::origin::{Origin, Origins};
use super::view::View;
use crate::program::Body;

/// Compilers form an address in a few steps. Whatever lies further back may be anything.
const MOST_STEPS: u32 = 96;
/// A phi with more inputs would use up the steps.
const MOST_PHI_INPUTS: usize = 8;

/// Which iterations of the loops around a load to look at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Iterations {
    All,
    /// The first of each loop that is certain to run the load in every iteration, and all of the others.
    First,
    /// The same with the last.
    Last,
    /// The first of this loop alone, whether it runs the load or not.
    FirstOf(LoopId),
    LastOf(LoopId),
}

pub struct Ranges<'p, 'a> {
    pub view: View<'p, 'a>,
    pub origins: Origins<'p, 'a>,
    pub inductions: Inductions<'p, 'a>,
    query: Query,
}

/// The state of one query.
#[derive(Default)]
struct Query {
    steps_left: u32,
    conditions: Vec<Condition>,
    /// The phis whose inputs are being looked at.
    open_phis: Vec<Value>,
    /// The load's block, and the iterations to look at.
    pinned: Option<(BlockId, Iterations)>,
    stops_at_phis: bool,
}

impl<'p, 'a> Ranges<'p, 'a> {
    pub fn new(view: View<'p, 'a>) -> Self {
        Self {
            view,
            origins: Origins::new(view),
            inductions: Inductions::new(view),
            query: Query::default(),
        }
    }

    /// The offsets that one of an instruction's addresses can have. Its origin must be one object.
    pub fn offsets(
        &mut self,
        at: InstructionId,
        address: &Operand,
        iterations: Iterations,
    ) -> Interval {
        let Body { code, flow, .. } = self.view.body;
        let is_skippable = code.instructions[at].guard.is_some()
            && matches!(iterations, Iterations::First | Iterations::Last);
        self.query = Query {
            steps_left: MOST_STEPS,
            conditions: condition::holding_at(self.view.body, at),
            pinned: flow.block_of(at).zip((!is_skippable).then_some(iterations)),
            ..Query::default()
        };
        let bytes = address
            .registers()
            .next()
            .map_or(8, |it| code.register_bytes(it));
        (self.operand(at, address)).read_as(IntegerType::signed(8 * bytes.clamp(1, 8)))
    }

    /// Whether a source is the same number when only its low 32 bits are read, with a sign.
    pub fn fits_in_32_bits(&mut self, at: InstructionId, source: &Operand) -> bool {
        let values = self.offsets(at, source, Iterations::All);
        values.intersection(IntegerType::signed(32).range()) == Some(values)
    }

    /// How many times a loop's body runs at most, if that is known at compile time.
    pub fn trip_count(&mut self, the_loop: LoopId) -> Option<u64> {
        self.query = Query {
            steps_left: MOST_STEPS,
            ..Query::default()
        };
        let counter = self.inductions.counter(the_loop)?;
        let (last, is_exact) = self.last_iteration(the_loop, &counter)?;
        is_exact.then_some(last as u64 + 1)
    }

    /// The low 32 bits of one of an instruction's sources, if they are always the same. Of an address,
    /// that is the offset in its object.
    pub fn constant(&mut self, at: InstructionId, source: &Operand) -> Option<i32> {
        self.query = Query {
            steps_left: MOST_STEPS,
            stops_at_phis: true,
            ..Query::default()
        };
        self.operand(at, source).as_point().map(|it| it as i32)
    }

    fn operand(&mut self, at: InstructionId, operand: &Operand) -> Interval {
        let is_object = |symbol| self.view.object(symbol).is_some();
        match *operand {
            Operand::Plain(Term::Integer(value)) => Interval::point((value as i64).into()),
            Operand::Plain(Term::Symbol(symbol)) if is_object(symbol) => Interval::point(0),
            Operand::Displaced(symbol, by) if is_object(symbol) => Interval::point(by.into()),
            Operand::Address(base, by) => self
                .operand(at, &Operand::Plain(base))
                .plus(Interval::point(by.into())),
            Operand::Plain(Term::Name(name)) => self.special_register(name),
            Operand::Plain(Term::Register(register)) => self.register(at, register),
            _ => Interval::ANY,
        }
    }

    /// A launch that breaks `.reqntid` or `.maxntid` fails, so the kernel can rely on them.
    fn special_register(&self, name: &str) -> Interval {
        let function = self.view.program.function(self.view.function);
        let extent = |axis: &str| {
            let axis = ["x", "y", "z"].iter().position(|&it| it == axis)?;
            let largest = function
                .largest_block
                .map(|it| it.into_iter().fold(1, u32::saturating_mul));
            let limit = function.required_block.map(|it| it[axis]).or(largest);
            Some(i128::from(limit.unwrap_or(u32::MAX).clamp(1, 1024)))
        };
        let bounds = match name.split_once('.') {
            None if name == "%laneid" => Some((0, 31)),
            Some(("%tid", axis)) => extent(axis).map(|most| (0, most - 1)),
            Some(("%ntid", axis)) => extent(axis).map(|most| (1, most)),
            _ => None,
        };
        bounds.map_or(Interval::ANY, |(low, high)| Interval { low, high })
    }

    fn register(&mut self, at: InstructionId, register: Register) -> Interval {
        self.value(self.view.body.flow.value_before(at, register))
    }

    fn value(&mut self, value: Value) -> Interval {
        let Some(steps_left) = self.query.steps_left.checked_sub(1) else {
            return Interval::ANY;
        };
        self.query.steps_left = steps_left;
        let interval = match value {
            Value::Assigned(id, _) => self.result(id),
            Value::Merged(block, register) => self.phi(block, register),
            Value::Initial(_) => None,
        };
        self.narrowed(value, interval.unwrap_or(Interval::ANY))
    }

    /// Applies the conditions that compare this value.
    fn narrowed(&mut self, value: Value, mut interval: Interval) -> Interval {
        let Body { code, flow, .. } = self.view.body;
        // A condition is set aside while its other side is looked at.
        let conditions = std::mem::take(&mut self.query.conditions);
        for &Condition {
            at,
            relation,
            integer,
        } in &conditions
        {
            let sides = code.instructions[at].sources();
            for (side, relation) in [(0, relation), (1, relation.swapped())] {
                let is_value = |it| {
                    flow.value_before(at, it) == value
                        && 8 * code.register_bytes(it) == integer.bits
                };
                if sides[side].register().is_some_and(is_value) && self.are_numbers(at) {
                    let allowed = relation.left_side(self.operand(at, &sides[1 - side]), integer);
                    let both = interval.read_as(integer).intersection(allowed);
                    let is_tighter =
                        |it: &Interval| it.high - it.low < interval.high - interval.low;
                    interval = both.filter(is_tighter).unwrap_or(interval);
                }
            }
        }
        self.query.conditions = conditions;
        interval
    }

    /// The origins of the two sides of a comparison.
    fn sides(&mut self, at: InstructionId) -> [Origin; 2] {
        let sides = self.view.body.code.instructions[at].sources();
        [0, 1].map(|side| self.origins.of_operand(at, &sides[side]))
    }

    /// A comparison of an address says nothing of its offset, since the table is not really at 0.
    fn are_numbers(&mut self, at: InstructionId) -> bool {
        self.sides(at) == [Origin::Number, Origin::Number]
    }

    fn phi(&mut self, block: BlockId, register: Register) -> Option<Interval> {
        let (flow, phi) = (&self.view.body.flow, Value::Merged(block, register));
        if self.query.stops_at_phis || self.query.open_phis.contains(&phi) {
            return None;
        }
        // An input may date from an earlier iteration than the one that the conditions tested.
        let conditions = std::mem::take(&mut self.query.conditions);
        self.query.open_phis.push(phi);
        let the_loop = flow.loops_around(block).next();
        let the_loop = the_loop.filter(|&it| flow.loops()[it].header == block);
        let interval = (the_loop.and_then(|it| self.induction_variable(it, register)))
            .or_else(|| self.unpinned(|it| it.inputs(flow.predecessors(block), register)));
        self.query.open_phis.pop();
        self.query.conditions = conditions;
        interval
    }

    fn unpinned<T>(&mut self, find: impl FnOnce(&mut Self) -> T) -> T {
        let pinned = self.query.pinned.take();
        let found = find(self);
        self.query.pinned = pinned;
        found
    }

    fn inputs(&mut self, from: &[BlockId], register: Register) -> Option<Interval> {
        let flow = &self.view.body.flow;
        let inputs = from
            .iter()
            .map(|&it| self.value(flow.value_after(it, register)));
        (from.len() <= MOST_PHI_INPUTS).then(|| inputs.reduce(Interval::hull))?
    }

    /// What a register holds when a loop is entered.
    fn on_entry(&mut self, the_loop: LoopId, register: Register) -> Option<Interval> {
        let header = self.view.body.flow.loops()[the_loop].header;
        let from = self.view.body.flow.predecessors(header);
        self.inputs(&from[..from.partition_point(|&it| it < header)], register)
    }

    fn induction_variable(&mut self, the_loop: LoopId, register: Register) -> Option<Interval> {
        let flow = &self.view.body.flow;
        let bits = Some(8 * self.view.body.code.register_bytes(register)).filter(|&it| it >= 32)?;
        let phi = Value::Merged(flow.loops()[the_loop].header, register);
        let step = self.inductions.step(the_loop, phi, bits)?;
        let counter = self.inductions.counter(the_loop)?;
        let (last, is_exact) = self.last_iteration(the_loop, &counter)?;
        let latch = self.inductions.latch(the_loop)?;
        let always_runs = |block: BlockId| {
            let is_inside = flow.loops()[the_loop].contains(block);
            is_inside && flow.dominates(block, latch) && counter.is_only_exit
        };
        let iterations = match self.query.pinned.filter(|_| is_exact) {
            Some((block, Iterations::First)) if always_runs(block) => Interval::point(0),
            Some((block, Iterations::Last)) if always_runs(block) => Interval::point(last),
            Some((_, Iterations::FirstOf(it))) if it == the_loop => Interval::point(0),
            Some((_, Iterations::LastOf(it))) if it == the_loop => Interval::point(last),
            _ => Interval::up_to(last),
        };
        let start = self.on_entry(the_loop, register)?;
        Some(start.plus(iterations.times(Interval::point(step.into()))))
    }

    /// The highest number that an iteration can have, counted from 0, and whether it is always reached.
    fn last_iteration(&mut self, the_loop: LoopId, counter: &Counter) -> Option<(i128, bool)> {
        let &Counter {
            at,
            relation,
            integer,
            ..
        } = counter;
        let is_comparable = match self.sides(at) {
            [Origin::Number, Origin::Number] => true,
            [a, b] => a == b && a.sole_object().is_some() && relation == Relation::NotEqual,
        };
        let start = self
            .affine(the_loop, &counter.value.start)?
            .read_as(integer);
        let limit = self.affine(the_loop, &counter.limit)?.read_as(integer);
        let step = i128::from(counter.value.step);
        let (distance, furthest) = match step > 0 {
            true => (limit.high - start.low, limit.high + step),
            false => (start.high - limit.low, limit.low + step),
        };
        let is_exact = start.as_point().and(limit.as_point()).is_some();
        let ends = match relation {
            Relation::NotEqual => is_exact && distance >= 0 && distance % step == 0,
            // A counter that wraps around past its limit goes on.
            _ => Interval::point(furthest)
                .intersection(integer.range())
                .is_some(),
        };
        let last = (distance + i128::from(counter.rounding())).max(0) / step.abs();
        (is_comparable && ends).then_some((last, is_exact))
    }

    /// A sum's value when a loop is entered.
    fn affine(&mut self, the_loop: LoopId, sum: &Affine) -> Option<Interval> {
        let header = self.view.body.flow.loops()[the_loop].header;
        let number = |bits: u64| Interval::point((bits as i64).into());
        let mut total = number(sum.constant);
        for &(atom, factor) in &sum.terms {
            let term = match atom {
                Atom::Value(Value::Merged(block, register)) if block == header => {
                    self.on_entry(the_loop, register)?
                }
                Atom::Value(value) => self.value(value),
                Atom::Object(_) => number(0),
            };
            total = total.plus(term.times(number(factor)));
        }
        Some(total)
    }

    fn result(&mut self, id: InstructionId) -> Option<Interval> {
        let instruction = &self.view.body.code.instructions[id];
        let (opcode, sources) = (instruction.opcode, instruction.sources());
        let source_type = IntegerType::of(opcode.types().next_back()?)?;
        let result_type = IntegerType::of(opcode.types().next()?)?;
        if instruction.guard.is_some() || !instruction.is_known() {
            return None;
        }
        // A load widens by its type.
        if opcode.name() == "ld" {
            return Some(result_type.range());
        }
        if (opcode.name() == "cvta" && !self.view.is_bank_only)
            || self.view.converts_global(instruction)
        {
            return Some(self.operand(id, sources.first()?));
        }
        let is_plain = |it: &&str| matches!(*it, "lo" | "wide");
        let modifiers = opcode.modifiers().filter(|it| !is_plain(it)).count();
        instruction.operands[0].register()?;
        if modifiers != opcode.types().count() {
            return None;
        }
        if opcode.name() == "or" && self.inductions.is_sum(id) {
            let bits = Interval::point(sources[1].integer()?.into());
            return Some(self.operand(id, &sources[0]).plus(bits));
        }
        let mut source = |at: usize| Some(self.operand(id, sources.get(at)?).read_as(source_type));
        let bits = source_type.bits;
        let literal = |at: usize| sources.get(at)?.integer().filter(|&it| it < bits.into());
        let unsigned = |interval: Interval| interval.read_as(IntegerType::unsigned(bits)).high;
        let positive = |interval: Option<Interval>| interval.filter(|it| it.low > 0);
        let natural = |interval: Option<Interval>| interval.filter(|it| it.low >= 0);
        Some(match opcode.name() {
            "mov" => source(0)?,
            "cvt" => source(0)?.read_as(result_type),
            "add" => source(0)?.plus(source(1)?),
            "sub" => source(0)?.plus(source(1)?.times(Interval::point(-1))),
            "mul" => source(0)?.times(source(1)?),
            "mad" => (source(0)?.times(source(1)?)).plus(self.operand(id, sources.get(2)?)),
            "shl" => Interval::point(1 << literal(1)?).times(source(0)?),
            "shr" => match (literal(1), source(0)?) {
                (Some(by), it) => {
                    Interval::point(it.low >> by).hull(Interval::point(it.high >> by))
                }
                (None, it) => it.hull(Interval::point(0)),
            },
            // The mask comes first, since what it masks may use up the steps.
            "and" => Interval::up_to(unsigned(source(1)?).min(unsigned(source(0)?))),
            "or" | "xor" => {
                let most = unsigned(source(0)?).max(unsigned(source(1)?));
                Interval::up_to(((most + 1) as u128).next_power_of_two() as i128 - 1)
            }
            "bfe" if !source_type.is_signed => Interval::up_to((1 << literal(2)?) - 1),
            // The three upper bytes come from the second source, which is zero.
            "prmt" if literal(1)? == 0 && sources.get(2)?.integer()? & 0xccc0 == 0x4440 => {
                Interval::up_to(0xff)
            }
            "popc" | "clz" => Interval::up_to(bits.into()),
            "rem" => {
                let divisor = positive(source(1))?;
                Interval::up_to(natural(source(0))?.high.min(divisor.high - 1))
            }
            "div" => {
                let divisor = positive(source(1))?;
                Interval::up_to(natural(source(0))?.high / divisor.low)
            }
            "min" | "max" => {
                let (a, b) = (source(0)?, source(1)?);
                let pick = if opcode.name() == "min" {
                    i128::min
                } else {
                    i128::max
                };
                Interval::point(pick(a.low, b.low)).hull(Interval::point(pick(a.high, b.high)))
            }
            "selp" => source(0)?.hull(source(1)?),
            _ => return None,
        })
    }
}
