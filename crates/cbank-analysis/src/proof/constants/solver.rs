//! Finds the fixed point, and answers questions about it.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeSet;

use cbank_ptx::{BlockId, Instruction, InstructionId, Operand, Register, Symbol, Term, Value};
use rustc_hash::{FxHashMap, FxHashSet};

use super::bounds::remainders;
use super::fact::{Fact, Inputs};
use super::integer::Operation;
use super::transfer::{self, Facts};
use crate::program::Body;
use crate::proof::condition::{self, Condition, Relation};
use crate::proof::interval::{IntegerType, Interval};

/// A loop's phi that has grown this often is widened to its loop's bound, and later to anything.
const GROWTHS_BEFORE_WIDENING: u32 = 2;
const MOST_GROWTHS: u32 = 12;

/// What can be evaluated. The order is that of the blocks, and then that within one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Node(BlockId, Part);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Part {
    Phi(Register),
    Instruction(InstructionId),
    Exit,
}

/// What holds in every run of a function with the given inputs.
pub struct Constants<'b, 'a> {
    pub(super) body: &'b Body<'a>,
    pub(super) inputs: &'b dyn Inputs,
    facts: FxHashMap<Value, Fact>,
    is_reached: Vec<bool>,
    edges: FxHashSet<(BlockId, BlockId)>,
    conditions: Vec<OnceCell<Vec<Condition>>>,
    /// The values that the node in hand has read. `None` once all is solved.
    read: Option<RefCell<Vec<Value>>>,
}

#[derive(Default)]
struct Worklist {
    pending: BTreeSet<Node>,
    users: FxHashMap<Value, FxHashSet<Node>>,
    /// For each block, the phis that something has read.
    phis: FxHashMap<BlockId, FxHashSet<Register>>,
    growths: FxHashMap<Value, u32>,
}

impl<'b, 'a> Constants<'b, 'a> {
    pub fn new(body: &'b Body<'a>, inputs: &'b dyn Inputs) -> Self {
        let blocks = body.flow.block_count();
        let mut solver = Self {
            body,
            inputs,
            facts: FxHashMap::default(),
            is_reached: vec![false; blocks],
            edges: FxHashSet::default(),
            conditions: vec![OnceCell::new(); blocks],
            read: Some(RefCell::default()),
        };
        let mut work = Worklist::default();
        solver.reach(0, &mut work);
        while let Some(node) = work.pending.pop_first() {
            solver.visit(node, &mut work);
        }
        solver.read = None;
        solver
    }

    /// Whether control can get to an instruction.
    pub fn is_reached(&self, at: InstructionId) -> bool {
        (self.body.flow.block_of(at)).is_some_and(|it| self.is_reached[it])
    }

    /// Whether an instruction's guard lets it run, if that is always the same.
    pub fn passes_guard(&self, at: InstructionId) -> Option<bool> {
        match self.body.code.instructions[at].guard {
            Some(guard) => Some(self.register(at, guard.predicate).truth()? != guard.negated),
            None => Some(true),
        }
    }

    /// The bits that a register always has after an instruction that writes it, extended by their sign.
    pub fn result(&self, at: InstructionId, register: Register) -> Option<u64> {
        self.facts.get(&Value::Assigned(at, register))?.bits()
    }

    /// The numbers that a term can be in an instruction's operand of this index.
    pub fn term(&self, at: InstructionId, operand: usize, term: Term) -> Interval {
        self.term_fact(at, operand, term).interval()
    }

    /// The same for an operand that is one term.
    pub fn operand(&self, at: InstructionId, operand: usize) -> Interval {
        match self.body.code.instructions[at].operands[operand] {
            Operand::Plain(term) => self.term(at, operand, term),
            _ => Interval::ANY,
        }
    }

