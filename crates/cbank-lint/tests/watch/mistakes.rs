//! Where each mistake stops being certain. The recorded cases show the mistakes themselves.

use cbank_lint::{Report, Verdict};
use cbank_trace::{Contents, Event, FailedCall, Given, HostBytes, Node, Target, Work};

use crate::{MODULE, enqueue, judge};

const TABLE: u64 = 1 << 20;
const HOST: u64 = 0x5555_0000_0000;
const A: u64 = 10;
const B: u64 = 11;

const FLOATS: &str = ".const .align 4 .b8 table[64];";
const POINTERS: &str = ".const .align 8 .b8 table[64];";
const IN_GLOBAL_MEMORY: &str = ".global .align 4 .b8 table[64];";
const READ_LAST: &str = "ld.const.f32 %f, [table+60];";

/// A process whose one kernel runs `body`, and then stores `%f`. Streams `A` and `B` are non-blocking.
fn run(declaration: &str, body: &str, calls: impl IntoIterator<Item = Event>) -> Report {
    let ptx = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n{declaration}
        .entry kernel(.param .u64 out, .param .u64 given) {{
            .reg .f32 %f, %g; .reg .b32 %i; .reg .b64 %out, %a, %b; .reg .pred %p;
            ld.param.u64 %out, [out]; mov.u32 %i, %tid.x; mov.f32 %f, 0f00000000; setp.eq.u64 %p, %out, 8;
            {body}
            END: st.global.f32 [%out], %f; ret;
        }}"
    );
    let (module, name) = (MODULE, "kernel".into());
    let start = [
        Event::Process {
            id: 1,
            program: "app".into(),
        },
        Event::Module {
            module,
            image: ptx.into(),
        },
        Event::Function {
            function: 0,
            module,
            name,
        },
    ];
    let streams = [A, B].map(|stream| Event::Stream {
        context: 1,
        stream,
        is_blocking: false,
    });
    judge(
        start
            .into_iter()
            .chain(open(1))
            .chain(streams)
            .chain(calls)
            .collect(),
    )
}

fn open(context: u64) -> [Event; 2] {
    let (name, address) = ("table".into(), TABLE * context);
    [
        Event::Context {
            context,
            device: 0,
            arch: 90,
        },
        Event::Variable {
            context,
            module: MODULE,
            name,
            address,
        },
    ]
}

fn found(declaration: &str, body: &str, calls: impl IntoIterator<Item = Event>) -> String {
    let report = run(declaration, body, calls);
    let lines = report
        .findings()
        .iter()
        .map(|it| format!("{:?} {}", it.severity, it.rule.name()));
    Vec::from_iter(lines).join(", ")
}

fn copy(stream: u64, offset: u64, bytes: &[u8], host_pointers: &[u32]) -> Event {
    let (address, size) = (TABLE + offset, bytes.len() as u64);
    let bytes = HostBytes {
        contents: Contents::of(bytes),
        host_pointers: host_pointers.into(),
        has_device_pointers: false,
    };
    enqueue(
        1,
        1,
        stream,
        Work::Copy {
            address,
            size,
            bytes,
            pinned: None,
        },
    )
}

/// So many bytes of ordinary floats.
fn upload(size: usize) -> Event {
    copy(A, 0, &vec![0x3f; size], &[])
}

fn launch_with(context: u64, stream: u64, given: Vec<Given>) -> Event {
    enqueue(
        1,
        context,
        stream,
        Work::Run {
            function: 0,
            block: [32, 1, 1],
            given,
        },
    )
}

fn launch() -> Event {
    launch_with(1, A, Vec::new())
}

fn launch_given(address: u64) -> Event {
    launch_with(
        1,
        A,
        vec![Given {
            parameter: 1,
            offset: 0,
            address,
        }],
    )
}

fn placeholder(is_read_only: bool) -> Event {
    Event::Placeholder {
        host: HOST,
        address: TABLE,
        is_read_only,
    }
}

fn failure(error: u32) -> Event {
    let call = FailedCall {
        name: "cudaMemcpyToSymbol".into(),
        error,
        thread: 1,
        target: Target {
            address: HOST,
            variable: Some("_ZL5table".into()),
            text: None,
        },
        behind: None,
        offset: 0,
        size: 80,
    };
    Event::Failed { call }
}

