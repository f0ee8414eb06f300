//! The driver's functions that matter, and the event that each one makes.
//!
//! A number here is the place of an argument, in words. CUPTI packs neighbouring 32-bit arguments
//! into one.

use std::collections::BTreeSet;
use std::sync::Mutex;

use super::call::{self, Call, note, unseen};
use super::{copies, graphs, launches, log, mode, modules, placeholders, sources, tuning};
use crate::event::{Blind, Event, Wait, Work};

#[derive(Clone, Copy)]
pub enum Handler {
    /// Gets a handle that is about to be destroyed. Afterwards, another thread could already have
    /// been given the same one.
    Before(fn(u64)),
    After(fn(&Call)),
    /// Both of those.
    Around(fn(u64), fn(&Call)),
    /// As `After`, for a call whose destination and size are words 0 and 2. Its failure is recorded too.
    Copy(fn(&Call)),
    /// It may copy or order, in a way that is not known.
    Unknown,
}

/// The live allocations of the stream-ordered allocator.
static POOLED: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());

pub fn handler(name: &str) -> Option<Handler> {
    if let Some(handler) = pinning(name).or_else(|| copies::linear(name).map(Handler::Copy)) {
        return Some(handler);
    }
    let after = (ordering(name).or_else(|| launches::handler(name)))
        .or_else(|| copies::handler(name))
        .or_else(|| modules::handler(name))
        .or_else(|| graphs::handler(name));
    (after.map(Handler::After)).or_else(|| destroying(name).map(Handler::Before))
}

fn destroying(name: &str) -> Option<fn(u64)> {
    Some(match name {
        "cuStreamDestroy" | "cuStreamDestroy_v2" => |stream| note(Event::StreamEnd { stream }),
        "cuEventDestroy" | "cuEventDestroy_v2" => |event| note(Event::EventEnd { event }),
        "cuGraphExecDestroy" => |graph| {
            sources::forget_graph(graph);
            note(Event::GraphEnd { graph });
        },
        "cuModuleUnload" | "cuLibraryUnload" => |module| {
            placeholders::forget_module(module);
            modules::unload(module);
        },
        _ => return None,
    })
}

/// Both ends of an asynchronous copy are read later, so it matters whether they are still there.
fn pinning(name: &str) -> Option<Handler> {
    fn pin(call: &Call, address: u64) {
        match mode::is_tuning() {
            true => tuning::add_pinned_memory(call.context(), address, call.word(1)),
            false => sources::add_pinned_memory(call.context(), address, call.word(1)),
        }
    }
    fn unpin(address: u64) {
        match mode::is_tuning() {
            true => tuning::remove_pinned_memory(address),
            false => sources::remove_pinned_memory(address),
        }
    }
    Some(match name {
        "cuMemHostAlloc" | "cuMemAllocHost_v2" => {
            Handler::After(|it| pin(it, it.arguments.output(0)))
        }
        "cuMemHostRegister" | "cuMemHostRegister_v2" => Handler::After(|it| pin(it, it.word(0))),
        "cuMemHostUnregister" => Handler::Before(unpin),
        "cuMemFreeHost" => Handler::Around(unpin, free),
        _ => return None,
    })
}

