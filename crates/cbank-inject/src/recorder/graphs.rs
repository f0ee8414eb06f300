//! Reads a graph back from the driver when it is instantiated, so that captured and hand-built
//! graphs are one case.

use std::collections::BTreeMap;

use super::call::{Call, announce_context, note, unseen};
use super::copies::{self, Transfer};
use super::driver::{self, describe};
use super::{launches, mode, modules, sources};
use crate::event::{Blind, Event, Node, Wait, Work};
use crate::raw::Words;

const KERNEL: u32 = 0;
const COPY: u32 = 1;
const FILL: u32 = 2;
const HOST: u32 = 3;
const CHILD_GRAPH: u32 = 4;
const EMPTY: u32 = 5;
const WAIT_EVENT: u32 = 6;
const RECORD_EVENT: u32 = 7;
const SIGNAL_SEMAPHORE: u32 = 8;
const WAIT_SEMAPHORE: u32 = 9;
const ALLOCATE: u32 = 10;
const FREE: u32 = 11;
const MEMORY_OPERATIONS: u32 = 12;

pub fn handler(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuGraphInstantiate"
        | "cuGraphInstantiate_v2"
        | "cuGraphInstantiateWithFlags"
        | "cuGraphInstantiateWithParams" => |it| {
            let (graph, nodes) = (it.arguments.output(0), nodes_of(it));
            sources::set_graph(graph, &nodes);
            note(Event::Graph { graph, nodes });
            name_template(it, graph);
        },
        "cuGraphExecUpdate" | "cuGraphExecUpdate_v2" => |it| {
            let (graph, nodes) = (it.word(0), nodes_of(it));
            sources::set_graph(graph, &nodes);
            note(Event::GraphUpdate { graph, nodes });
            name_template(it, graph);
        },
        "cuGraphAddMemcpyNode" => |it| add_copy(it, it.arguments.follow(4)),
        "cuGraphLaunch" => |it| {
            let graph = it.word(0);
            if !mode::is_tuning() {
                sources::read_graph(graph);
            }
            it.enqueue(it.word(1), Work::Graph { graph }, Wait::No);
        },
        "cuGraphExecKernelNodeSetParams" | "cuGraphExecKernelNodeSetParams_v2" => {
            |it| update(it, KERNEL, it.arguments.follow(2))
        }
        "cuGraphExecMemcpyNodeSetParams" => |it| update(it, COPY, it.arguments.follow(2)),
        "cuGraphExecMemsetNodeSetParams" => |it| update(it, FILL, it.arguments.follow(2)),
        "cuGraphExecEventRecordNodeSetEvent" => |it| update(it, RECORD_EVENT, it.arguments.skip(2)),
        "cuGraphExecEventWaitNodeSetEvent" => |it| update(it, WAIT_EVENT, it.arguments.skip(2)),
        "cuGraphExecChildGraphNodeSetParams" => |_| unseen(Blind::GraphPart),
        "cuGraphExecNodeSetParams" => |it| {
            let parameters = it.arguments.follow(2);
            let kind = parameters.int(0);
            update(it, kind, parameters.skip(if kind == COPY { 4 } else { 2 }));
        },
        "cuGraphNodeSetEnabled" => |it| {
            let (graph, node, is_on) = (it.word(0), it.word(1), it.arguments.int(2) != 0);
            note(Event::NodeSwitch { graph, node, is_on });
        },
        _ => return None,
    })
}

fn add_copy(call: &Call, parameters: Words) {
    if !mode::is_tuning() {
        sources::add_node(call.word(1), &Transfer::solid(parameters).in_graph());
    }
}

fn name_template(call: &Call, graph: u64) {
    let template = call.word(1);
    note(Event::GraphOf { graph, template });
}

fn update(call: &Call, kind: u32, parameters: Words) {
    let (graph, node, work) = (call.word(0), call.word(1), work_of(kind, parameters));
    sources::set_node(graph, node, &work);
    note(Event::NodeUpdate { graph, node, work });
}

