//! Feeds one process's accesses and incidents to the rules. Processes share no constants.

use std::rc::Rc;

use cbank_trace::{Access, Action, Coverage, Event, Incident, Kind, Symbol, Timeline};
use rustc_hash::{FxHashMap, FxHashSet};

use super::failed_upload::Failures;
use super::judge::Judge;
use super::summary::Usage;
use super::tally::{Hit, Tally};
use super::{
    clobbered_upload, constant_write, coverage, folded_constant, host_placeholder, host_pointer,
    racing_upload, replaced_upload, short_upload, stale_source, uncaptured_upload,
    unwritten_symbol, upload_overrun, wrong_element_type,
};
use crate::{Rule, Severity};

const SLOTS: &str =
    "this `__device__` table is uploaded in parts, and the kernel may read only the others";

pub(super) struct Process {
    pub program: Rc<str>,
    timeline: Timeline,
    /// By the symbol's index.
    histories: Vec<Histories>,
    failures: Failures,
    /// Whether an old CUPTI turned some warning into a note.
    has_unsettled_finding: bool,
}

#[derive(Default)]
struct Histories {
    racing: racing_upload::History,
    clobbered: clobbered_upload::History,
    unwritten: unwritten_symbol::History,
    short: short_upload::History,
    pointer: host_pointer::History,
    element: wrong_element_type::History,
    placeholder: host_placeholder::History,
    folded: folded_constant::History,
    replaced: replaced_upload::History,
    uncaptured: uncaptured_upload::History,
    usage: Usage,
}

/// Counts the rules' hits, with the doubt that a gap in the trace adds.
struct Clerk<'c> {
    program: &'c Rc<str>,
    tally: &'c mut Tally,
    has_unsettled_finding: &'c mut bool,
}

impl Clerk<'_> {
    fn add(&mut self, hit: Hit, coverage: &Coverage) -> (Rule, Severity) {
        let doubt = hit.doubt.or(coverage::doubt(coverage, hit.rule));
        *self.has_unsettled_finding |= doubt == Some(coverage::OLD_CUPTI);
        (
            hit.rule,
            self.tally.add(self.program, &Hit { doubt, ..hit }),
        )
    }
}

impl Histories {
    fn follow(&mut self, access: &Access, count: &mut dyn FnMut(Hit) -> (Rule, Severity)) {
        self.usage.count(access);
        if let Action::Upload(upload) = access.action {
            self.short.upload(access, upload);
        }
        // Unlike a constant, one part of a table in global memory may change while a kernel reads another.
        let has_slots = access.symbol.kind == Kind::Table && self.short.has_parts();
        let usage = &mut self.usage;
        let report = &mut |hit: Hit| {
            let is_race = matches!(hit.rule, Rule::RacingUpload | Rule::ClobberedUpload);
            let doubt = hit.doubt.or((is_race && has_slots).then_some(SLOTS));
            usage.blame(count(Hit { doubt, ..hit }));
        };
        match access.action {
            Action::Upload(upload) => {
                self.racing.upload(access, upload, report);
                self.clobbered.upload(access, upload);
                self.unwritten.upload(access, upload);
                self.pointer.upload(access, upload);
                self.element.upload(access, upload);
                self.placeholder.upload(access, upload);
                self.folded.upload(access, upload);
                self.replaced.upload(access, upload);
                self.uncaptured.upload(access, upload);
            }
            Action::Read(kernel) => {
                self.racing.read(access, kernel, report);
                self.clobbered.read(access, kernel, report);
                self.unwritten.read(access, kernel);
                self.short.read(access, kernel);
                self.pointer.read(access, kernel, report);
                self.element.read(access, kernel, report);
                self.placeholder.read(access, kernel, report);
                self.replaced.read(access, kernel, report);
                self.uncaptured.read(access, kernel, report);
            }
            _ => {}
        }
    }
}

impl Process {
    pub fn new(program: String) -> Self {
        Self {
            program: program.into(),
            timeline: Timeline::default(),
            histories: Vec::new(),
            failures: Failures::default(),
            has_unsettled_finding: false,
        }
    }

    pub fn advance(&mut self, event: Event, tally: &mut Tally) {
        let mut clerk = Clerk {
            program: &self.program,
            tally,
            has_unsettled_finding: &mut self.has_unsettled_finding,
        };
        let histories = &mut self.histories;
        self.timeline.advance(event, &mut |access: &Access| {
            let index = access.symbol.index;
            histories.resize_with(histories.len().max(index + 1), Histories::default);
            self.failures.follow(access);
            histories[index].follow(access, &mut |hit| clerk.add(hit, access.coverage));
        });
        let incidents = self.timeline.take_incidents();
        let (symbols, coverage) = (self.timeline.symbols(), self.timeline.coverage());
        histories.resize_with(symbols.len(), Histories::default);
        for incident in incidents {
            let mut verdict = None;
            let report = &mut |hit: Hit| verdict = Some(clerk.add(hit, coverage));
            let blamed = report_incident(incident, symbols, &mut self.failures, report);
            for (index, verdict) in blamed.into_iter().zip(verdict.into_iter().cycle()) {
                histories[index].usage.blame(verdict);
            }
        }
    }

