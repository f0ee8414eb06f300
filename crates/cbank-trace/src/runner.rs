//! Runs the work that streams and graphs hold, and shows each access that it makes.

use std::ops::Range;
use std::rc::Rc;

use rustc_hash::FxHashMap;

use crate::clock::{Clock, Stamp};
use crate::graph::{Graph, NodeEnds};
use crate::order::Order;
use crate::sources::{Pending, Sources};
use crate::symbols::{Kernel, Symbols};
use crate::{
    Access, Action, Blind, Coverage, Given, HostBytes, Incident, Kind, Read, Submitter, Times,
    Upload, Wait, Work,
};

#[derive(Default)]
pub(crate) struct Runner {
    pub order: Order,
    pub symbols: Symbols,
    pub graphs: FxHashMap<u64, Graph>,
    pub coverage: Coverage,
    pub sources: Sources,
    pub times: Times,
    pub incidents: Vec<Incident>,
    /// How many uploads and launches have touched a symbol.
    pub moment: u64,
}

/// Where some work runs.
#[derive(Clone, Copy)]
struct Place {
    submitter: Submitter,
    context: u64,
    is_staged: bool,
    /// The executable graph that it is a node of.
    graph: Option<u64>,
}

/// What some work does to one symbol.
struct Touch<'t> {
    symbol: usize,
    action: &'t Action,
    reads: &'t [Read],
    block_width: Option<u32>,
}

impl Runner {
    pub fn enqueue(
        &mut self,
        thread: u32,
        context: u64,
        stream: u64,
        work: &Work,
        wait: Wait,
        observe: &mut dyn FnMut(&Access),
    ) {
        let mut turn = self.order.begin(thread, context, stream);
        let place = Place {
            submitter: Submitter {
                thread,
                stream: turn.stream,
                is_in_graph: false,
            },
            context: turn.context,
            is_staged: wait == Wait::ForEarlier,
            graph: None,
        };
        if place.is_staged {
            self.order.done.join(&turn.clock);
        }
        self.run(work, place, &mut turn.clock, observe);
        self.order.end(turn, wait);
        self.coverage.was_too_wide = self.order.was_too_wide;
    }

    /// Does work that comes after all of `clock`, and adds it to that.
    fn run(
        &mut self,
        work: &Work,
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) {
        match *work {
            Work::Other | Work::Download { .. } => {}
            Work::Record { event } => self.order.record(event, clock),
            Work::Await { event } => self.order.await_event(event, clock),
            Work::Signal => {
                self.sources.has_host_functions = true;
                self.order.signalled.join(clock);
            }
            Work::Graph { graph } => self.run_graph(graph, place, clock, observe),
            Work::Launch { function } | Work::LaunchWith { function, .. } => {
                self.launch(function, None, place, clock, observe);
            }
            Work::Run {
                function,
                block,
                ref given,
            } => {
                let kernel = self.launch(function, Some(block[0]), place, clock, observe);
                for given in given {
                    self.give(&kernel, given, place, clock, observe);
                }
            }
            Work::Write {
                address,
                size,
                ref contents,
            } => {
                let describe = |upload: &mut Upload| upload.contents.clone_from(contents);
                self.write(address, size, &describe, place, clock, observe);
            }
            Work::Copy {
                address,
                size,
                ref bytes,
                pinned,
            } => {
                let describe = |upload: &mut Upload| {
                    (upload.contents, upload.is_from_host) = (Some(bytes.contents.clone()), true);
                    add_pointers(upload, bytes);
                };
                let written = self.write(address, size, &describe, place, clock, observe);
                if let (Some(source), Some(written)) = (pinned, written) {
                    self.expect(source, bytes, written, place.submitter);
                }
            }
            Work::Upload {
                address,
                size,
                source,
            } => {
                // The host may write the source between the graph's launch and this copy, so its contents
                // stay unknown.
                let (bytes, staleness) = self.sources.of_node(place.graph, source, size);
                let describe =
                    |upload: &mut Upload| bytes.iter().for_each(|it| add_pointers(upload, it));
                let written = self.write(address, size, &describe, place, clock, observe);
                if let (Some(bytes), Some(written)) = (&bytes, written) {
                    self.expect(source, bytes, written, place.submitter);
                }
                if let (Some(staleness), Some((symbol, _))) = (staleness, written) {
                    let submitter = place.submitter;
                    self.incidents.push(Incident::StaleSource {
                        symbol,
                        submitter,
                        staleness,
                    });
                }
            }
        }
    }

