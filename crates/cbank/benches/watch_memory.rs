//! The time and memory that `cbank watch --replay` takes for a million launches. It needs no GPU.
//!
//! `cargo bench -p cbank --bench watch_memory`

use std::fs::File;
use std::io::BufWriter;
use std::process::{Command, ExitCode};
use std::time::Instant;

use cbank_trace::{Contents, Event, HostBytes, Wait, Work};

const LAUNCHES: u64 = 1_000_000;
const ALLOWED_MEGABYTES: f64 = 20.0;

const PTX: &str = ".version 8.0\n.target sm_90\n.address_size 64\n.const .u64 gain;
.entry amplify() { .reg .b64 %r; ld.const.u64 %r, [gain]; }";
/// The handle of the one context, module and kernel, and the symbol's address.
const ONE: u64 = 0x7f00_0000_0000;

/// A program in which every launch has an upload of its own, and the host never waits.
struct Scene {
    name: &'static str,
    threads: u64,
    /// Each stream is used in turn, and then made anew if `is_churning`.
    streams: u64,
    is_churning: bool,
    /// Whether an event orders each upload after the launch before.
    is_ordered: bool,
}

const fn scene(
    name: &'static str,
    threads: u64,
    streams: u64,
    is_churning: bool,
    is_ordered: bool,
) -> Scene {
    Scene {
        name,
        threads,
        streams,
        is_churning,
        is_ordered,
    }
}

const SCENES: [Scene; 4] = [
    scene("one stream", 1, 1, false, true),
    scene("64 streams, ordered by an event", 8, 64, false, true),
    scene("64 streams, all racing", 8, 64, false, false),
    scene("a new thread and stream each time", LAUNCHES, 1, true, true),
];

impl Scene {
    fn events(&self) -> impl Iterator<Item = Event> {
        let (context, module, function, address) = (ONE, ONE, ONE, ONE);
        let start = [
            Event::Process {
                id: 1,
                program: "scene".into(),
            },
            Event::Context {
                context,
                device: 0,
                arch: 90,
            },
            Event::Module {
                module,
                image: PTX.into(),
            },
            Event::Function {
                function,
                module,
                name: "amplify".into(),
            },
            Event::Variable {
                context,
                module,
                name: "gain".into(),
                address,
            },
        ];
        start
            .into_iter()
            .chain((0..LAUNCHES).flat_map(move |round| {
                let (thread, stream) = (
                    (1 + round % self.threads) as u32,
                    ONE + round % self.streams,
                );
                let is_new = self.is_churning || round < self.streams;
                let bytes = HostBytes {
                    contents: Contents::of(&round.to_le_bytes()),
                    host_pointers: Vec::new(),
                    has_device_pointers: false,
                };
                let work = [
                    self.is_ordered.then_some(Work::Await { event: ONE }),
                    Some(Work::Copy {
                        address,
                        size: 8,
                        bytes,
                        pinned: None,
                    }),
                    Some(Work::Run {
                        function,
                        block: [256, 1, 1],
                        given: Vec::new(),
                    }),
                    self.is_ordered.then_some(Work::Record { event: ONE }),
                ];
                let enqueue = move |work| Event::Enqueue {
                    thread,
                    context,
                    stream,
                    work,
                    wait: Wait::No,
                };
                let creation = is_new.then_some(Event::Stream {
                    context,
                    stream,
                    is_blocking: false,
                });
                creation
                    .into_iter()
                    .chain(work.into_iter().flatten().map(enqueue))
            }))
    }
}

fn main() -> ExitCode {
    let trace = tempfile::NamedTempFile::new().expect("a temporary file");
    println!(
        "{:36}{:>10}{:>9}{:>17}",
        "scene", "trace, MB", "seconds", "peak so far, MB"
    );
    for scene in SCENES {
        let file = File::create(&trace).expect("a temporary file");
        cbank_trace::write(BufWriter::new(&file), scene.events()).expect("room for the trace");
        let megabytes = file.metadata().expect("the trace's size").len() as f64 / 1e6;
        let start = Instant::now();
        let mut cbank = Command::new(env!("CARGO_BIN_EXE_cbank"));
        let output = cbank.args(["watch", "--replay"]).arg(trace.path()).output();
        let (output, seconds) = (output.expect("cbank starts"), start.elapsed().as_secs_f64());
        assert_eq!(output.status.code(), Some(i32::from(!scene.is_ordered)));
        assert!(String::from_utf8_lossy(&output.stdout).contains("Watched 1,000,000 launches"));
        println!(
            "{:36}{megabytes:10.0}{seconds:9.2}{:17.1}",
            scene.name,
            peak_megabytes()
        );
    }
    ExitCode::from(u8::from(peak_megabytes() >= ALLOWED_MEGABYTES))
}

/// The most that any finished child has held.
fn peak_megabytes() -> f64 {
    // SAFETY: `rusage` holds only integers, and the call writes only that.
    let usage = unsafe {
        let mut usage: libc::rusage = std::mem::zeroed();
        libc::getrusage(libc::RUSAGE_CHILDREN, &mut usage);
        usage
    };
    usage.ru_maxrss as f64 * 1024.0 / 1e6
}
