//! One short program for each grade, and for each thing that cannot be seen.

use cbank_lint::{Report, Verdict};
use cbank_trace::{Blind, Event, LEGACY_STREAM, Node, Work};

use crate::{MODULE, address_in, enqueue, judge, open_context, start, write};

const A: u64 = 10;
const B: u64 = 11;
const SYNC: Event = Event::ContextDone { context: 1 };

fn upload(thread: u32, stream: u64, value: u8) -> Event {
    enqueue(thread, 1, stream, write(1, 0, &[value; 8]))
}

fn launch(thread: u32, stream: u64) -> Event {
    enqueue(thread, 1, stream, Work::Launch { function: 0 })
}

fn launch_on_second_device() -> Event {
    enqueue(1, 2, LEGACY_STREAM, Work::Launch { function: 0 })
}

/// Streams `A` and `B` are non-blocking.
fn run(calls: impl IntoIterator<Item = Event>) -> Report {
    let streams = [A, B].map(|stream| Event::Stream {
        context: 1,
        stream,
        is_blocking: false,
    });
    judge(start().into_iter().chain(streams).chain(calls).collect())
}

/// Each finding's grade, rule and count.
fn found(calls: impl IntoIterator<Item = Event>) -> String {
    let report = run(calls);
    let findings = report.findings().iter();
    let lines = findings.map(|it| format!("{:?} {} x{}", it.severity, it.rule.name(), it.count));
    Vec::from_iter(lines).join(", ")
}

fn text(calls: impl IntoIterator<Item = Event>) -> String {
    run(calls).to_text(false, |_| None)
}

#[test]
fn a_second_device_needs_its_own_upload() {
    let calls = [
        upload(1, A, 1),
        launch(1, A),
        launch_on_second_device(),
        launch_on_second_device(),
    ];
    assert_eq!(found(calls.clone()), "Warning unwritten-symbol x2");
    let report = run(calls);
    let text = report.to_text(false, |_| None);
    for part in [
        "fills the copy of module 1 on device 0",
        "reads the copy of module 1 on device 1",
        "cudaSetDevice",
    ] {
        assert!(text.contains(part), "{text}");
    }
    let verdicts = report
        .run()
        .unwrap()
        .symbols
        .iter()
        .map(|it| (it.device, it.verdict));
    assert_eq!(
        Vec::from_iter(verdicts),
        [(1, Verdict::Unsafe), (0, Verdict::Safe)]
    );

    // The two copies neither race nor clobber.
    let second = enqueue(2, 2, LEGACY_STREAM, write(2, 0, &[2; 8]));
    assert_eq!(
        found([
            upload(1, A, 1),
            second,
            launch(1, A),
            launch_on_second_device()
        ]),
        ""
    );
}

#[test]
fn zero_may_be_meant() {
    let note = "Note unwritten-symbol x1";
    assert_eq!(found([launch(1, A)]), note);
    assert_eq!(found([launch(1, A), upload(1, A, 1)]), note);
    let taken = Event::AddressTaken {
        address: address_in(2),
    };
    assert_eq!(
        found([upload(1, A, 1), taken, launch_on_second_device()]),
        note
    );
    assert_eq!(found([enqueue(1, 1, A, Work::Launch { function: 2 })]), "");
}

#[test]
fn a_reset_loses_the_upload() {
    let reset = [upload(1, A, 1), Event::ContextEnd { context: 1 }]
        .into_iter()
        .chain(open_context(1));
    let text = text(reset.chain([launch(1, LEGACY_STREAM)]));
    assert!(
        text.starts_with("warning[unwritten-symbol]") && text.contains("a reset loses it"),
        "{text}"
    );
}

#[test]
fn an_unloaded_symbols_address_is_plain_memory() {
    let unload = Event::ModuleEnd { module: MODULE };
    assert_eq!(
        found([upload(1, A, 1), launch(1, A), unload, upload(1, B, 2)]),
        ""
    );
}

#[test]
fn processes_share_nothing() {
    let second = start().into_iter().chain([launch_on_second_device()]);
    assert_eq!(
        found([upload(1, A, 1)].into_iter().chain(second)),
        "Note unwritten-symbol x1"
    );
}

