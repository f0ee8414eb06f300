//! What CUDA orders: streams, events, the default streams and the calls that wait.
//!
//! Locks between host threads cannot be seen, so the host is taken to be one timeline, in the order
//! of the trace: what one thread has waited for comes before all that any thread enqueues later.
//! That can hide a race, and never invents one.

use std::fmt;

use rustc_hash::FxHashMap;

use crate::clock::{Clock, Stamp};
use crate::{LEGACY_STREAM, PER_THREAD_STREAM, Wait};

/// Far more than a GPU runs at once. It bounds the size of a clock.
const MOST_CHAINS: usize = 1024;

/// A stream, as people can tell it from the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Stream {
    /// The legacy default stream.
    Legacy,
    /// The default stream of the thread with this number.
    PerThread(u32),
    /// One that the program created, counted from 1.
    Created(u32),
}

impl fmt::Display for Stream {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Legacy => write!(out, "the default stream"),
            Self::PerThread(_) => write!(out, "its per-thread default stream"),
            Self::Created(number) => write!(out, "stream {number}"),
        }
    }
}

#[derive(Default)]
struct Context {
    legacy: Clock,
    /// All work in its blocking streams, which is what the legacy stream waits for.
    blocking: Clock,
    all: Clock,
    /// What all its later work waits for.
    awaited: Clock,
    per_thread: FxHashMap<u32, Clock>,
}

struct Created {
    number: u32,
    context: u64,
    is_blocking: bool,
    clock: Clock,
}

/// Work on its way into a stream, from [`Order::begin`] to [`Order::end`].
pub(crate) struct Turn {
    pub stream: Stream,
    /// The stream's own context, which need not be the thread's current one.
    pub context: u64,
    pub clock: Clock,
    handle: u64,
    is_blocking: bool,
}

#[derive(Default)]
pub(crate) struct Order {
    /// What the host has waited for.
    pub done: Clock,
    /// What the host or a stream may know to be complete, by a means that cannot be followed.
    pub signalled: Clock,
    /// Whether some order was made up, to keep the clocks small.
    pub was_too_wide: bool,
    everything: Clock,
    contexts: FxHashMap<u64, Context>,
    streams: FxHashMap<u64, Created>,
    streams_created: u32,
    events: FxHashMap<u64, Clock>,
}

impl Order {
    pub fn create_stream(&mut self, context: u64, handle: u64, is_blocking: bool) {
        self.streams_created += 1;
        let (number, clock) = (self.streams_created, Clock::default());
        self.streams.insert(
            handle,
            Created {
                number,
                context,
                is_blocking,
                clock,
            },
        );
    }

    pub fn destroy_stream(&mut self, handle: u64) {
        self.streams.remove(&handle);
    }

    /// Gives the clock of all that the stream's next work comes after.
    pub fn begin(&mut self, thread: u32, context: u64, handle: u64) -> Turn {
        let is_default = matches!(handle, LEGACY_STREAM | PER_THREAD_STREAM);
        if !is_default && !self.streams.contains_key(&handle) {
            // Its creation was not seen. Blocking is the guess that invents no race.
            self.create_stream(context, handle, true);
        }
        let mut created = self.streams.get_mut(&handle).filter(|_| !is_default);
        let context = created.as_ref().map_or(context, |it| it.context);
        let shared = self.contexts.entry(context).or_default();
        let (stream, is_blocking, own) = match &mut created {
            Some(it) => (Stream::Created(it.number), it.is_blocking, &mut it.clock),
            None if handle == LEGACY_STREAM => (Stream::Legacy, true, &mut shared.blocking),
            None => (
                Stream::PerThread(thread),
                true,
                shared.per_thread.entry(thread).or_default(),
            ),
        };
        let mut clock = std::mem::take(own);
        clock.join(&self.done);
        clock.join(&shared.awaited);
        if is_blocking {
            clock.join(&shared.legacy);
        }
        Turn {
            stream,
            context,
            clock,
            handle,
            is_blocking,
        }
    }

    /// The call that enqueued the work returns.
    pub fn end(&mut self, turn: Turn, wait: Wait) {
        match wait {
            Wait::No => {}
            // The bytes are staged, and on their way.
            Wait::ForEarlier => self.signalled.join(&turn.clock),
            Wait::ForThis => self.done.join(&turn.clock),
        }
        let shared = self.contexts.entry(turn.context).or_default();
        shared.all.join(&turn.clock);
        if turn.is_blocking {
            shared.blocking.join(&turn.clock);
        }
        match turn.stream {
            Stream::Legacy => shared.legacy = turn.clock,
            Stream::PerThread(thread) => drop(shared.per_thread.insert(thread, turn.clock)),
            Stream::Created(_) => {
                if let Some(created) = self.streams.get_mut(&turn.handle) {
                    created.clock = turn.clock;
                }
            }
        }
    }

    /// Adds an access that comes after all of `clock` to it.
    pub fn stamp(&mut self, clock: &mut Clock) -> Stamp {
        loop {
            if let Some(stamp) = self.everything.stamp(clock, MOST_CHAINS) {
                return stamp;
            }
            self.was_too_wide = true;
            self.done.join(&self.everything);
            clock.join(&self.everything);
        }
    }

    pub fn record(&mut self, event: u64, clock: &Clock) {
        self.events.entry(event).or_default().clone_from(clock);
    }

    /// An event that was never recorded holds nothing back.
    pub fn await_event(&self, event: u64, clock: &mut Clock) {
        if let Some(recorded) = self.events.get(&event) {
            clock.join(recorded);
        }
    }

    pub fn finish_event(&mut self, event: u64) {
        if let Some(recorded) = self.events.get(&event) {
            self.done.join(recorded);
        }
    }

    pub fn destroy_event(&mut self, event: u64) {
        self.events.remove(&event);
    }

    pub fn finish_context(&mut self, context: u64) {
        if let Some(shared) = self.contexts.get(&context) {
            self.done.join(&shared.all);
        }
    }

    pub fn maybe_finish_context(&mut self, context: u64) {
        if let Some(shared) = self.contexts.get(&context) {
            self.signalled.join(&shared.all);
        }
    }

    pub fn record_context(&mut self, context: u64, event: u64) {
        let all = self.contexts.entry(context).or_default().all.clone();
        self.events.insert(event, all);
    }

    pub fn await_in_context(&mut self, context: u64, event: u64) {
        let shared = self.contexts.entry(context).or_default();
        if let Some(recorded) = self.events.get(&event) {
            shared.awaited.join(recorded);
        }
    }

    pub fn destroy_context(&mut self, context: u64) {
        self.finish_context(context);
        self.contexts.remove(&context);
        self.streams.retain(|_, stream| stream.context != context);
    }
}