#[test]
fn a_failure_that_the_program_makes_up_for_is_a_note() {
    let found = |calls: Vec<Event>| found(FLOATS, READ_LAST, calls);
    assert_eq!(found(vec![failure(1), launch()]), "Warning failed-upload");
    assert_eq!(
        found(vec![failure(1), upload(64), launch()]),
        "Note failed-upload"
    );
    assert_eq!(found(vec![failure(1)]), "Note failed-upload");
    let illegal_address = 700;
    assert_eq!(
        found(vec![upload(64), failure(illegal_address), launch()]),
        ""
    );
}

#[test]
fn a_short_upload_is_a_warning_only_if_its_size_is_a_slip_and_the_read_is_sure() {
    let skipped = format!("@%p bra END; {READ_LAST}");
    let selected = "ld.const.f32 %g, [table+60]; selp.f32 %f, %g, %f, %p;";
    let by_thread =
        "mov.u64 %a, table; mul.wide.u32 %b, %i, 4; add.u64 %b, %a, %b; ld.const.f32 %f, [%b];";
    let guarded_by_thread = format!("@%p bra END; {by_thread}");
    for (body, size, expected) in [
        (READ_LAST, 16, "Warning short-upload"),
        (READ_LAST, 20, "Note short-upload"),
        (READ_LAST, 64, ""),
        ("ld.const.f32 %f, [table+12];", 16, ""),
        (&skipped, 16, "Note short-upload"),
        (&skipped, 20, ""),
        (&skipped, 10, "Warning short-upload"),
        (selected, 16, "Note short-upload"),
        (by_thread, 16, "Warning short-upload"),
        (&guarded_by_thread, 16, "Note short-upload"),
    ] {
        assert_eq!(
            found(FLOATS, body, [upload(size), launch()]),
            expected,
            "{size}: {body}"
        );
    }
    let completed_later = [upload(16), launch(), upload(64), launch()];
    assert_eq!(found(FLOATS, READ_LAST, completed_later), "");
}

#[test]
fn a_host_address_matters_only_where_the_kernel_uses_it() {
    let follows =
        "ld.const.u64 %a, [table+8]; cvta.to.global.u64 %b, %a; ld.global.f32 %f, [%b+4];";
    let passes_on = "ld.const.u64 %a, [table+8]; st.global.u64 [%out+8], %a;";
    let calls = |offset| [copy(A, 0, &[0x3f; 64], &[offset]), launch()];
    assert_eq!(found(POINTERS, follows, calls(8)), "Warning host-pointer");
    assert_eq!(found(POINTERS, follows, calls(16)), "");
    let [context, variable] = open(1);
    let access = Event::PageableAccess { context: 1 };
    let reopened = [Event::ContextEnd { context: 1 }, context, access, variable];
    assert_eq!(
        found(POINTERS, follows, reopened.into_iter().chain(calls(8))),
        "Note host-pointer"
    );
    assert_eq!(found(POINTERS, passes_on, calls(8)), "");
    // The rest of a buffer may be left over from the stack.
    assert_eq!(found(FLOATS, READ_LAST, calls(56)), "");
    assert_eq!(found(FLOATS, READ_LAST, calls(0)), "Warning host-pointer");
    assert_eq!(found(POINTERS, READ_LAST, calls(0)), "");
}

#[test]
fn a_placeholder_may_be_the_source_of_its_own_upload() {
    let filled = |byte| Event::HostValue {
        address: HOST,
        digest: Contents::of(&[byte; 64]).digest,
    };
    let found = |calls: &[Event]| found(FLOATS, READ_LAST, [&[placeholder(false)], calls].concat());
    assert_eq!(found(&[filled(0x3f), launch()]), "Warning host-placeholder");
    assert_eq!(found(&[upload(64), filled(0x3f), launch()]), "");
    assert_eq!(
        found(&[upload(64), filled(0x40), launch()]),
        "Note host-placeholder"
    );
    assert_eq!(found(&[filled(0x40), upload(64), launch()]), "");
    // The kernel never loads this parameter.
    assert_eq!(found(&[upload(64), launch_given(HOST)]), "");
}

