//! The driver's functions that matter, and the event that each one makes.
//!
//! A number here is the place of an argument, in words. CUPTI packs neighbouring 32-bit arguments
//! into one.

use super::call::{self, Call, unseen};
use super::log::write;
use super::{copies, graphs, modules};
use crate::event::{Blind, Event, Wait, Work};

#[derive(Clone, Copy)]
pub enum Handler {
    /// Gets a handle that is about to be destroyed. Afterwards, another thread could already have
    /// been given the same one.
    Before(fn(u64)),
    After(fn(&Call)),
}

pub fn handler(name: &str) -> Option<Handler> {
    let after = (ordering(name).or_else(|| launching(name)))
        .or_else(|| copies::handler(name))
        .or_else(|| modules::handler(name))
        .or_else(|| graphs::handler(name));
    (after.map(Handler::After)).or_else(|| destroying(name).map(Handler::Before))
}

fn destroying(name: &str) -> Option<fn(u64)> {
    Some(match name {
        "cuStreamDestroy" | "cuStreamDestroy_v2" => |stream| write(&Event::StreamEnd { stream }),
        "cuEventDestroy" | "cuEventDestroy_v2" => |event| write(&Event::EventEnd { event }),
        "cuGraphExecDestroy" => |graph| write(&Event::GraphEnd { graph }),
        "cuModuleUnload" | "cuLibraryUnload" => modules::unload,
        _ => return None,
    })
}

fn launching(name: &str) -> Option<fn(&Call)> {
    fn launch(call: &Call, function: u64, stream: u64) {
        call.enqueue(stream, modules::launch_of(function), Wait::No);
    }
    Some(match name {
        "cuLaunchKernel" | "cuLaunchCooperativeKernel" => |it| launch(it, it.word(0), it.word(5)),
        "cuLaunchKernelEx" => |it| launch(it, it.word(1), it.arguments.follow(0).word(4)),
        "cuLaunch" | "cuLaunchGrid" => |it| launch(it, it.word(0), 0),
        "cuLaunchGridAsync" => |it| launch(it, it.word(0), it.word(2)),
        "cuLaunchCooperativeKernelMultiDevice" => |_| unseen(Blind::Batch),
        _ => return None,
    })
}

fn ordering(name: &str) -> Option<fn(&Call)> {
    Some(match name {
        "cuStreamCreate" | "cuStreamCreateWithPriority" => |it| {
            const NON_BLOCKING: u32 = 1;
            write(&Event::Stream {
                context: it.context(),
                stream: it.arguments.output(0),
                is_blocking: it.arguments.int(1) & NON_BLOCKING == 0,
            });
        },
        "cuStreamBeginCapture" | "cuStreamBeginCapture_v2" | "cuStreamBeginCaptureToGraph" => {
            |_| call::expect_captures()
        }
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
        // Freeing waits for the device, and programs rely on it.
        "cuMemFree_v2" | "cuMemFreeHost" | "cuArrayDestroy" => |it| {
            if it.word(0) != 0 {
                context_done(it.context());
            }
        },
        "cuCtxRecordEvent" => |it| {
            let (context, event) = (it.word(0), it.word(1));
            write(&Event::ContextRecord { context, event });
        },
        "cuCtxWaitEvent" => |it| {
            let (context, event) = (it.word(0), it.word(1));
            write(&Event::ContextAwait { context, event });
        },
        "cuLaunchHostFunc" | "cuStreamAddCallback" => {
            |it| it.enqueue(it.word(0), Work::Signal, Wait::No)
        }
        "cuSignalExternalSemaphoresAsync" => |it| it.enqueue(it.word(3), Work::Signal, Wait::No),
        // In the legacy stream, even these order the blocking streams around them.
        "cuMemAllocAsync" => |it| it.enqueue(it.word(2), Work::Other, Wait::No),
        "cuMemFreeAsync" => |it| it.enqueue(it.word(1), Work::Other, Wait::No),
        "cuStreamWaitValue32"
        | "cuStreamWaitValue32_v2"
        | "cuStreamWaitValue64"
        | "cuStreamWaitValue64_v2"
        | "cuWaitExternalSemaphoresAsync" => |_| unseen(Blind::MemoryWait),
        "cuGreenCtxCreate" => |_| unseen(Blind::GreenContext),
        _ => return None,
    })
}

fn event_done(event: u64) {
    write(&Event::EventDone { event });
}

fn context_done(context: u64) {
    write(&Event::ContextDone { context });
}