    pub fn finish(mut self, judge: &mut Judge) {
        let (symbols, coverage) = (self.timeline.symbols(), self.timeline.coverage());
        let mut usages = Vec::from_iter(self.histories.iter().map(|it| it.usage.clone()));
        let mut clerk = Clerk {
            program: &self.program,
            tally: &mut judge.tally,
            has_unsettled_finding: &mut self.has_unsettled_finding,
        };
        let all = || symbols.iter().zip(&self.histories);
        let mut copies = FxHashMap::<&str, Vec<&Symbol>>::default();
        symbols
            .iter()
            .for_each(|it| copies.entry(&it.name).or_default().push(it));

        let unwritten = all().filter_map(|(symbol, it)| it.unwritten.first_reader(symbol));
        self.failures
            .guess_names(&Vec::from_iter(unwritten), |name| copies.contains_key(name));
        self.failures
            .finish(|name| Some(copies.get(name)?[0]), &mut |hit| {
                let blamed = copies.get(&**hit.symbol).into_iter().flatten();
                let verdict = clerk.add(hit, coverage);
                blamed.for_each(|it| usages[it.index].blame(verdict));
            });

        let mut written = unwritten_symbol::Written::default();
        for (symbol, histories) in all() {
            written.add(symbol, &histories.unwritten, histories.folded.has_changed());
        }
        let untraced: FxHashSet<u32> = coverage.untraced.iter().map(|it| it.0).collect();
        for ((symbol, histories), usage) in all().zip(&mut usages) {
            let has_cause = usage.has_cause();
            let report = &mut |hit: Hit| usage.blame(clerk.add(hit, coverage));
            histories.unwritten.finish(symbol, &written, &mut |hit| {
                // That nothing wrote it adds nothing to a warning that says why.
                if !(has_cause && hit.doubt.is_some()) {
                    report(hit);
                }
            });
            histories.short.finish(symbol, report);
            histories.folded.finish(symbol, report);
            let is_fully_seen = !(coverage::is_partial(coverage)
                || symbol.is_pointed_to
                || symbol.has_unwatched_source
                || symbol.may_have_other_uses
                || histories.short.may_read_gap(symbol)
                || untraced.contains(&symbol.module));
            (judge.run.symbols).extend(usage.summary(&self.program, symbol, is_fully_seen));
        }
        judge.run.processes += 1;
        judge.run.launches += coverage.launches;
        judge.run.is_whole &= coverage.unknown_calls.is_empty() && !self.has_unsettled_finding;
        judge
            .times
            .entry(self.program.clone())
            .or_default()
            .merge(self.timeline.times());
        for (reason, fix) in coverage::gaps(coverage) {
            judge.add_gap(&self.program, reason, fix);
        }
    }
}

/// Gives the symbols that a finding counts against.
fn report_incident(
    incident: Incident,
    symbols: &[Symbol],
    failures: &mut Failures,
    report: &mut dyn FnMut(Hit),
) -> Vec<usize> {
    match incident {
        Incident::Failed {
            call,
            named,
            behind,
        } => {
            failures.add(call, named, behind);
            Vec::new()
        }
        Incident::Overrun {
            symbol,
            submitter,
            offset,
            size,
            neighbours,
        } => {
            let others = Vec::from_iter(neighbours.iter().map(|&it| &symbols[it]));
            upload_overrun::report(&symbols[symbol], submitter, (offset, size), &others, report);
            [vec![symbol], neighbours].concat()
        }
        Incident::PlaceholderGiven {
            symbol,
            submitter,
            kernel,
            parameter,
            may_be_unused,
        } => {
            host_placeholder::given(
                &symbols[symbol],
                submitter,
                (&kernel, parameter),
                may_be_unused,
                report,
            );
            vec![symbol]
        }
        Incident::KernelWrite {
            symbol,
            submitter,
            kernel,
            parameter,
            reads_it,
        } => {
            constant_write::report(
                &symbols[symbol],
                submitter,
                (&kernel, parameter),
                reads_it,
                report,
            );
            vec![symbol]
        }
        Incident::StaleSource {
            symbol,
            submitter,
            staleness,
        } => {
            stale_source::report(&symbols[symbol], submitter, staleness, report);
            vec![symbol]
        }
    }
}
