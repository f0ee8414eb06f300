//! The host memory that uploads read after their calls have returned: pinned buffers, and graphs' sources.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;

use crate::order::Order;
use crate::{HostBytes, Incident, Staleness, Stamp, Submitter, Work};

/// How many pinned sources are kept, and how many captures that were not instantiated.
const MOST_KEPT: usize = 1024;

/// An upload from a pinned buffer.
pub(crate) struct Pending {
    pub digest: u64,
    pub symbol: usize,
    pub submitter: Submitter,
    pub stamp: Stamp,
}

#[derive(Default)]
struct Capture {
    moments: Range<u64>,
    /// The destination, the source and the source's hash of each upload, until the graph tells their sizes.
    uploads: Vec<(u64, u64, u64)>,
    /// The hash for each destination and source of the uploads that were added by hand.
    added: FxHashMap<(u64, u64), u64>,
    /// By source and size: the hash of what it held, unless that differed between uploads.
    digests: BTreeMap<(u64, u64), Option<u64>>,
}

#[derive(Default)]
pub(crate) struct Sources {
    /// A host function may fill a source in its stream's order, which no sample of that source can tell.
    pub has_host_functions: bool,
    /// The latest upload from each address.
    pending: FxHashMap<u64, Pending>,
    /// By thread, by the graph that ended it, and by executable graph.
    capturing: FxHashMap<u32, Capture>,
    captured: FxHashMap<u64, Capture>,
    instantiated: FxHashMap<u64, Capture>,
    /// By executable graph, and then by source and size: what it held at the latest launch.
    held: FxHashMap<u64, FxHashMap<(u64, u64), Option<HostBytes>>>,
}

impl Sources {
    pub fn expect(&mut self, source: u64, upload: Pending) {
        if self.pending.len() == MOST_KEPT {
            self.pending.clear();
        }
        self.pending.insert(source, upload);
    }

    /// A source no longer holds the bytes of this hash.
    pub fn refill(&mut self, source: u64, digest: u64, order: &Order) -> Option<Incident> {
        let upload = self.pending.get(&source)?;
        let is_early = upload.digest == digest && !order.done.has(upload.stamp);
        (is_early && !self.has_host_functions).then(|| Incident::StaleSource {
            symbol: upload.symbol,
            submitter: upload.submitter,
            staleness: match order.signalled.has(upload.stamp) {
                true => Staleness::RefilledAfterPossibleWait,
                false => Staleness::Refilled,
            },
        })
    }

    pub fn begin_capture(&mut self, thread: u32, moment: u64) {
        let capture = Capture {
            moments: moment..moment,
            ..Capture::default()
        };
        self.capturing.insert(thread, capture);
    }

    pub fn capture(&mut self, thread: u32, address: u64, source: u64, digest: u64) {
        if let Some(capture) = self.capturing.get_mut(&thread) {
            capture.uploads.push((address, source, digest));
        }
    }

    pub fn add_node(&mut self, template: u64, address: u64, source: u64, digest: u64) {
        if self.captured.len() > MOST_KEPT {
            self.captured.clear();
        }
        let capture = self.captured.entry(template).or_default();
        capture.added.entry((address, source)).or_insert(digest);
    }

    pub fn end_capture(&mut self, thread: u32, template: u64, moment: u64) {
        if self.captured.len() > MOST_KEPT {
            self.captured.clear();
        }
        if let Some(mut capture) = self.capturing.remove(&thread) {
            capture.moments.end = moment;
            self.captured.insert(template, capture);
        }
    }

    pub fn instantiate<'w>(
        &mut self,
        graph: u64,
        template: u64,
        nodes: impl Iterator<Item = &'w Work> + Clone,
    ) {
        self.forget_graph(graph);
        let Some(mut capture) = self.captured.remove(&template) else {
            return;
        };
        let mut sizes = FxHashMap::default();
        for work in nodes.clone() {
            if let Work::Upload {
                address,
                size,
                source,
            } = *work
            {
                let known = sizes.entry((address, source)).or_insert(Some(size));
                *known = known.filter(|&it| it == size);
            }
        }
        for (address, source, digest) in std::mem::take(&mut capture.uploads) {
            if let Some(&Some(size)) = sizes.get(&(address, source)) {
                let held = capture
                    .digests
                    .entry((source, size))
                    .or_insert(Some(digest));
                *held = held.filter(|&it| it == digest);
            }
        }
        for (key, digest) in std::mem::take(&mut capture.added) {
            if let Some(&Some(size)) = sizes.get(&key) {
                capture.digests.entry((key.1, size)).or_insert(Some(digest));
            }
        }
        // A graph that fills a source itself does not depend on what that held.
        for work in nodes {
            match *work {
                Work::Signal => capture.digests.clear(),
                Work::Write { address, size, .. } => {
                    let filled = capture
                        .digests
                        .range((address, 0)..(address.saturating_add(size), 0));
                    for source in Vec::from_iter(filled.map(|it| *it.0)) {
                        capture.digests.remove(&source);
                    }
                }
                _ => {}
            }
        }
        self.instantiated.insert(graph, capture);
    }

    pub fn forget_graph(&mut self, graph: u64) {
        self.instantiated.remove(&graph);
        self.held.remove(&graph);
    }

    pub fn set(&mut self, graph: u64, source: u64, size: u64, bytes: Option<HostBytes>) {
        let held = self.held.entry(graph).or_default();
        // Updates can give a graph new sources without end.
        if held.len() == MOST_KEPT {
            held.clear();
        }
        held.insert((source, size), bytes);
    }

    pub fn moments_of(&self, graph: Option<u64>) -> Option<&Range<u64>> {
        Some(&self.instantiated.get(&graph?)?.moments)
    }

    /// What the source of a graph's upload holds, and what is wrong with that.
    pub fn of_node(
        &self,
        graph: Option<u64>,
        source: u64,
        size: u64,
    ) -> (Option<HostBytes>, Option<Staleness>) {
        let Some(held) = graph.and_then(|it| self.held.get(&it)?.get(&(source, size))) else {
            return (None, None);
        };
        let captured =
            graph.and_then(|it| self.instantiated.get(&it)?.digests.get(&(source, size)));
        let staleness = match (held, captured) {
            (None, Some(_)) => Some(Staleness::Gone),
            (Some(_), Some(None)) => Some(Staleness::SharedInCapture),
            (Some(now), Some(Some(then))) if now.contents.digest != *then => {
                Some(Staleness::ChangedSinceCapture)
            }
            _ => None,
        };
        (held.clone(), staleness)
    }
}
