//! The slow reads and stack copies of the kernels that ran, as notes that are ranked by GPU time.

use std::collections::BTreeMap;

use cbank_binary::{Cubin, EntryKind, Fatbin, REWRITE_MARKER, demangle};
use cbank_opt::{Block, Options};
use cbank_text::count;
use cbank_trace::{Image, TimedKernel, Times};

use crate::rules::{Frames, Ptx, check_cubin, check_ptx, confirm_stack_copies};
use crate::{Finding, Rule, Severity, screen};

/// No fix of a kernel that takes less of the time is worth a note.
const LEAST_SHARE: f64 = 0.005;
/// The optimizer plans a whole module, so a larger one is judged by the machine code of the kernels that ran.
const LARGEST_PTX_BYTES: usize = 4 << 20;

pub(super) fn findings(program: &str, times: &Times) -> Vec<Finding> {
    let total: f64 = times.kernels().map(|it| it.1.nanoseconds()).sum();
    // The kernels of one image that ran mostly in one shape of block are checked together.
    let mut groups = BTreeMap::<_, (&[u8], BTreeMap<&str, &TimedKernel>)>::new();
    for (name, kernel) in times
        .kernels()
        .filter(|it| it.1.nanoseconds() > LEAST_SHARE * total)
    {
        let block = kernel.by_block.iter().max_by_key(|it| it.1).map(|it| *it.0);
        if let (Some((image, arch)), Some(block)) = (&kernel.code, block) {
            let group = groups.entry((image.as_ptr(), *arch, block));
            group
                .or_insert((image, BTreeMap::new()))
                .1
                .insert(name, kernel);
        }
    }
    let mut findings = Vec::new();
    for ((_, arch, block), (image, kernels)) in groups {
        let names = BTreeMap::from_iter(kernels.iter().map(|(name, it)| (demangle(name), it)));
        let found = check(program, image, arch, block, |name| {
            kernels.contains_key(name)
        });
        // A fatbin was built ahead of time, as for an extension module.
        let is_from_python =
            program.starts_with("python") && matches!(Fatbin::parse(image), Ok(None));
        for mut finding in found.into_iter().flatten() {
            let is_slow =
                [Rule::DivergentRead, Rule::UniformSweep, Rule::StackCopy].contains(&finding.rule);
            if let Some(kernel) = finding
                .kernel
                .as_deref()
                .and_then(|it| names.get(it))
                .filter(|_| is_slow)
            {
                rank(&mut finding, kernel, kernel.nanoseconds() / total, block);
                advise(&mut finding, is_from_python);
                findings.push(finding);
            }
        }
    }
    findings.sort_by(|a, b| a.kernel.cmp(&b.kernel));
    findings
}

/// Code that cannot be read gets no notes. `cbank check` says why.
fn check(
    program: &str,
    image: &[u8],
    arch: u32,
    [x, y, z]: [u32; 3],
    has_run: impl Fn(&str) -> bool,
) -> Option<Vec<Finding>> {
    let image = Image::new(image, arch)?;
    let mut options = Options::default();
    options.block = Block::new(x, y, z).ok();
    let bytes = (image.running.kind() == EntryKind::Cubin).then(|| image.running.bytes().ok());
    let bytes = bytes.flatten();
    let cubin = bytes.as_ref().and_then(|it| Cubin::parse(it).ok());
    if (cubin.as_ref()).is_some_and(|it| it.is_debug_build() || it.is_fast_compile_build()) {
        return None;
    }
    let text = image.ptx().filter(|it| it.len() <= LARGEST_PTX_BYTES);
    // `cbank run` replaces only the machine code, which cannot show that a guard keeps lanes from a slow read.
    let is_rewritten =
        (cubin.as_ref()).is_some_and(|it| it.layout().is_ok_and(|it| it.is_rewritten));
    if is_rewritten && !text.as_ref().is_some_and(|it| it.contains(REWRITE_MARKER)) {
        return None;
    }
    let Some(text) = text else {
        let cubin = cubin.filter(|it| cbank_sass::ARCHITECTURES.contains(&it.arch()))?;
        return check_cubin(program, &cubin, &cubin.layout().ok()?, &options, |it| {
            has_run(&it.name)
        })
        .ok();
    };
    if !screen::needs_plan(&text) || screen::unjudged_build(&text).is_some() {
        return None;
    }
    let module = Ptx {
        input: program,
        name: &format!("{program} (PTX)"),
        text: &text,
        is_plan_validated: false,
    };
    let plan = cbank_opt::optimize(&text, &options).ok()?.plan;
    let mut findings = check_ptx(&module, &options, &plan).ok()?;
    confirm_stack_copies(&mut findings, cubin.map(|it| Frames::of(&it)).iter());
    Some(findings)
}

fn rank(finding: &mut Finding, kernel: &TimedKernel, share: f64, [x, y, z]: [u32; 3]) {
    let launches = count(kernel.launches as usize, "launch");
    let (percent, milliseconds) = (100.0 * share, kernel.nanoseconds() / 1e6);
    let time = format!(
        "this kernel took {percent:.1}% of the GPU's time: {milliseconds:.3} ms in {launches}, with blocks of {x},{y},{z}"
    );
    finding.notes.insert(0, time);
    (finding.severity, finding.time_share) = (Severity::Note, Some(share));
}

fn advise(finding: &mut Finding, is_from_python: bool) {
    match () {
        // The report fits the advice to Numba.
        () if finding.is_numbas() => {}
        () if is_from_python => finding.advise_for_cupy(),
        () if finding.is_from_machine_code => (finding.fixes).push("or build it with `cbank nvcc`: `cbank check` on its source tells what that would change".into()),
        () => {}
    }
}