fn work_of(kind: u32, parameters: Words) -> Work {
    let first = || parameters.word(0);
    match kind {
        KERNEL => {
            // With no function, the parameters are of the version that names a `CUkernel` further on.
            let function = parameters.word(if first() == 0 { 7 } else { 0 });
            let [pointers, extra] = [5, 6].map(|place| parameters.follow(place));
            launches::work(function, parameters.skip(1), pointers, extra)
        }
        COPY => Transfer::solid(parameters).in_graph(),
        FILL => {
            let [value, element_bytes] = parameters.halves(2);
            let [pitch, width, rows] = [1, 3, 4].map(|place| parameters.word(place));
            copies::fill(first(), pitch, value, element_bytes as usize, width, rows)
        }
        WAIT_EVENT => Work::Await { event: first() },
        RECORD_EVENT => Work::Record { event: first() },
        HOST | SIGNAL_SEMAPHORE => Work::Signal,
        WAIT_SEMAPHORE | MEMORY_OPERATIONS => {
            unseen(Blind::MemoryWait);
            Work::Signal
        }
        EMPTY | ALLOCATE | FREE => Work::Other,
        _ => {
            unseen(Blind::GraphPart);
            Work::Other
        }
    }
}

/// The nodes of the graph that is a call's second argument.
fn nodes_of(call: &Call) -> Vec<Node> {
    let mut nodes = Vec::new();
    if append(call.word(1), call.context(), &[], &mut nodes).is_none() {
        unseen(Blind::GraphPart);
    }
    nodes
}

/// Appends a graph's nodes in an order that it could run in. Its roots come after `before`.
fn append(graph: u64, context: u64, before: &[u32], nodes: &mut Vec<Node>) -> Option<()> {
    let driver = driver::get();
    // For each node: how many of its dependencies are not placed yet, and the places of the others.
    let mut waiting: BTreeMap<u64, (usize, Vec<u32>)> = BTreeMap::new();
    let mut dependents: BTreeMap<u64, Vec<u64>> = BTreeMap::new();
    for (from, to) in driver.edges_of(graph)? {
        waiting.entry(to).or_default().0 += 1;
        dependents.entry(from).or_default().push(to);
    }
    let mut ready = std::collections::VecDeque::from(driver.nodes_of(graph)?);
    ready.retain(|node| !waiting.contains_key(node));
    while let Some(node) = ready.pop_front() {
        let after = waiting.remove(&node).map_or(before.to_vec(), |it| it.1);
        let placed = read_node(node, context, after, nodes)?;
        for dependent in dependents.remove(&node).unwrap_or_default() {
            let (missing, after) = waiting.get_mut(&dependent)?;
            after.push(nodes.len() as u32);
            *missing -= 1;
            ready.extend((*missing == 0).then_some(dependent));
        }
        nodes.push(placed);
    }
    Some(())
}

/// A child graph's own nodes are appended, and the node for it comes after them all.
fn read_node(
    node: u64,
    mut context: u64,
    mut after: Vec<u32>,
    nodes: &mut Vec<Node>,
) -> Option<Node> {
    let driver = driver::get();
    let mut kind = describe(driver.node_type, node)?[0] as u32;
    let mut parameters = match kind {
        KERNEL => describe(driver.kernel_node, node)?,
        COPY => describe(driver.copy_node, node)?,
        FILL => describe(driver.fill_node, node)?,
        WAIT_EVENT => describe(driver.wait_node, node)?,
        RECORD_EVENT => describe(driver.record_node, node)?,
        CHILD_GRAPH => describe(driver.child_graph, node)?,
        _ => Default::default(),
    };
    if kind == CHILD_GRAPH {
        let start = nodes.len() as u32;
        append(parameters[0], context, &after, nodes)?;
        after.extend(start..nodes.len() as u32);
        kind = EMPTY;
    }
    if kind == KERNEL {
        let (kernel, own_context) = (parameters[7], parameters[8]);
        if modules::is_known(kernel) {
            parameters[0] = kernel;
        }
        if own_context != 0 {
            context = announce_context(own_context);
        }
    }
    // SAFETY: the array is longer than any node's parameters, and their pointers last as long as the node.
    let work = work_of(kind, unsafe { Words::at(parameters.as_ptr() as u64) });
    Some(Node {
        node,
        context,
        after,
        work,
    })
}
