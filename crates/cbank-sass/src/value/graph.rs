//! Everything that some registers depend on, found by walking back from where they are read.

use std::ops::Range;

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::transfer;
use crate::body::Body;
use crate::decode::{Guard, Jump, Operand, Operation, Register};
use crate::flow::{Flow, Regions};

/// How many instructions the walk may visit, for each that the function has. It keeps the time linear.
const STEPS_PER_INSTRUCTION: usize = 400;
/// A function of another section returns its result in these registers.
const RETURN_REGISTERS: Range<u8> = 4..12;
pub(crate) const STACK_POINTER: Operand = Operand::Register(Register::Lane(1));

pub(crate) type NodeId = usize;

/// One value.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Node {
    /// What an instruction computes. Its inputs are the registers among its operands, and then its predicates.
    Computed(usize, Register),
    /// The register after an instruction with a guard: the new value, the old one, and the guard if it is per lane.
    Guarded(usize, Register),
    /// The register at the start of a block: its value on each edge.
    Merged(usize, Register),
    /// The register after a `BSYNC`: its value before, and what decided each lane's path.
    Rejoined {
        at: usize,
        register: Register,
        has_loop: bool,
    },
    /// The register after a call of the subroutine that starts here: its value at each return.
    Returned(usize, Register),
    /// A word of the stack frame, as a load reads it: every value that is stored there.
    Reloaded(i32),
    /// What the caller or callee of another section leaves in a register.
    Foreign(usize),
    /// The walk ran out of steps here.
    Abandoned(usize),
}

pub(crate) struct Graph<'a> {
    pub body: &'a Body<'a>,
    pub flow: &'a Flow,
    regions: Regions,
    pub nodes: Vec<Node>,
    /// One entry for each node that has been expanded.
    pub inputs: Vec<SmallVec<[NodeId; 3]>>,
    ids: FxHashMap<Node, NodeId>,
    /// The stores to fixed places in the frame, by the offset of each word.
    spills: Option<FxHashMap<i32, Vec<(usize, Operand)>>>,
    subroutine_writes: FxHashMap<(usize, Register), bool>,
    steps_left: usize,
}

impl<'a> Graph<'a> {
    pub fn new(body: &'a Body<'a>, flow: &'a Flow) -> Self {
        Self {
            body,
            flow,
            regions: Regions::of(flow),
            nodes: Vec::new(),
            inputs: Vec::new(),
            ids: FxHashMap::default(),
            spills: None,
            subroutine_writes: FxHashMap::default(),
            steps_left: STEPS_PER_INSTRUCTION * body.len(),
        }
    }

    /// The value that the instruction at `at` reads from a register.
    pub fn read(&mut self, at: usize, register: Register) -> NodeId {
        self.value(
            self.flow.block_of(at),
            at,
            register,
            self.body.at(at).guard(),
        )
    }

    /// Adds everything that the values so far depend on.
    pub fn complete(&mut self) {
        while let Some(&node) = self.nodes.get(self.inputs.len()) {
            let inputs = self.inputs_of(node);
            self.inputs.push(inputs);
        }
    }

