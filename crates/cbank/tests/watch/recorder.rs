//! The recorder in a process, with a mock of the driver and CUPTI.

use std::fs::File;

use cbank_testkit::run;
use cbank_trace::{Event, Reader, Work};

use crate::outcome;
use crate::workshop::{Workshop, assert_has};

/// Watches a scene of `mock_driver.c`, which has to live to its end. Gives the exit status, the
/// report and the events.
fn record(scene: &str) -> (i32, String, Vec<Event>) {
    let workshop = Workshop::new();
    workshop.write("mock_calls.h", include_str!("../mock_calls.h"));
    workshop.write("mock.c", include_str!("mock_driver.c"));
    for arguments in [
        "-Wall -Wextra -Werror -shared -fPIC mock.c -o libcuda.so.1 -Wl,-soname=libcuda.so.1 -ldl",
        "libcuda.so.1 -o app -Wl,-rpath=$ORIGIN",
    ] {
        run(&mut workshop.command("gcc", arguments));
    }
    let mut watch = workshop.watch(&format!("--save run.trace -- ./app {scene}"));
    let (status, out, report) = outcome(watch.env("CBANK_CUPTI", "libcuda.so.1"));
    assert_eq!(out, "ok\n", "{report}");
    let trace = File::open(workshop.0.path().join("run.trace")).unwrap();
    (
        status,
        report,
        Reader::new(trace).unwrap().flatten().collect(),
    )
}

fn works(events: Vec<Event>) -> impl Iterator<Item = Work> {
    events.into_iter().filter_map(|event| match event {
        Event::Enqueue { work, .. } => Some(work),
        _ => None,
    })
}

/// The same with the known bytes of each write.
fn play(scene: &str) -> (i32, String, Vec<Option<Vec<u8>>>) {
    let (status, report, events) = record(scene);
    let writes = works(events).filter_map(|work| match work {
        Work::Write { contents, .. } => Some(contents.map(|it| it.start)),
        Work::Copy { bytes, .. } => Some(Some(bytes.contents.start)),
        _ => None,
    });
    (status, report, writes.collect())
}

#[test]
fn a_source_is_read_only_if_the_driver_reads_it_from_the_host() {
    let (status, _, writes) = play("sources");
    assert_eq!(status, 0);
    assert_eq!(writes, [Some(b"readable".to_vec()), None, None, None]);
}

#[test]
fn a_limit_on_file_sizes_ends_the_trace_and_not_the_program() {
    let (status, report, _) = play("file-limit");
    assert_eq!(status, 2);
    assert_has(&report, &["could not write all", "ulimit -f"]);
}

#[test]
fn a_signal_handler_may_exit_from_within_the_recorder() {
    assert_eq!(play("exit-in-handler").0, 0);
}

#[test]
fn a_batchs_writes_are_uploads_and_its_waits_are_not_followed() {
    let (_, report, writes) = play("batch");
    assert_has(&report, &["a wait for a value in memory"]);
    assert_eq!(writes, [None]);
}

#[test]
fn the_newest_calls_copy_order_and_capture() {
    let (status, report, events) = record("newest-calls");
    assert_eq!(status, 0, "{report}");
    let works = Vec::from_iter(works(events));
    let [
        Work::Copy { bytes: linear, .. },
        Work::Copy { bytes: solid, .. },
        Work::Signal,
        Work::Record { event: 77 },
        Work::Run { .. },
    ] = &works[..]
    else {
        panic!("{works:?}");
    };
    assert_eq!(
        [&linear.contents.start, &solid.contents.start],
        [b"a linear", b"in three"]
    );
}

#[test]
fn a_call_that_is_not_understood_makes_the_run_incomplete() {
    let (status, report, _) = record("unknown-call");
    assert_eq!(status, 2);
    assert_has(&report, &["`cuMemcpyOfTomorrow` may copy or order"]);
}

#[test]
fn an_old_cupti_is_named_with_the_one_to_install() {
    let (status, report, _) = record("old-cupti");
    assert_eq!(status, 0);
    assert_has(
        &report,
        &[
            "CUPTI is of CUDA 12.6",
            "CUDA 13.0 driver",
            "nvidia-cuda-cupti>=13.0",
        ],
    );
}

#[test]
fn freeing_may_wait_unless_the_memory_is_stream_ordered() {
    let waits = record("free").2.into_iter();
    let waits =
        waits.filter(|it| matches!(it, Event::MayHaveWaited { .. } | Event::ContextDone { .. }));
    assert_eq!(Vec::from_iter(waits), [Event::MayHaveWaited { context: 7 }]);
}

#[test]
fn a_refused_symbol_may_be_any_address() {
    let (status, report, events) = record("wild-symbols");
    assert_eq!(status, 1);
    assert_eq!(
        events
            .iter()
            .filter(|it| matches!(it, Event::Failed { .. }))
            .count(),
        4
    );
    assert_has(
        &report,
        &[
            "to `table` failed",
            "cudaErrorInvalidSymbol",
            "named by a string",
        ],
    );
}

#[test]
fn only_the_part_of_a_pinned_buffer_that_the_device_never_writes_is_watched() {
    let events = record("pinned").2;
    let count = |is_wanted: fn(&&Event) -> bool| events.iter().filter(is_wanted).count();
    assert_eq!(count(|it| matches!(it, Event::SourceChanged { .. })), 1);
    assert_eq!(count(|it| matches!(it, Event::SourceUnwatched { .. })), 1);
}