    /// The variable and the offset that an operand always addresses.
    pub fn address(&self, at: InstructionId, index: usize) -> Option<(Symbol, i64)> {
        let operand = &self.body.code.instructions[at].operands[index];
        match transfer::in_operand(operand, self.term_fact(at, index, operand.terms().next()?)) {
            Fact::Address(address) => Some((address.symbol, address.offset)),
            _ => None,
        }
    }

    /// What a register holds on an edge. It is unreached if control never takes the edge.
    pub(super) fn on_edge(&self, (from, to): (BlockId, BlockId), register: Register) -> Fact {
        if !self.edges.contains(&(from, to)) {
            return Fact::Unreached;
        }
        let value = self.body.flow.value_after(from, register);
        self.narrowed_on_edge((from, to), value, self.fact(value))
    }

    fn narrowed_on_edge(&self, (from, to): (BlockId, BlockId), value: Value, fact: Fact) -> Fact {
        let own = condition::on_edge(self.body, from, to);
        self.narrowed(value, fact, own.iter().chain(self.conditions(from)))
    }

    fn reach(&mut self, block: BlockId, work: &mut Worklist) {
        let phis = work.phis.get(&block).into_iter().flatten();
        work.pending
            .extend(phis.map(|&it| Node(block, Part::Phi(it))));
        if !std::mem::replace(&mut self.is_reached[block], true) {
            let parts = self.body.flow.instructions(block).map(Part::Instruction);
            (work.pending).extend(parts.chain([Part::Exit]).map(|it| Node(block, it)));
        }
    }

    fn visit(&mut self, node @ Node(block, part): Node, work: &mut Worklist) {
        let (mut found, mut successors) = (Vec::new(), Vec::new());
        match part {
            Part::Phi(register) => {
                let growths = work.growths.get(&Value::Merged(block, register));
                let fact = self.phi(block, register, growths.copied().unwrap_or(0));
                found.push((Value::Merged(block, register), fact));
            }
            Part::Instruction(at) => found = self.assignments(at),
            Part::Exit => successors = self.successors(block),
        }
        // A phi is evaluated only once it is read, and the node waits for that.
        let mut is_early = false;
        for value in self.read.as_ref().map(RefCell::take).unwrap_or_default() {
            work.users.entry(value).or_default().insert(node);
            if let Value::Merged(block, register) = value
                && work.phis.entry(block).or_default().insert(register)
            {
                work.pending
                    .extend([Node(block, Part::Phi(register)), node]);
                is_early |= !matches!(part, Part::Phi(_));
            }
        }
        if is_early {
            return;
        }
        for to in successors {
            if self.edges.insert((block, to)) {
                self.reach(to, work);
            }
        }
        for (value, fact) in found {
            let (old, ty) = (self.stored(value), self.type_of(value));
            let new = old.join(fact.read_as(ty)).read_as(ty);
            if new != old {
                self.facts.insert(value, new);
                *work.growths.entry(value).or_default() += 1;
                work.pending
                    .extend(work.users.get(&value).into_iter().flatten());
            }
        }
    }

    fn successors(&self, block: BlockId) -> Vec<BlockId> {
        let (all, last) = (
            self.body.flow.successors(block),
            self.body.flow.instructions(block).last(),
        );
        let last = last.map(|at| (at, &self.body.code.instructions[at]));
        let Some((at, instruction, guard)) = last.and_then(|(at, it)| Some((at, it, it.guard?)))
        else {
            return all.to_vec();
        };
        if self.register(at, guard.predicate) == Fact::Unreached {
            return Vec::new();
        }
        match (instruction.opcode.name(), self.passes_guard(at), all) {
            _ if !instruction.is_known() => all.to_vec(),
            ("bra", Some(is_taken), &[target, next]) => vec![if is_taken { target } else { next }],
            ("ret" | "exit" | "trap", Some(true), _) => Vec::new(),
            _ => all.to_vec(),
        }
    }

