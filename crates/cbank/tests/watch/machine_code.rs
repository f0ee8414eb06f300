//! Modules that have no PTX, in constructed traces.

use std::fs;

use cbank_testkit::run;
use cbank_trace::{Event, Wait, Work};

use crate::workshop::Workshop;
use crate::{brief, outcome};

const SOURCE: &str = r#"
__device__ float table[16], stored[16];
__device__ unsigned counted, reduced;
__device__ volatile int polled;
extern "C" __global__ void kernel(float *out) {
  while (!polled) {}
  out[atomicAdd(&counted, 1)] = table[threadIdx.x] + stored[1] + counted + reduced;
  atomicAdd(&reduced, 1), stored[threadIdx.x] = 1;
}"#;
const VARIABLES: [&str; 5] = ["table", "stored", "counted", "reduced", "polled"];

/// The findings for an upload to each variable, and a launch in another stream.
fn race(arch: u32) -> Vec<String> {
    let workshop = Workshop::new();
    workshop.write("case.cu", SOURCE);
    run(&mut workshop.command("nvcc", &format!("-arch=sm_{arch} -cubin case.cu -o image")));
    let image = fs::read(workshop.0.path().join("image")).unwrap();
    let (context, module, function) = (1, 1, 1);
    let enqueue = |stream, work| Event::Enqueue {
        thread: 1,
        context,
        stream,
        work,
        wait: Wait::No,
    };
    let mut events = vec![
        Event::Process {
            id: 1,
            program: "app".into(),
        },
        Event::Context {
            context,
            device: 0,
            arch,
        },
        Event::Module { module, image },
        Event::Function {
            function,
            module,
            name: "kernel".into(),
        },
    ];
    for (name, address) in VARIABLES.into_iter().zip((4096..).step_by(256)) {
        events.push(Event::Variable {
            context,
            module,
            name: name.into(),
            address,
        });
        events.push(enqueue(
            10,
            Work::Write {
                address,
                size: 4,
                contents: None,
            },
        ));
    }
    events.push(enqueue(11, Work::Launch { function }));
    let mut trace = Vec::new();
    cbank_trace::write(&mut trace, events).unwrap();
    workshop.write("run.trace", trace);
    brief(&outcome(&mut workshop.watch("--format json --replay run.trace")).1)
}

#[test]
fn a_variable_is_a_table_only_if_nothing_stores_to_it_or_polls_it() {
    for arch in [80, 90, 100, 120] {
        assert_eq!(
            race(arch),
            ["warning racing-upload table kernel"],
            "sm_{arch}"
        );
    }
}

#[test]
fn a_variable_whose_uses_are_not_followed_is_named() {
    assert_eq!(race(75), ["unchecked"]);
}
