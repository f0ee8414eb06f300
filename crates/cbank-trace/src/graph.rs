//! An executable graph, as its updates leave it.

use std::collections::VecDeque;

use crate::clock::Clock;
use crate::{Node, Work};

/// A clock can take 8 KB, so a launch keeps only this many nodes' apart.
const MOST_ENDS: usize = 4096;

pub(crate) struct Graph {
    /// Each node, and whether it is switched on.
    pub nodes: Vec<(Node, bool)>,
    /// The end of its latest launch. Two launches of one graph never overlap.
    pub clock: Clock,
}

impl Graph {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self {
            nodes: nodes.into_iter().map(|node| (node, true)).collect(),
            clock: Clock::default(),
        }
    }

    /// Nodes keep their handles, and stay enabled or disabled: later calls still name those of the first graph.
    pub fn update(&mut self, nodes: Vec<Node>) {
        for ((old, _), new) in self.nodes.iter_mut().zip(nodes) {
            *old = Node {
                node: old.node,
                ..new
            };
        }
    }

    pub fn set_work(&mut self, handle: u64, work: Work) {
        if let Some((node, _)) = self.find(handle) {
            node.work = work;
        }
    }

    pub fn switch(&mut self, handle: u64, is_on: bool) {
        if let Some((_, switch)) = self.find(handle) {
            *switch = is_on;
        }
    }

    fn find(&mut self, handle: u64) -> Option<&mut (Node, bool)> {
        self.nodes.iter_mut().find(|(it, _)| it.node == handle)
    }
}

/// The clock at the end of each node of one launch, by the node's place.
#[derive(Default)]
pub(crate) struct NodeEnds {
    latest: VecDeque<Clock>,
    /// The ends of the first `merged_count` nodes, as one.
    merged: Clock,
    merged_count: usize,
}

impl NodeEnds {
    pub fn push(&mut self, end: Clock) {
        if self.latest.len() == MOST_ENDS
            && let Some(oldest) = self.latest.pop_front()
        {
            self.merged.join(&oldest);
            self.merged_count += 1;
        }
        self.latest.push_back(end);
    }

    /// Orders `clock` after one node. Gives false if that took others in too.
    pub fn add_to(&self, clock: &mut Clock, place: usize) -> bool {
        let recent = place.checked_sub(self.merged_count);
        if let Some(end) = recent.map_or(Some(&self.merged), |it| self.latest.get(it)) {
            clock.join(end);
        }
        recent.is_some()
    }

    pub fn add_all_to(&self, clock: &mut Clock) {
        clock.join(&self.merged);
        self.latest.iter().for_each(|end| clock.join(end));
    }
}
