//! Feeds one process's accesses to the rules. Processes share no constants.

use std::rc::Rc;

use cbank_text::count;
use cbank_trace::{Access, Action, Blind, Coverage, Event, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::judge::Judge;
use super::summary::Usage;
use super::tally::{Hit, Tally};
use super::{clobbered_upload, racing_upload, unwritten_symbol};

const UNSEEN: &str = "part of this process could not be followed, and may hold the missing upload or synchronization";

pub(super) struct Process {
    pub program: Rc<str>,
    timeline: Timeline,
    /// By the symbol's index.
    histories: Vec<Histories>,
    accesses: u64,
}

#[derive(Default)]
struct Histories {
    racing: racing_upload::History,
    clobbered: clobbered_upload::History,
    unwritten: unwritten_symbol::History,
    usage: Usage,
}

impl Process {
    pub fn new(program: String) -> Self {
        Self {
            program: program.into(),
            timeline: Timeline::default(),
            histories: Vec::new(),
            accesses: 0,
        }
    }

    pub fn advance(&mut self, event: Event, tally: &mut Tally) {
        let coverage_doubt = coverage_doubt(self.timeline.coverage());
        self.timeline.advance(event, &mut |access: &Access| {
            let (histories, index) = (&mut self.histories, access.symbol.index);
            histories.resize_with(histories.len().max(index + 1), Histories::default);
            let Histories {
                racing,
                clobbered,
                unwritten,
                usage,
            } = &mut histories[index];
            self.accesses += 1;
            usage.count(access);
            let report = &mut |hit: Hit| {
                let doubt = hit.doubt.or(coverage_doubt);
                usage.blame(hit.rule, tally.add(&self.program, &Hit { doubt, ..hit }));
            };
            match access.action {
                Action::Upload(upload) => {
                    racing.upload(access, upload, report);
                    clobbered.upload(access, upload);
                    unwritten.upload(access, upload, self.accesses);
                }
                Action::Read(kernel) => {
                    racing.read(access, kernel, report);
                    clobbered.read(access, kernel, report);
                    unwritten.read(access, kernel, self.accesses);
                }
                _ => {}
            }
        });
    }

    pub fn finish(self, judge: &mut Judge) {
        let (symbols, coverage) = (self.timeline.symbols(), self.timeline.coverage());
        let all = || symbols.iter().zip(&self.histories);
        let written: FxHashMap<_, _> = (all().rev())
            .filter(|(_, it)| it.unwritten.is_written())
            .map(|(symbol, it)| (&symbol.name, (symbol, &it.unwritten)))
            .collect();
        let untraced: FxHashSet<u32> = coverage.untraced.iter().map(|it| it.0).collect();
        for (symbol, histories) in all() {
            let mut usage = histories.usage.clone();
            let written = written.get(&symbol.name).copied();
            histories.unwritten.finish(symbol, written, &mut |hit| {
                let doubt = hit.doubt.or(coverage_doubt(coverage));
                usage.blame(
                    hit.rule,
                    judge.tally.add(&self.program, &Hit { doubt, ..hit }),
                );
            });
            let is_blind = !coverage.unseen.is_empty() || coverage.was_too_wide;
            let is_fully_seen =
                !(is_blind || symbol.is_pointed_to || untraced.contains(&symbol.module));
            judge
                .run
                .symbols
                .extend(usage.summary(&self.program, symbol, is_fully_seen));
        }
        judge.run.processes += 1;
        judge.run.launches += coverage.launches;
        for (reason, fix) in gaps(coverage) {
            judge.add_gap(&self.program, reason, fix);
        }
    }
}

/// An operation that could not be traced may hold the missing upload or synchronization, so later findings are
/// only notes.
fn coverage_doubt(coverage: &Coverage) -> Option<&'static str> {
    (!coverage.unseen.is_empty()).then_some(UNSEEN)
}

/// What could not be seen, and what to do about it.
fn gaps(coverage: &Coverage) -> Vec<(String, &'static str)> {
    const BY_HAND: &str = "check the uploads and launches there by hand";
    let kernels = |has_code: bool| {
        let all = coverage
            .untraced
            .iter()
            .filter(|it| (it.0 != 0) == has_code);
        let names = Vec::from_iter(all.map(|it| format!("`{}`", it.1)));
        let first = names.first()?;
        Some(match names.len() {
            1 => first.clone(),
            number => format!("{}, such as {first},", count(number, "kernel")),
        })
    };
    let no_ptx = kernels(true).map(|kernels| (
        format!("there is no PTX that tells all the symbols which {kernels} may read, so only the known reads were judged"),
        "rebuild with PTX, as `-arch=sm_90` does, and without `-rdc` or calls through pointers",
    ));
    let no_code = kernels(false).map(|kernels| {
        (
            format!("the code of {kernels} could not be read, so no rule ran there"),
            "build with CUDA 12 or later, and with machine code or PTX for this GPU",
        )
    });
    let unseen = coverage.unseen.iter().map(|what| {
        let what = match what {
            Blind::GraphPart => "a graph's conditional node or changed child graph",
            Blind::GreenContext => "a green context",
            Blind::MemoryWait => "a wait for a value in memory or an external semaphore, or a graph's memory operation,",
            _ => "a launch on several devices or a batch of 3D copies",
        };
        (
            format!("{what} could not be followed, so later findings are only notes"),
            BY_HAND,
        )
    });
    let too_wide = coverage.was_too_wide.then(|| {
        ("over a thousand uploads and launches were unordered at once, or a graph's edge spanned thousands of nodes, and some were taken as ordered".into(), BY_HAND)
    });
    no_ptx
        .into_iter()
        .chain(no_code)
        .chain(unseen)
        .chain(too_wide)
        .collect()
}
