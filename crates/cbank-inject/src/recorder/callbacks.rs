//! CUPTI's callbacks on the driver calls that [`handlers`] lists.
//!
//! The runtime makes its calls through the driver, so one set of callbacks covers both. Only the few that
//! [`runtime`] lists tell something more.

use std::ffi::c_int;
use std::sync::OnceLock;

use super::call::{self, Call};
use super::cupti::check;
use super::handlers::{self, Handler};
use super::{
    catalogue, driver, failures, log, mode, modules, nested, placeholders, runtime, sources,
};
use crate::event::{Event, LEGACY_STREAM, PER_THREAD_STREAM};
use crate::library::Library;
use crate::raw::{self, Words};

const DRIVER_DOMAIN: u32 = 1;
const RUNTIME_DOMAIN: u32 = 2;
const RESOURCE_DOMAIN: u32 = 3;
const CONTEXT_DESTROY_STARTING: u32 = 2;
/// Well above the number of the driver's functions.
const MOST_CALLBACKS: u32 = 2048;

type Callback = extern "C" fn(u64, u32, u32, u64);

/// By callback id: the handler, and the stream that a null handle means.
static HANDLERS: OnceLock<Vec<Option<(Handler, u64)>>> = OnceLock::new();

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
        let per_thread = name.strip_suffix("_ptsz").or(name.strip_suffix("_ptds"));
        let default_stream = per_thread.map_or(LEGACY_STREAM, |_| PER_THREAD_STREAM);
        let name = per_thread.unwrap_or(&name);
        let is_missed = || !mode::is_tuning() && catalogue::may_matter(name);
        let handler = handlers::handler(name).or_else(|| is_missed().then_some(Handler::Unknown));
        Some((handler?, default_stream))
    };
    let handlers = HANDLERS.get_or_init(|| (0..MOST_CALLBACKS).map(handler).collect());
    let handled = (0..MOST_CALLBACKS).filter(|&id| handlers[id as usize].is_some());
    let of_runtime = runtime::callback_ids().filter(|_| !mode::is_tuning());
    (handled.map(|id| (DRIVER_DOMAIN, id)))
        .chain(of_runtime.map(|id| (RUNTIME_DOMAIN, id)))
        .chain([(RESOURCE_DOMAIN, CONTEXT_DESTROY_STARTING)])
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
        modules::forget_context(context);
        placeholders::forget_addresses();
        sources::forget_context(context);
        return call::end_context(context);
    }
    let result = (data.int(0) != 0).then(|| data.follow(3).int(0));
    let arguments = data.follow(2);
    if domain == RUNTIME_DOMAIN {
        return runtime::handle(id, arguments, result);
    }
    let Some((handler, default_stream)) = HANDLERS.get().and_then(|all| *all.get(id as usize)?)
    else {
        return;
    };
    match (handler, result) {
        (Handler::Before(handle) | Handler::Around(handle, _), None) => handle(arguments.word(0)),
        (Handler::After(handle) | Handler::Around(_, handle) | Handler::Copy(handle), Some(0)) => {
            handle(&Call::new(arguments, data.word(5), default_stream))
        }
        (Handler::Copy(_), Some(error)) if !mode::is_tuning() && !nested::is_inside() => {
            failures::of_copy(&data.text(1), error, arguments.word(0), arguments.word(2))
        }
        (Handler::Unknown, Some(0)) => log::write(&Event::UnknownCall { name: data.text(1) }),
        _ => {}
    }
}