#[test]
fn a_const_symbol_may_get_its_initial_value_again() {
    let initialised = ".const .align 4 .b8 table[2] = {63, 63};";
    let other = || copy(A, 0, &[1, 2], &[]);
    let reads = "ld.const.u8 %i, [table]; cvt.rn.f32.u32 %f, %i;";
    assert_eq!(
        found(initialised, "", [other(), placeholder(true)]),
        "Warning folded-constant"
    );
    assert_eq!(
        found(initialised, reads, [other(), placeholder(true)]),
        "Note folded-constant"
    );
    assert_eq!(found(initialised, "", [upload(2), placeholder(true)]), "");
    assert_eq!(found(initialised, "", [other(), placeholder(false)]), "");
    assert_eq!(found(initialised, "", [other()]), "Note folded-constant");
}

#[test]
fn an_initial_value_is_wrong_only_where_a_reset_brought_it_back() {
    let initialised = ".const .align 4 .b8 table[64] = {1};";
    let in_second = || open(2).into_iter().chain([launch_with(2, 1, Vec::new())]);
    let reset = [upload(64), Event::ContextEnd { context: 1 }];
    assert_eq!(
        found(initialised, READ_LAST, reset.into_iter().chain(in_second())),
        "Warning unwritten-symbol"
    );
    assert_eq!(
        found(
            initialised,
            READ_LAST,
            [upload(64)].into_iter().chain(in_second())
        ),
        "Note unwritten-symbol"
    );
    assert_eq!(found(initialised, READ_LAST, [launch(), upload(64)]), "");
}

#[test]
fn a_device_variable_is_a_table_only_if_kernels_just_read_it() {
    let race = || [upload(64), launch_with(1, B, Vec::new())];
    for (body, expected) in [
        ("ld.global.f32 %f, [table];", "Warning racing-upload"),
        ("ld.volatile.global.f32 %f, [table];", ""),
        (
            "ld.global.f32 %f, [table]; st.global.f32 [table+4], %f;",
            "",
        ),
        ("mov.u64 %a, table; atom.global.add.f32 %f, [%a], %f;", ""),
    ] {
        assert_eq!(found(IN_GLOBAL_MEMORY, body, race()), expected, "{body}");
    }
    let reads = "ld.global.f32 %f, [table];";
    assert_eq!(found(IN_GLOBAL_MEMORY, reads, [launch()]), "");
    let double_buffered = [upload(32), launch(), copy(B, 32, &[0x3f; 32], &[])];
    assert_eq!(
        found(IN_GLOBAL_MEMORY, reads, double_buffered),
        "Note racing-upload"
    );
}

#[test]
fn a_symbol_that_a_kernel_is_given_is_never_called_safe() {
    let loads = "ld.param.u64 %a, [given]; ld.global.f32 %f, [%a];";
    let report = run(FLOATS, loads, [upload(64), launch_given(TABLE + 8)]);
    assert!(report.findings().is_empty());
    assert_eq!(
        report.run().unwrap().symbols[0].verdict,
        Verdict::SafeAsFarAsSeen
    );
    let stores = "ld.param.u64 %a, [given]; st.global.f32 [%a], %f;";
    assert_eq!(
        found(FLOATS, stores, [launch_given(TABLE + 8)]),
        "Note constant-write"
    );
}

#[test]
fn a_symbol_is_safe_only_if_all_that_could_touch_it_was_seen() {
    let verdict = |declaration: &str, body, calls: &[Event]| {
        let report = run(declaration, body, calls.to_vec());
        assert!(report.findings().is_empty());
        report.run().unwrap().symbols[0].verdict
    };
    let by_name = |size| [upload(size), placeholder(false), launch()];
    assert_eq!(verdict(FLOATS, READ_LAST, &by_name(64)), Verdict::Safe);
    let from_device = enqueue(
        1,
        1,
        A,
        Work::Write {
            address: TABLE,
            size: 64,
            contents: None,
        },
    );
    let launches = format!(".extern .func cudaLaunchDeviceV2(); {FLOATS}");
    let skipped = format!("@%p bra END; {READ_LAST}");
    for found in [
        verdict(FLOATS, READ_LAST, &[upload(64), launch()]),
        verdict(FLOATS, READ_LAST, &[from_device, launch()]),
        verdict(&launches, READ_LAST, &by_name(64)),
        verdict(FLOATS, &skipped, &by_name(20)),
    ] {
        assert_eq!(found, Verdict::SafeAsFarAsSeen);
    }
}

#[test]
fn a_count_of_integers_that_ends_within_one_is_certain() {
    let declaration = ".const .align 4 .b8 table[28];";
    let body = "@%p bra END; ld.const.u32 %i, [table+24]; cvt.rn.f32.s32 %f, %i;";
    assert_eq!(
        found(declaration, body, [upload(7), launch()]),
        "Warning short-upload"
    );
    assert_eq!(
        found(declaration, body, [upload(9), launch()]),
        "Note short-upload"
    );
}

