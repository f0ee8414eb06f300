//! Watch mode: CUPTI's callbacks on the driver calls that [`calls`] lists.
//!
//! The runtime makes its calls through the driver, so one set of callbacks covers both.

use std::cell::Cell;
use std::collections::BTreeSet;
use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering};
use std::sync::{Mutex, OnceLock};

use crate::calls::{self, Handler};
use crate::event::{Event, LEGACY_STREAM, PER_THREAD_STREAM, Wait, Work};
use crate::library::Library;
use crate::raw::{self, Words};
use crate::{check, driver, log, modules};

const DRIVER_DOMAIN: u32 = 1;
const RUNTIME_DOMAIN: u32 = 2;
const RESOURCE_DOMAIN: u32 = 3;
const CONTEXT_DESTROY_STARTING: u32 = 2;
const CUDA_GET_SYMBOL_ADDRESS: u32 = 53;
/// Well above the number of the driver's functions.
const MOST_CALLBACKS: u32 = 2048;

type Callback = extern "C" fn(u64, u32, u32, u64);

/// By callback id: the handler, and the stream that a null handle means.
static HANDLERS: OnceLock<Vec<Option<(Handler, u64)>>> = OnceLock::new();
static CONTEXTS: Mutex<BTreeSet<u64>> = Mutex::new(BTreeSet::new());
static HAS_CAPTURED: AtomicBool = AtomicBool::new(false);

pub fn start(cupti: &Library) -> Result<(), String> {
    driver::load(cupti)?;
    let subscribe: extern "C" fn(&mut u64, Callback, u64) -> c_int;
    let enable: extern "C" fn(u32, u64, u32, u32) -> c_int;
    let callback_name: extern "C" fn(u32, u32, &mut u64) -> c_int;
    // SAFETY: each type is the signature that CUPTI documents.
    unsafe {
        subscribe = cupti.function(c"cuptiSubscribe")?;
        enable = cupti.function(c"cuptiEnableCallback")?;
        callback_name = cupti.function(c"cuptiGetCallbackName")?;
    }
    let mut subscriber = 0;
    check(subscribe(&mut subscriber, on_callback, 0))?;

    let handler = |id| {
        let mut name = 0;
        check(callback_name(DRIVER_DOMAIN, id, &mut name)).ok()?;
        // SAFETY: CUPTI pointed it at a C string.
        let name = unsafe { raw::text(name) };
        match name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds")) {
            Some(name) => Some((calls::handler(name)?, PER_THREAD_STREAM)),
            None => Some((calls::handler(&name)?, LEGACY_STREAM)),
        }
    };
    let handlers = HANDLERS.get_or_init(|| (0..MOST_CALLBACKS).map(handler).collect());
    let handled = (0..MOST_CALLBACKS).filter(|&id| handlers[id as usize].is_some());
    (handled.map(|id| (DRIVER_DOMAIN, id)))
        .chain([
            (RUNTIME_DOMAIN, CUDA_GET_SYMBOL_ADDRESS),
            (RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING),
        ])
        .try_for_each(|(domain, id)| check(enable(1, subscriber, domain, id)))
}

extern "C" fn on_callback(_: u64, domain: u32, id: u32, data: u64) {
    log::enter(|| handle_callback(domain, id, data));
}

fn handle_callback(domain: u32, id: u32, data: u64) {
    // SAFETY: it is a `CUpti_ResourceData` in that domain, and else a `CUpti_CallbackData`. Each
    // handler reads only the arguments of the function that it is listed under, and follows their
    // pointers only after the driver has accepted them.
    let data = unsafe { Words::at(data) };
    if domain == RESOURCE_DOMAIN {
        let context = data.word(0);
        log::lock(&CONTEXTS).remove(&context);
        modules::forget_context(context);
        return log::write(&Event::ContextEnd { context });
    }
    let is_entry = data.int(0) == 0;
    let has_succeeded = !is_entry && data.follow(3).int(0) == 0;
    let arguments = data.follow(2);
    if domain == RUNTIME_DOMAIN {
        if has_succeeded {
            let address = arguments.output(0);
            log::write(&Event::AddressTaken { address });
        }
        return;
    }
    let handlers = HANDLERS.get().and_then(|all| *all.get(id as usize)?);
    match handlers {
        Some((Handler::Before(handle), _)) if is_entry => handle(arguments.word(0)),
        Some((Handler::After(handle), default_stream)) if has_succeeded => handle(&Call {
            arguments,
            context: data.word(5),
            default_stream,
        }),
        _ => {}
    }
}

/// A driver call that has succeeded.
pub struct Call {
    pub arguments: Words,
    context: u64,
    default_stream: u64,
}

impl Call {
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
    pub fn enqueue_with(&self, stream: u64, work: impl FnOnce() -> Work, wait: Wait) {
        let stream = if stream == 0 {
            self.default_stream
        } else {
            stream
        };
        let may_capture = stream != LEGACY_STREAM && HAS_CAPTURED.load(Ordering::Relaxed);
        if !(may_capture && driver::get().is_capturing(stream)) {
            log::write(&Event::Enqueue {
                thread: thread_number(),
                context: self.context(),
                stream,
                work: work(),
                wait,
            });
        }
    }
}

/// A program that never captures is spared a question for each call.
pub fn expect_captures() {
    HAS_CAPTURED.store(true, Ordering::Relaxed);
}

/// Writes a context's event if this is its first use.
pub fn announce_context(context: u64) -> u64 {
    if context != 0 && !log::lock(&CONTEXTS).contains(&context) {
        let (device, arch) = driver::get().device_of(context);
        let mut known = log::lock(&CONTEXTS);
        if known.insert(context) {
            log::write(&Event::Context {
                context,
                device,
                arch,
            });
        }
    }
    context
}

/// Counted from 1, and never given twice as the system's ids are.
fn thread_number() -> u32 {
    static LAST: AtomicU32 = AtomicU32::new(0);
    thread_local!(static NUMBER: Cell<u32> = const { Cell::new(0) });
    if NUMBER.get() == 0 {
        NUMBER.set(LAST.fetch_add(1, Ordering::Relaxed) + 1);
    }
    NUMBER.get()
}

/// Records that the host has waited for every context.
pub fn finish_all_contexts() {
    for &context in log::lock(&CONTEXTS).iter() {
        log::write(&Event::ContextDone { context });
    }
}
