//! What could not be seen of a process, and what that means for its findings.

use cbank_text::count;
use cbank_trace::{Blind, Coverage};

use crate::Rule;

const UNSEEN: &str = "part of this process could not be followed, and may hold the missing upload or synchronization";
pub(super) const OLD_CUPTI: &str =
    "CUPTI is older than the driver, and may have missed the upload or the synchronization";

/// Something that could not be traced may hold what a rule finds missing, so its later findings are only notes.
pub(super) fn doubt(coverage: &Coverage, rule: Rule) -> Option<&'static str> {
    use Rule::{ClobberedUpload, RacingUpload, ShortUpload, StaleSource, UnwrittenSymbol};
    if ![
        RacingUpload,
        ClobberedUpload,
        UnwrittenSymbol,
        ShortUpload,
        StaleSource,
    ]
    .contains(&rule)
    {
        return None;
    }
    let is_blind = !(coverage.unseen.is_empty() && coverage.unknown_calls.is_empty());
    (is_blind.then_some(UNSEEN)).or(coverage.old_cupti.map(|_| OLD_CUPTI))
}

/// Whether any symbol may have had uploads or an order that the trace lacks.
pub(super) fn is_partial(coverage: &Coverage) -> bool {
    doubt(coverage, Rule::RacingUpload).is_some() || coverage.was_too_wide
}

/// What could not be seen, and what to do about it.
pub(super) fn gaps(coverage: &Coverage) -> Vec<(String, &'static str)> {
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
    let unknown = coverage.unknown_calls.iter().map(|name| {
        (format!("`{name}` may copy or order, and this cbank does not know it, so later findings are only notes"), "use a newer cbank, or avoid that call")
    });
    let old_cupti = coverage.old_cupti.map(|releases| {
        let [cupti, driver] = [releases.0, releases.1].map(|it| format!("{}.{}", it / 1000, it % 1000 / 10));
        let package = if releases.1 < 13_000 { "nvidia-cuda-cupti-cu12" } else { "nvidia-cuda-cupti" };
        (
            format!("CUPTI is of CUDA {cupti} and misses the newer calls of this CUDA {driver} driver, so races are only notes: run `pip install '{package}>={driver}'`"),
            "install that CUPTI or a toolkit as new, and set CBANK_CUPTI to its libcupti.so",
        )
    });
    let unjudged = coverage.unjudged.as_ref().map(|name| {
        (format!("there is no PTX that tells which kernels use `__device__` variables such as `{name}`, so those were not fully judged"), "rebuild with PTX, as `-arch=sm_90` does, and without `-rdc`")
    });
    no_ptx
        .into_iter()
        .chain(no_code)
        .chain(unseen)
        .chain(too_wide)
        .chain(unknown)
        .chain(old_cupti)
        .chain(unjudged)
        .collect()
}
