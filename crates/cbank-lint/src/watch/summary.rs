//! What a run did with each symbol, and whether that was safe.

use std::collections::BTreeMap;

use cbank_trace::{Access, Action, Kind, Stream, Symbol};
use rustc_hash::FxHashMap;
use serde::Serialize;

use crate::{Rule, Severity};

/// What was watched.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct Run {
    /// The processes that the recorder attached to.
    pub processes: u64,
    /// Their launches, whatever those read.
    pub launches: u64,
    /// False if events are missing: the trace is cut short, the recorder could not attach to a process or met a
    /// call that it does not know, or a finding depends on calls that an old CUPTI misses.
    pub is_whole: bool,
    /// Each copy of a constant that was uploaded to or read, and of a `__device__` table that was uploaded to, the least safe first.
    pub symbols: Vec<SymbolUse>,
}

/// One copy of a constant, over all the runs of one program.
#[derive(Debug, Clone, Serialize)]
#[non_exhaustive]
pub struct SymbolUse {
    /// The program's file name.
    pub program: String,
    /// The symbol's demangled name.
    pub name: String,
    /// Its module, counted from 1 in the order of first use.
    pub module: u32,
    /// Its device's number.
    pub device: u32,
    /// Its size.
    pub bytes: u64,
    /// The copies and memsets to it.
    pub uploads: u64,
    /// The launches that read it.
    pub launches: u64,
    /// The threads that enqueued either.
    pub threads: u64,
    /// The streams that they did so in.
    pub streams: u64,
    /// Whether that was safe.
    pub verdict: Verdict,
    /// The name of the rule behind a doubtful or unsafe verdict.
    pub rule: Option<&'static str>,
}

/// Whether a symbol was used safely in this run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
#[non_exhaustive]
pub enum Verdict {
    /// No rule found anything.
    Safe,
    /// No rule found anything, and there may have been other accesses.
    SafeAsFarAsSeen,
    /// It has a note.
    Doubtful,
    /// It has a warning.
    Unsafe,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            processes: 0,
            launches: 0,
            is_whole: true,
            symbols: Vec::new(),
        }
    }
}

impl Run {
    /// Adds up the rows that differ only in their process or context.
    pub(super) fn merged(mut self) -> Self {
        let mut rows = BTreeMap::new();
        for mut new in self.symbols {
            if !self.is_whole {
                new.verdict = new.verdict.max(Verdict::SafeAsFarAsSeen);
            }
            let key = (
                new.program.clone(),
                new.name.clone(),
                new.module,
                new.device,
            );
            let add = |old: &mut SymbolUse| {
                old.uploads += new.uploads;
                old.launches += new.launches;
                old.threads += new.threads;
                old.streams += new.streams;
                (old.verdict, old.rule) = (old.verdict, old.rule).max((new.verdict, new.rule));
            };
            rows.entry(key).and_modify(add).or_insert(new);
        }
        self.symbols = rows.into_values().collect();
        self.symbols.sort_by_key(|it| std::cmp::Reverse(it.verdict));
        self
    }
}

/// The counts for one symbol of one process.
#[derive(Default, Clone)]
pub(super) struct Usage {
    uploads: u64,
    /// Whether the trace shows the runtime's calls too. Version 1 does not, and has no block shapes either.
    shows_runtime: bool,
    launches: u64,
    threads: Numbers,
    streams: Numbers,
    worst: Option<(Severity, Rule)>,
}

impl Usage {
    pub fn count(&mut self, access: &Access) {
        match access.action {
            Action::Upload(_) => self.uploads += 1,
            _ => self.launches += 1,
        }
        self.shows_runtime |= access.block_width.is_some();
        self.threads.insert(access.submitter.thread.into());
        self.streams.insert(match access.submitter.stream {
            Stream::Created(number) => number.into(),
            Stream::PerThread(thread) => 1 << 32 | u64::from(thread),
            _ => 0,
        });
    }

    pub fn blame(&mut self, (rule, severity): (Rule, Severity)) {
        if self.worst.is_none_or(|(worst, _)| worst < severity) {
            self.worst = Some((severity, rule));
        }
    }

    /// Whether its warning says why nothing wrote it.
    pub fn has_cause(&self) -> bool {
        let is_cause = |rule| matches!(rule, Rule::FailedUpload | Rule::HostPlaceholder);
        (self.worst).is_some_and(|(severity, rule)| severity > Severity::Note && is_cause(rule))
    }

    pub fn summary(
        &self,
        program: &str,
        symbol: &Symbol,
        is_fully_seen: bool,
    ) -> Option<SymbolUse> {
        // If the runtime never named it, the program uploads by its address, and could hand that to any kernel.
        let is_by_address =
            self.shows_runtime && self.uploads > 0 && symbol.placeholder.is_const.is_none();
        // Libraries have many tables that only kernels ever touch.
        let is_read_constant = self.launches > 0 && symbol.kind == Kind::Constant;
        (self.uploads > 0 || is_read_constant || self.worst.is_some()).then(|| SymbolUse {
            program: program.to_owned(),
            name: symbol.name.to_string(),
            module: symbol.module,
            device: symbol.device,
            bytes: symbol.size,
            uploads: self.uploads,
            launches: self.launches,
            threads: self.threads.len(),
            streams: self.streams.len(),
            verdict: match self.worst {
                Some((Severity::Note, _)) => Verdict::Doubtful,
                Some(_) => Verdict::Unsafe,
                None if is_fully_seen && !is_by_address => Verdict::Safe,
                None => Verdict::SafeAsFarAsSeen,
            },
            rule: self.worst.map(|(_, rule)| rule.name()),
        })
    }
}

/// A set with one bit for each number, since a program may make a thread or a stream for each launch.
#[derive(Default, Clone)]
struct Numbers(FxHashMap<u64, u64>);

impl Numbers {
    fn insert(&mut self, number: u64) {
        *self.0.entry(number / 64).or_default() |= 1 << (number % 64);
    }

    fn len(&self) -> u64 {
        self.0.values().map(|it| u64::from(it.count_ones())).sum()
    }
}