    /// An upload reads its source after its call has returned.
    fn expect(
        &mut self,
        source: u64,
        bytes: &HostBytes,
        (symbol, stamp): (usize, Stamp),
        submitter: Submitter,
    ) {
        self.symbols.all[symbol].has_unwatched_source |= self.sources.has_host_functions;
        let upload = Pending {
            digest: bytes.contents.digest,
            symbol,
            submitter,
            stamp,
        };
        self.sources.expect(source, upload);
    }

    fn launch(
        &mut self,
        function: u64,
        block_width: Option<u32>,
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) -> Rc<Kernel> {
        let kernel = self.symbols.kernel(place.context, function);
        self.coverage.launches += 1;
        self.times.add_code(&kernel);
        if !kernel.knows_all_reads {
            (self.coverage.untraced).insert((kernel.module, kernel.name.clone()));
        }
        let action = &Action::Read(kernel.name.clone());
        let touches = kernel.reads.iter().map(|(symbol, reads)| Touch {
            symbol: *symbol,
            action,
            reads,
            block_width,
        });
        self.access(touches, place, clock, observe);
        kernel
    }

    /// A launch that has just been shown got the address of a variable, or of its placeholder.
    fn give(
        &mut self,
        kernel: &Kernel,
        given: &Given,
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) {
        let (name, parameter, submitter) = (kernel.name.clone(), given.parameter, place.submitter);
        let uses = || kernel.code.as_ref().map(|it| it.uses(&kernel.mangled));
        if let Some(symbol) = self.symbols.take_address(given.address) {
            self.symbols.all[symbol].is_within_reach = true;
            let is_stored =
                || uses().is_some_and(|it| it.stored_through.contains(&(parameter, given.offset)));
            if self.symbols.all[symbol].kind == Kind::Constant && is_stored() {
                let upload = Upload {
                    writer: Some(name.clone()),
                    ..Upload::to(0..self.symbols.all[symbol].size)
                };
                self.upload(symbol, upload, place, clock, observe);
                self.incidents.push(Incident::KernelWrite {
                    symbol,
                    submitter,
                    kernel: name,
                    parameter,
                    reads_it: kernel.reads.iter().any(|it| it.0 == symbol),
                });
            }
        } else if let Some(symbol) = self
            .symbols
            .behind_placeholder(place.context, given.address)
            && let is_used = uses().and_then(|it| it.follows((parameter, given.offset)))
            && is_used != Some(false)
        {
            self.incidents.push(Incident::PlaceholderGiven {
                symbol,
                submitter,
                kernel: name,
                parameter,
                // A structure's member may be left over from earlier use of the stack.
                may_be_unused: is_used.is_none() && given.offset > 0,
            });
        }
    }

    /// `describe` adds what is known of the bytes. Gives the symbol that holds them all, if one does.
    fn write(
        &mut self,
        address: u64,
        size: u64,
        describe: &dyn Fn(&mut Upload),
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) -> Option<(usize, Stamp)> {
        let mut overlaps = self.symbols.within(address, size);
        self.add_overrun(address, size, place.submitter, &mut overlaps);
        let mut holder = None;
        for (symbol, bytes) in overlaps {
            let is_whole_write = bytes.end - bytes.start == size;
            let mut upload = Upload {
                is_staged: place.is_staged,
                ..Upload::to(bytes)
            };
            if is_whole_write {
                describe(&mut upload);
            }
            let stamp = self.upload(symbol, upload, place, clock, observe);
            holder = stamp.filter(|_| is_whole_write).map(|it| (symbol, it));
        }
        holder
    }

