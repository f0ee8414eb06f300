//! The host memory that uploads read: what it points to, and whether it changes before they have read it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Mutex;

use super::driver::{self, Memory};
use super::log;
use crate::event::{Contents, Event, HostBytes, Node, Work};
use crate::host;

/// How many of an upload's words are looked up, and how many sources are kept.
const MOST_POINTERS: usize = 64;
const MOST_PENDING: usize = 64;
/// A wait need not be for the copy, and only cbank knows. So a source is looked at before this many.
const MOST_CHECKS: u32 = 4;

/// The pinned source of an asynchronous upload.
struct Pending {
    size: u64,
    digest: u64,
    checks: u32,
}

struct Pinned {
    context: u64,
    size: u64,
    /// All that a kernel or a copy may write of it, where a change need not be the host's.
    exposed: Option<Range<u64>>,
}

/// A graph's node that uploads.
struct GraphUpload {
    node: u64,
    address: u64,
    source: u64,
    size: u64,
}

struct Sources {
    /// By address.
    pinned: BTreeMap<u64, Pinned>,
    /// By address.
    pending: BTreeMap<u64, Pending>,
    /// By executable graph.
    graphs: BTreeMap<u64, Vec<GraphUpload>>,
}

static SOURCES: Mutex<Sources> = Mutex::new(Sources {
    pinned: BTreeMap::new(),
    pending: BTreeMap::new(),
    graphs: BTreeMap::new(),
});

impl Sources {
    fn allocation(&mut self, address: u64) -> Option<&mut Pinned> {
        let (start, pinned) = self.pinned.range_mut(..=address).next_back()?;
        (address - start < pinned.size).then_some(pinned)
    }

    /// Absent if the bytes are not pinned.
    fn is_exposed(&mut self, address: u64, size: u64) -> Option<bool> {
        let exposed = self.allocation(address)?.exposed.as_ref();
        Some(exposed.is_some_and(|it| it.start < address + size && address < it.end))
    }
}

pub fn describe(bytes: &[u8]) -> HostBytes {
    let mut described = HostBytes {
        contents: Contents::of(bytes),
        host_pointers: Vec::new(),
        has_device_pointers: false,
    };
    let words = bytes.as_chunks().0.iter().map(|&it| u64::from_ne_bytes(it));
    let words = words
        .zip((0..).step_by(8))
        .filter(|it| host::may_be_address(it.0));
    for (word, offset) in words.take(MOST_POINTERS) {
        match driver::get().memory_at(word) {
            Memory::Pageable if host::is_mapped(word) => described.host_pointers.push(offset),
            Memory::Pageable => {}
            _ => {
                described.has_device_pointers = true;
                expose(std::iter::once(word..u64::MAX));
            }
        }
    }
    described
}

pub fn add_pinned_memory(context: u64, address: u64, size: u64) {
    let pinned = Pinned {
        context,
        size,
        exposed: None,
    };
    log::lock(&SOURCES).pinned.insert(address, pinned);
}

pub fn remove_pinned_memory(address: u64) {
    check_pending();
    let mut sources = log::lock(&SOURCES);
    if let Some(freed) = sources.pinned.remove(&address) {
        (sources.pending).retain(|source, _| source.wrapping_sub(address) >= freed.size);
    }
}

pub fn forget_context(context: u64) {
    let mut sources = log::lock(&SOURCES);
    sources.pinned.retain(|_, it| it.context != context);
    sources.pending.clear();
}

/// The device may write these bytes. A pointer exposes the rest of its allocation.
pub fn expose(spans: impl IntoIterator<Item = Range<u64>>) {
    let mut sources = log::lock(&SOURCES);
    for new in spans {
        if let Some(pinned) = sources.allocation(new.start) {
            let old = pinned.exposed.take().unwrap_or(new.clone());
            pinned.exposed = Some(old.start.min(new.start)..old.end.max(new.end));
        }
    }
}

