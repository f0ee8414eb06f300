//! The rules about code, for a cubin that has no PTX. The optimizer reads only PTX, so these say nothing of it.

mod copies;
mod reads;
mod subject;
mod sweeps;

use std::cell::OnceCell;

use cbank_binary::{Cubin, Function, Layout};
use cbank_opt::Options;

use crate::Finding;
use subject::Subject;

/// Runs the rules on the functions of a cubin for which `is_wanted` holds.
pub fn check_cubin(
    input: &str,
    cubin: &Cubin,
    layout: &Layout,
    options: &Options,
    is_wanted: impl Fn(&Function) -> bool,
) -> Result<Vec<Finding>, cbank_binary::Error> {
    let (profile, lines) = (options.costs().for_arch(cubin.arch()), OnceCell::new());
    let mut findings = Vec::new();
    let block = options.block.map(|it| it.extents());
    cbank_sass::analyse(cubin, layout, block, is_wanted, |analysis| {
        // A damaged line table costs only the lines.
        let lines = lines.get_or_init(|| cubin.source_lines().unwrap_or_default());
        let subject = Subject {
            input,
            layout,
            function: analysis.function,
            profile: &profile,
            lines,
        };
        findings.extend(reads::check(&subject, &analysis.reads));
        findings.extend(sweeps::check(&subject, &analysis.reads));
        findings.extend(
            analysis
                .copies
                .iter()
                .filter_map(|it| copies::report(&subject, it)),
        );
    })?;
    super::note_borrowed_costs(&mut findings, &profile, cubin.arch());
    Ok(findings)
}
