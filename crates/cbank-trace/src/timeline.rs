//! Turns one process's events into its accesses, in order.

use cbank_binary::demangle;

use crate::graph::Graph;
use crate::runner::Runner;
use crate::{Access, Coverage, Event, Incident, Symbol, Target, Times};

/// The state of one process. It keeps what is alive in the program, and nothing for each launch.
#[derive(Default)]
pub struct Timeline(Runner);

impl Timeline {
    /// Takes the process's next event, and shows each access in it to `observe`.
    pub fn advance(&mut self, event: Event, observe: &mut dyn FnMut(&Access)) {
        let Runner {
            order,
            symbols,
            graphs,
            coverage,
            sources,
            times,
            incidents,
            moment,
        } = &mut self.0;
        match event {
            Event::Enqueue {
                thread,
                context,
                stream,
                work,
                wait,
            } => {
                self.0
                    .enqueue(thread, context, stream, &work, wait, observe);
            }
            Event::Context {
                context,
                device,
                arch,
            } => symbols.add_context(context, device, arch),
            Event::ContextEnd { context } => {
                order.destroy_context(context);
                symbols.remove_context(context);
            }
            Event::Module { module, image } => symbols.add_module(module, image),
            Event::ModuleEnd { module } => symbols.remove_module(module),
            Event::Function {
                function,
                module,
                name,
            } => symbols.add_function(function, module, name),
            Event::Variable {
                context,
                module,
                name,
                address,
            } => {
                symbols.add_variable(context, module, &name, address);
                coverage.unjudged.clone_from(&symbols.unjudged);
            }
            Event::AddressTaken { address } => drop(symbols.take_address(address)),
            Event::PageableAccess { context } => symbols.allow_host_memory(context),
            Event::HostVariable {
                module,
                name,
                address,
                size,
            } => symbols.add_host_variable(module, &name, address, size),
            Event::HostValue { address, digest } => {
                symbols.change_placeholder(address, |it| it.digest = Some(digest))
            }
            Event::Placeholder {
                host,
                address,
                is_read_only,
            } => symbols.add_placeholder(host, address, is_read_only),
            Event::Failed { call } => {
                let name_of = |target: &Target| {
                    let in_table = target.variable.as_deref().map(|it| demangle(it).into());
                    symbols.name_at(target.address).or(in_table)
                };
                let (named, behind) = (
                    name_of(&call.target),
                    call.behind.as_ref().and_then(name_of),
                );
                incidents.push(Incident::Failed {
                    call,
                    named,
                    behind,
                });
            }
            Event::CaptureBegin { thread } => sources.begin_capture(thread, *moment),
            Event::CapturedUpload {
                thread,
                address,
                source,
                digest,
            } => sources.capture(thread, address, source, digest),
            Event::AddedUpload {
                template,
                address,
                source,
                digest,
            } => sources.add_node(template, address, source, digest),
            Event::CaptureEnd { thread, template } => {
                sources.end_capture(thread, template, *moment)
            }
            Event::GraphOf { graph, template } => {
                let nodes = graphs.get(&graph).into_iter().flat_map(|it| &it.nodes);
                sources.instantiate(graph, template, nodes.map(|it| &it.0.work));
            }
            Event::GraphSource {
                graph,
                source,
                size,
                bytes,
            } => sources.set(graph, source, size, bytes),
            Event::SourceChanged { source, digest } => {
                incidents.extend(sources.refill(source, digest, order))
            }
            Event::KernelTime {
                name,
                block,
                launches,
                nanoseconds,
            } => times.add(&name, block, launches, nanoseconds),
            Event::SourceUnwatched { address } => symbols.doubt_source(address),
            Event::MayHaveWaited { context } => order.maybe_finish_context(context),
            Event::OldCupti { cupti, driver } => coverage.old_cupti = Some((cupti, driver)),
            Event::UnknownCall { name } => drop(coverage.unknown_calls.insert(name)),
            Event::Stream {
                context,
                stream,
                is_blocking,
            } => order.create_stream(context, stream, is_blocking),
            Event::StreamEnd { stream } => order.destroy_stream(stream),
            Event::EventDone { event } => order.finish_event(event),
            Event::EventEnd { event } => order.destroy_event(event),
            Event::ContextDone { context } => order.finish_context(context),
            Event::ContextRecord { context, event } => order.record_context(context, event),
            Event::ContextAwait { context, event } => order.await_in_context(context, event),
            Event::Graph { graph, nodes } => drop(graphs.insert(graph, Graph::new(nodes))),
            Event::GraphUpdate { graph, nodes } => self.edit(graph, |it| it.update(nodes)),
            Event::NodeUpdate { graph, node, work } => {
                self.edit(graph, |it| it.set_work(node, work))
            }
            Event::NodeSwitch { graph, node, is_on } => {
                self.edit(graph, |it| it.switch(node, is_on))
            }
            Event::GraphEnd { graph } => {
                graphs.remove(&graph);
                sources.forget_graph(graph);
            }
            Event::Unseen { what } => drop(coverage.unseen.insert(what)),
            Event::Process { .. }
            | Event::RanInClusters { .. }
            | Event::Launched { .. }
            | Event::Uploaded { .. }
            | Event::Downloaded { .. }
            | Event::CallsUnseen { .. }
            | Event::Refused { .. }
            | Event::Ran { .. }
            | Event::Lost
            | Event::End => {}
        }
    }

    /// What else has happened since this was last called.
    pub fn take_incidents(&mut self) -> Vec<Incident> {
        std::mem::take(&mut self.0.incidents)
    }

    /// The GPU time of the kernels so far.
    pub fn times(&self) -> &Times {
        &self.0.times
    }

    /// Every copy of a variable that was looked up or read so far.
    pub fn symbols(&self) -> &[Symbol] {
        &self.0.symbols.all
    }

    /// How much was seen so far.
    pub fn coverage(&self) -> &Coverage {
        &self.0.coverage
    }

    fn edit(&mut self, graph: u64, change: impl FnOnce(&mut Graph)) {
        self.0.graphs.get_mut(&graph).map(change);
    }
}