    fn id(&mut self, node: Node) -> NodeId {
        *self.ids.entry(node).or_insert_with(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    /// A register's value before instruction `end` of a block, in the lanes for which `guard` holds.
    fn value(
        &mut self,
        block: usize,
        end: usize,
        register: Register,
        guard: Option<Guard>,
    ) -> NodeId {
        let node = self.find(block, end, register, guard);
        self.id(node)
    }

    fn find(&mut self, block: usize, end: usize, register: Register, guard: Option<Guard>) -> Node {
        const BSYNC: u16 = 0x141;
        // Uniform predicates are not told apart.
        let mut guard = guard.filter(|it| it.predicate.is_some());
        for at in (self.flow.instructions(block).start..end).rev() {
            if !self.spend(1) {
                return Node::Abandoned(at);
            }
            let instruction = self.body.at(at);
            guard = guard.filter(|it| it.predicate.is_some_and(|it| !instruction.writes(it)));
            if instruction.writes(register) {
                match instruction.guard() {
                    Some(own) if Some(own.opposite()) == guard => continue,
                    Some(own) if Some(own) != guard => return Node::Guarded(at, register),
                    _ => return self.computed(at, register),
                }
            }
            if instruction.operation() != Operation::Effect {
                continue;
            }
            if instruction.opcode() == BSYNC
                && !matches!(register, Register::Uniform(_))
                && let Some(region) = self.regions.ending_at(at, self.body, self.flow)
                && self.is_written_in(region.parted, register)
            {
                return Node::Rejoined {
                    at,
                    register,
                    has_loop: region.has_loop,
                };
            }
            match (
                instruction.jump().and_then(|_| self.flow.jump_at(at)),
                register,
            ) {
                (Some(Jump::FarCall), Register::Lane(number))
                    if RETURN_REGISTERS.contains(&number) =>
                {
                    return Node::Foreign(at);
                }
                (Some(Jump::Call(distance)), _) => {
                    let start = (at + 1).wrapping_add_signed(distance as isize);
                    if self.is_written_by_subroutine(start, register) {
                        return Node::Returned(start, register);
                    }
                }
                _ => {}
            }
        }
        Node::Merged(block, register)
    }

    fn computed(&self, at: usize, register: Register) -> Node {
        let instruction = self.body.at(at);
        let is_reload = instruction.operation() == Operation::LoadLocal
            && instruction.sources()[0] == STACK_POINTER;
        match instruction.result().and_then(|it| register.word_of(it.0)) {
            Some(word) if is_reload => {
                Node::Reloaded(instruction.stack_offset() + 4 * i32::from(word))
            }
            _ => Node::Computed(at, register),
        }
    }

    fn spend(&mut self, steps: usize) -> bool {
        self.steps_left = self.steps_left.saturating_sub(steps);
        self.steps_left > 0
    }

    fn is_written_in(&mut self, mut range: Range<usize>, register: Register) -> bool {
        let (body, start) = (self.body, range.start);
        let is_written = range.any(|at| body.at(at).writes(register));
        self.spend(range.start.saturating_sub(start));
        is_written
    }

    fn is_written_by_subroutine(&mut self, start: usize, register: Register) -> bool {
        if let Some(&known) = self.subroutine_writes.get(&(start, register)) {
            return known;
        }
        let is_written = self.is_written_in(self.body.routine_around(start), register);
        self.subroutine_writes.insert((start, register), is_written);
        is_written
    }

    fn inputs_of(&mut self, node: Node) -> SmallVec<[NodeId; 3]> {
        let (body, flow) = (self.body, self.flow);
        let before = |graph: &mut Self, at, register, guard| {
            graph.value(flow.block_of(at), at, register, guard)
        };
        match node {
            Node::Computed(at, register) => {
                let operands = transfer::operands(body, at, register)
                    .into_iter()
                    .filter_map(Operand::register);
                operands
                    .chain(body.at(at).predicates())
                    .map(|it| self.read(at, it))
                    .collect()
            }
            Node::Guarded(at, register) => {
                let guard = body.at(at).guard();
                let new = self.id(self.computed(at, register));
                let old = before(self, at, register, guard.map(Guard::opposite));
                let predicate = guard
                    .and_then(|it| it.predicate)
                    .map(|it| before(self, at, it, None));
                [new, old].into_iter().chain(predicate).collect()
            }
            Node::Merged(block, register) => self.incoming(block, register),
            Node::Rejoined { at, register, .. } => {
                let conditions = self
                    .regions
                    .ending_at(at, body, flow)
                    .map(|it| it.conditions);
                let read = [(at, register)]
                    .into_iter()
                    .chain(conditions.unwrap_or_default());
                read.map(|(at, register)| before(self, at, register, None))
                    .collect()
            }
            Node::Returned(start, register) => {
                let returns = flow
                    .jumps_in(body.routine_around(start))
                    .iter()
                    .filter(|it| it.1 == Jump::Return);
                returns
                    .map(|it| before(self, it.0, register, None))
                    .collect()
            }
            Node::Reloaded(offset) => {
                let stores = self
                    .spills
                    .get_or_insert_with(|| spills(body))
                    .get(&offset)
                    .cloned()
                    .unwrap_or_default();
                stores
                    .into_iter()
                    .filter_map(|(at, data)| Some(self.read(at, data.register()?)))
                    .collect()
            }
            Node::Foreign(_) | Node::Abandoned(_) => SmallVec::new(),
        }
    }

    fn incoming(&mut self, block: usize, register: Register) -> SmallVec<[NodeId; 3]> {
        let (body, flow) = (self.body, self.flow);
        let start = flow.instructions(block).start;
        let mut inputs = SmallVec::new();
        if start == 0 && !body.code.function.is_kernel {
            inputs.push(self.id(Node::Foreign(0)));
        }
        if body.is_entry(start) {
            self.spend(flow.calls.len());
            let calls = flow.calls.iter().filter(|it| it.1 == start);
            inputs.extend(calls.map(|it| self.read(it.0, register)));
        }
        for &from in &flow.predecessors[block] {
            let end = flow.instructions(from).end;
            // A branch's guard holds where it is taken, and fails where it is not.
            let last = body.at(end - 1);
            let is_decided = last.jump().is_some()
                && last.predicate(87).is_none()
                && flow.successors[from]
                    .iter()
                    .filter(|&&it| it == block)
                    .count()
                    == 1;
            let guard = last.guard().filter(|_| {
                is_decided
                    && !matches!(
                        flow.jump_at(end - 1),
                        Some(Jump::Call(_) | Jump::FarCall | Jump::Fork(_))
                    )
            });
            let guard = guard.map(|it| if end == start { it.opposite() } else { it });
            inputs.push(self.value(from, end, register, guard));
        }
        inputs
    }
}

fn spills(body: &Body) -> FxHashMap<i32, Vec<(usize, Operand)>> {
    let mut spills: FxHashMap<_, Vec<_>> = FxHashMap::default();
    for at in (0..body.len()).filter(|&at| body.at(at).operation() == Operation::StoreLocal) {
        let (store, [address, data, _]) = (body.at(at), body.at(at).sources());
        for word in (0..store.access_bytes().div_ceil(4) as u8).filter(|_| address == STACK_POINTER)
        {
            let offset = store.stack_offset() + 4 * i32::from(word);
            spills
                .entry(offset)
                .or_default()
                .push((at, data.word(word)));
        }
    }
    spills
}