    fn phi(&self, block: BlockId, register: Register, growths: u32) -> Fact {
        let (flow, phi) = (&self.body.flow, Value::Merged(block, register));
        let (ty, edges) = (
            self.type_of(phi),
            flow.predecessors(block).iter().map(|&from| (from, block)),
        );
        let fact = (edges.clone()).fold(Fact::Unreached, |fact, it| {
            fact.join(self.on_edge(it, register))
        });
        // Every cycle has an edge that leads back, so it is enough to widen there.
        let is_header = flow
            .predecessors(block)
            .last()
            .is_some_and(|&it| it >= block);
        match (self.stored(phi), fact.read_as(ty)) {
            (Fact::Number(old), Fact::Number(new))
                if is_header && growths >= GROWTHS_BEFORE_WIDENING =>
            {
                let all = ty.range();
                let limit = |edge: (BlockId, BlockId)| {
                    let input = flow.value_after(edge.0, register);
                    self.narrowed_on_edge(edge, input, Fact::Number(all))
                        .interval()
                };
                let limits = Vec::from_iter(edges.filter(|_| growths < MOST_GROWTHS).map(limit));
                let lows = limits.iter().map(|it| it.low).filter(|&it| it <= new.low);
                let highs = limits.iter().map(|it| it.high).filter(|&it| it >= new.high);
                Fact::Number(Interval {
                    low: if new.low < old.low {
                        lows.fold(all.low, i128::max)
                    } else {
                        old.low
                    },
                    high: if new.high > old.high {
                        highs.fold(all.high, i128::min)
                    } else {
                        old.high
                    },
                })
            }
            _ => fact,
        }
    }

    fn assignments(&self, at: InstructionId) -> Vec<(Value, Fact)> {
        let instruction = &self.body.code.instructions[at];
        let sources: Facts = instruction
            .source_positions()
            .zip(instruction.sources())
            .flat_map(|(index, operand)| {
                let fact =
                    move |term| transfer::in_operand(operand, self.term_fact(at, index, term));
                operand.terms().map(fact)
            })
            .collect();
        let guard = instruction.guard.map(|it| self.register(at, it.predicate));
        if sources
            .iter()
            .chain(&guard)
            .any(|&it| it == Fact::Unreached)
        {
            return Vec::new();
        }
        let results = (instruction.is_known())
            .then(|| transfer::results(instruction, &sources, self.inputs))
            .flatten();
        let passes = self.passes_guard(at);
        let assign = |(position, term)| {
            let Term::Register(register) = term else {
                return None;
            };
            let value = Value::Assigned(at, register);
            let result = results.as_ref().map_or(Fact::ANY, |it| it[position]);
            let result = match (result.read_as(self.type_of(value)), self.remainder(at)) {
                (Fact::Number(it), Some(bound)) => {
                    Fact::Number(it.intersection(bound).unwrap_or(it))
                }
                (result, _) => result,
            };
            Some(match passes {
                Some(true) => (value, result),
                Some(false) => (value, self.register(at, register)),
                None => (value, result.join(self.register(at, register))),
            })
        };
        let terms = instruction.destinations().iter().flat_map(Operand::terms);
        terms.enumerate().filter_map(assign).collect()
    }

    /// Beside a quotient, compilers write the remainder as `a - a / b * b`.
    fn remainder(&self, at: InstructionId) -> Option<Interval> {
        let Body { code, flow, .. } = self.body;
        let operation = |at: InstructionId, name, mode| {
            let instruction: &Instruction = &code.instructions[at];
            let is_plain = instruction.opcode.name() == name && instruction.guard.is_none();
            let operation =
                (is_plain && instruction.is_known()).then(|| Operation::of(instruction.opcode))?;
            operation.filter(|it| it.mode == mode)
        };
        let value = |at: InstructionId, index: usize| {
            Some(flow.value_before(at, code.instructions[at].operands[index].register()?))
        };
        let writer = |at, index| match value(at, index)? {
            Value::Assigned(writer, _) => Some(writer),
            _ => None,
        };
        let width = operation(at, "sub", "")?.source.bits;
        let product = writer(at, 2).filter(|&it| operation(it, "mul", "lo").is_some())?;
        [(1, 2), (2, 1)].into_iter().find_map(|(quotient, factor)| {
            let division = writer(product, quotient)?;
            let ty = operation(division, "div", "")?.source;
            let is_same = ty.bits == width
                && value(division, 1)? == value(at, 1)?
                && value(division, 2)? == value(product, factor)?;
            let [a, b] = [1, 2].map(|it| self.operand(division, it).read_as(ty));
            remainders(a, b).filter(|it| is_same && it.high < 1 << (width - 1))
        })
    }

