//! An executable graph, as its updates leave it.

use crate::clock::Clock;
use crate::{Node, Work};

pub(crate) struct Graph {
    /// Each node, and whether it is switched on.
    pub nodes: Vec<(Node, bool)>,
    /// The end of its latest launch. A graph never runs beside itself.
    pub clock: Clock,
}

impl Graph {
    pub fn new(nodes: Vec<Node>) -> Self {
        Self {
            nodes: nodes.into_iter().map(|node| (node, true)).collect(),
            clock: Clock::default(),
        }
    }

    /// Nodes keep their handles and switches: later calls still name those of the first graph.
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
