//! The rules that read a trace, on constructed traces.

mod brute_force;
mod mistakes;
mod properties;
mod rules;

use cbank_lint::Report;
use cbank_trace::{Contents, Event, Wait, Work};

/// `first` and `second` read `table`, the second through a generic address as `cbank nvcc` leaves it.
const PTX: &str = ".version 8.0\n.target sm_90\n.address_size 64
.const .align 4 .b8 table[8];
.const .u32 preset = 1;
.entry first() { .reg .b32 %r; ld.const.u32 %r, [table]; }
.entry second() { .reg .b32 %r; .reg .b64 %a; cvta.const.u64 %a, table; ld.u32 %r, [%a]; }
.entry unrelated() { .reg .b32 %r; ld.const.u32 %r, [preset]; }";

const KERNELS: [&str; 3] = ["first", "second", "unrelated"];
const MODULE: u64 = 77;

/// Contexts are numbered from 1, and each has its own device.
fn address_in(context: u64) -> u64 {
    context << 20
}

/// A process with two devices. Kernels' handles are their places in [`KERNELS`].
fn start() -> Vec<Event> {
    let module = MODULE;
    let mut events = vec![
        Event::Process {
            id: 1,
            program: "app".into(),
        },
        Event::Module {
            module,
            image: PTX.into(),
        },
    ];
    for (name, function) in KERNELS.into_iter().zip(0..) {
        events.push(Event::Function {
            function,
            module,
            name: name.into(),
        });
    }
    events.extend([1, 2].into_iter().flat_map(open_context));
    events
}

fn open_context(context: u64) -> [Event; 2] {
    let (device, address) = (context as u32 - 1, address_in(context));
    [
        Event::Context {
            context,
            device,
            arch: 90,
        },
        Event::Variable {
            context,
            module: MODULE,
            name: "table".into(),
            address,
        },
    ]
}

fn write(context: u64, offset: u64, bytes: &[u8]) -> Work {
    Work::Write {
        address: address_in(context) + offset,
        size: bytes.len() as u64,
        contents: Some(Contents::of(bytes)),
    }
}

fn enqueue(thread: u32, context: u64, stream: u64, work: Work) -> Event {
    Event::Enqueue {
        thread,
        context,
        stream,
        work,
        wait: Wait::No,
    }
}

fn judge(events: Vec<Event>) -> Report {
    cbank_lint::check_trace("trace", events.into_iter().map(Ok)).unwrap()
}