    pub(super) fn type_of(&self, value: Value) -> IntegerType {
        let (Value::Initial(it) | Value::Assigned(_, it) | Value::Merged(_, it)) = value;
        IntegerType::signed((8 * self.body.code.register_bytes(it)).clamp(1, 64))
    }

    pub(super) fn stored(&self, value: Value) -> Fact {
        match self.facts.get(&value) {
            Some(&fact) => fact,
            None if self.read.is_some() && !matches!(value, Value::Initial(_)) => Fact::Unreached,
            None => Fact::ANY.read_as(self.type_of(value)),
        }
    }

    fn fact(&self, value: Value) -> Fact {
        self.read.iter().for_each(|it| it.borrow_mut().push(value));
        self.stored(value)
    }

    pub(super) fn term_fact(&self, at: InstructionId, operand: usize, term: Term) -> Fact {
        let code = &self.body.code;
        match term {
            Term::Register(register) => self.register(at, register),
            _ => transfer::literal(code, &code.instructions[at], (operand, term), self.inputs),
        }
    }

    fn register(&self, at: InstructionId, register: Register) -> Fact {
        let value = self.body.flow.value_before(at, register);
        let conditions = self.body.flow.block_of(at).map(|it| self.conditions(it));
        self.narrowed(value, self.fact(value), conditions.into_iter().flatten())
    }

    fn conditions(&self, block: BlockId) -> &[Condition] {
        self.conditions[block].get_or_init(|| condition::holding_in(self.body, block))
    }

    /// Applies the conditions that compare this value.
    fn narrowed<'c>(
        &self,
        value: Value,
        fact: Fact,
        conditions: impl Iterator<Item = &'c Condition>,
    ) -> Fact {
        let (Body { code, flow, .. }, ty) = (self.body, self.type_of(value));
        let Fact::Number(mut interval) = fact else {
            return fact;
        };
        let (Value::Initial(register) | Value::Assigned(_, register) | Value::Merged(_, register)) =
            value;
        for condition in conditions.filter(|it| it.integer.bits == ty.bits) {
            let &Condition {
                at,
                relation,
                integer,
            } = condition;
            let sides = code.instructions[at].sources();
            for (side, relation) in [(0, relation), (1, relation.swapped())] {
                if sides[side].register() != Some(register)
                    || flow.value_before(at, register) != value
                {
                    continue;
                }
                let other = match sides[1 - side] {
                    Operand::Plain(Term::Register(it)) => self.fact(flow.value_before(at, it)),
                    Operand::Plain(Term::Integer(bits)) => Fact::of_bits(bits),
                    _ => Fact::ANY,
                };
                let (own, other) = (interval.read_as(integer), other.interval().read_as(integer));
                let allowed = match (relation, other.as_point()) {
                    (Relation::NotEqual, Some(it)) => Interval {
                        low: own.low + i128::from(it == own.low),
                        high: own.high - i128::from(it == own.high),
                    },
                    _ => relation.left_side(other, integer),
                };
                let narrower = own.intersection(allowed).map(|it| it.read_as(ty));
                interval = (narrower.and_then(|it| it.intersection(interval))).unwrap_or(interval);
            }
        }
        Fact::Number(interval)
    }
}