#[test]
fn a_small_address_may_be_a_number_unless_the_kernel_has_no_other_pointer() {
    let calls = || [copy(A, 0, &(1_u64 << 22).to_le_bytes(), &[0]), launch()];
    let load =
        |base| format!("ld.const.u64 %a, [table]; add.u64 %b, {base}, %a; ld.global.f32 %f, [%b];");
    assert_eq!(found(POINTERS, &load("%out"), calls()), "Note host-pointer");
    assert_eq!(found(POINTERS, &load("4"), calls()), "Warning host-pointer");
}

#[test]
fn a_list_of_device_addresses_may_end_in_leftovers() {
    let indexes = "mov.u64 %a, table; mul.wide.u32 %b, %i, 8; add.u64 %b, %a, %b; .reg .b64 %c;
        ld.const.u64 %c, [%b]; ld.global.f32 %f, [%c];";
    let list = |on_host: u32| {
        let bytes = HostBytes {
            contents: Contents::of(&[0x3f; 64]),
            host_pointers: vec![on_host],
            has_device_pointers: true,
        };
        let work = Work::Copy {
            address: TABLE,
            size: 64,
            bytes,
            pinned: None,
        };
        [enqueue(1, 1, A, work), launch()]
    };
    assert_eq!(found(POINTERS, indexes, list(40)), "Note host-pointer");
    assert_eq!(found(POINTERS, indexes, list(0)), "Warning host-pointer");
}

#[test]
fn a_failed_upload_to_state_does_not_claim_that_nothing_read_it() {
    let counts = "mov.u64 %a, table; atom.global.add.f32 %f, [%a], %f;";
    let report = run(IN_GLOBAL_MEMORY, counts, [failure(1), launch()]);
    assert!(report.to_text(false, |_| None).contains("are not followed"));
}

#[test]
fn an_old_cupti_leaves_a_race_unsettled_and_a_failure_certain() {
    let old = || Event::OldCupti {
        cupti: 12_060,
        driver: 13_000,
    };
    let race = [old(), upload(64), launch_with(1, B, Vec::new())];
    assert_eq!(found(FLOATS, READ_LAST, race.clone()), "Note racing-upload");
    assert!(!run(FLOATS, READ_LAST, race).run().unwrap().is_whole);
    assert_eq!(
        found(FLOATS, READ_LAST, [old(), failure(1), launch()]),
        "Warning failed-upload"
    );
}

#[test]
fn a_graph_may_upload_two_lengths_of_one_buffer_but_not_two_contents() {
    let replay = |uploads: [&[u8]; 2], is_mapped: bool| {
        let (thread, graph, template, source) = (1, 5, 6, HOST);
        let (mut captured, mut nodes, mut held) = (Vec::new(), Vec::new(), Vec::new());
        for (bytes, node) in uploads.into_iter().zip(0..) {
            let (address, size, contents) =
                (TABLE + 32 * node, bytes.len() as u64, Contents::of(bytes));
            captured.push(Event::CapturedUpload {
                thread,
                address,
                source,
                digest: contents.digest,
            });
            nodes.push(Node {
                node,
                context: 1,
                after: Vec::new(),
                work: Work::Upload {
                    address,
                    size,
                    source,
                },
            });
            let bytes = is_mapped.then(|| HostBytes {
                contents,
                host_pointers: Vec::new(),
                has_device_pointers: false,
            });
            held.push(Event::GraphSource {
                graph,
                source,
                size,
                bytes,
            });
        }
        let ended = vec![
            Event::CaptureEnd { thread, template },
            Event::Graph { graph, nodes },
            Event::GraphOf { graph, template },
        ];
        let launch = vec![enqueue(1, 1, A, Work::Graph { graph })];
        found(
            FLOATS,
            "",
            [
                vec![Event::CaptureBegin { thread }],
                captured,
                ended,
                held,
                launch,
            ]
            .concat(),
        )
    };
    assert_eq!(replay([&[1; 4], &[1; 8]], true), "");
    assert_eq!(replay([&[1; 4], &[2; 4]], true), "Warning stale-source");
    assert_eq!(replay([&[1; 4], &[1; 8]], false), "Warning stale-source");
}