fn ordering(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuStreamCreate" | "cuStreamCreateWithPriority" => |it| {
            const NON_BLOCKING: u32 = 1;
            note(Event::Stream {
                context: it.context(),
                stream: it.arguments.output(0),
                is_blocking: it.arguments.int(1) & NON_BLOCKING == 0,
            });
        },
        "cuStreamBeginCapture"
        | "cuStreamBeginCapture_v2"
        | "cuStreamBeginCaptureToGraph"
        | "cuStreamBeginRecaptureToGraph" => |_| call::begin_capture(),
        "cuStreamEndCapture" => |it| {
            let (thread, template) = (call::thread_number(), it.arguments.output(1));
            note(Event::CaptureEnd { thread, template });
        },
        "cuEventRecord" | "cuEventRecordWithFlags" => {
            |it| it.enqueue(it.word(1), Work::Record { event: it.word(0) }, Wait::No)
        }
        "cuStreamWaitEvent" => {
            |it| it.enqueue(it.word(0), Work::Await { event: it.word(1) }, Wait::No)
        }
        // A query succeeds only when the work is complete.
        "cuStreamSynchronize" | "cuStreamQuery" => {
            |it| it.enqueue(it.word(0), Work::Other, Wait::ForThis)
        }
        "cuEventSynchronize" | "cuEventQuery" => |it| event_done(it.word(0)),
        "cuEventElapsedTime" | "cuEventElapsedTime_v2" => |it| {
            event_done(it.word(1));
            event_done(it.word(2));
        },
        "cuCtxSynchronize" => |it| context_done(it.context()),
        "cuCtxSynchronize_v2" => |it| match it.word(0) {
            0 => context_done(it.context()),
            context => context_done(context),
        },
        "cuMemFree_v2" | "cuArrayDestroy" => free,
        "cuCtxRecordEvent" => |it| {
            let (context, event) = (it.word(0), it.word(1));
            note(Event::ContextRecord { context, event });
        },
        "cuCtxWaitEvent" => |it| {
            let (context, event) = (it.word(0), it.word(1));
            note(Event::ContextAwait { context, event });
        },
        "cuLaunchHostFunc" | "cuLaunchHostFunc_v2" | "cuStreamAddCallback" => {
            |it| it.enqueue(it.word(0), Work::Signal, Wait::No)
        }
        "cuSignalExternalSemaphoresAsync" => |it| it.enqueue(it.word(3), Work::Signal, Wait::No),
        "cuMemAllocAsync" => |it| allocate_in_stream(it, 2),
        "cuMemAllocFromPoolAsync" => |it| allocate_in_stream(it, 3),
        "cuMemFreeAsync" => |it| {
            log::lock(&POOLED).remove(&it.word(0));
            take_turn::<1>(it);
        },
        "cuStreamAttachMemAsync" => take_turn::<0>,
        "cuGraphUpload" => take_turn::<1>,
        "cuMemMapArrayAsync" | "cuGraphicsMapResources" | "cuGraphicsUnmapResources" => {
            take_turn::<2>
        }
        "cuMemPrefetchAsync" => take_turn::<3>,
        "cuMemPrefetchAsync_v2"
        | "cuMemDiscardBatchAsync"
        | "cuMemBatchDecompressAsync"
        | "cuMemcpyHtoAAsync_v2" => take_turn::<4>,
        "cuMemPrefetchBatchAsync" | "cuMemDiscardAndPrefetchBatchAsync" => take_turn::<7>,
        "cuStreamWaitValue32"
        | "cuStreamWaitValue32_v2"
        | "cuStreamWaitValue64"
        | "cuStreamWaitValue64_v2"
        | "cuWaitExternalSemaphoresAsync" => |_| unseen(Blind::MemoryWait),
        "cuGreenCtxCreate" => |_| unseen(Blind::GreenContext),
        _ => return None,
    })
}

/// Work that touches no variable. In the legacy stream, even that orders the blocking streams around it.
fn take_turn<const STREAM: usize>(call: &Call) {
    call.enqueue(call.word(STREAM), Work::Other, Wait::No);
}

fn allocate_in_stream(call: &Call, stream: usize) {
    log::lock(&POOLED).insert(call.arguments.output(0));
    call.enqueue(call.word(stream), Work::Other, Wait::No);
}

/// CUDA says that freeing never waits for stream-ordered memory, and that it may for any other.
fn free(call: &Call) {
    if call.word(0) == 0 || log::lock(&POOLED).remove(&call.word(0)) {
        return;
    }
    let context = call.context();
    // Tuning reads results when the program does, and programs rely on this wait.
    match mode::is_tuning() {
        true => context_done(context),
        false => note(Event::MayHaveWaited { context }),
    }
}

fn event_done(event: u64) {
    note(Event::EventDone { event });
}

fn context_done(context: u64) {
    note(Event::ContextDone { context });
}
