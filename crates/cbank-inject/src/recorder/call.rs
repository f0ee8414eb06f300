//! One driver call, and the contexts and threads that calls are made in.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::{driver, log, mode, sources, tuning};
use crate::event::{Blind, Event, LEGACY_STREAM, Wait, Work};
use crate::raw::Words;

static CONTEXTS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

/// A driver call that has succeeded.
pub struct Call {
    pub arguments: Words,
    context: u64,
    default_stream: u64,
}

impl Call {
    pub fn new(arguments: Words, context: u64, default_stream: u64) -> Self {
        Self {
            arguments,
            context,
            default_stream,
        }
    }

    pub fn word(&self, index: usize) -> u64 {
        self.arguments.word(index)
    }

    /// The thread's current context.
    pub fn context(&self) -> u64 {
        announce_context(self.context)
    }

    /// Records work in a stream, where 0 is the default one. Captured work is not run, and is
    /// read from its graph later.
    pub fn enqueue(&self, stream: u64, work: Work, wait: Wait) {
        self.enqueue_with(stream, || work, wait);
    }

    /// The same for work that reads the program's memory, which a captured call need not have yet.
    /// Gives false if it was captured.
    pub fn enqueue_with(&self, stream: u64, work: impl FnOnce() -> Work, wait: Wait) -> bool {
        let stream = if stream == 0 {
            self.default_stream
        } else {
            stream
        };
        let may_capture = stream != LEGACY_STREAM && HAS_CAPTURED.load(Ordering::Relaxed);
        let is_run = !(may_capture && driver::get().is_capturing(stream));
        if is_run {
            note(Event::Enqueue {
                thread: thread_number(),
                context: self.context(),
                stream,
                work: work(),
                wait,
            });
        }
        is_run
    }
}

/// Records something that orders work, or that is work.
pub fn note(event: Event) {
    if mode::is_tuning() {
        return tuning::follow(event);
    }
    if let Event::Enqueue {
        wait: Wait::ForEarlier | Wait::ForThis,
        ..
    }
    | Event::EventDone { .. }
    | Event::MayHaveWaited { .. }
    | Event::ContextDone { .. } = event
    {
        sources::check_pending();
    }
    log::write(&event);
}

/// A program that never captures does not have to ask the driver about each call.
pub fn begin_capture() {
    HAS_CAPTURED.store(true, Ordering::Relaxed);
    let thread = thread_number();
    note(Event::CaptureBegin { thread });
}

/// Writes a context's event if this is its first use.
pub fn announce_context(context: u64) -> u64 {
    if context != 0 && !log::lock(&CONTEXTS).contains(&context) {
        let (device, arch) = driver::get().device_of(context);
        let reads_pageable_memory = driver::get().reads_pageable_memory(device);
        let mut known = log::lock(&CONTEXTS);
        if known.insert(context) {
            log::write(&Event::Context {
                context,
                device,
                arch,
            });
            if reads_pageable_memory {
                log::write(&Event::PageableAccess { context });
            }
        }
    }
    context
}

/// Counted from 1, and never given twice as the system's ids are.
pub fn thread_number() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(LAST.fetch_add(1, Ordering::Relaxed) + 1);
    }
    NUMBER.get()
}

/// Records that the host has waited for every context.
pub fn finish_all_contexts() {
    let contexts = log::lock(&CONTEXTS).clone();
    for context in contexts {
        note(Event::ContextDone { context });
    }
}

pub fn end_context(context: u64) {
    log::lock(&CONTEXTS).remove(&context);
    note(Event::ContextEnd { context });
}

/// Records that the program did something that the recorder cannot follow.
pub fn unseen(what: Blind) {
    note(Event::Unseen { what });
}
