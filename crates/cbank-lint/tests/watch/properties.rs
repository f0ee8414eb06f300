//! Random programs on two devices, against the brute-force ordering.

use std::collections::BTreeSet;

use cbank_lint::{Rule, Severity};
use cbank_trace::{Event, Node, Timeline, Wait, Work};
use proptest::collection::vec;
use proptest::prelude::*;

use crate::brute_force::{Step, steps};
use crate::{judge, start, write};

/// Handles 1 and 2 are the default streams.
const CREATED: std::ops::Range<u64> = 3..7;

fn context_of(stream: u64) -> u64 {
    1 + u64::from(stream == CREATED.end - 1)
}

/// Uploads have one of `values` values.
fn work(context: u64, values: u64) -> impl Strategy<Value = Work> {
    prop_oneof![
        3 => (0..values).prop_map(move |it| write(context, 0, &it.to_le_bytes())),
        3 => (0..3u64).prop_map(|function| Work::Launch { function }),
        2 => (0..2u64).prop_map(|event| Work::Record { event }),
        2 => (0..2u64).prop_map(|event| Work::Await { event }),
        1 => Just(Work::Other),
    ]
}

/// Each context has one graph, with its own number for a handle.
fn graph(context: u64, values: u64) -> impl Strategy<Value = Event> {
    vec((work(context, values), any::<u8>()), 1..5).prop_map(move |parts| {
        let node = |(at, (work, edges)): (u32, (Work, u8))| Node {
            node: at.into(),
            context,
            after: (0..at).filter(|it| edges >> it & 1 == 1).collect(),
            work,
        };
        Event::Graph {
            graph: context,
            nodes: (0..).zip(parts).map(node).collect(),
        }
    })
}

fn call(values: u64) -> impl Strategy<Value = Event> {
    let current = || prop_oneof![4 => Just(1u64), 1 => Just(2)];
    let enqueue = (1..3u32, current(), 1..CREATED.end).prop_flat_map(move |(thread, context, stream)| {
        let own = if CREATED.contains(&stream) { context_of(stream) } else { context };
        let work = prop_oneof![9 => work(own, values), 1 => Just(Work::Graph { graph: own })];
        let wait = prop_oneof![6 => Just(Wait::No), 1 => Just(Wait::ForEarlier), 2 => Just(Wait::ForThis)];
        (work, wait).prop_map(move |(work, wait)| {
            // Only a copy is ever staged.
            let is_possible = wait != Wait::ForEarlier || matches!(work, Work::Write { .. });
            let wait = if is_possible { wait } else { Wait::No };
            Event::Enqueue { thread, context, stream, work, wait }
        })
    });
    prop_oneof![
        30 => enqueue,
        2 => (CREATED, any::<bool>()).prop_map(|(stream, is_blocking)| Event::Stream { context: context_of(stream), stream, is_blocking }),
        2 => (0..2u64).prop_map(|event| Event::EventDone { event }),
        1 => (0..2u64).prop_map(|event| Event::EventEnd { event }),
        2 => current().prop_map(|context| Event::ContextDone { context }),
        1 => (current(), 0..2u64).prop_map(|(context, event)| Event::ContextRecord { context, event }),
        1 => (current(), 0..2u64).prop_map(|(context, event)| Event::ContextAwait { context, event }),
    ]
}

fn program(values: u64) -> impl Strategy<Value = Vec<Event>> {
    let length = prop_oneof![4 => 0..16usize, 1 => 16..120usize];
    let calls = length.prop_flat_map(move |length| vec(call(values), length));
    (graph(1, values), graph(2, values), calls).prop_map(|(first, second, calls)| {
        let streams = CREATED.map(|stream| Event::Stream {
            context: context_of(stream),
            stream,
            is_blocking: stream == 3,
        });
        start()
            .into_iter()
            .chain(streams)
            .chain([first, second])
            .chain(calls)
            .collect()
    })
}

/// The kernels that have a finding of a rule, at this grade or worse.
fn blamed(events: &[Event], rule: Rule, least: Severity) -> BTreeSet<String> {
    let report = judge(events.to_vec());
    let findings = report
        .findings()
        .iter()
        .filter(|it| it.rule == rule && it.severity >= least);
    findings.map(|it| it.kernel.clone().unwrap()).collect()
}