#[test]
fn racing_with_the_same_bytes_is_a_note_and_hides_no_real_race() {
    let both_upload = [
        upload(1, A, 1),
        upload(2, B, 1),
        launch(1, A),
        launch(2, B),
        upload(1, A, 1),
    ];
    assert_eq!(found(both_upload), "Note racing-upload x3");
    let changed_before = [
        upload(1, A, 2),
        launch(1, A),
        upload(1, A, 1),
        launch(1, A),
        upload(2, B, 1),
    ];
    assert_eq!(found(changed_before), "Warning racing-upload x1");
    let not_arrived = [upload(1, A, 1), upload(1, A, 1), launch(2, B)];
    assert_eq!(found(not_arrived), "Warning racing-upload x1");
}

#[test]
fn a_clobber_needs_different_bytes() {
    let between = |work| {
        [
            upload(1, A, 1),
            enqueue(2, 1, A, work),
            launch(1, A),
            launch(2, A),
        ]
    };
    let from_device = Work::Write {
        address: address_in(1),
        size: 8,
        contents: None,
    };
    for (work, expected) in [
        (write(1, 0, &[2; 8]), "Warning clobbered-upload x1"),
        (write(1, 4, &[1, 2]), "Warning clobbered-upload x1"),
        (write(1, 0, &[1; 8]), ""),
        (write(1, 4, &[1, 1]), ""),
        (from_device, "Note clobbered-upload x1"),
    ] {
        assert_eq!(found(between(work)), expected);
    }
    let put_back = [
        upload(1, A, 1),
        upload(2, A, 2),
        upload(3, A, 1),
        launch(1, A),
    ];
    assert_eq!(found(put_back), "");
}

#[test]
fn putting_back_only_a_part_is_still_a_clobber() {
    let part = enqueue(3, 1, A, write(1, 0, &[1; 4]));
    let calls = [
        upload(1, A, 1),
        upload(2, A, 2),
        part,
        launch(1, A),
        launch(2, A),
    ];
    assert_eq!(found(calls), "Warning clobbered-upload x1");
}

#[test]
fn an_update_for_everyone_is_no_warning() {
    let by_a_thread = [upload(1, A, 1), launch(1, A), upload(2, A, 2), launch(1, A)];
    assert_eq!(found(by_a_thread), "Note clobbered-upload x1");
    let after_set_up = [
        upload(1, LEGACY_STREAM, 1),
        SYNC,
        upload(1, A, 2),
        launch(1, A),
        SYNC,
        launch(1, LEGACY_STREAM),
    ];
    assert_eq!(found(after_set_up), "Note clobbered-upload x1");
    let from_the_main_thread = [
        upload(1, A, 1),
        upload(1, A, 2),
        SYNC,
        launch(2, B),
        launch(3, A),
    ];
    assert_eq!(found(from_the_main_thread), "");
    let through_a_copy_stream = [
        upload(1, LEGACY_STREAM, 1),
        SYNC,
        upload(1, A, 2),
        SYNC,
        launch(1, B),
    ];
    assert_eq!(found(through_a_copy_stream), "");
}

#[test]
fn replaced_defaults_are_a_note_until_the_loader_launches_too() {
    let loaded = [upload(1, A, 1), upload(2, A, 2), launch(1, A), launch(1, A)];
    assert_eq!(found(loaded.clone()), "Note clobbered-upload x2");
    let in_its_other_stream = loaded.into_iter().chain([SYNC, launch(2, B)]);
    assert_eq!(found(in_its_other_stream), "Warning clobbered-upload x2");
}

#[test]
fn a_launch_in_the_loaders_stream_is_not_the_loaders() {
    let loaded = [
        upload(1, A, 1),
        SYNC,
        upload(2, B, 2),
        SYNC,
        launch(1, B),
        launch(1, A),
    ];
    assert_eq!(found(loaded), "Note clobbered-upload x1");
}

#[test]
fn a_rival_that_has_launched_stays_one_when_it_uploads_again() {
    let calls = [
        upload(1, A, 1),
        upload(2, A, 2),
        launch(2, A),
        upload(2, A, 3),
        launch(1, A),
    ];
    assert_eq!(found(calls), "Warning clobbered-upload x1");
}

