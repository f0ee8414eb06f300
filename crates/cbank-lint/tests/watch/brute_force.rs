//! CUDA's ordering rules, spelled out pair by pair with no clocks.

use std::collections::{BTreeSet, HashMap};

use cbank_trace::{Event, LEGACY_STREAM, PER_THREAD_STREAM, Wait, Work};

use crate::{KERNELS, address_in};

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Queue {
    Legacy,
    PerThread(u32),
    /// By the place of the event that created it.
    Created {
        id: usize,
        is_blocking: bool,
    },
}

pub struct Step {
    pub thread: u32,
    pub context: u64,
    pub queue: Queue,
    pub work: Work,
    /// Every step that is ordered before it, and itself.
    pub past: BTreeSet<usize>,
}

impl Step {
    pub fn is_upload(&self) -> bool {
        matches!(self.work, Work::Write { address, .. } if address == address_in(self.context))
    }

    /// The kernel's name, if it launches one that reads the table.
    pub fn reader(&self) -> Option<&'static str> {
        match self.work {
            Work::Launch {
                function: function @ 0..2,
            } => Some(KERNELS[function as usize]),
            _ => None,
        }
    }

    fn holds_back(&self, context: u64, queue: Queue) -> bool {
        let blocks = |it| {
            !matches!(
                it,
                Queue::Created {
                    is_blocking: false,
                    ..
                }
            )
        };
        let takes_turns =
            blocks(self.queue) && blocks(queue) && [self.queue, queue].contains(&Queue::Legacy);
        self.context == context && (self.queue == queue || takes_turns)
    }
}

pub fn steps(events: &[Event]) -> Vec<Step> {
    let mut steps: Vec<Step> = Vec::new();
    let (mut streams, mut graphs) = (HashMap::new(), HashMap::new());
    let mut records: HashMap<u64, BTreeSet<usize>> = HashMap::new();
    let mut graph_runs: HashMap<u64, BTreeSet<usize>> = HashMap::new();
    let mut awaited: HashMap<u64, BTreeSet<usize>> = HashMap::new();
    let mut host = BTreeSet::new();
    for (id, event) in events.iter().enumerate() {
        let all_of = |chosen: &dyn Fn(&Step) -> bool| -> BTreeSet<usize> {
            steps
                .iter()
                .filter(|it| chosen(it))
                .flat_map(|it| it.past.clone())
                .collect()
        };
        match *event {
            Event::Stream {
                context,
                stream,
                is_blocking,
            } => {
                streams.insert(stream, (context, Queue::Created { id, is_blocking }));
            }
            Event::Graph { graph, ref nodes } => drop(graphs.insert(graph, nodes)),
            Event::EventDone { event } => host.extend(records.entry(event).or_default().iter()),
            Event::EventEnd { event } => drop(records.remove(&event)),
            Event::ContextDone { context } => host.extend(all_of(&|it| it.context == context)),
            Event::ContextRecord { context, event } => {
                drop(records.insert(event, all_of(&|it| it.context == context)))
            }
            Event::ContextAwait { context, event } => {
                awaited
                    .entry(context)
                    .or_default()
                    .extend(records.entry(event).or_default().iter());
            }
            Event::Enqueue {
                thread,
                context,
                stream,
                ref work,
                wait,
            } => {
                let (context, queue) = match stream {
                    LEGACY_STREAM => (context, Queue::Legacy),
                    PER_THREAD_STREAM => (context, Queue::PerThread(thread)),
                    _ => streams[&stream],
                };
                let mut before = all_of(&|it| it.holds_back(context, queue));
                before.extend(
                    host.iter()
                        .chain(awaited.entry(context).or_default().iter()),
                );
                let parts = match work {
                    Work::Graph { graph } => {
                        before.extend(graph_runs.entry(*graph).or_default().iter());
                        Vec::from_iter(graphs[graph].iter().map(|it| (&it.work, &it.after[..])))
                    }
                    _ => vec![(work, &[][..])],
                };
                let (first, mut whole) = (steps.len(), before.clone());
                for (work, after) in parts {
                    let mut past = before.clone();
                    past.insert(steps.len());
                    past.extend(
                        after
                            .iter()
                            .flat_map(|&it| &steps[first + it as usize].past),
                    );
                    match *work {
                        Work::Await { event } => {
                            past.extend(records.entry(event).or_default().iter())
                        }
                        Work::Record { event } => drop(records.insert(event, past.clone())),
                        _ => {}
                    }
                    whole.extend(&past);
                    steps.push(Step {
                        thread,
                        context,
                        queue,
                        work: work.clone(),
                        past,
                    });
                }
                if let Work::Graph { graph } = work {
                    graph_runs.insert(*graph, whole.clone());
                }
                match wait {
                    Wait::ForEarlier => host.extend(before),
                    Wait::ForThis => host.extend(whole),
                    _ => {}
                }
            }
            _ => {}
        }
    }
    steps
}