    /// Reports a write that ends outside the symbol whose address it was given, and adds the neighbours that it reaches.
    fn add_overrun(
        &mut self,
        address: u64,
        size: u64,
        submitter: Submitter,
        overlaps: &mut Vec<(usize, Range<u64>)>,
    ) {
        let Some((symbol, offset)) = self.symbols.at_or_before(address) else {
            return;
        };
        let past_end = |offset: u64| offset.saturating_sub(self.symbols.all[symbol].size);
        let excess = past_end(offset)..past_end(offset.saturating_add(size));
        if !excess.is_empty() {
            let mut unlisted = self.symbols.behind(symbol, excess);
            unlisted.retain(|new| overlaps.iter().all(|it| it.0 != new.0));
            overlaps.extend(unlisted);
            let neighbours = overlaps
                .iter()
                .map(|it| it.0)
                .filter(|&it| it != symbol)
                .collect();
            self.incidents.push(Incident::Overrun {
                symbol,
                submitter,
                offset,
                size,
                neighbours,
            });
        }
    }

    fn upload(
        &mut self,
        symbol: usize,
        upload: Upload,
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) -> Option<Stamp> {
        let touch = Touch {
            symbol,
            action: &Action::Upload(upload),
            reads: &[],
            block_width: None,
        };
        let is_judged = self.symbols.all[symbol].kind != Kind::State;
        self.access(
            is_judged.then_some(touch).into_iter(),
            place,
            clock,
            observe,
        )
    }

    fn run_graph(
        &mut self,
        handle: u64,
        mut place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) {
        // Only a damaged trace has a node that launches a graph, and that could recurse for ever.
        let graph = (!place.submitter.is_in_graph).then(|| self.graphs.remove(&handle));
        let Some(mut graph) = graph.flatten() else {
            self.coverage.unseen.insert(Blind::GraphPart);
            return;
        };
        (place.submitter.is_in_graph, place.graph) = (true, Some(handle));
        clock.join(&graph.clock);
        let mut ends = NodeEnds::default();
        for (node, is_on) in &graph.nodes {
            let mut own = clock.clone();
            for &dependency in &node.after {
                self.order.was_too_wide |= !ends.add_to(&mut own, dependency as usize);
            }
            if *is_on {
                place.context = node.context;
                self.run(&node.work, place, &mut own, observe);
            }
            ends.push(own);
        }
        ends.add_all_to(clock);
        graph.clock.clone_from(clock);
        self.graphs.insert(handle, graph);
    }

    fn access<'t>(
        &mut self,
        touches: impl ExactSizeIterator<Item = Touch<'t>>,
        place: Place,
        clock: &mut Clock,
        observe: &mut dyn FnMut(&Access),
    ) -> Option<Stamp> {
        if touches.len() == 0 {
            return None;
        }
        let stamp = self.order.stamp(clock);
        for touch in touches {
            observe(&Access {
                symbol: &self.symbols.all[touch.symbol],
                submitter: place.submitter,
                action: touch.action,
                stamp,
                moment: self.moment,
                reads: touch.reads,
                block_width: touch.block_width,
                captured: self.sources.moments_of(place.graph),
                coverage: &self.coverage,
                past: clock,
                done: &self.order.done,
                signalled: &self.order.signalled,
            });
        }
        self.moment += 1;
        Some(stamp)
    }
}

fn add_pointers(upload: &mut Upload, bytes: &HostBytes) {
    let offsets = bytes
        .host_pointers
        .iter()
        .map(|&it| upload.bytes.start + u64::from(it));
    upload.host_pointers = offsets.collect();
    upload.has_device_pointers = bytes.has_device_pointers;
}