/// An asynchronous upload to `address` is to read these bytes. Gives whether they are pinned, and are watched.
pub fn expect(address: u64, source: u64, size: u64, digest: u64) -> bool {
    let mut sources = log::lock(&SOURCES);
    let is_exposed = sources.is_exposed(source, size);
    if is_exposed == Some(true) {
        log::write(&Event::SourceUnwatched { address });
    }
    if is_exposed != Some(false) {
        return false;
    }
    if sources.pending.len() == MOST_PENDING && !sources.pending.contains_key(&source) {
        sources.pending.pop_first();
    }
    match sources.pending.insert(
        source,
        Pending {
            size,
            digest,
            checks: 0,
        },
    ) {
        Some(old) if old.size != size => drop(check(source, &old)),
        Some(old) if old.digest != digest => changed(source, old.digest),
        _ => {}
    }
    true
}

/// Call this before a wait is recorded: until then, the host had no right to change a source.
pub fn check_pending() {
    let mut sources = log::lock(&SOURCES);
    let mut pending = std::mem::take(&mut sources.pending);
    pending.retain(|&source, it| {
        it.checks += 1;
        sources.is_exposed(source, it.size) == Some(false)
            && check(source, it)
            && it.checks < MOST_CHECKS
    });
    sources.pending = pending;
}

/// Gives false if the source has changed.
fn check(source: u64, pending: &Pending) -> bool {
    let is_same = host::read(source, pending.size)
        .is_none_or(|it| Contents::digest_of(&it) == pending.digest);
    if !is_same {
        changed(source, pending.digest);
    }
    is_same
}

fn changed(source: u64, digest: u64) {
    log::write(&Event::SourceChanged { source, digest });
}

/// An upload was captured, and so did not read its source.
pub fn capture(thread: u32, address: u64, source: u64, size: u64) {
    if let Some(bytes) = host::read(source, size) {
        log::write(&Event::CapturedUpload {
            thread,
            address,
            source,
            digest: Contents::digest_of(&bytes),
        });
    }
}

/// The same for a node that is added by hand.
pub fn add_node(template: u64, work: &Work) {
    if let Work::Upload {
        address,
        size,
        source,
    } = *work
        && let Some(bytes) = host::read(source, size)
    {
        log::write(&Event::AddedUpload {
            template,
            address,
            source,
            digest: Contents::digest_of(&bytes),
        });
    }
}

fn upload_of(node: u64, work: &Work) -> Option<GraphUpload> {
    match *work {
        Work::Upload {
            address,
            size,
            source,
        } => Some(GraphUpload {
            node,
            address,
            source,
            size,
        }),
        _ => None,
    }
}

pub fn set_graph(graph: u64, nodes: &[Node]) {
    let uploads = nodes.iter().filter_map(|it| upload_of(it.node, &it.work));
    log::lock(&SOURCES).graphs.insert(graph, uploads.collect());
}

pub fn set_node(graph: u64, node: u64, work: &Work) {
    if let Some(uploads) = log::lock(&SOURCES).graphs.get_mut(&graph) {
        uploads.retain(|it| it.node != node);
        uploads.extend(upload_of(node, work));
    }
}

pub fn forget_graph(graph: u64) {
    log::lock(&SOURCES).graphs.remove(&graph);
}

/// Records what the sources of a graph's uploads hold now, and watches the pinned ones.
pub fn read_graph(graph: u64) {
    let sources = log::lock(&SOURCES);
    let uploads = sources.graphs.get(&graph).into_iter().flatten();
    let spans = Vec::from_iter(uploads.map(|it| (it.address, it.source, it.size)));
    drop(sources);
    for (address, source, size) in spans {
        let bytes = host::read(source, size).map(|it| describe(&it));
        if let Some(bytes) = &bytes {
            expect(address, source, size, bytes.contents.digest);
        }
        // Where the system refuses such reads, a source that cannot be read says nothing.
        if bytes.is_some() || host::is_mapped(&raw const size as u64) {
            log::write(&Event::GraphSource {
                graph,
                source,
                size,
                bytes,
            });
        }
    }
}