#[test]
fn streams_may_share_an_arenas_table_but_not_race_on_it() {
    let as_arena = |calls: &[Event]| {
        let mut events = start();
        if let Event::Module { image, .. } = &mut events[1] {
            image.extend(b"\n.global .u8 table_is_a_cbank_arena;");
        }
        let report = judge([&events, calls].concat());
        Vec::from_iter(report.findings().iter().map(|it| it.rule.name()))
    };
    let shared = [
        upload(1, A, 1),
        SYNC,
        upload(1, B, 2),
        launch(1, B),
        SYNC,
        launch(1, A),
    ];
    assert_eq!(found(shared.clone()), "Warning clobbered-upload x1");
    assert_eq!(as_arena(&shared), [""; 0]);
    assert_eq!(
        as_arena(&[upload(1, A, 1), launch(1, B)]),
        ["racing-upload"]
    );
}

#[test]
fn a_slot_that_was_read_can_go_to_another_caller() {
    let slot = |thread, value| enqueue(thread, 1, A, write(1, 4, &[value; 4]));
    assert_eq!(
        found([
            slot(1, 1),
            launch(1, A),
            slot(2, 2),
            launch(2, A),
            launch(1, A)
        ]),
        ""
    );
}

#[test]
fn what_cannot_be_seen_is_said_and_never_a_warning() {
    let hidden = [
        Event::Unseen {
            what: Blind::GraphPart,
        },
        upload(1, A, 1),
        launch(1, B),
    ];
    assert_eq!(found(hidden.clone()), "Note racing-upload x1");
    assert!(text(hidden).contains("conditional node"));

    let function = 9;
    for (module, cause) in [(MODULE, "there is no PTX"), (0, "could not be read")] {
        let unknown = Event::Function {
            function,
            module,
            name: "_Z6hiddenv".into(),
        };
        let report = run([
            unknown,
            upload(1, A, 1),
            enqueue(1, 1, B, Work::Launch { function }),
        ]);
        assert!(report.findings().is_empty() && !report.is_complete());
        let text = report.to_text(false, |_| None);
        assert!(text.contains(cause) && text.contains("`hidden`"), "{text}");
    }
}

#[test]
fn missing_events_make_a_run_not_whole() {
    let refused = [
        start().remove(0),
        Event::Refused {
            cause: "a profiler".into(),
        },
    ];
    for ending in [&refused[..], &[Event::Lost]] {
        let report = run([upload(1, A, 1), launch(1, A)]
            .iter()
            .chain(ending)
            .cloned());
        let run = report.run().unwrap();
        assert_eq!((run.is_whole, run.processes), (false, 1));
        assert_eq!(run.symbols[0].verdict, Verdict::SafeAsFarAsSeen);
    }
}

#[test]
fn more_unordered_work_than_a_clock_holds_is_reported() {
    let streams = (100..1200).flat_map(|stream| {
        [
            Event::Stream {
                context: 1,
                stream,
                is_blocking: false,
            },
            launch(1, stream),
        ]
    });
    let report = run([upload(1, A, 1), SYNC].into_iter().chain(streams));
    assert!(report.findings().is_empty());
    assert!(
        report
            .to_text(false, |_| None)
            .contains("unordered at once")
    );
}

#[test]
fn a_long_graph_is_followed_unless_an_edge_spans_thousands_of_nodes() {
    let replay = |dependency: fn(u32) -> u32| {
        let node = |at: u32| Node {
            node: at.into(),
            context: 1,
            after: Vec::from_iter((at > 0).then(|| dependency(at))),
            work: match at {
                0 => write(1, 0, &[1; 8]),
                9999 => Work::Launch { function: 0 },
                _ => Work::Other,
            },
        };
        let (graph, nodes) = (1, (0..10_000).map(node).collect());
        let report = run([
            Event::Graph { graph, nodes },
            enqueue(1, 1, A, Work::Graph { graph }),
            upload(1, A, 2),
        ]);
        assert!(report.findings().is_empty());
        report.is_complete()
    };
    assert!(replay(|at| at - 1));
    assert!(!replay(|_| 0));
}
