//! Counts repeats, and holds the words that the rules share.

use std::ops::Range;
use std::rc::Rc;

use cbank_text::count;
use cbank_trace::{Access, Submitter, Symbol, Upload};

use crate::{Finding, Rule, Severity};

/// The most that kernel parameters may total on every GPU and toolkit.
const PARAMETER_BYTES: u64 = 4096;

/// One occurrence. It is put into words only if it is the first of its kind.
pub(super) struct Hit<'a> {
    pub rule: Rule,
    /// Either name is empty if there is none.
    pub symbol: &'a Rc<str>,
    pub kernel: &'a Rc<str>,
    /// Why it may be harmless, which makes it a note.
    pub doubt: Option<&'static str>,
    pub times: usize,
    pub explain: &'a dyn Fn() -> Explanation,
}

pub(super) struct Explanation {
    pub message: String,
    /// What happened, in the order of the calls.
    pub steps: Vec<String>,
    pub fixes: Vec<String>,
}

/// One finding for each program, rule, symbol and kernel: the first occurrence of the highest severity.
#[derive(Default)]
pub(super) struct Tally {
    findings: Vec<Finding>,
    places: rustc_hash::FxHashMap<(Rule, [Rc<str>; 3]), usize>,
}

impl Tally {
    pub fn add(&mut self, program: &Rc<str>, hit: &Hit) -> Severity {
        let severity = hit.doubt.map_or(Severity::Warning, |_| Severity::Note);
        let key = (hit.rule, [program, hit.symbol, hit.kernel].map(Rc::clone));
        let place = *self.places.entry(key).or_insert(self.findings.len());
        match self.findings.get_mut(place) {
            Some(kept) if kept.severity == severity => kept.count += hit.times,
            Some(kept) if kept.severity < severity => *kept = finding(program, hit, severity),
            Some(_) => {}
            None => self.findings.push(finding(program, hit, severity)),
        }
        severity
    }

    pub fn into_findings(mut self) -> Vec<Finding> {
        for finding in self.findings.iter_mut().filter(|it| it.count > 1) {
            let times = count(finding.count, "time");
            finding
                .notes
                .push(format!("this happened {times}, and the first is shown"));
        }
        self.findings
    }
}

fn finding(program: &str, hit: &Hit, severity: Severity) -> Finding {
    let explanation = (hit.explain)();
    let steps =
        (explanation.steps.iter().zip(1..)).map(|(step, number)| format!("{number}. {step}"));
    let doubt = hit.doubt.map(String::from);
    let name = |name: &str| (!name.is_empty()).then(|| name.to_owned());
    Finding {
        kernel: name(hit.kernel),
        table: name(hit.symbol),
        count: hit.times,
        notes: steps.chain(doubt).collect(),
        fixes: explanation.fixes,
        ..Finding::new(hit.rule, severity, program, explanation.message)
    }
}

pub(super) fn bytes(range: &Range<u64>) -> String {
    match range.end - range.start {
        1 => format!("byte {}", range.start),
        _ => format!("bytes {} to {}", range.start, range.end - 1),
    }
}

pub(super) fn place(submitter: Submitter) -> String {
    let graph = if submitter.is_in_graph {
        "a graph in "
    } else {
        ""
    };
    format!("in {graph}{}", submitter.stream)
}

pub(super) fn uploads(submitter: Submitter, upload: &Upload, symbol: &Symbol) -> String {
    if let Some(kernel) = &upload.writer {
        return format!(
            "{}, which stores to `{}`",
            launches(submitter, kernel),
            symbol.name
        );
    }
    let bytes = count((upload.bytes.end - upload.bytes.start) as usize, "byte");
    let offset = match upload.bytes.start {
        0 => String::new(),
        start => format!(" at offset {start}"),
    };
    let (thread, name) = (submitter.thread, &symbol.name);
    format!(
        "thread {thread} uploads {bytes} to `{name}`{offset} {}",
        place(submitter)
    )
}

pub(super) fn launches(submitter: Submitter, kernel: &str) -> String {
    format!(
        "thread {} launches `{kernel}` {}",
        submitter.thread,
        place(submitter)
    )
}

/// The fix for values that differ between callers.
pub(super) fn stop_sharing(access: &Access) -> String {
    match access.symbol.size {
        size @ ..=PARAMETER_BYTES => format!(
            "pass the {} as a kernel parameter, so that each launch has its own",
            count(size as usize, "byte")
        ),
        _ => "give each caller its own table, in global memory or with `cbank-arena`".into(),
    }
}