/// The kernels of the reading launches that pass a test, which gets each one's place.
fn readers(steps: &[Step], test: impl Fn(usize, &Step) -> bool) -> BTreeSet<String> {
    let chosen = steps
        .iter()
        .enumerate()
        .filter(|(at, it)| it.reader().is_some() && test(*at, it));
    chosen.map(|(_, it)| it.reader().unwrap().into()).collect()
}

fn uploads_in(steps: &[Step], context: u64) -> impl DoubleEndedIterator<Item = (usize, &Step)> {
    steps
        .iter()
        .enumerate()
        .filter(move |(_, it)| it.is_upload() && it.context == context)
}

fn racing(steps: &[Step]) -> BTreeSet<String> {
    readers(steps, |at, launch| {
        uploads_in(steps, launch.context)
            .any(|(place, upload)| !launch.past.contains(&place) && !upload.past.contains(&at))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn clocks_order_exactly_the_pairs_that_brute_force_does(events in program(2)) {
        let steps = steps(&events);
        let is_access = |step: &Step| matches!(step.work, Work::Write { .. } | Work::Launch { .. });
        let places = Vec::from_iter((0..steps.len()).filter(|&at| is_access(&steps[at])));
        let (mut timeline, mut stamps) = (Timeline::default(), Vec::new());
        for event in events {
            timeline.advance(event, &mut |access| {
                let past = &steps[places[stamps.len()]].past;
                for (&stamp, place) in stamps.iter().zip(&places) {
                    assert_eq!(access.follows(stamp), past.contains(place));
                }
                stamps.push(access.stamp);
            });
        }
        prop_assert_eq!(stamps.len(), places.len());
    }

    #[test]
    fn a_kernel_races_exactly_if_some_pair_is_unordered(events in program(2)) {
        prop_assert_eq!(blamed(&events, Rule::RacingUpload, Severity::Note), racing(&steps(&events)));
    }

    #[test]
    fn a_race_of_new_bytes_with_nothing_staged_is_a_warning(mut events in program(u64::MAX)) {
        // A graph's second launch would write the same bytes again.
        events.retain(|it| !matches!(it, Event::Enqueue { wait: Wait::ForEarlier, .. } | Event::Enqueue { work: Work::Graph { .. }, .. }));
        prop_assert_eq!(blamed(&events, Rule::RacingUpload, Severity::Warning), racing(&steps(&events)));
    }

    #[test]
    fn a_clobber_is_another_callers_different_bytes(events in program(3)) {
        let steps = steps(&events);
        let possible = readers(&steps, |at, launch| {
            let mut earlier = uploads_in(&steps[..at], launch.context).map(|it| it.1);
            let Some(last) = earlier.next_back() else { return false };
            let shares = |it: &Step| (it.thread == launch.thread, it.queue == launch.queue);
            shares(last) != (true, true) && earlier.any(|own| shares(own) != (false, false) && own.work != last.work)
        });
        prop_assert!(blamed(&events, Rule::ClobberedUpload, Severity::Note).is_subset(&possible));

        let certain = readers(&steps, |at, launch| {
            let earlier = || uploads_in(&steps[..at], launch.context);
            let own = earlier().rfind(|(_, it)| (it.thread, it.queue) == (launch.thread, launch.queue));
            own.zip(earlier().next_back()).is_some_and(|((place, own), (_, last))| {
                let is_unread = steps[place..at].iter().all(|it| it.reader().is_none());
                let is_rivals = |it: &Step| it.reader().is_some() && (it.thread, it.context) == (last.thread, last.context);
                is_unread && steps[at..].iter().any(is_rivals) && last.thread != launch.thread && last.work != own.work
            })
        });
        prop_assert!(certain.is_subset(&blamed(&events, Rule::ClobberedUpload, Severity::Warning)));
    }

    #[test]
    fn a_symbol_is_unwritten_exactly_until_its_own_first_upload(events in program(2)) {
        let steps = steps(&events);
        let is_written = |steps, context| uploads_in(steps, context).next().is_some();
        let early = readers(&steps, |at, it| !is_written(&steps[..at], it.context));
        prop_assert_eq!(blamed(&events, Rule::UnwrittenSymbol, Severity::Note), early);
        let wrong_device = readers(&steps, |_, it| !is_written(&steps, it.context) && is_written(&steps, 3 - it.context));
        prop_assert_eq!(blamed(&events, Rule::UnwrittenSymbol, Severity::Warning), wrong_device);
    }
}
